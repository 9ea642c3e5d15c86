"""Cutting JSON values down to what a page can hold. Each cut says how much it left out."""

from typing import Any

FEW = 20
"""A list or a dict always keeps this many entries, so that messages and calls keep their shape."""


def clipped(value: Any, max_chars: int | None) -> Any:
    """`value` with no text above `max_chars`, and its long lists and dicts ended once about that much is spent."""
    return value if max_chars is None else _Clipper(max_chars).clip(value)


class _Clipper:
    def __init__(self, max_chars: int) -> None:
        self._most = self._room = max_chars

    def clip(self, value: Any) -> Any:
        self._room -= 8
        if isinstance(value, str):
            self._room -= len(value)
            extra = len(value) - self._most
            return f"{value[: self._most]}… ({extra:,} more characters)" if extra > 0 else value
        if isinstance(value, list):
            kept = self._first(value)
            return kept if len(kept) == len(value) else [*kept, f"… ({len(value) - len(kept):,} more items)"]
        if isinstance(value, dict):
            pairs = dict(zip(value, self._first(value.values()), strict=False))
            return pairs if len(pairs) == len(value) else pairs | {"…": f"({len(value) - len(pairs):,} more keys)"}
        return value

    def _first(self, items: Any) -> list[Any]:
        kept: list[Any] = []
        for item in items:
            if self._room < 0 and len(kept) >= FEW:
                break
            kept.append(self.clip(item))
        return kept
