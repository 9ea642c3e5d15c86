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
        """Store a turn for a worker to run, and return its thread."""

    async def aanswer(
        self,
        thread: str,
        answers: Mapping[str, object] | None = None,
        *,
        by: str | None = None,
        roles: Iterable[str] = (),
    ) -> object:
        """Store answers, for a worker to go on from."""

    async def acancel(self, thread: str) -> Run:
        """End the thread's unfinished turn."""

    async def awake(self, thread: str) -> None:
        """Tell the workers that another process has moved the thread on."""
