"""The course of one model call, without I/O: what has arrived, whether to try again, and what to log.

A failed call is tried again only if its error is `retryable` and none of its output has reached the caller.
"""

import logging
import time

from stepgraph.errors import ModelError
from stepgraph.models.messages import AssistantMessage
from stepgraph.models.streams import Delta

log = logging.getLogger("stepgraph.models")

FIRST_WAIT = 0.5
LONGEST_WAIT = 8.0
LONGEST_RETRY_AFTER = 60.0


class Attempts:
    def __init__(self, model: str, *, retries: int, streamed: bool) -> None:
        self.model = model
        self.retries = retries
        self.streamed = streamed
        self.failures = 0
        self.started = time.perf_counter()
        self.pieces: list[Delta] = []
        self.message: AssistantMessage | None = None

    def take(self, delta: Delta) -> Delta | None:
        """Note what the provider gave, and return the part of it that the caller should see now."""
        if not isinstance(delta, Delta):
            raise TypeError(f"reply() returns an AssistantMessage or yields Deltas, not {type(delta).__name__}.")
        if (message := delta.message) is not None:
            self.message = message
            delta = Delta(delta.text, delta.reasoning) if self.pieces else Delta(message.content, message.reasoning)
        if not (delta.text or delta.reasoning):
            return None
        self.pieces.append(delta)
        return delta if self.streamed else None

    def finish(self) -> AssistantMessage:
        """The whole reply. A provider that gave no message has its pieces joined."""
        message = self.message or AssistantMessage(
            "".join(piece.text for piece in self.pieces),
            reasoning="".join(piece.reasoning for piece in self.pieces),
            finish_reason="stop",
        )
        seconds = time.perf_counter() - self.started
        log.debug("%s replied in %.2f s: %s, %s", self.model, seconds, message.finish_reason, message.usage)
        return message

    def wait_after(self, error: ModelError) -> float:
        """The seconds to wait before the next attempt. Raises `error` if there is to be none."""
        import random

        wait = error.retry_after
        if wait is None:
            wait = min(LONGEST_WAIT, FIRST_WAIT * 2 ** min(self.failures, 32)) * random.uniform(0.5, 1)
        self.failures += 1
        shown = self.streamed and self.pieces
        if shown or not error.retryable or self.failures > self.retries or wait > LONGEST_RETRY_AFTER:
            raise error
        log.info("Retry %d of %d for %s in %.1f s: %s", self.failures, self.retries, self.model, wait, error)
        self.pieces, self.message = [], None
        return wait
