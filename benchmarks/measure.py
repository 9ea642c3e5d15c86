"""Runs a workload's contestants in turn, each in a process of its own, and checks every result."""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks import ROOT, entry
from benchmarks.job import Job
from benchmarks.provider import serving
from benchmarks.workloads import WORKLOADS, is_right

TURN_SECONDS = 0.15
"""A contestant repeats the workload until its turn has lasted this long."""
ALLOWANCE_SECONDS = 10
"""A contestant whose turns have taken this long in all gets no more."""


class Sample(NamedTuple):
    seconds: float
    size: int


class WrongResultError(Exception):
    pass


def _perform(workload, contestant, job):
    if workload.function != "new_process":
        return entry.call(contestant.module, workload.function, job)
    command = [sys.executable, "-m", "benchmarks.entry", contestant.module, str(job.size)]
    with job.timed():
        output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=120).stdout
    return json.loads(output)


def sample(workload, contestant, folder, *, small, url=None):
    """One checked run, with its database in `folder`. The database's size is taken after it is closed."""
    settings = workload.sized(small)
    stem = f"{contestant.module}-{contestant.variant}-{settings['size']}.db"
    job = Job(**settings, database=Path(folder, stem) if workload.sqlite else None, variant=contestant.variant, url=url)
    result = _perform(workload, contestant, job)
    files = list(Path(folder).glob(f"{stem}*"))
    size = sum(file.stat().st_size for file in files)
    if not is_right(workload, job, result) or (workload.sqlite and not size):
        raise WrongResultError(f"{contestant} got {workload.name} wrong: {result!r:.300}")
    if workload.function != "reopen":
        for file in files:
            file.unlink()
    return Sample((job.cpu if workload.remote else job.wall) / workload.count(settings), size)


def _turn(name, contestant, folder, small, url):
    deadline, samples = time.perf_counter() + TURN_SECONDS, []
    while not samples or time.perf_counter() < deadline:
        samples.append(sample(WORKLOADS[name], contestant, folder, small=small, url=url))
    return samples


def contest(workload, turns, *, small):
    """Each contestant's samples. Only one contestant works at a time, and who goes first changes with each turn."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stepgraph-bench-"))
        url = stack.enter_context(serving()) if workload.remote else None
        order = list(workload.contestants)
        pools = {each: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for each in order}

        def turn(contestant, small):
            return pools[contestant].submit(_turn, workload.name, contestant, folder, small, url).result()

        for contestant in order:
            turn(contestant, small=True)
        samples, spent = {each: [] for each in order}, dict.fromkeys(order, 0)
        for _ in range(turns):
            for contestant in (each for each in order if spent[each] < ALLOWANCE_SECONDS):
                start = time.perf_counter()
                samples[contestant] += turn(contestant, small)
                spent[contestant] += time.perf_counter() - start
            order.append(order.pop(0))
        return samples
