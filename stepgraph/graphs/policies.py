"""How a node's tasks are retried and cached."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from stepgraph.errors import GraphError


@dataclass(frozen=True)
class Retry:
    """Try a task up to `attempts` times in all, waiting `delay` seconds and then `backoff` times longer each time.

    `on` is the exception types to retry, or a function of the exception. Each wait is shortened at random by up to
    a half, so that tasks which failed together do not return together.
    """

    attempts: int = 3
    _: KW_ONLY
    delay: float = 0.1
    backoff: float = 2.0
    max_delay: float = 30.0
    on: type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool] = Exception

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or self.attempts < 1 or self.delay < 0 or self.backoff < 1:
            raise GraphError("Retry needs attempts of 1 or more, a delay of 0 or more, and a backoff of 1 or more.")

    def wait(self, error: Exception, attempt: int) -> float | None:
        """Seconds to wait after attempt number `attempt` raised `error`, or None to give up."""
        import random

        wanted = isinstance(error, self.on) if isinstance(self.on, type | tuple) else self.on(error)
        if attempt >= self.attempts or not wanted:
            return None
        return min(self.max_delay, self.delay * self.backoff ** min(attempt - 1, 64)) * random.uniform(0.5, 1)


def as_retry(retry: "Retry | int | None") -> Retry | None:
    """`retry=2` means two more tries after the first."""
    return retry if retry is None or isinstance(retry, Retry) else Retry(retry + 1)


@dataclass(frozen=True)
class Cache:
    """Reuse a node's result, on any thread of the store, for `ttl` seconds or for good.

    `key` gets what the node would get, and returns a storable value that says when two calls are the same.
    """

    key: Callable[[Any], object]
    ttl: float | None = None
