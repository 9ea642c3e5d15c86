"""Work that one process stores and a worker in another process runs. Run as a program, it is that worker.

A contestant has a module that ends in `_workers`. Its `work(job)` starts a worker and may block. Its `client(job)` is a
context manager for an object with `submit(name, kind)`, `reply(name, kind)` and `result(name)`. A run counts to
`STEPS`, one step at a time. One of the kind "signal" or "answer" first waits for that.
"""

import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from benchmarks import ROOT
from benchmarks.job import Job

STEPS = 3
QUIET_SECONDS = 0.3
"""How long the store is left alone before something is stored. Up to a second more is added at random."""


def announce(what, value=0):
    """In the worker: tell the process that measures. One write keeps the lines of several OS threads apart."""
    sys.stdout.write(f"{what} {value}\n")
    sys.stdout.flush()


def step(count):
    """In the worker: the work of one step."""
    if count in (0, STEPS - 1):
        announce("last" if count else "first", time.time())
    return count + 1


class Worker:
    def __init__(self, process):
        self._process = process

    def next(self, what):
        """Wait until the worker announces this, and return the number that comes with it."""
        for line in self._process.stdout:
            word, _, value = line.partition(" ")
            if word == what:
                return float(value)
        raise RuntimeError("The worker has ended.")

    def cpu_seconds(self):
        print(file=self._process.stdin, flush=True)
        return self.next("cpu")


def _contestant(module):
    return import_module(f"benchmarks.contestants.{module}_workers")


@contextmanager
def _working(job, module):
    """Gives a worker that has finished one run, and a client."""
    command = [sys.executable, "-m", "benchmarks.background", module, str(job.database), str(job.kind)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            worker = Worker(process)
            worker.next("ready")
            with _contestant(module).client(job) as client:
                client.submit("warm-up", "submission")
                worker.next("last")
                client.result("warm-up")
                yield worker, client
        finally:
            process.kill()


def many_runs(job, module):
    """From the first submission until all runs have ended."""
    job.kind = "many"
    names = [f"run-{index}" for index in range(job.size)]
    with _working(job, module) as (worker, client):
        with job.timed():
            for name in names:
                client.submit(name, "submission")
            for _ in names:
                worker.next("last")
            client.result(names[-1])
        return [client.result(name) for name in names]


def pick_up(job, module):
    """From just before the call that stores something, until the first step that it leads to begins."""
    names = [f"run-{index}" for index in range(job.size)]
    # One quiet time in each equal share of a second, so that no rhythm of polling is favoured.
    quiet_times = [QUIET_SECONDS + (index + random.random()) / job.size for index in range(job.size)]
    job.wall = 0
    with _working(job, module) as (worker, client):
        store = client.submit
        if job.kind != "submission":
            store = client.reply
            for name in names:
                client.submit(name, job.kind)
            for _ in names:
                worker.next("waiting")
        for name, seconds in zip(names, quiet_times, strict=True):
            time.sleep(seconds)
            began = time.time()
            store(name, job.kind)
            job.wall += worker.next("first") - began
        return [client.result(name) for name in names]


def idle(job, module):
    """The worker's CPU time in `size` seconds with nothing to do."""
    with _working(job, module) as (worker, client):
        time.sleep(QUIET_SECONDS)
        before = worker.cpu_seconds()
        time.sleep(job.size)
        job.wall = worker.cpu_seconds() - before
        return [client.result("warm-up")]


def _be_the_worker(module, database, kind):
    """It stops when its input is closed, and so also if the process that measures dies."""
    job = Job(0, database=database if "://" in database else Path(database), kind=kind)
    threading.Thread(target=_contestant(module).work, args=(job,), daemon=True).start()
    for _ in sys.stdin:
        announce("cpu", time.process_time())


if __name__ == "__main__":
    _be_the_worker(*sys.argv[1:])
