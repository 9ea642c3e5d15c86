"""Reading an export. The whole file is checked before any of it is added."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

import orjson

from stepgraph.archive.exports import File, Progress, export_keys
from stepgraph.archive.history import PAGE
from stepgraph.archive.memory import check_name
from stepgraph.archive.reader import ATTACHMENTS, GRAPHS, ThreadReader
from stepgraph.archive.removal import delete_unchanged
from stepgraph.archive.results import FINISHED
from stepgraph.archive.schedules import SCHEDULES, StoredSchedule
from stepgraph.errors import StepgraphError, StoreError, ThreadError
from stepgraph.journal.codec import Json
from stepgraph.journal.entries import JsonFormat, Packed, SeenBytes
from stepgraph.journal.fold import apply
from stepgraph.journal.records import CheckpointRecord, Record
from stepgraph.journal.state import ThreadState
from stepgraph.journal.upgrade import Upgrade
from stepgraph.journal.version import digest_of
from stepgraph.stores.base import FORMAT_VERSION, Claim, Commit, Head, InboxItem, Lease, Status
from stepgraph.stores.encryption.keys import Key, missing_key

THREADS_AT_ONCE = 200
_HEAD_TYPES = {
    "created": int | float,
    "updated": int | float,
    "metadata": dict,
    "error": str | None,
    "pauses": list | None,
    "queue": str | None,
    "due": int | float | None,
    "paused_since": int | float | None,
}


class _Thread:
    """One thread of the file. Its head holds `pauses` and `title` as parsed JSON."""

    def __init__(self, line: Json, json_format: JsonFormat, version: int) -> None:
        self.head = Head(**line["thread"])
        self.inbox = {key: json_format.inbox_entry(orjson.dumps(each)) for key, each in line.get("inbox", {}).items()}
        self.records: list[Record] = []
        self._format, self._state, self._seen = json_format, ThreadState(), SeenBytes()
        self._upgrade = Upgrade() if version < FORMAT_VERSION else None
        self._lines_expected, self._lines = line["records"], 0

    def add(self, data: Json) -> None:
        self._lines += 1
        if self._upgrade:
            entry = b"[%b]" % b",".join(map(self._format.pack, self._upgrade.records([data])))
        else:
            entry = orjson.dumps([data])
        records = self._format.records(entry, self._seen)
        for record in records:
            apply(self._state, record)
        self.records += records

    def finish(self, graphs: dict[str, Json]) -> None:
        """Raise unless the thread is whole."""
        head, state = self.head, self._state
        name = check_name(head.thread, "thread")
        if self._lines != self._lines_expected:
            raise StoreError(f"thread {name!r} has {self._lines} of its {self._lines_expected} records")
        ids = [record.id for record in self.records if isinstance(record, CheckpointRecord)]
        is_described = {head.graph, state.graph.digest} <= {"", *graphs}
        if not state.uid or ids != list(range(len(ids))) or not is_described:
            raise StoreError(f"thread {name!r} is not whole")
        for field, kind in _HEAD_TYPES.items():
            if not isinstance(getattr(head, field), kind):
                raise StoreError(f"thread {name!r} has {getattr(head, field)!r:.40} for {field!r}")
        if head.status not in get_args(Status) or (head.status in FINISHED and not state.is_finished):
            raise StoreError(f"thread {name!r} cannot have the status {head.status!r:.40}")
        state.root.values.get()
        self._format.codec.decode(head.pauses)
        if self._upgrade:
            pauses, since, due, title = self._upgrade.head_fields(orjson.dumps(head.pauses) if head.pauses else None)
            self.head = head._replace(
                pauses=pauses and orjson.loads(pauses), paused_since=since, due=due, title=title and orjson.loads(title)
            )


class _ExportFile:
    def __init__(self, path: File, json_format: JsonFormat, keys: Sequence[Key]) -> None:
        self._path, self._format, self._keys = path, json_format, keys
        self._line_number = 1
        self.graphs: dict[str, Json] = {}
        self.attachments: dict[str, Json] = {}
        self.schedules: dict[str, StoredSchedule] = {}

    def threads(self) -> Iterator[_Thread]:
        """Read the file from its start. Raises StoreError, which names the line."""
        try:
            with Path(self._path).open(encoding="utf-8-sig") as file:
                yield from self._parse(*self._version_and_body(self._lines(file)))
        except OSError as error:
            raise StoreError(f"Cannot read {self._path}: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise StoreError(f"Cannot import {self._path}: it is not UTF-8 text. Nothing was imported.") from error
        except orjson.JSONDecodeError as error:
            cause = f"it is not JSON ({error.msg}). An export has one whole JSON object on each line"
            raise self._refusal(cause) from error
        except StepgraphError as error:
            raise self._refusal(str(error).rstrip(".")) from error
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise self._refusal(f"it is damaged ({type(error).__name__}: {error})") from error

    def _refusal(self, cause: str) -> StoreError:
        return StoreError(f"Cannot import {self._path}, at line {self._line_number}: {cause}. Nothing was imported.")

    def _lines(self, file: Iterable[str]) -> Iterator[Json]:
        for self._line_number, line in enumerate(file, 1):
            if line.strip():
                yield orjson.loads(line)

    def _version_and_body(self, lines: Iterator[Json]) -> tuple[int, Iterator[Json]]:
        header: Json = next(lines, None)
        version = _version_in(header)
        if "encrypted" not in header:
            return version, lines
        if not self._keys:
            raise missing_key("it")
        from stepgraph.stores.encryption.exports import ExportCipher

        cipher = ExportCipher(self._keys, header["encrypted"])
        return version, (orjson.loads(cipher.open(line.get("sealed"))) for line in lines)

    def _parse(self, version: int, lines: Iterator[Json]) -> Iterator[_Thread]:
        thread, count, has_ended = None, 0, False
        for line in lines:
            if has_ended:
                raise StoreError("it goes on after its last line")
            if "record" in line and thread:
                thread.add(line["record"])
                continue
            if thread:
                thread.finish(self.graphs)
                yield thread
                thread, count = None, count + 1
            if "thread" in line:
                thread = _Thread(line, self._format, version)
            elif line.keys() & {"graph", "attachment", "schedule"}:
                self._take_shared(line)
            else:
                has_ended = line["threads"] == count
        if not has_ended:
            raise StoreError("it is cut off or has lost a thread")

    def _take_shared(self, line: Json) -> None:
        if "schedule" in line:
            self.schedules[check_name(line["schedule"], "schedule")] = StoredSchedule.read(orjson.dumps(line["value"]))
            return
        if "attachment" in line:
            self.attachments[check_name(line["attachment"], "attachment")] = line["value"]
            return
        # The order of keys is part of a value, so this also notices a tool that has sorted them.
        if digest_of(orjson.dumps(line["description"])) != line["graph"]:
            raise StoreError("a graph does not match its digest, so the file was edited or its keys were reordered")
        self.graphs[line["graph"]] = line["description"]


def _version_in(first: Json) -> int:
    if not isinstance(first, dict) or first.get("format") != "stepgraph":
        raise StoreError("it is not a stepgraph export")
    version = first.get("version")
    if type(version) is not int:
        raise StoreError(f"its format version is {version!r:.40}, which is no whole number")
    if version > FORMAT_VERSION:
        raise StoreError(f"it has format version {version}, and this stepgraph reads up to {FORMAT_VERSION}")
    return version


def import_file(reader: ThreadReader, path: File, progress: Progress | None) -> list[str]:
    file = _ExportFile(path, reader.json_format, export_keys(reader.store))
    names = _names_to_add(reader, file, path)
    has_classes = any(graph["classes"] for graph in file.graphs.values())
    if has_classes and not (reader.version or reader.store.encoded):
        raise StoreError(
            f"Cannot import {path}: a store in memory holds objects, and their classes come with the graph. "
            "Import it through a Runtime. Nothing was imported."
        )
    for space, values in ((GRAPHS, file.graphs), (ATTACHMENTS, file.attachments)):
        for key, value in values.items():
            if reader.store.get(space, key) is None:
                reader.store.put(space, key, orjson.dumps(value))
    added: list[Head] = []
    try:
        for batch in _batches(file, set(names)):
            _add(reader, batch, added)
            if progress:
                progress(len(added), len(names))
    except BaseException:
        # What is left of an import that stopped would stand in the way of the next try.
        with suppress(StoreError):
            delete_unchanged(reader, added)
        raise
    # These come last, since workers act on them at once. A schedule that the store has already is left as it is.
    for name, schedule in file.schedules.items():
        reader.store.swap(SCHEDULES, name, None, schedule.packed())
    return names


def _names_to_add(reader: ThreadReader, file: _ExportFile, path: File) -> list[str]:
    """An import that was killed leaves some of the file's threads, unchanged. Those are passed over."""
    listed = [(each.head.thread, (each.head.created, each.head.updated)) for each in file.threads()]
    times = dict(listed)
    if len(times) < len(listed):
        raise StoreError(f"Cannot import {path}: it holds a thread twice. Nothing was imported.")
    found = {name: (head.created, head.updated) for name in times if (head := reader.store.head(name))}
    is_all_there = found == times
    for name in found:
        if is_all_there or found[name] != times[name]:
            raise ThreadError(f"There is already a thread {name!r}. Nothing was imported.", thread=name)
    return [name for name in times if name not in found]


