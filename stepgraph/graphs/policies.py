"""How a node's tasks are retried and cached."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from stepgraph.durations import Duration, to_seconds
from stepgraph.errors import GraphError
from stepgraph.keywords import suggests_keywords


@suggests_keywords
@dataclass(frozen=True)
class Retry:
    """How to try a task again when it raises. It is the value of the option `retry` of a node or a tool.

    Each wait is shortened at random by up to a half, so that tasks which failed together do not return together.

    Attributes:
        attempts: The most tries in all, the first included.
        delay: The wait before the second try, in seconds or as a `timedelta`.
        backoff: How many times longer each wait is than the one before.
        max_delay: The longest wait.
        on: The exception types to retry, or a function of the exception that says whether to.

    Raises:
        GraphError: If a number is out of range.
    """

    attempts: int = 3
    _: KW_ONLY
    delay: Duration = 0.1
    backoff: float = 2.0
    max_delay: Duration = 30.0
    on: type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool] = Exception

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or self.attempts < 1:
            raise GraphError(f"Retry needs attempts of 1 or more; got {self.attempts!r}.")
        if self.backoff < 1:
            raise GraphError(f"Retry needs a backoff of 1 or more; got {self.backoff!r}.")
        self._delays()

    def _delays(self) -> tuple[float, float]:
        """The first wait and the longest, in seconds."""
        return to_seconds(self.delay, "delay"), to_seconds(self.max_delay, "max_delay")

    def wait(self, error: Exception, attempt: int) -> float | None:
        """Give the seconds to wait before the next try, or None to give up.

        Args:
            error: What the last try raised.
            attempt: The number of that try, counted from 1.
        """
        import random

        wanted = isinstance(error, self.on) if isinstance(self.on, type | tuple) else self.on(error)
        if attempt >= self.attempts or not wanted:
            return None
        first, longest = self._delays()
        return min(longest, first * self.backoff ** min(attempt - 1, 64)) * random.uniform(0.5, 1)


def as_retry(retry: "Retry | int | None") -> Retry | None:
    """`retry=2` means two more tries after the first."""
    return retry if retry is None or isinstance(retry, Retry) else Retry(retry + 1)


@suggests_keywords
@dataclass(frozen=True)
class Cache:
    """Reuse a node's result on any thread of the store. It is the value of the node option `cache`.

    Attributes:
        key: A function of what the node would get. It returns a storable value that is equal when two calls are the
            same.
        ttl: How long a result is kept, in seconds or as a `timedelta`. By default it is kept until the thread
            that made it is deleted.
    """

    key: Callable[[Any], object]
    ttl: Duration | None = None
