"""Collections of tools that can change while a graph uses them, as those of an MCP server do."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

if TYPE_CHECKING:
    from stepgraph.tools.definition import Tool

log = logging.getLogger("stepgraph.tools")


class _Named(Protocol):
    name: str

    def latest(self: "T") -> "T | None": ...


T = TypeVar("T", bound=_Named)


class ToolList(list[T]):
    """A list of tools that its maker keeps up to date.

    Attributes:
        last_change: Is replaced whenever any such list changes, so that one comparison shows that none has.
    """

    last_change = object()

    def replace(self, tools: Iterable[T]) -> None:
        """Hold these tools from now on."""
        self[:] = list(tools)
        ToolList.last_change = object()


class ToolSource(ABC):
    """Something that keeps a `ToolList`, as `MCPTools` does."""

    @property
    @abstractmethod
    def tools(self) -> "ToolList[Tool]":
        """The list."""


class ToolSet(Mapping[str, T], Generic[T]):
    """Tools by name. It follows each `ToolList` among its sources, and each tool that was taken from one."""

    def __init__(self, sources: Sequence[T | ToolList[T]]) -> None:
        self.sources = tuple(sources)
        self._by_name: dict[str, T] = {}
        self._all: tuple[T, ...] = ()
        self._owners: dict[str, int] = {}
        self._update()

    @property
    def all(self) -> tuple[T, ...]:
        """The tools in order. It stays the same object until one of them changes."""
        self._current()
        return self._all

    @property
    def lists(self) -> list[ToolList[T]]:
        """Those of its sources to which tools may be added."""
        return [source for source in self.sources if isinstance(source, ToolList)]

    def reserve(self, name: str) -> None:
        """Leave out a tool that is added later under this name. One that has the name already keeps it."""
        if name not in self:
            self._owners.setdefault(name, -1)

    def _current(self) -> dict[str, T]:
        if self._seen_change is not ToolList.last_change:
            self._update()
        return self._by_name

    def _update(self) -> None:
        change = ToolList.last_change
        by_name = {}
        for position, source in enumerate(self.sources):
            for tool in list(source) if isinstance(source, ToolList) else [source.latest()]:
                if tool is None:
                    continue
                # Gates know tools by name, so a name stays with the source that had it first.
                if self._owners.setdefault(tool.name, position) == position:
                    by_name[tool.name] = tool
                else:
                    log.warning("The new tool %r is left out, since another tool has that name.", tool.name)
        if by_name != self._by_name:
            self._by_name, self._all = by_name, tuple(by_name.values())
        self._seen_change = change

    def __getitem__(self, name: str) -> T:
        return self._current()[name]

    def get(self, name: str, default: T | None = None) -> T | None:  # type: ignore[override]
        return self._current().get(name, default)

    def __contains__(self, name: object) -> bool:
        return name in self._current()

    def __iter__(self) -> Iterator[str]:
        return iter(self._current())

    def __len__(self) -> int:
        return len(self._current())

    def __repr__(self) -> str:
        return f"ToolSet({list(self)})"
