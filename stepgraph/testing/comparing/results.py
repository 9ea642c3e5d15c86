"""What `compare` returns."""

from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from stepgraph.archive.results import Run
from stepgraph.testing.comparing.page import comparison_page
from stepgraph.testing.comparing.threads import ThreadComparison
from stepgraph.usage import Usage
from stepgraph.views.reports import HtmlPage


class Totals(NamedTuple):
    """The sums of one side of a comparison.

    Attributes:
        usage: The tokens of all its threads.
        cost: What they cost, or None if a price is unknown.
        score: The mean score of the threads that have one on both sides, or None if there are none.
    """

    usage: Usage
    cost: float | None
    score: float | None


def _totals(runs: Sequence[Run], scores: Sequence[float]) -> Totals:
    costs = [run.cost for run in runs if run.cost is not None]
    return Totals(
        usage=sum((run.usage for run in runs), Usage()),
        cost=sum(costs) if len(costs) == len(runs) else None,
        score=fmean(scores) if scores else None,
    )


class Comparison(HtmlPage):
    """What a changed graph would have done over many threads. `str` sums it up, and a notebook shows its page.

    Attributes:
        threads: A `ThreadComparison` for each thread, in the order in which they were named or listed.
        changed: Those with a difference.
        failed: Those with an error.
        scored: Those with a score on both sides.
        recorded: The `usage`, `cost` and mean `score` of the stored threads.
        replayed: The same for the replays. One that stopped early counts with what it had used by then.
    """

    def __init__(self, threads: Sequence[ThreadComparison]) -> None:
        self.threads = list(threads)
        self.changed = [each for each in threads if each.status == "changed"]
        self.failed = [each for each in threads if each.status == "failed"]
        self.scored = [each for each in threads if None not in (each.recorded_score, each.replayed_score)]
        self.recorded = _totals(
            [each.recorded for each in threads if each.recorded], [each.recorded_score or 0 for each in self.scored]
        )
        self.replayed = _totals(
            [each.replayed for each in threads if each.replayed], [each.replayed_score or 0 for each in self.scored]
        )

    def __str__(self) -> str:
        noun = "thread" if len(self.threads) == 1 else "threads"
        failures = f", and {len(self.failed):,} failed" if self.failed else ""
        return f"{len(self.changed):,} of {len(self.threads):,} {noun} changed{failures}."

    def __repr__(self) -> str:
        return f"<Comparison: {self}>"

    @cached_property
    def html(self) -> str:
        """One page that needs no network: which threads changed, where first, and both sides next to each other."""
        totals = {"recorded": self.recorded._asdict(), "replayed": self.replayed._asdict()}
        return comparison_page(str(self), self.threads, totals, len(self.scored))
