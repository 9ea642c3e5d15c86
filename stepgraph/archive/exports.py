"""Writing threads as JSON Lines, to move them between stores.

The first line gives the format's version and the last counts the threads, so that a cut-off file is noticed. Between
them, each thread is a "thread" line and the "record" lines that it counts, after the "graph" and "attachment" lines
that it needs. An export of a whole store has its "schedule" lines before all that.
With a key, every line but the first is sealed.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import orjson

from stepgraph.archive.reader import ATTACHMENTS, ThreadReader
from stepgraph.archive.schedules import SCHEDULES
from stepgraph.errors import StoreError
from stepgraph.journal.entries import Packed, SeenBytes
from stepgraph.journal.inbox import InboxEntry
from stepgraph.journal.records import GraphChosen, Record, ValueAttached
from stepgraph.stores.base import FORMAT_VERSION, Head, Store, unknown
from stepgraph.stores.encryption.keys import Key, keys_from_environment

File = str | os.PathLike[str]
Progress = Callable[[int, int], object]
"""Called with the number of threads done, and their total."""


def export(
    reader: ThreadReader, path: File, threads: Sequence[str], progress: Progress | None, *, with_schedules: bool
) -> None:
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise StoreError(f"Cannot export to {path}: that is not a regular file.")
        if target.exists() and target.samefile(getattr(reader.store.without_encryption(), "path", os.devnull)):
            raise StoreError(f"Cannot export to {path}: that is the store itself.")
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "export")
            draft.touch(0o600)
            with draft.open("wb") as out:
                body = chain(_schedule_lines(reader) if with_schedules else (), _lines(reader, threads, progress))
                out.writelines(line + b"\n" for line in _file_lines(reader, body))
                # The caller may go on to delete what it has exported.
                out.flush()
                os.fsync(out.fileno())
            draft.replace(target)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from error


def export_keys(store: Store) -> tuple[Key, ...]:
    """The keys that seal and open a store's exports."""
    return store.encryption_keys or keys_from_environment()


def _schedule_lines(reader: ThreadReader) -> Iterator[bytes]:
    for name, stored in reader.store.scan(SCHEDULES, "", None):
        yield orjson.dumps({"schedule": name, "value": orjson.Fragment(stored)})


def _file_lines(reader: ThreadReader, lines: Iterator[bytes]) -> Iterator[bytes]:
    header = {"format": "stepgraph", "version": FORMAT_VERSION}
    if keys := export_keys(reader.store):
        from stepgraph.stores.encryption.exports import ExportCipher

        cipher = ExportCipher(keys)
        header["encrypted"], lines = cipher.salt, map(cipher.seal, lines)
    yield orjson.dumps(header)
    yield from lines


def _lines(reader: ThreadReader, threads: Sequence[str], progress: Progress | None) -> Iterator[bytes]:
    written: set[str] = set()
    for done, name in enumerate(threads, 1):
        thread = _read(reader, name)
        yield from _shared_lines(reader, thread, written)
        yield from _thread_lines(reader, thread)
        if progress:
            progress(done, len(threads))
    yield orjson.dumps({"threads": len(threads)})


class _Thread(NamedTuple):
    head: Head
    records: list[Record]
    inbox: dict[str, InboxEntry]


def _read(reader: ThreadReader, name: str) -> _Thread:
    """A running thread may move an entry from its inbox to its records. With the inbox read first, none is missed."""
    while True:
        head = reader.store.head(name)
        if head is None:
            raise unknown(name)
        inbox = reader.inbox_entries(name) if head.waiting else {}
        records = list(reader.records(name))
        if head == reader.store.head(name):
            return _Thread(head, records, inbox)


def _shared_lines(reader: ThreadReader, thread: _Thread, written: set[str]) -> Iterator[bytes]:
    """The graphs and shared attachments that a thread needs, unless they are among those `written` already."""
    for record in thread.records:
        if isinstance(record, GraphChosen) and record.digest and record.digest not in written:
            written.add(record.digest)
            yield orjson.dumps({"graph": record.digest, "description": reader.description(record.digest)})
        elif isinstance(record, ValueAttached) and record.value is None and record.key not in written:
            written.add(record.key)
            value = orjson.Fragment(reader.store.get(ATTACHMENTS, record.key) or b"null")
            yield orjson.dumps({"attachment": record.key, "value": value})


def _thread_lines(reader: ThreadReader, thread: _Thread) -> Iterator[bytes]:
    json_format, head = reader.json_format, thread.head

    def as_json(packed: Packed | None, name: str) -> orjson.Fragment | None:
        if packed is None:
            return None
        return orjson.Fragment(packed if reader.store.encoded else json_format.dumps(reader.format.loads(packed), name))

    fields = head._replace(pauses=as_json(head.pauses, "pauses"), title=as_json(head.title, "title"))._asdict()
    del fields["waiting"]
    inbox = {key: orjson.Fragment(json_format.pack_inbox_entry(entry)) for key, entry in thread.inbox.items()}
    yield orjson.dumps({"thread": fields, "records": len(thread.records), "inbox": inbox})
    seen = SeenBytes()
    for record in thread.records:
        yield b'{"record":%b}' % seen.shorten(json_format.pack(record))
