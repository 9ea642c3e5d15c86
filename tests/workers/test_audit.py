"""A small dose of the audit in benchmarks/worker_kills.py, and proof that it can fail."""

import subprocess
import sys

from benchmarks.worker_kills import FAULTS
from tests.support.servers import ROOT


def audit(*options):
    # It forks, which a process that has reached Temporal must not do.
    command = [sys.executable, "-m", "benchmarks.worker_kills", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    counts = {name: int(number) for number, name in (line.split(maxsplit=1) for line in done.stdout.splitlines())}
    assert counts, done.stderr
    return done.returncode, counts


def test_kills_repeat_and_lose_nothing():
    status, counts = audit("--kills=15")
    assert ([counts[name] for name in FAULTS], status) == ([0] * len(FAULTS), 0)
    assert min(counts["effects"], counts["ticks"], counts["workers killed"], counts["submitters killed"]) > 0


def test_the_audit_finds_dropped_work():
    status, counts = audit("--kills=15", "--forgetful")
    assert status == 1
    assert min(counts["lost submissions"] + counts["lost signals"], counts["lost ticks"], counts["lost effects"]) > 0
