"""Reading threads. It needs only the store: without the graph, an object of the user's classes reads as a dict."""

import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import lru_cache, partial
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_args

import orjson

from stepgraph.archive.history import PAGE, Checkpoint, Tail, node_names, stored_records
from stepgraph.archive.memory import Memory, check_name
from stepgraph.archive.results import Pause, Run, S, Standing, ThreadInfo
from stepgraph.background import in_thread
from stepgraph.errors import ThreadError, did_you_mean
from stepgraph.frozen import thaw
from stepgraph.graphs.topology import Topology
from stepgraph.journal.codec import Codec, LiveCodec
from stepgraph.runtime.journal import Journal, blobs_of, values_of
from stepgraph.runtime.session import description
from stepgraph.state.schema import Values
from stepgraph.stores.base import Blob, Head, Query, Status, Store, unknown

P = ParamSpec("P")
T = TypeVar("T")
Age = timedelta | float
"""A span of time, or seconds."""


def async_form(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The same method, awaited on a worker thread."""

    async def form(self: Any, /, *args: P.args, **keywords: P.kwargs) -> T:
        return await in_thread(method, self, *args, **keywords)

    form.__doc__ = f"`{method.__name__}` for async code."
    return form


def time_ago(age: Age | None) -> float | None:
    if age is None:
        return None
    seconds = age.total_seconds() if isinstance(age, timedelta) else age
    # A negative age would take in every thread, which is not what someone who prunes has in mind.
    if not isinstance(seconds, int | float) or isinstance(seconds, bool) or not seconds >= 0:
        raise ThreadError(f"An age is a timedelta or a number of seconds, of 0 or more, not {age!r}.")
    return time.time() - seconds


def _pairs(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return orjson.loads(orjson.dumps(dict(metadata or {})))  # type: ignore[no-any-return]
    except (TypeError, ValueError) as error:
        raise ThreadError(f"Threads are found by a dict of JSON values, which {metadata!r:.100} is not.") from error


def check_count(count: int | None, what: str) -> None:
    if count is not None and (not isinstance(count, int) or not 0 <= count < 2**62):
        raise ThreadError(f"{what} is a whole number of 0 or more, not {count!r}.")


class Reader(Generic[S]):
    def __init__(self, store: Store, codec: Codec) -> None:
        self.store = store
        self._codec: LiveCodec = codec if store.encoded else LiveCodec()
        self.memory = Memory(store, self._codec)
        self._stored_topology = lru_cache(32)(lambda graph: Topology.from_json(description(store, graph)["topology"]))

    def get(self, thread: str) -> Run[S]:
        """The thread as it stands. Raises UnknownThreadError."""
        return self._run(thread)

    def threads(
        self,
        status: Status | Sequence[Status] | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        older_than: Age | None = None,
        newer_than: Age | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[ThreadInfo]:
        """Threads, most recently changed first. No state is read. `metadata` keeps those that have all its pairs."""
        statuses = () if status is None else [status] if isinstance(status, str) else list(status)
        for wrong in (each for each in statuses if each not in get_args(Status)):
            raise ThreadError(f"There is no status {wrong!r}.{did_you_mean(wrong, get_args(Status))}")
        check_count(limit, "limit")
        check_count(offset, "offset")
        query = Query(statuses, time_ago(older_than), time_ago(newer_than), _pairs(metadata), False, limit, offset)
        return list(map(self._info, self.store.heads(query))) if statuses or status is None else []

    def pauses(self, *, metadata: Mapping[str, Any] | None = None) -> list[Pause]:
        """Every open pause in the store, oldest first."""
        heads = self.store.heads(Query(metadata=_pairs(metadata), with_pauses=True))
        return sorted((pause for head in heads for pause in self._info(head).pauses), key=lambda pause: pause.created)

    def history(
        self, thread: str, *, after: int = -1, limit: int | None = None, children: bool = False
    ) -> Iterator[Checkpoint]:
        """The thread's checkpoints with an id above `after`, oldest first. `children` adds those of child graphs."""
        check_count(limit, "limit")
        return islice(self._history(thread, None, children, after), limit)

    def tail(self, thread: str, *, after: int = -1, children: bool = False) -> Tail:
        """For following a thread that is being written: each `read()` gives the checkpoints stored since the last."""
        if not isinstance(after, int):
            raise ThreadError(f"after is the id of a checkpoint, which is a whole number, not {after!r}.")
        return Tail(partial(self.store.read, self._head(thread).thread), self._codec, self._state, children, after)

    aget = async_form(get)
    athreads = async_form(threads)
    apauses = async_form(pauses)

    async def ahistory(
        self, thread: str, *, after: int = -1, limit: int | None = None, children: bool = False
    ) -> AsyncIterator[Checkpoint]:
        """`history` for `async for`."""
        rest = await in_thread(self.history, thread, after=after, limit=limit, children=children)
        while page := await in_thread(lambda: list(islice(rest, PAGE))):
            for checkpoint in page:
                yield checkpoint

    def _history(
        self, thread: str, entries: list[Blob] | None, children: bool, after: int = -1
    ) -> Iterator[Checkpoint]:
        if entries is None:
            return iter(self.tail(thread, after=after, children=children))
        return iter(
            Tail(lambda start, limit: entries[start : start + limit], self._codec, self._state, children, after)
        )

    def _head(self, thread: str) -> Head:
        if not (head := self.store.head(check_name(thread, "thread"))):
            raise unknown(thread, self.store)
        return head

    def _info(self, head: Head) -> ThreadInfo:
        return ThreadInfo(head, self._codec)

    def _run(self, thread: str, head: Head | None = None) -> Run[S]:
        """A caller that holds the thread gives the head that it found."""
        if not (stored := self.store.load(check_name(thread, "thread"))):
            raise unknown(thread, self.store)
        return Run(head or stored.head, self, lambda: self._standing(Journal.of(blobs_of(stored), self._codec), thread))

    def _request(self, thread: str, request_id: str) -> Run[S] | None:
        """The turn that a request started, if it started one."""
        stored = self.store.load(thread)
        turn = Journal.of(blobs_of(stored), self._codec).requests.get(request_id) if stored else None
        return None if turn is None else self._turn(thread, turn)

    def _turn(self, thread: str, turn: int, head: Head | None = None) -> Run[S]:
        """The thread at the end of one turn, or as it stands if that is its latest."""
        head, journal = head or self._head(thread), Journal()
        for record in stored_records(self.store, self._codec, thread):
            if record["type"] == "turn" and record["id"] > turn:
                status: Status = "cancelled" if journal.cancelled else "completed"
                head = head._replace(status=status, pauses=None, error=None, graph=journal.graph)
                break
            journal.apply(record)
        return Run(head, self, lambda: self._standing(journal, thread))

    def _standing(self, journal: Journal, thread: str) -> Standing:
        root = journal.root
        return Standing(
            lambda: self._values(journal, thread),
            root.path,
            journal.turn,
            journal.checkpoint,
            lambda: node_names(self._codec.value(root.last["next"])),
            journal.failed_at,
        )

    def _values(self, journal: Journal, thread: str) -> Values:
        return values_of(journal.root.chains, self._codec)

    def _state(self, values: Values) -> Any:
        return thaw(values)

    def _topology(self, graph: str) -> Topology:
        return self._stored_topology(graph)

    def _output_field(self, graph: str) -> str | None:
        return self._topology(graph).output
