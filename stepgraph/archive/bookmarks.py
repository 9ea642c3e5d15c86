"""Places in a thread's journal from which its history can be read on, without the records before them."""

from typing import NamedTuple

from stepgraph.journal.entries import SeenBytes
from stepgraph.journal.state import ThreadState

KEPT_TURNS = 3


class Bookmark(NamedTuple):
    """The state after a thread's first `length` entries, at which its next step had no records yet.

    `began` is when that step began, and `seen` holds at least the large values of those entries.
    """

    length: int
    state: ThreadState
    seen: SeenBytes
    began: float = 0.0


class Bookmarks:
    """The ends of one thread's latest turns, and the place that a reader of its history came to last.

    Several OS threads may use it. Each attribute is replaced whole, and no bookmark ever changes.
    """

    def __init__(self) -> None:
        self._turn_ends: tuple[Bookmark, ...] = ()
        self.last_read: Bookmark | None = None

    def add_turn_end(self, length: int, state: ThreadState, seen: SeenBytes) -> None:
        """Mark the place after `length` entries, if the thread is between turns there."""
        kept = self._turn_ends
        if state.is_finished and state.checkpoint >= 0 and not (kept and kept[-1].length == length):
            self._turn_ends = (*kept[1 - KEPT_TURNS :], Bookmark(length, state.copy_for_history(), seen))

    def latest(self, *, checkpoint: int, length: int) -> Bookmark | None:
        """The last bookmark that is beyond neither this checkpoint nor this many entries."""
        marks = [mark for mark in (*self._turn_ends, self.last_read) if mark]
        fitting = [mark for mark in marks if mark.state.checkpoint <= checkpoint and mark.length <= length]
        return max(fitting, key=lambda mark: mark.length, default=None)
