"""Encrypting a plain store, or moving an encrypted one to a new key.

Each write here is a commit of its own that leaves every value readable, and each value says which key sealed it. So
the work can be killed at any moment, and running it again does what is left. The keyring names the new key before
anything is sealed with it, and drops the old keys only when nothing needs them.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from stepgraph.errors import ThreadBusyError, UnknownThreadError
from stepgraph.stores.base import Store
from stepgraph.stores.encryption.cipher import HIDDEN_SPACE, from_text
from stepgraph.stores.encryption.keyring import Keyring, new_keyring, update_keyring
from stepgraph.stores.encryption.keys import KEYRING_SPACE, KeysLike, parse_keys
from stepgraph.stores.encryption.store import (
    EncryptedStore,
    entry_place,
    key_place,
    opened_head,
    sealed_head,
    space_owner,
    thread_owner,
)
from stepgraph.stores.values import Claim, Commit, Head, InboxItem, Lease, Query, as_stored

ENTRIES_AT_ONCE = 200
BUSY_SECONDS = 10.0
"""How long to wait in all for running threads. It is longer than the lease of a `rekey` that was killed."""
NEVER_SEEN = -1
"""As a commit's `seen`, it keeps a `due` time that was brought forward meanwhile."""


def rekey_store(
    store: Store, key: KeysLike, *, accept_plain: bool = False, progress: Callable[[int, int], object] | None = None
) -> int:
    """Do what `stepgraph.rekey` says, on a store that has been opened with no key."""
    keys = parse_keys(key)

    def begin(keyring: Keyring | None) -> Keyring:
        keyring = keyring or new_keyring(keys[0], is_complete=False)
        return replace(keyring.with_key(keys[0]), is_complete=keyring.is_complete and not accept_plain)

    keyring = update_keyring(store, keys, begin)
    rekeying = _Rekeying(EncryptedStore(store, keys, keyring=keyring), accepts_plain=not keyring.is_complete)
    count = rekeying.seal_threads(progress)
    rekeying.seal_spaces()
    store.compact()
    update_keyring(store, keys, lambda _: Keyring(keyring.salt, keys[:1], is_complete=True))
    store.scrub()
    return count


class _Rekeying:
    def __init__(self, encrypted: EncryptedStore, accepts_plain: bool) -> None:
        self._encrypted, self._store = encrypted, encrypted.inner
        self._cipher, self._names = encrypted.cipher, encrypted.names
        self._accepts_plain = accepts_plain

    def _is_plain(self, value: bytes) -> bool:
        return self._accepts_plain and not self._cipher.is_sealed(value)

    def _resealed(self, value: bytes, owner: str, place: str) -> bytes:
        data = value if self._is_plain(value) else self._cipher.open(value, owner, place)
        return self._cipher.seal(data, owner, place)

    def seal_threads(self, progress: Callable[[int, int], object] | None) -> int:
        threads = [head.thread for head in self._store.heads(Query())]
        running = []
        for done, thread in enumerate(threads, 1):
            if not self._try_thread(thread):
                running.append(thread)
            if progress:
                progress(done, len(threads))
        deadline = time.monotonic() + BUSY_SECONDS
        while running and time.monotonic() < deadline:
            time.sleep(0.1)
            running = [thread for thread in running if not self._try_thread(thread)]
        if running:
            raise ThreadBusyError(
                f"Thread {running[0]!r} is running, so it could not be given the new key ({len(running)} such in all). "
                "The other threads are done. Run rekey again later, and keep every key until then.",
                thread=running[0],
            )
        return len(threads)

    def _try_thread(self, thread: str) -> bool:
        """Seal a thread's values with the first key. Return False if somebody else is writing to it."""
        claim = Claim(thread)
        try:
            (lease,) = self._store.claim([claim])
            if not isinstance(lease, Lease):
                return isinstance(lease, UnknownThreadError)
            for start in range(0, lease.length, ENTRIES_AT_ONCE):
                if not self._commit(self._entries_commit(lease, start)):
                    return False
            return self._commit(self._head_commit(lease))
        finally:
            self._store.release(claim)

    def _commit(self, commit: Commit) -> bool:
        return not commit.has_data or self._store.commit([commit]) == [None]

    def _entries_commit(self, lease: Lease, start: int) -> Commit:
        owner = thread_owner(lease.thread)
        entries = enumerate(self._store.read(lease.thread, start, ENTRIES_AT_ONCE), start)
        # Rewriting an entry also drops the snapshot, which the thread's next turn makes again.
        rewritten = [
            (number, self._resealed(entry, owner, entry_place(number)))
            for number, entry in entries
            if not self._cipher.is_current(entry) or (number == 0 and self._has_old_snapshot(lease.thread))
        ]
        return Commit(lease, rewritten=rewritten)

    def _has_old_snapshot(self, thread: str) -> bool:
        loaded = self._store.load(thread)
        return bool(loaded and loaded.snapshot is not None and not self._cipher.is_current(loaded.snapshot))

    def _head_commit(self, lease: Lease) -> Commit:
        owner, taken, items = thread_owner(lease.thread), [], []
        for stored_key, value in self._store.inbox(lease.thread):
            if self._is_plain(value):
                taken.append(stored_key)
                hidden_key, place = self._names.hide(stored_key, owner), key_place(stored_key)
                items.append(InboxItem(hidden_key, self._resealed(value, owner, place)))
            elif not self._cipher.is_current(value):
                place = key_place(self._names.reveal(stored_key, owner))
                items.append(InboxItem(stored_key, self._resealed(value, owner, place)))
        head = lease.head and self._resealed_head(lease.head)
        return Commit(lease, head=head, taken=taken, inbox=items, seen=NEVER_SEEN)

    def _resealed_head(self, head: Head) -> Head | None:
        """The head to write, or None if the stored one will do. All parts of a head are written together."""
        error = None if head.error is None else from_text(head.error)
        parts = [part for part in (head.pauses, head.title, error) if part is not None]
        if all(map(self._cipher.is_current, parts)):
            return None
        if not self._is_plain(parts[0]):
            head = opened_head(head, self._cipher.open)
        return sealed_head(as_stored(head), self._cipher.seal)

    def seal_spaces(self) -> None:
        # Unnamed spaces sort first. They go last, so that one which has a name as well keeps that name.
        for space in reversed(self._store.scan_spaces("")):
            if space.startswith(HIDDEN_SPACE):
                self._reseal_space(space)
            elif space != KEYRING_SPACE and self._accepts_plain:
                self._move_space(space)

    def _move_space(self, space: str) -> None:
        for key, value in self._store.scan(space, "", None):
            self._encrypted.put(space, key, value, self._store.time_left(space, key))
        self._store.clear([space])

    def _reseal_space(self, hidden: str) -> None:
        owner = space_owner(self._names.reveal_space(hidden))
        for hidden_key, value in self._store.scan(hidden, "", None):
            if not self._cipher.is_current(value):
                place = key_place(self._names.reveal(hidden_key, owner))
                # If this fails, the application has just written a newer value, with the new key.
                self._store.swap(hidden, hidden_key, value, self._resealed(value, owner, place))
