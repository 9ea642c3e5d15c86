"""Threads as JSON Lines, to move them between stores.

The first line gives the format's version and the last counts the threads, so that a cut-off file is noticed. Between
them, each thread is a "thread" line and the "record" lines that it counts, after the "graph" lines that it needs.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, get_args

import orjson

from stepgraph.archive.history import PAGE, pages, stored_records
from stepgraph.archive.memory import check_name
from stepgraph.errors import StepgraphError, StoreError, ThreadError
from stepgraph.journal.codec import Codec, LiveCodec, Record
from stepgraph.runtime.calls import FINISHED
from stepgraph.runtime.journal import Journal, values_of
from stepgraph.runtime.session import description
from stepgraph.runtime.version import GRAPHS, digest_of
from stepgraph.stores.base import FORMAT_VERSION, Claim, Commit, Head, Lease, Status, Store, unknown

File = str | os.PathLike[str]
Progress = Callable[[int, int], object]
"""Called with the number of threads done, and their total."""
THREADS_AT_ONCE = 200
HEAD_TYPES: dict[str, Any] = {
    "created": int | float,
    "updated": int | float,
    "metadata": dict,
    "error": str | None,
    "pauses": list | None,
}


def _lines_of(store: Store, codec: Codec, thread: str, described: set[str]) -> Iterator[Any]:
    while True:
        head = store.head(thread)
        records = list(stored_records(store, codec if store.encoded else LiveCodec(), thread))
        if head == store.head(thread):
            break
    if head is None:
        raise unknown(thread)
    records = records if store.encoded else [orjson.loads(codec.pack(record)) for record in records]
    graphs = {head.graph, *(record["graph"] for record in records if record["type"] != "enter" and "graph" in record)}
    for digest in sorted(graphs - described):
        yield {"graph": digest, "description": description(store, digest)}
    described |= graphs
    pauses = head.pauses if store.encoded or head.pauses is None else codec.dumps(head.pauses[0], "pauses")
    yield {"thread": head._replace(pauses=pauses and orjson.loads(pauses))._asdict(), "records": len(records)}
    yield from ({"record": record} for record in records)


def write(store: Store, codec: Codec, threads: Sequence[str], out: IO[bytes], progress: Progress | None) -> None:
    out.write(orjson.dumps({"format": "stepgraph", "version": FORMAT_VERSION}) + b"\n")
    described: set[str] = set()
    for done, thread in enumerate(threads, 1):
        out.writelines(orjson.dumps(line) + b"\n" for line in _lines_of(store, codec, thread, described))
        if progress:
            progress(done, len(threads))
    out.write(orjson.dumps({"threads": len(threads)}) + b"\n")


@dataclass
class _Exported:
    head: Head
    length: int
    records: list[Record] = field(default_factory=list)
    journal: Journal = field(default_factory=Journal)


def _parse(lines: Iterable[Any], graphs: dict[str, Any], codec: Codec) -> Iterator[_Exported]:
    rest = iter(lines)
    first = next(rest, None)
    if not isinstance(first, dict) or first.get("format") != "stepgraph":
        raise StoreError("it is not a stepgraph export")
    if type(version := first.get("version")) is not int:
        raise StoreError(f"its format version is {version!r:.40}, which is no whole number")
    if version > FORMAT_VERSION:
        raise StoreError(f"it has format version {version}, and this stepgraph reads up to {FORMAT_VERSION}")
    thread, count, ended = None, 0, False
    for line in rest:
        if ended:
            raise StoreError("it goes on after its last line")
        if "record" in line and thread:
            thread.journal.apply(line["record"])
            thread.records.append(line["record"])
            continue
        if thread:
            _verify(thread, graphs, codec)
            yield thread
            thread, count = None, count + 1
        if "graph" in line:
            # The order of keys is part of a value, so this also notices a tool that has sorted them.
            if digest_of(orjson.dumps(line["description"])) != line["graph"]:
                raise StoreError("a graph does not match its digest, so the file was edited or its keys were reordered")
            graphs[line["graph"]] = line["description"]
        elif "thread" in line:
            thread = _Exported(Head(**line["thread"]), line["records"])
        else:
            ended = line["threads"] == count
    if not ended:
        raise StoreError("it is cut off or has lost a thread")


def _verify(thread: _Exported, graphs: dict[str, Any], codec: Codec) -> None:
    head, journal = thread.head, thread.journal
    check_name(head.thread, "thread")
    ids = [record["id"] for record in thread.records if "changes" in record]
    if len(thread.records) != thread.length:
        raise StoreError(f"thread {head.thread!r} has {len(thread.records)} of its {thread.length} records")
    if not ids or ids != list(range(len(ids))) or not {head.graph, journal.graph} <= graphs.keys():
        raise StoreError(f"thread {head.thread!r} is not whole")
    for name, kind in HEAD_TYPES.items():
        if not isinstance(getattr(head, name), kind):
            raise StoreError(f"thread {head.thread!r} has {getattr(head, name)!r:.40} for {name!r}")
    if head.status not in get_args(Status) or (journal.root.last["next"] and head.status in FINISHED):
        raise StoreError(f"thread {head.thread!r} cannot have the status {head.status!r:.40}")
    values_of(journal.root.chains, codec)
    codec.value(head.pauses)


def _threads_in(path: File, graphs: dict[str, Any], codec: Codec) -> Iterator[_Exported]:
    number = 1

    def lines(file: IO[str]) -> Iterator[Any]:
        nonlocal number
        for number, line in enumerate(file, 1):  # noqa: B007 - the handler reads `number`
            if line.strip():
                yield orjson.loads(line)

    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            yield from _parse(lines(file), graphs, codec)
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise StoreError(f"Cannot import {path}: it is not UTF-8 text. Nothing was imported.") from error
    except orjson.JSONDecodeError as error:
        raise StoreError(
            f"Cannot import {path}, at line {number}: it is not JSON ({error.msg}). An export has one whole JSON "
            "object on each line. Nothing was imported."
        ) from error
    except (StepgraphError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = str(error) if isinstance(error, StepgraphError) else f"it is damaged ({type(error).__name__}: {error})"
        raise StoreError(
            f"Cannot import {path}, at line {number}: {cause.rstrip('.')}. Nothing was imported."
        ) from error


def check(store: Store, codec: Codec, path: File) -> tuple[list[str], dict[str, Any]]:
    """The names of the threads to add, and the file's graphs. Raises unless all of it can be in this store.

    An import that was killed leaves some of the file's threads, unchanged. Those are passed over.
    """
    graphs: dict[str, Any] = {}
    listed = [(it.head.thread, (it.head.created, it.head.updated)) for it in _threads_in(path, graphs, codec)]
    times = dict(listed)
    if len(times) < len(listed):
        raise StoreError(f"Cannot import {path}: it holds a thread twice. Nothing was imported.")
    found = {name: (head.created, head.updated) for name in times if (head := store.head(name))}
    is_all_there = found == times
    for name in found:
        if is_all_there or found[name] != times[name]:
            raise ThreadError(f"There is already a thread {name!r}. Nothing was imported.", thread=name)
    return [name for name in times if name not in found], graphs


def read(
    store: Store, codec: Codec, path: File, names: set[str], graphs: dict[str, Any], added: list[Head]
) -> Iterator[int]:
    """Add these threads of a checked file in batches. Each head joins `added`; each batch yields how many are done."""
    for digest, described in graphs.items():
        if store.get(GRAPHS, digest) is None:
            store.put(GRAPHS, digest, orjson.dumps(described))
    batch: list[_Exported] = []
    for thread in (each for each in _threads_in(path, graphs, codec) if each.head.thread in names):
        batch.append(thread)
        if len(batch) == THREADS_AT_ONCE or len(thread.records) > PAGE:
            yield _store(store, codec, batch, added)
            batch = []
    if batch:
        yield _store(store, codec, batch, added)


def _commit(lease: Lease, thread: _Exported, codec: Codec, encoded: bool) -> Commit:
    head = thread.head
    entries = [codec.entry(page) if encoded else list(map(codec.unpacked, page)) for page in pages(thread.records)]
    pauses = head.pauses and (orjson.dumps(head.pauses) if encoded else (codec.value(head.pauses),))
    head = head._replace(pauses=pauses or None, status="running" if head.status == "stalled" else head.status)
    return Commit(lease, entries, head, release=True)


def _store(store: Store, codec: Codec, threads: list[_Exported], added: list[Head]) -> int:
    leases = store.claim([Claim(thread.head.thread, create=True) for thread in threads])
    held = [(lease, thread) for lease, thread in zip(leases, threads, strict=True) if isinstance(lease, Lease)]
    added += (thread.head for lease, thread in held if not lease.head)
    refusals = store.commit(
        [
            Commit(lease, release=True) if lease.head else _commit(lease, thread, codec, store.encoded)
            for lease, thread in held
        ]
    )
    if len(held) < len(threads) or any(refusals) or any(lease.head for lease, _ in held):
        raise ThreadError("Another caller started one of the file's threads meanwhile. Nothing was imported.")
    return len(added)
