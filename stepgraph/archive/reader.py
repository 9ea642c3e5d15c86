"""Reading threads from a store. Without the graph, an object of the user's classes reads as a dict."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, TypeVar

import orjson

from stepgraph.archive.bookmarks import Bookmarks
from stepgraph.archive.history import read_records
from stepgraph.archive.results import InboxItem, Run, RunSnapshot
from stepgraph.archive.thread_cache import LoadedThread, ThreadCache
from stepgraph.data.copying import thaw
from stepgraph.errors import StoreError, UnknownThreadError
from stepgraph.graphs.topology import Topology
from stepgraph.journal.codec import Codec
from stepgraph.journal.entries import JsonFormat, ObjectFormat, Packed
from stepgraph.journal.fold import apply
from stepgraph.journal.inbox import InboxEntry, QueuedInput, SentSignal, request_id_of
from stepgraph.journal.migrating.migrator import Migrator
from stepgraph.journal.past_tasks import PastTasks
from stepgraph.journal.records import GraphChosen, Record, TurnStarted
from stepgraph.journal.state import ThreadState
from stepgraph.journal.version import Description, GraphVersion
from stepgraph.state.schema import Values
from stepgraph.stores.base import Head, Position, Status, Store, unknown

T = TypeVar("T")

GRAPHS = "graphs"
"""The space in which a store keeps each version's description, under its digest."""
ATTACHMENTS = "attachments"
"""The space in which a store keeps the attachments that threads share."""

_NO_GRAPH = Description(topology=Topology({}, (), {}, (), None).json, classes={}, migrations=[])


