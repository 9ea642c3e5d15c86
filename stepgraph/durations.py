"""Spans of time. Every option that takes one accepts seconds or a `timedelta`."""

import math
from collections.abc import Callable
from datetime import timedelta

from stepgraph.errors import GraphError

Duration = float | timedelta
"""A length of time: a number of seconds, or a `timedelta`."""


def to_seconds(duration: Duration, option: str, error: Callable[[str], Exception] = GraphError) -> float:
    """Convert a duration to seconds.

    Args:
        duration: A number of seconds or a `timedelta`, of zero or more.
        option: The option's name, for the error message.
        error: What makes the error to raise if `duration` is anything else.
    """
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not is_number or math.isnan(seconds) or seconds < 0:
        raise error(f"{option} must be a number of seconds or a timedelta, of 0 or more; got {duration!r}.")
    return seconds


def to_timeout(duration: Duration, option: str, error: Callable[[str], Exception] = GraphError) -> float:
    """Do as `to_seconds` does, for a duration that must be more than zero."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, int | float) and not seconds > 0:
        raise error(f"{option} must be more than 0 seconds; got {duration!r}.")
    return to_seconds(duration, option, error)
