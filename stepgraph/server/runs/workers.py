"""`Workers`: what the server needs of workers that are not its own."""

from collections.abc import Iterable, Mapping
from typing import Literal, Protocol

from stepgraph.archive.results import Run


class Workers(Protocol):
    """Where background runs go, if not to this process. `stepgraph.workers.Client` is one."""

    async def asubmit(
        self,
        input: object,
        *,
        thread: str | None = None,
        metadata: Mapping[str, object] | None = None,
        request_id: str | None = None,
        if_busy: Literal["queue", "steer", "cancel", "reject"] = "queue",
        by: str | None = None,
    ) -> str:
        """Store a turn for a worker to run, and return its thread.

        Args:
            input: The turn's input.
            thread: The thread's name. Without it, a new thread gets a random one.
            metadata: Labels for the thread.
            request_id: Makes the call safe to repeat.
            if_busy: What to do if the thread's latest turn has not ended, as for `Runtime.accept`.
            by: Who starts the turn.
        """

    async def aanswer(
        self,
        thread: str,
        answers: Mapping[str, object] | None = None,
        *,
        by: str | None = None,
        roles: Iterable[str] = (),
    ) -> object:
        """Store answers, for a worker to go on from.

        Args:
            thread: The thread's name.
            answers: A value for each pause id to answer.
            by: Who answers.
            roles: The roles that this person has.
        """

    async def acancel(self, thread: str) -> Run:
        """End the thread's unfinished turn.

        Args:
            thread: The thread's name.
        """

    async def awake(self, thread: str) -> None:
        """Tell the workers that another process has moved the thread on.

        Args:
            thread: The thread's name.
        """
