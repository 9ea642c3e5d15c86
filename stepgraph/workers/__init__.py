"""Background runs on Temporal workers, which take over from each other.

The store stays the one record of a thread. Temporal learns a thread's name and when to look at it, and nothing else.
"""

try:
    import temporalio  # noqa: F401
except ImportError as error:
    raise ImportError("Workers need the 'temporal' extra: pip install 'stepgraph[temporal]'.") from error

from stepgraph.errors import WorkerError
from stepgraph.workers.client import Client
from stepgraph.workers.worker import run_worker

__all__ = ["Client", "WorkerError", "run_worker"]
