"""The attempts of one model call, without I/O: what has arrived, whether to try again, and what to log.

A failed call is tried again only if its error is `retryable` and none of its output has reached the caller. A throttle
uses up no retry: it is waited out, for as long as the model's `throttle_timeout` allows.
"""

import logging
import time
from collections.abc import Iterator

from stepgraph.errors import ModelError
from stepgraph.models.failures import is_throttle
from stepgraph.models.limiter import Limiter
from stepgraph.models.messages import AssistantMessage
from stepgraph.models.streams import Delta

log = logging.getLogger("stepgraph.models")

FIRST_WAIT = 0.5
LONGEST_WAIT = 8.0
LONGEST_RETRY_AFTER = 60.0


def not_a_reply(value: object) -> TypeError:
    """Make the error for a `reply` method that returned or yielded a value of the wrong type."""
    return TypeError(f"reply() returns an AssistantMessage or yields Deltas, not {type(value).__name__}.")


class Attempts:
    """The attempts of one call.

    Args:
        model: The model's name, for the log.
        limiter: The limit that the call shares with the model's other calls.
        retries: How often a failure is tried again. With 0, a throttle is not waited out either.
        throttle_timeout: For how many seconds throttles are waited out. After that they count as failures.
        streamed: Whether the caller sees each piece as it arrives.
    """

    def __init__(self, model: str, limiter: Limiter, *, retries: int, throttle_timeout: float, streamed: bool) -> None:
        self._model = model
        self._limiter = limiter
        self._retries = retries
        self._throttle_timeout = throttle_timeout if retries else 0
        self._streamed = streamed
        self._started = time.monotonic()
        self._failures = 0
        self._throttles = 0
        self._seconds_throttled = 0.0
        self._next_wait: float | None = None
        self._pieces: list[Delta] = []
        self._message: AssistantMessage | None = None

    def waits(self) -> Iterator[float]:
        """Give each number of seconds to sleep before the next attempt."""
        if self._next_wait is not None:
            yield self._next_wait
        yield from self._limiter.waits(is_retry=self._next_wait is not None)

    def take(self, delta: Delta) -> Delta | None:
        """Note what the provider gave, and return the part of it that the caller should see now."""
        if not isinstance(delta, Delta):
            raise not_a_reply(delta)
        if (message := delta.message) is not None:
            self._message = message
            delta = Delta(delta.text, delta.reasoning) if self._pieces else Delta(message.content, message.reasoning)
        if not (delta.text or delta.reasoning):
            return None
        self._pieces.append(delta)
        return delta if self._streamed else None

    def finish(self) -> AssistantMessage:
        """Return the whole reply. A provider that gave no message has its pieces joined."""
        self._limiter.succeeded()
        message = self._message or AssistantMessage(
            "".join(piece.text for piece in self._pieces),
            reasoning="".join(piece.reasoning for piece in self._pieces),
            finish_reason="stop",
        )
        seconds = time.monotonic() - self._started
        log.debug("%s replied in %.2f s: %s, %s", self._model, seconds, message.finish_reason, message.usage)
        return message

    def failed(self, error: ModelError) -> None:
        """Prepare the next attempt. Raises `error` if there is to be none."""
        if not error.retryable or (error.retry_after or 0) > max(LONGEST_RETRY_AFTER, self._throttle_timeout):
            raise error
        wait = self._backoff() if error.retry_after is None else error.retry_after
        is_waited_out = is_throttle(error) and self._note_throttle(error, wait)
        if not is_waited_out:
            self._failures += 1
        if self._failures > self._retries or (self._streamed and self._pieces):
            raise error
        log.info("Trying %s again in %.1f s: %s", self._model, wait, error)
        self._next_wait, self._pieces, self._message = wait, [], None

    def _backoff(self) -> float:
        import random

        doublings = min(self._failures + self._throttles, 32)
        return min(LONGEST_WAIT, FIRST_WAIT * 2.0**doublings) * random.uniform(0.5, 1)

    def _note_throttle(self, error: ModelError, wait: float) -> bool:
        """Tell the limiter, and return whether there is time left to wait this throttle out."""
        self._limiter.throttled(error.retry_after if self._throttle_timeout else None)
        # Time in the limiter's queue counts only while no other call gets through either.
        stuck_for = time.monotonic() - max(self._started, self._limiter.last_success)
        if max(stuck_for, self._seconds_throttled) >= self._throttle_timeout:
            return False
        self._throttles += 1
        self._seconds_throttled += wait
        return True
