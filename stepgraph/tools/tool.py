"""`Tool`, the `@tool` decorator, and gathering tools from whatever a user hands over.

Declaring a tool does almost nothing. Its signature is read when it is collected or first used, and its docstring and
schema when a model first needs them.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Protocol, Self, TypedDict, Unpack, overload

from stepgraph.errors import ToolError, class_names, did_you_mean, way_over
from stepgraph.frozen import freeze, same
from stepgraph.graphs.policies import Retry, as_retry
from stepgraph.tools.docstrings import read_docstring
from stepgraph.tools.functions import Function, innermost, is_async, local_hints
from stepgraph.tools.results import ToolResult, as_text
from stepgraph.tools.schema_arguments import SchemaArguments
from stepgraph.tools.toolset import ToolList, ToolSet
from stepgraph.tools.typed_arguments import TypedArguments

__all__ = ["Tool", "ToolOptions", "ToolResult", "collect_tools", "tool"]

LANGCHAIN_TOOL = "langchain_core.tools.base.BaseTool"
LANGCHAIN_TOOLKIT = "langchain_core.tools.base.BaseToolkit"

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool
    from typing_extensions import ParamSpec, TypeVar

    # With defaults, a bare `Tool` is a complete annotation.
    P = ParamSpec("P", default=...)
    R = TypeVar("R", default=Any, covariant=True)
    Q = ParamSpec("Q")
    T = TypeVar("T")
else:
    from typing import ParamSpec, TypeVar

    P, Q, R, T = ParamSpec("P"), ParamSpec("Q"), TypeVar("R"), TypeVar("T")


class ToolOptions(TypedDict, total=False):
    """The options that every way of making a tool takes."""

    return_direct: bool
    idempotent: bool
    timeout: float | None
    retry: Retry | int | None
    convert: Callable[[Any], str] | None


class _Decorator(Protocol):
    def __call__(self, fn: Callable[Q, T], /) -> "Tool[Q, T]": ...


class Tool(Generic[P, R]):
    """A function that a model may call. Calling the tool calls the function, with no validation."""

    _schema: Mapping[str, Any] | None = None
    _origin: "Callable[[], Tool | None] | None" = None
    _changes: Mapping[str, object] | None = None
    _defaults: Mapping[str, object] = {}
    """For a tool with a schema, the defaults that its function applies itself. Gates are shown them."""

    def __init__(
        self,
        fn: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        return_direct: bool = False,
        idempotent: bool = False,
        timeout: float | None = None,
        retry: Retry | int | None = None,
        convert: Callable[[Any], str] | None = None,
    ) -> None:
        inner = innermost(fn)
        if not callable(inner):
            raise ToolError(f"A tool is made from a function, not {type(fn).__name__}. To name one: @tool(name=...).")
        self.name = getattr(inner, "__name__", type(inner).__name__) if name is None else name
        if not isinstance(self.name, str) or not self.name.strip() or self.name == "<lambda>":
            raise ToolError(f"{self.name!r} cannot be the name of a tool. Give it one: tool(fn, name='...').")
        if timeout is not None and not timeout > 0:
            raise ToolError(f"The timeout of tool {self.name!r} must be more than 0 seconds, or None.")
        self.fn = self.__wrapped__ = fn
        self.return_direct = return_direct
        self.idempotent = idempotent
        self.timeout = timeout
        self.retry = as_retry(retry)
        self.convert = convert
        self.is_async = is_async(fn)
        self.__name__ = self.name
        self.__doc__ = inner.__doc__
        self._description = description
        self._hints = local_hints(fn)

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        fn: Callable[..., T],
        **options: Unpack[ToolOptions],
    ) -> "Tool[..., T]":
        """A tool whose parameters are given as JSON Schema. `fn` gets the validated arguments as keywords."""
        if not isinstance(parameters, Mapping):
            raise ToolError(f"The parameters of tool {name!r} are a JSON Schema, as a dict, not {parameters!r}.")
        made = Tool(fn, name=name, description=description, **options)
        made._schema = parameters
        return made

    def __call__(self, /, *args: P.args, **keywords: P.kwargs) -> R:
        return self.fn(*args, **keywords)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self: "Tool[Concatenate[Any, Q], T]", instance: object, owner: type | None = None) -> "Tool[Q, T]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        if self._schema is not None or not hasattr(self.fn, "__get__"):
            return self
        bound = self.fn.__get__(instance, owner)
        return self if bound is self.fn else self._with(bound)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def _with(self, fn: Callable[..., Any], **changes: Any) -> "Tool":
        options = {option: getattr(self, option) for option in ("name", *ToolOptions.__annotations__)}
        made = Tool(fn, **{**options, "description": self._description, **changes})
        made._schema, made._hints, made._origin = self._schema, self._hints, self._origin
        made._changes = {**(self._changes or {}), **changes}
        made._defaults = self._defaults
        return made

    def follow(self, origin: "Callable[[], Tool | None]") -> None:
        """Say that this tool is defined elsewhere, as on an MCP server, and that its definition may change.

        Args:
            origin: Gives the tool as it is defined now, or None if it has been withdrawn.
        """
        self._origin = origin

    def latest(self) -> "Tool | None":
        """This tool as it is defined now, with the options that were changed in this copy. None if it is withdrawn."""
        if self._origin is None:
            return self
        current = self._origin()
        if current is None or self._changes is None:
            return current
        if current._schema is self._schema:
            return self
        return current._with(self.fn, **self._changes)

    @cached_property
    def _function(self) -> Function:
        return Function(self.name, self.fn, self._hints)

    @cached_property
    def _arguments(self) -> TypedArguments | SchemaArguments:
        if self._schema is None:
            return TypedArguments(self._function)
        return SchemaArguments(self._function, self._schema)

    @cached_property
    def description(self) -> str:
        """What the model is told: the docstring without its list of parameters, unless one was given."""
        return read_docstring(self.fn)[0] if self._description is None else self._description

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments, with no `$ref` in it."""
        return self._arguments.schema()

    @property
    def returns(self) -> Any:
        """The function's return annotation, or Any."""
        return self._function.returns

    @property
    def wants_context(self) -> bool:
        """Whether `invoke` makes use of its `ctx`."""
        return bool(self._function.contexts)

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The final arguments of a call: validated, with defaults filled in, storable and read-only.

        Raises ArgumentError, whose message is written for the model.
        """
        if not self._defaults:
            return self._arguments.check(arguments)
        final = dict(self._arguments.check(self._without_defaults(arguments)))
        for name, default in self._defaults.items():
            final.setdefault(name, default)
        return freeze(final)  # type: ignore[no-any-return]

    def _without_defaults(self, arguments: Mapping[str, object]) -> Mapping[str, object]:
        defaults = self._defaults
        return {
            name: value for name, value in arguments.items() if name not in defaults or not same(value, defaults[name])
        }

    def complete(self, final: Mapping[str, object], given: Mapping[str, object] | None = None) -> Mapping[str, object]:
        """Everything that `invoke` would give the function, in the form that `check` returns.

        It differs from `final` if that lacks a default, as when the tool has gained a parameter since it was checked.

        Raises:
            ArgumentError: If `final` does not fit the tool.
        """
        if isinstance(self._arguments, TypedArguments):
            return self._arguments.complete(final, given)
        return {**self._defaults, **final}

    def invoke(self, final: Mapping[str, Any], ctx: object = None, given: Mapping[str, Any] | None = None) -> R:
        """Call the function with the objects that `final` stands for. An async function's coroutine is returned.

        `given` is what `check` got, if that differed from `final`. Raises ArgumentError, without calling the
        function, if `final` has since been changed into something invalid.
        """
        if self._defaults:
            final = self._without_defaults(final)
        keywords = self._arguments.build(final, given)
        function = self._function
        for name in function.contexts:
            keywords[name] = ctx
        return function.call(**keywords)  # type: ignore[no-any-return]

    def render(self, value: object) -> str:
        """The text that the model gets for a result."""
        if self.convert is not None:
            value = self.convert(value)
        return value if type(value) is str else as_text(value)


@overload
def tool(
    fn: Callable[Q, T], /, *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Tool[Q, T]: ...
@overload
def tool(*, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool of a function or a method. Given a tool, make a copy with these options changed.

    `return_direct` ends the turn with the tool's value. `idempotent` says that running a call twice is harmless.
    `retry` is a number of further tries, or a `Retry`. `convert` turns the result into the text for the model.
    """
    for name in options.keys() - (known := ["name", "description", *ToolOptions.__annotations__]):
        raise ToolError(f"A tool has no option {name!r}.{did_you_mean(name, known)}")
    if fn is None:
        return partial(tool, **options)
    return known_tool._with(known_tool.fn, **options) if (known_tool := _as_tool(fn)) else Tool(fn, **options)


