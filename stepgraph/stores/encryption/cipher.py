"""Sealing values with AES-GCM, and hiding names with AES-SIV.

A sealed value is a format byte, the key's id, a random nonce, and then the ciphertext with its tag. It belongs to an
*owner*, such as a thread, and has a *place* there, such as an entry's number. The place is authenticated. Each owner
has an AES key of its own, derived from the user's key and a random salt, so a value opens nowhere else, and no AES key
comes near the limit on random nonces.
"""

import base64
import hmac
import os
import re
from collections.abc import Sequence
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV

from stepgraph.errors import StoreError
from stepgraph.stores.encryption.keys import Key, wrong_key

FORMAT_BYTE = b"\xf9"
"""No UTF-8 text starts with it."""
LABEL_BYTES, NONCE_BYTES = 5, 12
HEADER_BYTES = LABEL_BYTES + NONCE_BYTES
CACHED_NAMES = 1024
HIDDEN_SPACE = "encrypted/"


def to_text(data: bytes) -> str:
    """Bytes as text that any store and any JSON file can hold."""
    return base64.urlsafe_b64encode(data).decode()


def from_text(text: str) -> bytes:
    """The reverse of `to_text`. Other text gives bytes that will not open."""
    try:
        return base64.urlsafe_b64decode(text)
    except ValueError:
        return b""


def _altered(what: str) -> StoreError:
    return StoreError(f"{what} was altered, or moved from another place, so it was refused. Restore it from a backup.")


class Cipher:
    """Seals with the first of some keys, and opens with any of them.

    An owner and a place are phrases such as `thread 'a'` and `entry 3`, which errors quote.
    """

    def __init__(self, keys: Sequence[Key], salt: bytes) -> None:
        keys_by_label = self._keys = {FORMAT_BYTE + key.id: key for key in keys}
        self._label = FORMAT_BYTE + keys[0].id

        @lru_cache(CACHED_NAMES)
        def aes_for(label: bytes, owner: str) -> AESGCM:
            return AESGCM(hmac.digest(keys_by_label[label].secret, salt + owner.encode(), "sha256"))

        self._aes_for = aes_for

    def seal(self, data: bytes, owner: str, place: str) -> bytes:
        """Encrypt a value for one place."""
        nonce = os.urandom(NONCE_BYTES)
        aes = self._aes_for(self._label, owner)
        return self._label + nonce + aes.encrypt(nonce, data, place.encode())

    def open(self, sealed: bytes, owner: str, place: str) -> bytes:
        """Decrypt a value. Raises StoreError unless it was sealed for this place, with one of the keys."""
        if not self.is_sealed(sealed):
            raise self._refusal(sealed, f"The {place} of {owner}")
        nonce, ciphertext = sealed[LABEL_BYTES:HEADER_BYTES], memoryview(sealed)[HEADER_BYTES:]
        try:
            return self._aes_for(sealed[:LABEL_BYTES], owner).decrypt(nonce, ciphertext, place.encode())
        except (InvalidTag, ValueError):
            raise _altered(f"The {place} of {owner}") from None

    def _refusal(self, sealed: object, what: str) -> StoreError:
        if isinstance(sealed, bytes) and sealed.startswith(FORMAT_BYTE):
            return wrong_key(what, [sealed[1:LABEL_BYTES].hex()], list(self._keys.values()))
        return StoreError(
            f"{what} is not encrypted, so it was refused. "
            "If a process of yours wrote it without the key, run `stepgraph rekey --accept-plain`."
        )

    def is_sealed(self, value: object) -> bool:
        """Whether a value says that one of the keys sealed it."""
        return isinstance(value, bytes) and value[:LABEL_BYTES] in self._keys

    def is_current(self, value: bytes) -> bool:
        """Whether a value says that the first key sealed it."""
        return value[:LABEL_BYTES] == self._label


class NameCipher:
    """Hides the names by which values are looked up. A name is always hidden the same way in one context."""

    def __init__(self, salt: bytes) -> None:
        self._aes = AESSIV(hmac.digest(salt, b"stepgraph names", "sha512"))

    def hide(self, name: str, context: str) -> str:
        """Encrypt a name."""
        # The dot is there because AES-SIV takes no empty text.
        return to_text(self._aes.encrypt(f".{name}".encode(), [f".{context}".encode()]))

    def reveal(self, hidden: str, context: str) -> str:
        """Decrypt a name. Raises StoreError unless it was hidden in this context."""
        try:
            return self._aes.decrypt(from_text(hidden), [f".{context}".encode()]).decode()[1:]
        except (InvalidTag, ValueError):
            raise _altered(f"A name in {context or 'the store'}") from None

    def hide_space(self, space: str) -> str:
        """Encrypt a space's name part by part, so that the spaces below one namespace still share a prefix."""
        hidden, revealed = HIDDEN_SPACE, ""
        for part in re.findall(r"[^\[,]*[\[,]|[^\[,]+", space):
            hidden += f"{self.hide(part, revealed)}/"
            revealed += part
        return hidden

    def hide_space_prefix(self, prefix: str) -> str:
        """What the hidden name starts with, for each space whose name starts with `prefix`."""
        whole_parts = max(prefix.rfind("["), prefix.rfind(",")) + 1
        return self.hide_space(prefix[:whole_parts])

    def reveal_space(self, hidden: str) -> str:
        """The reverse of `hide_space`."""
        revealed = ""
        for part in hidden.removeprefix(HIDDEN_SPACE).split("/")[:-1]:
            revealed += self.reveal(part, revealed)
        return revealed
