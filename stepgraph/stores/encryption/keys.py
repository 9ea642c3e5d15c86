"""Making and reading encryption keys. No error or repr here shows a key, or any part of one."""

import base64
import binascii
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from stepgraph.errors import StoreError

KEY_VARIABLE = "STEPGRAPH_KEY"
KEY_PREFIX = "sgk_"
KEY_BYTES = 32

KEYRING_SPACE, KEYRING_KEY = "stepgraph-encryption", "keyring"
"""Where an encrypted store notes that it is one, and which keys it needs."""


@dataclass(frozen=True, repr=False)
class Key:
    """One encryption key, which does not show itself when printed.

    Attributes:
        secret: The key's 32 bytes.
    """

    secret: bytes

    @property
    def id(self) -> bytes:
        """Four bytes that tell keys apart, and say nothing of the secret."""
        import hmac

        return hmac.digest(self.secret, b"stepgraph key id", "sha256")[:4]

    def __repr__(self) -> str:
        return f"<encryption key {self.id.hex()}>"


KeysLike = str | bytes | Sequence[str | bytes | Key]
"""A key, or a list of keys of which the first seals and each opens. Text may also list them with commas."""


def generate_key() -> str:
    """Make a new random key, as `stepgraph keygen` does.

    Returns:
        The key as text, which needs no quoting in a shell or a `.env` file.
    """
    return KEY_PREFIX + base64.urlsafe_b64encode(os.urandom(KEY_BYTES)).decode().rstrip("=")


def _decoded(text: str) -> bytes | None:
    text = text.strip().removeprefix("\ufeff").removeprefix(KEY_PREFIX)
    if re.fullmatch(r"[0-9a-fA-F]{64}", text):
        return binascii.unhexlify(text)
    if re.fullmatch(r"[A-Za-z0-9+/_-]{43}=?", text):
        return base64.urlsafe_b64decode(text.rstrip("=") + "=")
    return None


def _secrets(given: object) -> list[bytes | None]:
    """The bytes of each key in `given`, or None for one that is not a key."""
    if isinstance(given, Key):
        return [given.secret]
    if isinstance(given, bytes) and len(given) == KEY_BYTES:
        return [given]
    if isinstance(given, bytes):
        return _secrets(given.decode(errors="replace"))
    if isinstance(given, str):
        return [_decoded(part) for part in re.split(r"[,\s]+", given.strip().strip(","))]
    if isinstance(given, list | tuple) and given:
        return [secret for each in given for secret in _secrets(each)]
    return [None]


def parse_keys(given: KeysLike, source: str = "key=") -> tuple[Key, ...]:
    """Read one key or several. `source` says in an error where they came from."""
    secrets = _secrets(given)
    if None in secrets:
        which = f"Key {secrets.index(None) + 1} of {source}" if len(secrets) > 1 else f"The value of {source}"
        raise StoreError(
            f"{which} is not an encryption key. Make one with `stepgraph keygen`, "
            f"or give {KEY_BYTES} random bytes, as they are or in base64 or hex. A password will not do."
        )
    return tuple(Key(secret) for secret in dict.fromkeys(secrets) if secret)


def keys_from_environment() -> tuple[Key, ...]:
    """The keys in STEPGRAPH_KEY. There are none if it is unset or empty."""
    text = os.environ.get(KEY_VARIABLE)
    return parse_keys(text, KEY_VARIABLE) if text else ()


def missing_key(what: str) -> StoreError:
    """The error for something encrypted that is opened with no key."""
    return StoreError(f"{what} is encrypted, and no key was given. Pass key=, or set {KEY_VARIABLE}.")


def wrong_key(what: str, needed: Sequence[str], given: Sequence[Key]) -> StoreError:
    """The error for something that needs keys, named by their ids, which are not among those given."""
    return StoreError(
        f"{what} is encrypted with another key. It needs the key with the id {' and '.join(needed)}, and was given "
        f"{' and '.join(key.id.hex() for key in given)}. List every key that is still in use in key= or {KEY_VARIABLE}."
    )
