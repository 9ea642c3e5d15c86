"""Where threads are kept: in memory, in a SQLite file, or in PostgreSQL, and encrypted or not."""

import os
from collections.abc import Callable

from stepgraph.errors import StoreError, way_over
from stepgraph.keywords import suggests_keywords
from stepgraph.stores.base import Store
from stepgraph.stores.encryption.keys import (
    KEY_VARIABLE,
    KEYRING_KEY,
    KEYRING_SPACE,
    Key,
    KeysLike,
    keys_from_environment,
    missing_key,
    parse_keys,
)
from stepgraph.stores.memory import MemoryStore
from stepgraph.stores.values import Durability

StoreLike = Store | str | os.PathLike[str] | None


def open_store(
    store: StoreLike, *, durability: Durability = "disk", create: bool = True, key: KeysLike | None = None
) -> Store:
    """Open a store by its address.

    Args:
        store: A SQLite path, a postgresql:// URL, a `Store`, or None for a new store in memory.
        durability: With `"disk"` a commit outlasts a power cut, and with `"process"` only a crash of the process.
        create: Whether to make the store if it is missing.
        key: The encryption key, or a list of which the first seals and each opens. By default those in
            STEPGRAPH_KEY. With a store in memory, keys seal only exports, unless both are given as arguments.

    Returns:
        The store. With a key, it is wrapped so that it seals what it is given.

    Raises:
        StoreError: The store cannot be opened, or a key is wrong or missing.
    """
    given = None if key is None else parse_keys(key)
    if isinstance(store, Store) and store.encryption_keys and given in (None, store.encryption_keys):
        return store
    keys = given or keys_from_environment()
    opened = open_without_key(store, durability=durability, create=create)
    if not opened.encoded and not isinstance(store, Store):
        # Nothing is at rest in a store that only this object can reach, so its keys seal only its exports.
        opened.encryption_keys = keys
        return opened
    try:
        return _with_keys(opened, keys if opened.encoded else given)
    except BaseException:
        opened.close()
        raise


def _with_keys(store: Store, keys: tuple[Key, ...] | None) -> Store:
    if keys:
        from stepgraph.stores.encryption.store import EncryptedStore

        return EncryptedStore(store, keys)
    if store.get(KEYRING_SPACE, KEYRING_KEY) is not None:
        raise missing_key("The store")
    return store


@suggests_keywords
def rekey(
    store: StoreLike,
    key: KeysLike | None = None,
    *,
    accept_plain: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> int:
    """Seal everything in a store with the first key. If it is killed, run it again.

    Stop the application before you encrypt a plain store. An encrypted one may stay in use, by processes that have
    the same list of keys.

    Args:
        store: A SQLite path, a postgresql:// URL or a `Store`.
        key: The new key, and after it every key that the store has now. By default those in STEPGRAPH_KEY.
        accept_plain: Also seal plain values that are found in an encrypted store, and do not refuse them.
        progress: Called with the number of threads done, and their total.

    Returns:
        The number of threads in the store.

    Raises:
        StoreError: A key is wrong or missing, or a value has been altered.
        ThreadBusyError: Some threads kept running. The other threads are done.
    """
    from stepgraph.stores.encryption.rekeying import rekey_store

    keys = keys_from_environment() if key is None else parse_keys(key)
    if not keys:
        raise StoreError(f"There is no key to seal with. Make one with `stepgraph keygen`, and set {KEY_VARIABLE}.")
    opened = open_without_key(store, create=False)
    try:
        return rekey_store(opened, keys, accept_plain=accept_plain, progress=progress)
    finally:
        opened.close()


def open_without_key(store: StoreLike, *, durability: Durability = "disk", create: bool = True) -> Store:
    """Open a store as `open_store` does, but give its bytes as they are stored, whether they are sealed or not."""
    if durability not in ("disk", "process"):
        raise StoreError(f"durability is 'disk' or 'process', not {durability!r}.")
    if isinstance(store, Store):
        return store.without_encryption()
    if store is None or store == ":memory:":
        return MemoryStore()
    if not isinstance(store, str | os.PathLike) or store == "":
        raise StoreError(f"A store is a SQLite path, a postgresql:// URL or a Store, not {store!r}.{way_over(store)}")
    scheme, is_url, _ = os.fspath(store).partition("://")
    if is_url and scheme in ("postgresql", "postgres"):
        from stepgraph.stores.postgres import PostgresStore

        return PostgresStore(os.fspath(store), durability=durability, create=create)
    if is_url:
        raise StoreError(f"There is no store for {scheme}:// URLs. Give a SQLite path or a postgresql:// URL.")
    from stepgraph.stores.sqlite import SQLiteStore

    return SQLiteStore(store, durability=durability, create=create)