def _batches(file: _ExportFile, names: set[str]) -> Iterator[list[_Thread]]:
    batch: list[_Thread] = []
    for thread in (each for each in file.threads() if each.head.thread in names):
        batch.append(thread)
        if len(batch) == THREADS_AT_ONCE or len(thread.records) > PAGE:
            yield batch
            batch = []
    if batch:
        yield batch


def _add(reader: ThreadReader, threads: list[_Thread], added: list[Head]) -> None:
    leases = reader.store.claim([Claim(thread.head.thread, create=True) for thread in threads])
    commits, is_taken = [], False
    for lease, thread in zip(leases, threads, strict=True):
        if isinstance(lease, Lease) and not lease.head:
            commits.append(_commit(reader, lease, thread))
            added.append(thread.head._replace(waiting=len(thread.inbox)))
            continue
        is_taken = True
        if isinstance(lease, Lease):
            commits.append(Commit(lease, release=True))
    if any(reader.store.commit(commits)) or is_taken:
        raise ThreadError("Another caller started one of the file's threads meanwhile. Nothing was imported.")


def _commit(reader: ThreadReader, lease: Lease, thread: _Thread) -> Commit:
    format, head, seen = reader.format, thread.head, SeenBytes()

    def packed(data: Json) -> Packed | None:
        if not data:
            return None
        return orjson.dumps(data) if reader.store.encoded else format.dumps(reader.json_format.codec.decode(data), "")

    pages = [thread.records[start : start + PAGE] for start in range(0, len(thread.records), PAGE)]
    entries = [format.join(list(map(format.pack, page)), seen) for page in pages]
    status = "running" if head.status == "stalled" else head.status
    head = head._replace(status=status, pauses=packed(head.pauses), title=packed(head.title))
    inbox = [InboxItem(key, format.pack_inbox_entry(entry)) for key, entry in thread.inbox.items()]
    return Commit(lease, entries, head, release=True, inbox=inbox)
