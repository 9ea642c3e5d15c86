"""Runs a workload's contestants in turn, each in a process of its own, and checks every result."""

import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks import ROOT, background, chat_protocols, entry
from benchmarks.job import Job
from benchmarks.provider import serving
from benchmarks.workloads import OURS, WORKLOADS, is_right
from tests.support.servers import Postgres

TURN_SECONDS = 0.15
"""A contestant repeats the workload until its turn has lasted this long."""
ALLOWANCE_SECONDS = 3
"""A contestant whose turns have taken this long in all gets no more."""
WARM_UP_THEMSELVES = ("front_end", "many_runs", "pick_up", "idle")
"""Each run of these starts a server or a worker, and warms that up."""


class Sample(NamedTuple):
    seconds: float
    size: int


class WrongResultError(Exception):
    pass


def _new_process(job, module):
    command = [sys.executable, "-m", "benchmarks.entry", module, str(job.size)]
    with job.timed():
        output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=120).stdout
    return json.loads(output)


IN_OTHER_PROCESSES = {
    "new_process": _new_process,
    "front_end": chat_protocols.front_end,
    "many_runs": background.many_runs,
    "pick_up": background.pick_up,
    "idle": background.idle,
}


def _perform(workload, contestant, job):
    if workload.function in IN_OTHER_PROCESSES:
        return IN_OTHER_PROCESSES[workload.function](job, contestant.module)
    return entry.call(contestant.module, workload.function, job)


def _empty_schema(url, contestant):
    """The contestant's address of an empty schema in the PostgreSQL database."""
    import psycopg

    schema = re.sub(r"\W+", "_", f"{contestant.module}_{contestant.variant}").strip("_")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}")
    if contestant.library == OURS.library:
        return f"{url}?schema={schema}"
    return f"{url}?options=-csearch_path%3D{schema}"


def sample(workload, contestant, folder, *, small, url=None):
    """One checked run. `url` is the provider's or PostgreSQL's, if the workload needs one.

    A SQLite database goes in `folder`, and its size is taken after it is closed.
    """
    settings = workload.sized(small)
    stem = f"{contestant.module}-{contestant.variant}-{settings['size']}.db"
    job = Job(**settings, variant=contestant.variant, url=url if workload.remote else None)
    if workload.sqlite:
        job.database = Path(folder, stem)
    elif workload.postgres:
        job.database = _empty_schema(url, contestant)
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


def _server_for(workload, stack):
    """The address of the server that a workload needs, which stops with the stack."""
    if workload.postgres:
        return stack.enter_context(Postgres(fsync=True)).url()
    return stack.enter_context(serving()) if workload.remote else None


def contest(workload, turns, *, small):
    """Each contestant's samples. Only one contestant works at a time, and who goes first changes with each turn."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stepgraph-bench-"))
        url = _server_for(workload, stack)
        order = list(workload.contestants)
        pools = {each: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for each in order}

        def start_turn(contestant, small):
            return pools[contestant].submit(_turn, workload.name, contestant, folder, small, url)

        if workload.function not in WARM_UP_THEMSELVES:
            # A stored chat is written during the warm-up, and so that has its full size.
            is_small = small or workload.function != "turns"
            for warm_up in [start_turn(contestant, is_small) for contestant in order]:
                warm_up.result()
        samples, spent = {each: [] for each in order}, dict.fromkeys(order, 0)
        for _ in range(turns):
            for contestant in (each for each in order if spent[each] < ALLOWANCE_SECONDS):
                start = time.perf_counter()
                samples[contestant] += start_turn(contestant, small).result()
                spent[contestant] += time.perf_counter() - start
            order.append(order.pop(0))
        return samples
