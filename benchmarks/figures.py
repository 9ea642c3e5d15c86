"""Medians, spreads and ratios from the samples, and whether each goal is met."""

from statistics import median, quantiles
from typing import NamedTuple

from benchmarks.workloads import FLOOR, OURS, Ahead, Below, Overhead, Under, Within


class Figure(NamedTuple):
    """Medians. `spread` is half the distance between the time's quartiles, as a share of its median."""

    seconds: float
    spread: float | None
    runs: int
    size: float

    @classmethod
    def of(cls, samples):
        times = [sample.seconds for sample in samples]
        low, middle, high = quantiles(times, method="inclusive") if len(times) > 1 else times * 3
        spread = (high - low) / 2 / middle if len(times) > 1 else None
        return cls(middle, spread, len(times), median(sample.size for sample in samples))

    def __str__(self):
        return duration(self.seconds) + (" (one run)" if self.spread is None else f" ±{self.spread:.0%}")


class Verdict(NamedTuple):
    """`met` is None if the goal depends on a workload that was not run."""

    goal: str
    measured: str
    met: bool | None

    @property
    def outcome(self):
        return {True: "met", False: "missed", None: "not judged"}[self.met]


def rounded(number):
    """To three digits, with no exponent."""
    return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f}"


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{rounded(seconds * scale)} {unit}"


def megabytes(size):
    return f"{rounded(size / 1e6)} MB"


def ours(figures):
    return [contestant for contestant in figures if contestant.library == OURS.library]


def peers(figures, library=None):
    """The peers, or one library's set-ups, fastest first."""
    others = [each for each in figures if each.library not in (OURS.library, FLOOR.library)]
    return sorted((each for each in others if library in (None, each.library)), key=lambda each: figures[each].seconds)


def _judge(goal, own, figures, results):
    match goal:
        case Under(size):
            return Verdict(f"under {size / 1e6:g} MB", megabytes(own.size), own.size < size)
        case Below(seconds):
            return Verdict(f"under {duration(seconds)}", duration(own.seconds), own.seconds < seconds)
        case Overhead(factor):
            ratio = own.seconds / figures[OURS].seconds
            return Verdict(f"within {factor:g}x of the default", f"{rounded(ratio)}x", ratio <= factor)
        case Ahead(factor, library):
            rival = peers(figures, library)[0]
            ratio = figures[rival].seconds / own.seconds
            return Verdict(
                f"{factor:g}x {library or 'the fastest peer'}", f"{rounded(ratio)}x {rival}", ratio >= factor
            )
        case Within(factor, workload):
            text = f"within {factor:g}x of {f'`{workload}`' if workload else 'the floor'}"
            base = results.get(workload, {}).get(OURS) if workload else figures[FLOOR]
            if base is None:
                return Verdict(text, "", None)
            ratio = own.seconds / base.seconds
            return Verdict(text, f"{rounded(ratio)}x", ratio <= factor)


def verdicts(workload, results):
    """Each goal for each set-up of ours. `results` maps a workload's name to its contestants' figures."""
    figures = results[workload.name]
    return [
        (own, _judge(goal, figures[own], figures, results))
        for own in ours(figures)
        for goal in workload.goals
        if not (own == OURS and isinstance(goal, Overhead))
    ]