class ThreadReader:
    """`version` is the graph whose classes and migrations the values are read with, if there is one."""

    def __init__(self, store: Store, version: GraphVersion | None) -> None:
        self.store = store
        self.version = version
        self.json_format = JsonFormat(version.codec if version else Codec())
        self.format = self.json_format if store.encoded else ObjectFormat()
        self.cache = ThreadCache()
        self._stored_topology = lru_cache(32)(self._read_topology)

    def load(self, thread: str, known: Position | None = None) -> tuple[Head | None, LoadedThread]:
        """Take the thread out of the cache, and bring it up to date. Raises UnknownThreadError.

        A caller that holds the thread knows its position. If that is the cached one, nothing is read and no head is
        returned.
        """
        loaded = self.cache.take(thread)
        if loaded and loaded.position == known:
            loaded.mark_turn_end()
            return None, loaded
        stored = self.store.load(thread, loaded.position if loaded else None)
        if stored is None:
            raise unknown(thread, self.store)
        if loaded is None or not stored.is_continuation:
            loaded = LoadedThread()
        loaded.catch_up(stored, self.format, partial(self.store.read, thread))
        loaded.mark_turn_end()
        return stored.head, loaded

    def run(self, thread: str) -> Run[Any]:
        """The thread as it stands."""
        return self.inspect(thread, lambda state: None)[0]

    def inspect(self, thread: str, look: Callable[[ThreadState], T]) -> tuple[Run[Any], T]:
        """The thread as it stands, and what `look` finds in its state. It must not keep that state."""
        head, loaded = self.load(thread)
        assert head and loaded.position
        run = Run[Any](head, self, RunSnapshot.of(loaded.state, loaded.position.length, loaded.bookmarks))
        found = look(loaded.state)
        self.cache.put(thread, loaded)
        return run, found

    def run_of_turn(self, latest: Run[Any], turn: int) -> Run[Any]:
        """The thread at the end of one turn, or as it stands if that is its latest."""
        if latest.turn <= turn:
            return latest
        state = ThreadState()
        for record in self.records_of(latest.head):
            if isinstance(record, TurnStarted) and record.id > turn:
                break
            apply(state, record)
        status: Status = "cancelled" if state.cancelled else "completed"
        head = latest.head._replace(status=status, pauses=None, error=None, graph=state.graph.digest)
        return Run(head, self, RunSnapshot.of(state, 2**62, Bookmarks()))

    def records(self, thread: str) -> Iterator[Record]:
        """All of a thread's records."""
        return read_records(partial(self.store.read, thread), self.format)

    def records_of(self, known: Head) -> Iterator[Record]:
        """All the records of the thread that had this head. Raises UnknownThreadError if it is deleted meanwhile."""
        return read_records(partial(self.entries, known), self.format)

    def entries(self, known: Head, start: int, limit: int) -> Sequence[Packed]:
        """A page of the thread that had this head. Raises UnknownThreadError if that has been deleted since."""
        entries = self.store.read(known.thread, start, limit)
        if self._is_deleted(known):
            raise UnknownThreadError(f"Thread {known.thread!r} has been deleted.", thread=known.thread)
        return entries

    def _is_deleted(self, known: Head) -> bool:
        """Ask this after a read by name, since somebody else's thread may have that name by now."""
        head = self.store.head(known.thread)
        return head is None or head.created != known.created

    def inbox_entries(self, thread: str) -> dict[str, InboxEntry]:
        """Everything in the thread's inbox, by key, in order of arrival."""
        return {item.key: self.format.inbox_entry(item.value) for item in self.store.inbox(thread)}

    def inbox(self, known: Head) -> list[InboxItem]:
        """The input and the signals that wait for the thread that had this head."""
        entries = self.inbox_entries(known.thread)
        if self._is_deleted(known):
            return []
        items = []
        for key, entry in entries.items():
            request_id = request_id_of(key)
            if isinstance(entry, SentSignal):
                items.append(InboxItem("signal", thaw(entry.value.value), entry.at, request_id, entry.name))
            elif isinstance(entry, QueuedInput):
                kind: Literal["steer", "queue"] = "steer" if entry.steers else "queue"
                items.append(InboxItem(kind, thaw(entry.update.value), entry.at, request_id, None, entry.not_before))
        return items

    def description(self, digest: str) -> Description:
        """The stored description of a version of a graph. A thread that has had no turn yet may have none."""
        if not digest:
            return _NO_GRAPH
        stored = self.store.get(GRAPHS, digest)
        if stored is None:
            raise StoreError(f"The store is damaged: it has lost the description of the graph {digest}.")
        description: Description = orjson.loads(stored)
        return description

    def migrator(self, thread: str, graph: GraphChosen) -> Migrator | None:
        """What moves a thread from the version that it last ran on to ours, unless they are the same."""
        if self.version is None or graph.digest == self.version.digest:
            return None
        return Migrator(thread, self.version, graph, self.description(graph.digest))

    def try_migration(self, thread: str) -> None:
        """Raise GraphChangedError if the thread could not go on with our version. Nothing is written or cached."""
        state = self.load(thread)[1].state
        if migrator := self.migrator(thread, state.graph):
            migrator.migrate(state, partial(apply, state), lambda: PastTasks(self.records(thread)))

    def current_values(self, thread: str, graph: GraphChosen, values: Values) -> Values:
        migrator = self.migrator(thread, graph) if values else None
        return migrator.values(values) if migrator else values

    def public_state(self, values: Values) -> Any:
        return self.version.graph.schema.public(values) if self.version else thaw(values)

    def topology(self, digest: str) -> Topology:
        if self.version and digest == self.version.digest:
            return self.version.topology
        return self._stored_topology(digest)

    def _read_topology(self, digest: str) -> Topology:
        return Topology.from_json(self.description(digest)["topology"])

    def output_field(self, digest: str) -> str | None:
        return (self.version.topology if self.version else self.topology(digest)).output

    def shared_attachment(self, key: str) -> object:
        stored = self.store.get(ATTACHMENTS, key)
        if stored is None:
            raise StoreError(f"The store is damaged: it has lost the attachment {key}.")
        return self.json_format.loads(stored)
