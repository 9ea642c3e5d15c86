"""What clients and workers are both given, and its checks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from stepgraph.errors import WorkerError
from stepgraph.runtime.runtime import Runtime

if TYPE_CHECKING:
    import temporalio.client

Temporal: TypeAlias = "str | temporalio.client.Client"
"""A server's host:port, or a client of the SDK that is connected to one."""

DEFAULT_QUEUE = "stepgraph"
MAX_QUEUE = 100
CONCURRENCY = 500
MAX_ATTEMPTS = 8


def check_queue(queue: str) -> None:
    if not isinstance(queue, str) or not 0 < len(queue) <= MAX_QUEUE or not queue.isprintable():
        raise WorkerError(f"A queue's name is printable text of 1 to {MAX_QUEUE} characters, not {queue!r:.40}.")


def check_settings(runtime: Runtime, temporal: "Temporal | None", queue: str, namespace: str | None) -> None:
    if temporal is None and namespace is not None:
        raise WorkerError(f"namespace={namespace!r} is a setting of Temporal, so give its address too.")
    if temporal is not None:
        try:
            import temporalio  # noqa: F401
        except ImportError as error:
            raise ImportError("Workers on Temporal need an extra: pip install 'stepgraph[temporal]'.") from error
    if not runtime.store.encoded:
        raise WorkerError("Workers cannot share a store in memory. Give the Runtime a postgresql:// URL or a file.")
    check_queue(queue)


@dataclass(frozen=True)
class WorkerOptions:
    """A worker's options, as `run_worker` describes them. Making it checks them."""

    queue: str = DEFAULT_QUEUE
    concurrency: int = CONCURRENCY
    max_attempts: int = MAX_ATTEMPTS
    deps: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        check_queue(self.queue)
        for option, value in (("concurrency", self.concurrency), ("max_attempts", self.max_attempts)):
            if not isinstance(value, int) or value < 1:
                raise WorkerError(f"{option} must be 1 or more; got {value!r}.")
        if self.deps is not None and not callable(self.deps):
            raise WorkerError("deps is a function with no arguments that makes the dependencies: deps=lambda: value.")

    def make_deps(self) -> object:
        return self.deps() if self.deps else None