def _as_tool(item: Any) -> Tool | None:
    """A Tool, a LangChain tool, or a function that another decorator made of a Tool, with that tool's options."""
    if LANGCHAIN_TOOL in class_names(item):
        return _from_langchain(item)
    if isinstance(item, Tool):
        return item
    if not inspect.isroutine(item):
        return None
    inner = inspect.unwrap(item, stop=lambda each: isinstance(each, Tool))
    return inner._with(item) if isinstance(inner, Tool) else None


def _from_langchain(item: "BaseTool") -> Tool:
    from stepgraph.tools.langchain import LangChainFunction

    adapted = LangChainFunction(item)
    made = Tool.from_schema(
        item.name, item.description, adapted.parameters, adapted.function, return_direct=item.return_direct
    )
    made._defaults = adapted.defaults
    return made


def _tool_methods(owner: object) -> list[Tool]:
    """Reads the classes rather than the object, so that no property runs."""
    kind = owner if isinstance(owner, type) else type(owner)
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    found = []
    for member in members.values():
        if type(member) in (staticmethod, classmethod) and isinstance(member.__func__, Tool):
            member = member.__func__._with(type(member)(member.__func__.fn))
        elif type(member) is FunctionType:
            member = _as_tool(member)
        if issubclass(type(member), Tool):
            found.append(member.__get__(None if owner is kind else owner, kind))
    return found


