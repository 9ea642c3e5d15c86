"""A store that seals what it is given, and keeps it in another store."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from stepgraph.errors import StoreError, ThreadError
from stepgraph.stores.base import Store
from stepgraph.stores.encryption.cipher import CACHED_NAMES, Cipher, NameCipher, from_text, to_text
from stepgraph.stores.encryption.keyring import Keyring, open_keyring, update_keyring
from stepgraph.stores.encryption.keys import KeysLike, parse_keys
from stepgraph.stores.values import (
    UNNAMED_SPACE,
    Blob,
    Claim,
    Commit,
    Head,
    InboxItem,
    Lease,
    Loaded,
    Position,
    Query,
    unnamed_space,
)

Convert = Callable[[bytes, str, str], bytes]
"""Seals or opens a value, given its owner and its place."""

UNREADABLE = b"\0unreadable"


def thread_owner(thread: str) -> str:
    """The owner of a thread's values."""
    return f"thread {thread!a}"


def space_owner(space: str) -> str:
    """The owner of a space's values."""
    return f"space {space!a}"


def entry_place(number: int) -> str:
    """The place of an entry."""
    return f"entry {number}"


def snapshot_place(length: int) -> str:
    """The place of a snapshot that stands for this many entries."""
    return f"snapshot at {length}"


def key_place(key: str) -> str:
    """The place of an inbox item, or of a value in a space."""
    return f"item {key!a}"


def _with_blobs(head: Head, convert: Convert) -> Head:
    owner = thread_owner(head.thread)
    pauses = None if head.pauses is None else convert(head.pauses, owner, "list of pauses")
    title = None if head.title is None else convert(head.title, owner, "title")
    return head._replace(pauses=pauses, title=title)


def sealed_head(head: Head, seal: Convert) -> Head:
    """A head as it is stored."""
    if head.error is not None:
        error = seal(head.error.encode(errors="surrogatepass"), thread_owner(head.thread), "error")
        head = head._replace(error=to_text(error))
    return _with_blobs(head, seal)


def opened_head(head: Head, open_value: Convert) -> Head:
    """The reverse of `sealed_head`."""
    if head.error is not None:
        error = open_value(from_text(head.error), thread_owner(head.thread), "error")
        head = head._replace(error=error.decode(errors="surrogatepass"))
    return _with_blobs(head, open_value)


