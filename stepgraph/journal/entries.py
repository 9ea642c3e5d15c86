"""Records to a store's entries and back. An entry holds the records of one commit."""

import hashlib
import re
import zlib
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, get_args

import msgspec

from stepgraph.data.copying import detach
from stepgraph.errors import StoreError
from stepgraph.journal.codec import Codec, check_size, refusal
from stepgraph.journal.inbox import AnyEntry, InboxEntry
from stepgraph.journal.payload import Payload, StoredChanges, StoredPayload
from stepgraph.journal.records import AnyRecord, CheckpointRecord, Record, Snapshot
from stepgraph.journal.tags import UnstorableError
from stepgraph.state.changes import Change, Changes

Packed = Any
"""A record or an entry as a store takes it: bytes, or the objects themselves in a store that is not encoded."""

_WITH_CHANGES = (CheckpointRecord, Snapshot)
LARGE_BYTES = 4096
_LARGE = re.compile(rb'\{"\$":"bytes",(?:"id":"(\w+)",)?"v":"([^"]{%d,})"\}' % LARGE_BYTES)
_REFERENCE = re.compile(rb'\{"\$":"seen","v":"(\w+)"\}')


class SeenBytes:
    """The large `bytes` values among a thread's entries, such as images, so that each is stored once.

    It works on an entry's JSON. A quote inside text is escaped there, so no user's text can match these patterns.

    Attributes:
        holders: The numbers of the entries that hold the values, where those were given.
    """

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self.holders: set[int] = set()

    def copy(self) -> "SeenBytes":
        twin = SeenBytes()
        twin._values = self._values.copy()
        return twin

    @property
    def size(self) -> int:
        """The bytes of all the values."""
        return sum(map(len, self._values.values()))

    def shorten(self, entry: bytes, number: int | None = None) -> bytes:
        """The entry with a reference in place of each value that an earlier one holds."""
        if len(entry) < LARGE_BYTES or b'"$":"bytes"' not in entry:
            return entry
        return _LARGE.sub(partial(self._first_or_reference, number), entry)

    def _first_or_reference(self, number: int | None, match: re.Match[bytes]) -> bytes:
        digest = hashlib.sha256(match[2]).hexdigest()[:32].encode()
        if digest in self._values:
            return b'{"$":"seen","v":"%b"}' % digest
        self._add(digest, b'{"$":"bytes","id":"%b","v":"%b"}' % (digest, match[2]), number)
        return self._values[digest]

    def _add(self, digest: bytes, value: bytes, number: int | None) -> None:
        self._values[digest] = value
        if number is not None:
            self.holders.add(number)

    def restore(self, entry: bytes, number: int | None = None) -> bytes:
        """The reverse of `shorten`. Entries must come in order."""
        if len(entry) >= LARGE_BYTES and b'"$":"bytes","id"' in entry:
            for match in _LARGE.finditer(entry):
                if match[1]:
                    self._add(match[1], match[0], number)
        if b'{"$":"seen"' not in entry:
            return entry
        try:
            return _REFERENCE.sub(lambda match: self._values[match[1]], entry)
        except KeyError:
            raise StoreError("The store is damaged: an entry refers to bytes that no earlier one holds.") from None


class ObjectFormat:
    """The format of a store that holds objects. It changes nothing."""

    def pack(self, record: Record) -> Packed:
        """One record, ready for `join`. Raises StateError if it holds a value that cannot be stored."""
        return record

    def join(self, packed: list[Packed], seen: SeenBytes, number: int | None = None) -> Packed:
        """The entry that holds these packed records. `number` is its place in the thread, for `seen` to note."""
        return packed

    def records(self, entry: Packed, seen: SeenBytes, number: int | None = None) -> Sequence[Record]:
        """The records of an entry. Raises StoreError if it is damaged."""
        return entry  # type: ignore[no-any-return]

    def snapshot_entry(self, snapshot: Snapshot, seen: SeenBytes) -> Packed:
        """The entry for a snapshot. It refers to the large values that other entries hold, and adds none to `seen`."""
        return self.join([self.pack(snapshot)], seen.copy())

    def pack_snapshot(self, entry: Packed, seen: SeenBytes) -> Packed:
        """A snapshot's entry as a store takes it."""
        return entry

    def unpack_snapshot(self, packed: Packed) -> tuple[Packed, list[int]]:
        """A snapshot's entry, and the numbers of the earlier entries that hold large values."""
        return packed, []

    def pack_inbox_entry(self, entry: InboxEntry) -> Packed:
        return entry

    def inbox_entry(self, packed: Packed) -> InboxEntry:
        return packed  # type: ignore[no-any-return]

    def dumps(self, value: object, name: str) -> Packed:
        """One value outside any record. `name` starts its path in an error."""
        return (detach(value),)

    def loads(self, packed: Packed) -> Any:
        return packed[0]


