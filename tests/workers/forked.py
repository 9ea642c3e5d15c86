"""A worker in a process of its own that starts at once, because it is forked from one that has imported everything."""

import multiprocessing
import os
import sys

from stepgraph import Runtime
from stepgraph.workers import run_worker, runner, sweeper, temporal_worker
from tests.support.servers import until
from tests.workers import app

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "stepgraph.stores.postgres", "stepgraph.workers.connection", "pytest"])


def _work(log, ledger, store, temporal, options):
    sys.stdout = sys.stderr = log.open("a", buffering=1)
    os.environ["LEDGER"] = ledger
    runner.OUTAGE_SECONDS = sweeper.OUTAGE_SECONDS = temporal_worker.OUTAGE_SECONDS = 0.1
    run_worker(Runtime(app.graph, store), temporal, deps=app.make_deps, on_ready=lambda: print("Ready."), **options)


class ForkedWorker:
    """Runs `app.graph` within a `with` block. `options` are those of `run_worker`."""

    def __init__(self, folder, store, temporal, **options):
        self._log = folder / f"worker-{os.urandom(4).hex()}.log"
        self._log.touch()
        self.process = PROCESSES.Process(target=_work, args=(self._log, str(folder), store, temporal, options))

    def __enter__(self):
        self.process.start()
        try:
            until(lambda: "Ready." in self.log or not self.process.is_alive())
            assert "Ready." in self.log, self.log
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()

    @property
    def log(self):
        return self._log.read_text()

    def send_signal(self, number):
        os.kill(self.process.pid, number)

    def exit_code(self):
        until(lambda: not self.process.is_alive())
        return self.process.exitcode