class EncryptedStore(Store):
    """Seals everything but threads' names, statuses, times, queues and metadata. `Runtime(key=)` makes one for you.

    Args:
        inner: The store that keeps the sealed values. It must be empty, or encrypted with these keys.
        key: A key, or a list of keys of which the first seals and each opens.
        keyring: For `rekey`, which opens a store that is not yet fully encrypted.

    Raises:
        StoreError: A key is wrong or missing, or the store holds plain data.

    Attributes:
        inner: The store that keeps the sealed values.
        cipher: Seals and opens values.
        names: Hides and reveals the names of spaces, and the keys in spaces and inboxes.
    """

    def __init__(self, inner: Store, key: KeysLike, *, keyring: Keyring | None = None) -> None:
        self.inner, self.encryption_keys = inner, parse_keys(key)
        self._keyring = keyring or open_keyring(inner, self.encryption_keys)
        self._has_new_key = self.encryption_keys[0] not in self._keyring.keys
        self.cipher, self.names = Cipher(self.encryption_keys, self._keyring.salt), NameCipher(self._keyring.salt)
        self._hide_space = lru_cache(CACHED_NAMES)(self.names.hide_space)
        self._has_unnamed_spaces = bool(inner.scan_spaces(self.names.hide_space(UNNAMED_SPACE)))

    def __repr__(self) -> str:
        return f"EncryptedStore({self.inner!r})"

    def _seal(self, data: bytes, owner: str, place: str) -> bytes:
        if self._has_new_key:
            # The store needs a new key from its first use on. Merely reading with it changes nothing.
            key, known = self.encryption_keys[0], self._keyring
            self._keyring = update_keyring(
                self.inner, self.encryption_keys, lambda stored: (stored or known).with_key(key)
            )
            self._has_new_key = False
        return self.cipher.seal(data, owner, place)

    def _opened_entries(self, thread: str, start: int, entries: list[Blob]) -> list[Blob]:
        owner = thread_owner(thread)
        return [self.cipher.open(entry, owner, entry_place(number)) for number, entry in enumerate(entries, start)]

    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        outcomes = self.inner.claim(claims)
        for lease in outcomes:
            if isinstance(lease, Lease) and lease.head:
                lease.head = self._claimed_head(lease.head)
        return outcomes

    def _claimed_head(self, head: Head) -> Head:
        with suppress(StoreError):
            return opened_head(head, self.cipher.open)
        # A damaged thread must not fail the others of its batch, and deleting it takes a lease. Reading it will fail.
        return head._replace(error=None, pauses=UNREADABLE, title=UNREADABLE)

    def release(self, claim: Claim) -> None:
        self.inner.release(claim)

    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        return self.inner.commit([self._sealed_commit(commit) for commit in commits])

    def _sealed_commit(self, commit: Commit) -> Commit:
        lease, owner = commit.lease, thread_owner(commit.lease.thread)
        entries = [
            self._seal(entry, owner, entry_place(number)) for number, entry in enumerate(commit.entries, lease.length)
        ]
        snapshot = commit.snapshot
        if snapshot is not None:
            snapshot = self._seal(snapshot, owner, snapshot_place(lease.length + len(entries)))
        return commit._replace(
            entries=entries,
            head=commit.head and sealed_head(commit.head, self._seal),
            snapshot=snapshot,
            taken=[self.names.hide(key, owner) for key in commit.taken],
            inbox=[self._sealed_item(owner, key, value) for key, value in commit.inbox],
            rewritten=[(number, self._seal(entry, owner, entry_place(number))) for number, entry in commit.rewritten],
        )

    def _sealed_item(self, owner: str, key: str, value: Blob) -> InboxItem:
        return InboxItem(self.names.hide(key, owner), self._seal(value, owner, key_place(key)))

    def append(self, lease: Lease, entry: Blob) -> None:
        self.inner.append(lease, self._seal(entry, thread_owner(lease.thread), entry_place(lease.length)))

    def holds(self, lease: Lease) -> bool:
        return self.inner.holds(lease)

    def load(self, thread: str, after: Position | None = None) -> Loaded | None:
        loaded = self.inner.load(thread, after)
        if not loaded:
            return None
        start, snapshot = loaded.position.length - len(loaded.entries), loaded.snapshot
        if snapshot is not None:
            snapshot = self.cipher.open(snapshot, thread_owner(thread), snapshot_place(start))
        elif start != (after.length if after and loaded.is_continuation else 0):
            raise StoreError(f"Entries of thread {thread!r} are missing, so it was refused. Restore it from a backup.")
        head, entries = opened_head(loaded.head, self.cipher.open), self._opened_entries(thread, start, loaded.entries)
        return loaded._replace(head=head, snapshot=snapshot, entries=entries)

    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        return self._opened_entries(thread, start, self.inner.read(thread, start, limit))

    def head(self, thread: str) -> Head | None:
        head = self.inner.head(thread)
        return head and opened_head(head, self.cipher.open)

    def heads(self, query: Query) -> list[Head]:
        return [opened_head(head, self.cipher.open) for head in self.inner.heads(query)]

    def count(self, query: Query) -> int:
        return self.inner.count(query)

    def delete(self, leases: Sequence[Lease]) -> None:
        self.inner.delete(leases)

    def post(self, thread: str, key: str, value: Blob, due: float | None = None) -> bool:
        return self.inner.post(thread, *self._sealed_item(thread_owner(thread), key, value), due)

    def inbox(self, thread: str) -> list[InboxItem]:
        owner, items = thread_owner(thread), []
        for hidden, value in self.inner.inbox(thread):
            key = self.names.reveal(hidden, owner)
            items.append(InboxItem(key, self.cipher.open(value, owner, key_place(key))))
        return items

    def assign(self, thread: str, queue: str, due: float | None) -> None:
        self.inner.assign(thread, queue, due)

    def _space(self, space: str) -> tuple[str, str]:
        """A space's name in the inner store, and the owner of its values."""
        if self._has_unnamed_spaces and self.inner.scan(self._hide_space(unnamed_space(space)), "", 1):
            space = unnamed_space(space)
        return self._hide_space(space), space_owner(space)

    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        hidden, owner = self._space(space)
        sealed = None if value is None else self._seal(value, owner, key_place(key))
        self.inner.put(hidden, self.names.hide(key, owner), sealed, ttl)

    def swap(self, space: str, key: str, expected: Blob | None, value: Blob | None) -> bool:
        hidden, owner = self._space(space)
        hidden_key, place = self.names.hide(key, owner), key_place(key)
        # Equal values are sealed differently each time, so the inner swap may fail though the value is as expected.
        while True:
            stored = self.inner.get(hidden, hidden_key)
            found = None if stored is None else self.cipher.open(stored, owner, place)
            if found != expected:
                return False
            if self.inner.swap(hidden, hidden_key, stored, None if value is None else self._seal(value, owner, place)):
                return True

    def get(self, space: str, key: str) -> Blob | None:
        hidden, owner = self._space(space)
        stored = self.inner.get(hidden, self.names.hide(key, owner))
        return None if stored is None else self.cipher.open(stored, owner, key_place(key))

    def time_left(self, space: str, key: str) -> float | None:
        hidden, owner = self._space(space)
        return self.inner.time_left(hidden, self.names.hide(key, owner))

    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        # Hidden keys have no order and no prefixes, so this reads the whole space.
        hidden, owner = self._space(space)
        stored = {self.names.reveal(key, owner): value for key, value in self.inner.scan(hidden, "", None)}
        keys = sorted(key for key in stored if key.startswith(prefix))
        return [(key, self.cipher.open(stored[key], owner, key_place(key))) for key in keys[:limit]]

    def scan_spaces(self, prefix: str) -> list[str]:
        spaces = map(self.names.reveal_space, self.inner.scan_spaces(self.names.hide_space_prefix(prefix)))
        return sorted(space for space in spaces if space.startswith(prefix))

    def clear(self, spaces: Sequence[str]) -> None:
        self.inner.clear([self._space(space)[0] for space in spaces])

    def version(self) -> object:
        return self.inner.version()

    def wait_for_change(self, token: object, seconds: float) -> object:
        return self.inner.wait_for_change(token, seconds)

    def scrub(self) -> None:
        self.inner.scrub()

    def compact(self) -> None:
        self.inner.compact()

    def backup(self, path: str | os.PathLike[str]) -> None:
        self.inner.backup(path)

    def without_encryption(self) -> Store:
        return self.inner

    def close(self) -> None:
        self.inner.close()