class JsonFormat(ObjectFormat):
    """The format of a store that holds bytes, and of an export. `codec` writes and reads the users' values."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self._encoder = msgspec.json.Encoder(enc_hook=self._payload_to_json)

    @cached_property
    def _entry_decoder(self) -> "msgspec.json.Decoder[list[AnyRecord]]":
        return msgspec.json.Decoder(list[AnyRecord], dec_hook=self._payload_from_json)

    @cached_property
    def _inbox_decoder(self) -> "msgspec.json.Decoder[AnyEntry]":
        return msgspec.json.Decoder(AnyEntry, dec_hook=self._payload_from_json)

    def _payload_to_json(self, payload: Payload[object]) -> object:
        if isinstance(payload, StoredPayload):
            return payload.data
        return self.codec.encode(payload.value)

    def _payload_from_json(self, kind: object, data: object) -> Payload[object]:
        if _holds_changes(kind):
            return StoredChanges(data, self.changes_from_json)
        return StoredPayload(data, self.codec.decode)

    def _changes_to_json(self, changes: Changes) -> dict[str, list[object]]:
        encode = self.codec.encode
        written: dict[str, list[object]] = {}
        for field, own in changes.items():
            listed = written[field] = []
            try:
                for change in own:
                    path = change.path and [encode(key) for key in change.path]
                    listed.append((change.op, path, encode(change.value)))
            except (UnstorableError, RecursionError) as error:
                raise refusal(error, field + _path_text(own, encode), field) from None
        return written

    def changes_from_json(self, data: Any) -> Changes:
        decode = self.codec.decode
        return {
            field: [Change(op, tuple(map(decode, path)), decode(value)) for op, path, value in own]
            for field, own in data.items()
        }

    def pack(self, record: Record) -> bytes:
        if isinstance(record, _WITH_CHANGES) and not isinstance(record.changes, StoredPayload):
            # This copy is only for the encoder, so it holds the changes' JSON form in place of a Payload.
            record = msgspec.structs.replace(record, changes=self._changes_to_json(record.changes.value))
        return self._encode(record)

    def _encode(self, structure: Record | InboxEntry) -> bytes:
        try:
            return check_size(self._encoder.encode(structure))
        except (UnstorableError, RecursionError, UnicodeEncodeError) as error:
            raise refusal(error, _VALUE_NAMES.get(type(structure).__name__, "value"), None) from None

    def join(self, packed: list[bytes], seen: SeenBytes, number: int | None = None) -> bytes:
        return seen.shorten(b"[%b]" % b",".join(packed), number)

    def records(self, entry: bytes, seen: SeenBytes, number: int | None = None) -> Sequence[Record]:
        try:
            return self._entry_decoder.decode(seen.restore(entry, number))
        except msgspec.ValidationError as error:
            raise _invalid_record(str(error)) from None
        except msgspec.DecodeError as error:
            raise StoreError(f"The store is damaged: an entry is not JSON ({error}).") from None

    def pack_snapshot(self, entry: bytes, seen: SeenBytes) -> bytes:
        # It repeats text that the entries hold, so it is compressed.
        return msgspec.json.encode(sorted(seen.holders)) + b"\n" + zlib.compress(entry, 1)

    def unpack_snapshot(self, packed: bytes) -> tuple[bytes, list[int]]:
        holders, _, compressed = packed.partition(b"\n")
        try:
            return zlib.decompress(compressed), msgspec.json.decode(holders, type=list[int])
        except (zlib.error, msgspec.DecodeError) as error:
            raise StoreError(f"The store is damaged: a snapshot cannot be read ({error}).") from None

    def pack_inbox_entry(self, entry: InboxEntry) -> bytes:
        return self._encode(entry)

    def inbox_entry(self, packed: bytes) -> InboxEntry:
        try:
            return self._inbox_decoder.decode(packed)
        except msgspec.DecodeError as error:
            raise StoreError(f"The store is damaged: an inbox entry cannot be read ({error}).") from None

    def dumps(self, value: object, name: str) -> bytes:
        return self.codec.dumps(value, name)

    def loads(self, packed: bytes) -> Any:
        return self.codec.loads(packed)


_VALUE_NAMES = {"TaskFinished": "update", "PauseOpened": "pause", "ItemsPlanned": "items", "QueuedInput": "input"}
"""What an error calls the values of a record."""


def _invalid_record(problem: str) -> StoreError:
    if unknown := re.fullmatch(r"Invalid value ('.*') - at `\$\[\d+\]\.type`", problem):
        return StoreError(f"The thread holds a record of the unknown type {unknown[1]}. Upgrade stepgraph.")
    return StoreError(f"The store is damaged: a record is not whole ({problem}).")


def _path_text(changes: Sequence[Change], encode: Callable[[object], object]) -> str:
    """Where within its field the first change lies that cannot be stored."""
    for change in changes:
        try:
            encode(change.value)
        except (UnstorableError, RecursionError):
            return "".join(f"[{key!r}]" for key in change.path)
    return ""


@cache
def _holds_changes(kind: object) -> bool:
    return get_args(kind) == (Changes,)
