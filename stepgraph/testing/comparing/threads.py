"""What `compare` finds for one thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from stepgraph.archive.results import Run
from stepgraph.testing.comparing.turns import TurnPair
from stepgraph.testing.replaying.differences import Difference


@dataclass(frozen=True)
class ThreadComparison:
    """One stored thread, and what the changed graph did with its inputs.

    Attributes:
        thread: The thread's name.
        recorded: The stored thread, with its `output`, `usage` and `cost`. It is None if it could not be replayed.
        replayed: The thread that the changed graph made, which is kept in memory. It is None if no turn began.
        difference: The first difference, or None.
        stopped: Why the replay did not get to the end, such as a call with no recording. It is None if it did.
        error: Why the thread has no verdict: it could not be read, the replay failed, or `score` raised.
        played: The nodes whose results came from the recording.
        recorded_score: What `score` gave for the stored thread, or None.
        replayed_score: What `score` gave for the replay. It is None if the replay stopped early.
        turns: What each turn did on both sides, for the page. It is empty if there is no difference.
    """

    thread: str
    recorded: Run | None = None
    replayed: Run | None = None
    difference: Difference | None = None
    stopped: str | None = None
    error: str | None = None
    played: Sequence[str] = ()
    recorded_score: float | None = None
    replayed_score: float | None = None
    turns: Sequence[TurnPair] = field(default=(), repr=False)

    @property
    def status(self) -> Literal["same", "changed", "failed"]:
        """It is "failed" if there is an `error`, else "changed" if there is a `difference`, and else "same"."""
        if self.error:
            return "failed"
        return "changed" if self.difference else "same"
