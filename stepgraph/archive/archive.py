"""`Archive`: reading and looking after a store's threads, which needs no graph."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Generic, Self, get_args

import orjson

from stepgraph.archive import exports, imports, removal
from stepgraph.archive.async_forms import async_form
from stepgraph.archive.exports import File, Progress
from stepgraph.archive.history import PAGE, Checkpoint, Tail
from stepgraph.archive.memory import Embed, Memory, Namespace, check_name
from stepgraph.archive.reader import ThreadReader
from stepgraph.archive.results import FINISHED, Out, Run, S, ThreadInfo
from stepgraph.background import in_thread
from stepgraph.durations import Duration, to_seconds
from stepgraph.errors import ThreadError, did_you_mean
from stepgraph.journal.version import GraphVersion
from stepgraph.keywords import suggests_keywords
from stepgraph.stores import StoreLike, open_store
from stepgraph.stores.base import Durability, Metadata, Query, Status, Store, unknown
from stepgraph.stores.encryption.keys import KeysLike

if TYPE_CHECKING:
    from stepgraph.pause_types import AnyPause


def _time_ago(age: Duration | None, option: str) -> float | None:
    return None if age is None else time.time() - to_seconds(age, option, ThreadError)


def _pairs(metadata: Mapping[str, object] | None) -> Metadata:
    try:
        pairs: Metadata = orjson.loads(orjson.dumps(dict(metadata or {})))
    except (TypeError, ValueError) as error:
        raise ThreadError(f"Threads are found by a dict of JSON values, which {metadata!r:.100} is not.") from error
    return pairs


def _check_count(count: int | None, option: str) -> None:
    if count is not None and (not isinstance(count, int) or not 0 <= count < 2**62):
        raise ThreadError(f"{option} is a whole number of 0 or more, not {count!r}.")


@suggests_keywords
class Archive(Generic[S, Out]):
    """A store's threads, to read, remove, export and import. An object of your own classes reads as a dict.

    It is a context manager, plain or async, that calls `close` at its end.

    Args:
        store: A SQLite path, a postgresql:// URL or a `Store`.
        create: Make the SQLite file or the PostgreSQL tables if they are missing.
        durability: "process" drops the fsync of its writes.
        embed: A function from a list of texts to their vectors, for `memory.search`.
        key: The encryption key, or a list of keys of which the first seals and each opens. By default it is taken from
            the environment variable STEPGRAPH_KEY.
        version: The graph whose classes and migrations to read values with. A `Runtime` gives its own.

    Attributes:
        store: The `Store`.
        memory: Values that outlive a thread.
        reader: Loads and decodes its threads. It is not part of the stable interface.

    Raises:
        StoreError: If the store is missing or cannot be opened, or a key is wrong or missing.
    """

    def __init__(
        self,
        store: StoreLike,
        *,
        create: bool = False,
        durability: Durability = "disk",
        embed: Embed | None = None,
        key: KeysLike | None = None,
        version: GraphVersion | None = None,
    ) -> None:
        self.store = open_store(store, create=create, durability=durability, key=key)
        self.reader = ThreadReader(self.store, version)
        self.memory = Memory(self.store, self.reader.format, embed=embed)
        self._owns_store = not isinstance(store, Store)

    def close(self) -> None:
        """Close the store's connections, unless the store was given as an object. A process exits cleanly without."""
        if self._owns_store:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def get(self, thread: str) -> Run[S, Out]:
        """Read a thread as it stands.

        Args:
            thread: The thread's name.

        Raises:
            UnknownThreadError: If there is no such thread.
        """
        return self.reader.run(check_name(thread, "thread"))

    def info(self, thread: str) -> ThreadInfo | None:
        """Read how a thread stands, without its state. It is None if there is no such thread.

        Args:
            thread: The thread's name.
        """
        head = self.store.head(check_name(thread, "thread"))
        return ThreadInfo(head, self.reader) if head else None

    def threads(
        self,
        status: Status | Sequence[Status] | None = None,
        *,
        metadata: Mapping[str, object] | None = None,
        older_than: Duration | None = None,
        newer_than: Duration | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[ThreadInfo]:
        """List threads, most recently changed first. No state is read.

        Args:
            status: Only those with this status, or with one of these.
            metadata: Only those whose metadata has all these pairs.
            older_than: Only those that last changed longer ago than this, in seconds or as a `timedelta`.
            newer_than: Only those that changed more recently than this.
            limit: The most to return.
            offset: How many to skip first.

        Raises:
            ThreadError: If an argument is wrong.
        """
        statuses = [status] if isinstance(status, str) else list(status or ())
        for each in statuses:
            if each not in get_args(Status):
                raise ThreadError(f"There is no status {each!r}.{did_you_mean(each, get_args(Status))}")
        _check_count(limit, "limit")
        _check_count(offset, "offset")
        before, after = _time_ago(older_than, "older_than"), _time_ago(newer_than, "newer_than")
        if status is not None and not statuses:
            return []
        query = Query(statuses, before, after, _pairs(metadata), limit=limit, offset=offset)
        return [ThreadInfo(head, self.reader) for head in self.store.heads(query)]

    def pauses(
        self, *, metadata: Mapping[str, object] | None = None, limit: int | None = None, offset: int = 0
    ) -> "list[AnyPause]":
        """List the store's open pauses, oldest first. A page costs the same however many there are after it.

        Args:
            metadata: Only those of threads whose metadata has all these pairs.
            limit: The most to return.
            offset: How many to skip first.
        """
        _check_count(limit, "limit")
        _check_count(offset, "offset")
        # Each of these threads has a pause that is older than any of the later threads', so they hold the whole page.
        end = None if limit is None else offset + limit
        query = Query(metadata=_pairs(metadata), with_pauses=True, oldest_pause_first=True, limit=end)
        pauses = [pause for head in self.store.heads(query) for pause in ThreadInfo(head, self.reader).pauses]
        return sorted(pauses, key=lambda pause: pause.created)[offset:end]

    def history(
        self, thread: str, *, after: int = -1, limit: int | None = None, children: bool = False
    ) -> Iterator[Checkpoint]:
        """Read a thread's checkpoints, oldest first.

        Args:
            thread: The thread's name.
            after: Only those with a higher id.
            limit: The most to give.
            children: Whether to include those of child graphs.

        Raises:
            UnknownThreadError: If there is no such thread.
        """
        _check_count(limit, "limit")
        return islice(self.tail(thread, after=after, children=children), limit)

    async def ahistory(
        self, thread: str, *, after: int = -1, limit: int | None = None, children: bool = False
    ) -> AsyncIterator[Checkpoint]:
        """`history` for `async for`.

        Args:
            thread: The thread's name.
            after: Only those with a higher id.
            limit: The most to give.
            children: Whether to include those of child graphs.

        Raises:
            UnknownThreadError: If there is no such thread.
        """
        rest = await in_thread(self.history, thread, after=after, limit=limit, children=children)
        while page := await in_thread(lambda: list(islice(rest, PAGE))):
            for checkpoint in page:
                yield checkpoint

    def tail(self, thread: str, *, after: int = -1, children: bool = False) -> Tail:
        """Follow a thread that is being written: each `read()` of the result gives the checkpoints since the last.

        Args:
            thread: The thread's name.
            after: Only checkpoints with a higher id.
            children: Whether to include those of child graphs.

        Raises:
            UnknownThreadError: If there is no such thread.
            ThreadError: If `after` is no whole number.
        """
        if not isinstance(after, int):
            raise ThreadError(f"after is the id of a checkpoint, which is a whole number, not {after!r}.")
        head = self.store.head(check_name(thread, "thread"))
        if head is None:
            raise unknown(thread, self.store)
        tail = Tail(thread, partial(self.reader.entries, head), self.reader, children, after)
        if after >= 0:
            # Whoever follows a long thread, or reads it page by page, need not read all of it again.
            _, loaded = self.reader.load(thread)
            tail.use_bookmarks(loaded.bookmarks, loaded.length)
            self.reader.cache.put(thread, loaded)
        return tail

    def delete(self, thread: str) -> None:
        """Remove a thread for good, with its inbox and the cached results that it made. Its forks are not affected.

        Args:
            thread: The thread's name.

        Raises:
            UnknownThreadError: If there is no such thread.
            ThreadBusyError: While it runs.
        """
        removal.delete(self.reader, check_name(thread, "thread"))

    def erase(self, *, metadata: Mapping[str, object] | None = None, namespace: Namespace | None = None) -> list[str]:
        """Remove everything of one user for good: their threads, finished or not, their schedules and their memory.

        Args:
            metadata: Remove the threads and schedules whose metadata has all these pairs, such as `{"user": "ann"}`.
            namespace: Remove the memory in this namespace and in all below it, such as `("users", "ann")`.

        Returns:
            The names of the threads.

        Raises:
            ThreadError: If neither is given, or one is empty and so would match everything.
            ThreadBusyError: If one of the threads is running. Nothing is removed.
        """
        given = [each for each in (metadata, namespace) if each is not None]
        if not given or not all(given):
            raise ThreadError("Say whose data to erase: metadata= with at least one pair, a namespace=, or both.")
        query = None if metadata is None else Query(metadata=_pairs(metadata))
        return removal.erase(self.reader, query, self.memory, namespace)

    def backup(self, path: File) -> None:
        """Copy a SQLite store as of one moment, while it is in use. The copy is a store, which only its owner can read.

        Args:
            path: The file to write. It appears whole or not at all, and replaces one that exists.

        Raises:
            StoreError: If the file cannot be written, or the store is not SQLite.
        """
        self.store.backup(path)

    def prune(
        self,
        *,
        older_than: Duration | None = None,
        keep: int | None = None,
        unfinished: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> list[str]:
        """Remove old finished threads, and free their space. A running thread is never removed.

        Args:
            older_than: Only those that last changed longer ago than this, in seconds or as a `timedelta`.
            keep: Spare the newest so many.
            unfinished: Also remove paused, failed and stalled threads, and those for which input waits.
            dry_run: Only return the names.
            progress: Called with the number of threads done, and their total.

        Returns:
            The names of the threads.

        Raises:
            ThreadError: If neither `older_than` nor `keep` is given.
        """
        if older_than is None and keep is None:
            raise ThreadError("Say what to prune: older_than=, keep=, or both.")
        _check_count(keep, "keep")
        before = _time_ago(older_than, "older_than")
        statuses = [*FINISHED, "paused", "failed", "stalled"] if unfinished else FINISHED
        heads = self.store.heads(Query(statuses, offset=keep or 0))
        heads = [head for head in heads if before is None or head.updated < before]
        if not unfinished:
            heads = [head for head in heads if not removal.has_waiting_input(self.reader, head)]
        if dry_run:
            return [head.thread for head in heads]
        return removal.prune(self.reader, heads, progress)

    def export_threads(
        self, path: File, threads: Iterable[str] | None = None, *, progress: Progress | None = None
    ) -> int:
        """Write threads to a JSON Lines file that only its owner can read. It appears whole or not at all.

        With a key, the file is encrypted.

        Args:
            path: The file.
            threads: Their names. By default it is all of them, and the store's schedules too.
            progress: Called with the number of threads done, and their total.

        Returns:
            How many were written.

        Raises:
            StoreError: If the file cannot be written.
            UnknownThreadError: If one of the threads does not exist.
        """
        is_whole_store = threads is None
        if threads is None:
            threads = [head.thread for head in reversed(self.store.heads(Query()))]
        names = [threads] if isinstance(threads, str) else list(dict.fromkeys(threads))
        exports.export(
            self.reader, path, [check_name(name, "thread") for name in names], progress, with_schedules=is_whole_store
        )
        return len(names)

    def import_threads(self, path: File, *, progress: Progress | None = None) -> list[str]:
        """Add the threads of an export. Calling it again finishes an import that was killed.

        Args:
            path: The file.
            progress: Called with the number of threads done, and their total.

        Returns:
            The names of the threads that were added.

        Raises:
            StoreError: If the file is damaged. Nothing is added.
            ThreadError: If another thread has one of its names. Nothing is added.
        """
        return imports.import_file(self.reader, path, progress)

    aclose = async_form(close)
    aget = async_form(get)
    ainfo = async_form(info)
    athreads = async_form(threads)
    apauses = async_form(pauses)
    adelete = async_form(delete)
    aerase = async_form(erase)
    abackup = async_form(backup)
    aprune = async_form(prune)
    aexport_threads = async_form(export_threads)
    aimport_threads = async_form(import_threads)
