"""Background runs: workers that take submissions, go on after a crash, and keep deadlines, timers and schedules.

Whatever is due is stored with its thread, so a worker holds nothing that another could miss. The embedded worker
watches the store. With a Temporal address, Temporal wakes the workers, and learns only a thread's name and its times.
"""

from stepgraph.archive.schedules import Schedule
from stepgraph.errors import WorkerError
from stepgraph.workers.client import Client
from stepgraph.workers.process import run_worker
from stepgraph.workers.worker import Worker

__all__ = ["Client", "Schedule", "Worker", "WorkerError", "run_worker"]
