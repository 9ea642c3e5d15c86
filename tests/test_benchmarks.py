"""Our side of each benchmark, at a tiny size, gives the right result. Nothing here depends on a time."""

import subprocess
import sys

import pytest

from benchmarks import ROOT, entry, wide
from benchmarks.features import outside
from benchmarks.features.in_process import InProcess
from benchmarks.features.table import FEATURES, INTERFACES
from benchmarks.figures import Figure, verdicts
from benchmarks.measure import WrongResultError, sample
from benchmarks.provider import serving
from benchmarks.workloads import BURR, DELTA, FLOOR, LANGGRAPH, OURS, WORKLOADS

SLOW = {"submission", "signal", "idle", "ag-ui"}
"""These start a process and wait. One workload of each other kind stands for them."""
ENTRIES = [
    pytest.param(workload, contestant, id=f"{name}-{contestant}")
    for name, workload in WORKLOADS.items()
    for contestant in workload.contestants
    if contestant.library in (OURS.library, FLOOR.library) and not workload.postgres and name not in SLOW
]


@pytest.fixture(scope="module")
def url():
    with serving() as url:
        yield url


@pytest.mark.parametrize(("workload", "contestant"), ENTRIES)
def test_the_result_is_right(workload, contestant, tmp_path, url):
    taken = sample(workload, contestant, tmp_path, small=True, url=url if workload.remote else None)
    assert bool(taken.size) == workload.sqlite


def test_a_contestant_that_skips_a_round_is_caught(tmp_path, monkeypatch):
    call = entry.call
    monkeypatch.setattr(entry, "call", lambda *arguments: call(*arguments)[1:])
    with pytest.raises(WrongResultError, match="stepgraph got rounds wrong"):
        sample(WORKLOADS["rounds"], OURS, tmp_path, small=True)


@pytest.mark.parametrize(("delta", "size", "met"), [(5.0, 0.2e6, [True, True]), (4.9, 0.3e6, [False, False])])
def test_a_goal_is_judged_against_the_fastest_peer(delta, size, met):
    times = {OURS: 1.0, BURR: 6.0, LANGGRAPH: 9.0, DELTA: delta, FLOOR: 0.5}
    results = {"rounds-sqlite": {contestant: Figure(seconds, 0, 3, size) for contestant, seconds in times.items()}}
    assert [verdict.met for _, verdict in verdicts(WORKLOADS["rounds-sqlite"], results)] == met


@pytest.mark.parametrize("name", [name for name in FEATURES if name not in ("mcp-tools", "followers")])
def test_each_feature_gives_the_right_result(name, tmp_path, url, monkeypatch):
    """`perform` raises if it does not. One interface stands for the others, and none that starts a process."""
    monkeypatch.setitem(outside.ADDRESSES, "provider", url)
    monkeypatch.setattr(wide, "REPEATS", 1)
    for interface in wide.interfaces_of(name)[:1]:
        if issubclass(INTERFACES[interface], InProcess):
            wide.perform(name, interface, 3, tmp_path)


def test_a_feature_gives_the_right_result_through_each_interface():
    """The table forks, so it gets a process of its own."""
    command = [sys.executable, "-m", "benchmarks.wide", "--quick", "--only", "pauses"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sum(" MB" in line for line in done.stdout.splitlines()) == len(wide.interfaces_of("pauses"))


@pytest.mark.parametrize(("figure", "memory", "found"), [(15, 110, []), (16, 110, ["figure"]), (15, 111, ["memory"])])
def test_a_row_that_grows_too_fast_is_marked(figure, memory, found):
    assert wide.faults(FEATURES["many-runs"], "HTTP", wide.Sample(1, 100), wide.Sample(figure, memory)) == found