def _tools_of(item: object) -> Sequence[Tool | ToolList[Tool]]:
    if isinstance(item, Tool | ToolList):
        return [item]
    if isinstance(item, ToolSet):
        return item.sources
    if adapted := _as_tool(item):
        return [adapted]
    if inspect.isroutine(item):
        return [Tool(item)]
    if LANGCHAIN_TOOLKIT in class_names(item):
        return _tools_of(item.get_tools())  # type: ignore[attr-defined]
    if methods := _tool_methods(item):
        return methods
    if callable(item) and not isinstance(item, type):
        return [Tool(item)]
    if isinstance(item, Iterable) and not isinstance(item, str | bytes | Mapping):
        return [found for each in item for found in _tools_of(each)]
    what = f"The class {item.__name__}" if isinstance(item, type) else f"This {type(item).__name__}"
    raise ToolError(
        f"{what} is not a tool and has no @tool methods. Pass a list of functions, Tools, or objects with @tool "
        "methods. For a JSON Schema, use Tool.from_schema." + way_over(item)
    )


def collect_tools(items: object) -> ToolSet[Tool]:
    """Tools by name, from Tools, functions, objects with `@tool` methods, and lists of these.

    Raises ToolError for a name that is used twice, or a tool that is declared wrongly.
    """
    if isinstance(items, ToolSet):
        return items
    sources = _tools_of(items)
    names = set()
    for source in sources:
        for found in source if isinstance(source, ToolList) else [source]:
            if found.name in names:
                raise ToolError(f"Two tools are named {found.name!r}. Rename one with tool(fn, name='...').")
            found._arguments  # noqa: B018 - A faulty declaration fails now, not in the middle of a run.
            names.add(found.name)
    return ToolSet(sources)
