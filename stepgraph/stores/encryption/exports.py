"""Sealing an export line by line.

The first line is the usual header with a random salt added. Each line after it is sealed for its number, so lines
cannot be swapped, dropped or taken from another export. The export's own last line shows if it was cut short.
"""

import os
from collections.abc import Sequence

import orjson

from stepgraph.stores.encryption.cipher import Cipher, from_text, to_text
from stepgraph.stores.encryption.keys import KEY_BYTES, Key


class ExportCipher:
    """Seals or opens the lines of one export, in order.

    Attributes:
        salt: What the header holds under `"encrypted"`.
    """

    def __init__(self, keys: Sequence[Key], salt: str | None = None) -> None:
        self.salt = to_text(os.urandom(KEY_BYTES)) if salt is None else salt
        self._cipher = Cipher(keys, from_text(self.salt))
        self._count = 0

    def _next_place(self) -> str:
        self._count += 1
        return f"sealed line {self._count}"

    def seal(self, line: bytes) -> bytes:
        """The next line, as a JSON object that holds it sealed."""
        return orjson.dumps({"sealed": to_text(self._cipher.seal(line, "the export", self._next_place()))})

    def open(self, sealed: object) -> bytes:
        """The next line, from what `seal` put under `"sealed"`."""
        return self._cipher.open(from_text(str(sealed)), "the export", self._next_place())
