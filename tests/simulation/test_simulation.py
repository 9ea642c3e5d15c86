"""A small dose of the simulation. `make simulate SEEDS=10000` runs it for long."""

import pytest

from stepgraph.runtime.steps import stepper
from tests.simulation.harness import STORES
from tests.simulation.processes import Machine
from tests.simulation.simulation import SimulationError, simulated


@pytest.fixture(scope="module")
def machine():
    with Machine() as machine:
        yield machine


def play(seeds, machine, store):
    for seed in seeds:
        with simulated(seed, machine, store) as simulation:
            assert {info.status for info in simulation.runtime.threads()} <= {"completed", "cancelled"}


@pytest.mark.parametrize("first", range(0, 160, 40))
def test_no_promise_is_broken_in_memory(machine, first):
    play(range(first, first + 40), machine, ("memory", False))


@pytest.mark.parametrize("store", list(STORES)[1:], ids=str)
def test_no_promise_is_broken_on_the_other_stores(machine, store):
    first = 1000 * list(STORES).index(store)
    play(range(first, first + 8), machine, store)


def test_a_broken_promise_is_reported_with_its_seed_and_operations(machine, monkeypatch):
    monkeypatch.setattr(stepper, "earlier_run_of", lambda task: None)
    with pytest.raises(SimulationError, match=r"(?s)Seed \d+ on .* repeated unasked.*\nt0: \w+ (run|accept)\("):
        play(range(300), machine, ("memory", False))
