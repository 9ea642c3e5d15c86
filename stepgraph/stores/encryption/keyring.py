"""The one value that marks a store as encrypted.

It holds the store's random salt, sealed once with each key that may have sealed anything in the store. So a wrong or
missing key is found when the store is opened, before anything is read or changed.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import orjson

from stepgraph.errors import StoreError
from stepgraph.stores.base import Store
from stepgraph.stores.encryption.cipher import Cipher, from_text, to_text
from stepgraph.stores.encryption.keys import KEY_BYTES, KEYRING_KEY, KEYRING_SPACE, Key, wrong_key
from stepgraph.stores.values import Query


@dataclass(frozen=True, repr=False)
class Keyring:
    """An opened keyring.

    Attributes:
        salt: Random bytes that make this store's ciphers differ from those of any other.
        keys: The keys that may have sealed something.
        is_complete: False while `rekey` has plain values left to seal.
    """

    salt: bytes
    keys: tuple[Key, ...]
    is_complete: bool

    def with_key(self, key: Key) -> "Keyring":
        """The same, with one more key in use."""
        return self if key in self.keys else replace(self, keys=(*self.keys, key))


def new_keyring(key: Key, *, is_complete: bool) -> Keyring:
    """The keyring of a store that has none yet."""
    return Keyring(os.urandom(KEY_BYTES), (key,), is_complete)


def _place(is_complete: bool) -> tuple[str, str]:
    # The flag decides whether plain values are accepted, so it is authenticated too.
    return "the store", "keyring" if is_complete else "unfinished keyring"


def _sealed(keyring: Keyring) -> bytes:
    place = _place(keyring.is_complete)
    salts = {key.id.hex(): to_text(Cipher([key], b"").seal(keyring.salt, *place)) for key in keyring.keys}
    return orjson.dumps({"complete": keyring.is_complete, "salts": salts})


def _opened(stored: bytes, keys: Sequence[Key]) -> Keyring:
    try:
        fields = orjson.loads(stored)
        is_complete, salts = bool(fields["complete"]), dict(fields["salts"])
        sealed_salt = from_text(next(iter(salts.values())))
    except (ValueError, LookupError, TypeError, StopIteration):
        raise StoreError("The store's keyring is damaged. Restore the store from a backup.") from None
    by_id = {key.id.hex(): key for key in keys}
    if missing := [key_id for key_id in salts if key_id not in by_id]:
        raise wrong_key("The store", missing, keys)
    salt = Cipher(keys, b"").open(sealed_salt, *_place(is_complete))
    return Keyring(salt, tuple(by_id[key_id] for key_id in salts), is_complete)


def update_keyring(store: Store, keys: Sequence[Key], change: Callable[[Keyring | None], Keyring]) -> Keyring:
    """Open the store's keyring, and replace it with what `change` makes of it, even if other processes do so too."""
    while True:
        stored = store.get(KEYRING_SPACE, KEYRING_KEY)
        before = None if stored is None else _opened(stored, keys)
        after = change(before)
        if after == before or store.swap(KEYRING_SPACE, KEYRING_KEY, stored, _sealed(after)):
            return after


def open_keyring(store: Store, keys: Sequence[Key]) -> Keyring:
    """The keyring of a store that is ready for use. An empty store is given one."""

    def check(keyring: Keyring | None) -> Keyring:
        if keyring is None and _has_plain_data(store):
            raise StoreError(
                "A key was given, but the store is not encrypted. "
                "Encrypt it with `stepgraph rekey`, or open it with neither key= nor STEPGRAPH_KEY."
            )
        if keyring and not keyring.is_complete:
            raise StoreError("The store is only partly encrypted. Run `stepgraph rekey` again to finish that.")
        return keyring or new_keyring(keys[0], is_complete=True)

    return update_keyring(store, keys, check)


def _has_plain_data(store: Store) -> bool:
    has_data = bool(store.heads(Query(limit=1)) or store.scan_spaces(""))
    # Another process may have made the keyring, and written, since we found none.
    return has_data and store.get(KEYRING_SPACE, KEYRING_KEY) is None
