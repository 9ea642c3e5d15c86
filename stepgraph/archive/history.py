"""A thread's checkpoints, read one page of entries at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, Literal

from stepgraph.archive.results import Pause
from stepgraph.frozen import thaw
from stepgraph.graphs.control import Send
from stepgraph.journal.codec import LiveCodec, Record
from stepgraph.runtime.journal import OPEN_STEP, Chains, Decoder, Journal
from stepgraph.state.schema import Values
from stepgraph.stores.base import Blob, Store

PAGE = 256

CheckpointKind = Literal["turn", "enter", "step", "update", "cancel", "fork", "migrate"]


def stored_records(store: Store, codec: LiveCodec, thread: str) -> Iterator[Record]:
    """All of a thread's records. No connection is held between pages, so a reader may stop anywhere."""
    start = 0
    while entries := store.read(thread, start, PAGE):
        start += len(entries)
        for entry in entries:
            yield from codec.records(entry)


def pages(records: list[Record]) -> list[list[Record]]:
    """Records that are copied from elsewhere, as the entries to hold them."""
    return [records[at : at + PAGE] for at in range(0, len(records), PAGE)]


def node_names(entries: Iterable[str | Send]) -> list[str]:
    return list(dict.fromkeys(entry if isinstance(entry, str) else entry.node for entry in entries))


def shown_changes(changes: dict[str, Any], part: Callable[[Any], Any], whole: Callable[[str], Any]) -> dict[str, Any]:
    """Effects as users see them: what a reducer added, or else the field's new value."""
    return {
        name: thaw(whole(name) if op in ("amend", "splice", "patch", "edit") else part(argument))
        for name, (op, argument) in changes.items()
    }


@dataclass(frozen=True)
class Answered:
    """A pause and what closed it. `by` is "deadline" if nobody answered in time."""

    pause: Pause
    answer: Any
    by: str | None
    at: float


class Checkpoint:
    """One change of a thread's state. Its values are decoded when they are first read.

    `kind` is "step" if `nodes` ran, "turn" for a caller's input, and "enter" for a child graph's. `where` names the
    child graphs around it, outermost first, and `scope` tells one visit to a child from another. `routes` gives the
    labels by which each node left, `at` is in Unix seconds, and `seconds` leaves out the time spent paused.
    """

    def __init__(
        self,
        record: Record,
        notes: list[Record],
        chains: Chains,
        where: tuple[str, ...],
        since: float,
        decoder: Decoder,
        state: Callable[[Values], Any],
    ) -> None:
        self.id: int = record["id"]
        self.kind: CheckpointKind = record["type"]
        self.nodes: list[str] = list(record["nodes"]) if self.kind == "step" else []
        self.at: float = record["at"]
        self.seconds: float = max(0.0, self.at - since) if self.kind == "step" else 0.0
        self.where = where
        self.scope: str = record.get("scope") or record.get("in", "")
        self._record, self._notes, self._chains, self._state = record, notes, chains, state
        self._codec, self._field = decoder.codec, partial(decoder.field, chains)

    def __repr__(self) -> str:
        return f"Checkpoint(id={self.id}, kind={self.kind!r}, nodes={self.nodes})"

    @cached_property
    def changes(self) -> dict[str, Any]:
        """For each field written: what its reducer appended or merged, or else its new value."""
        return shown_changes(self._record["changes"], self._codec.value, self._field)

    @cached_property
    def state(self) -> Any:
        return self._state({name: self._field(name) for name in self._chains})

    @property
    def routes(self) -> dict[str, list[str]]:
        """START or a node, and the labels that its router or its `goto` chose. Plain edges need none."""
        return {node: list(labels) for node, labels in self._record.get("routes", {}).items()}

    @property
    def next(self) -> list[str]:
        """The nodes that were due after it."""
        return node_names(self._codec.value(self._record.get("next", ())))

    @property
    def node_seconds(self) -> dict[str, float]:
        ended = self._record.get("ended", {})
        return {node: max(0.0, self.seconds - (self.at - ended.get(node, self.at))) for node in self.nodes}

    @property
    def answers(self) -> list[Answered]:
        """The pauses that were answered on the way to it."""
        value = self._codec.value
        pauses = {note["id"]: note["pause"] for note in self._notes if note["type"] == "pause"}
        return [
            Answered(thaw(value(pauses[note["id"]])), thaw(value(note.get("answer"))), note["by"], note["at"])
            for note in self._notes
            if note["type"] == "answer"
        ]

    @property
    def errors(self) -> list[str]:
        """The failures on the way to it: those that were resumed, then those that took an `on_error` edge."""
        handled = [
            error for error in self._codec.value(self._record.get("errors", {})).values() if error.node in self.nodes
        ]
        return [note["error"] for note in self._notes if note["type"] == "fail"] + list(map(str, handled))

    @property
    def failed_nodes(self) -> list[str]:
        """The nodes that left by their `on_error` edge."""
        return list(self._record.get("failed", ()))


class Tail:
    """Reads a thread's checkpoints onward from where it last stopped. `entries(start, limit)` gives its entries."""

    def __init__(
        self,
        entries: Callable[[int, int], list[Blob]],
        codec: LiveCodec,
        state: Callable[[Values], Any],
        children: bool,
        after: int,
    ) -> None:
        self._entries, self._codec, self._state, self._children, self._after = entries, codec, state, children, after
        self._journal, self._decoder = Journal(), Decoder(codec)
        self._read = 0
        self._unread: deque[Blob] = deque()
        self._records: deque[Record] = deque()
        self._began: dict[str, float] = {}
        self._resumed = 0.0

    def read(self, limit: int | None = None) -> list[Checkpoint]:
        return list(islice(self, limit))

    def __iter__(self) -> Iterator[Checkpoint]:
        while self._records or self._fetch():
            if checkpoint := self._take(self._records.popleft()):
                yield checkpoint

    def _fetch(self) -> bool:
        if not self._unread:
            self._unread += self._entries(self._read, PAGE)
            self._read += len(self._unread)
        if self._unread:
            self._records += self._codec.records(self._unread.popleft())
        return bool(self._records)

    def _take(self, record: Record) -> Checkpoint | None:
        journal = self._journal
        # Whatever is wrong with a damaged record, it is the journal that says so.
        before = journal.positions.get(record.get("in", "")) if isinstance(record, dict) else None
        notes = before.open if before else []
        journal.apply(record)
        kind, scope = record["type"], record.get("in", "")
        notes = notes if kind in ("step", "cancel") else []
        if kind in OPEN_STEP:
            self._resumed = record["at"] if kind == "resume" else self._resumed
            return None
        scope = record["scope"] if kind == "enter" else scope
        since, self._began[scope] = max(self._resumed, self._began.get(scope, 0.0)), record["at"]
        if record["id"] <= self._after or (scope and not self._children):
            return None
        position, as_state = journal.positions[scope], thaw if scope else self._state
        return Checkpoint(record, notes, position.chains.copy(), position.where, since, self._decoder, as_state)
