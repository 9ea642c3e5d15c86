"""Our side of the PostgreSQL benchmark, at a tiny size. Nothing here depends on a time."""

import pytest

from benchmarks import entry
from benchmarks.measure import WrongResultError
from benchmarks.postgres import sample
from benchmarks.workloads import FLOOR, OURS


@pytest.mark.parametrize(("name", "contestant"), [("one", OURS), ("many", OURS), ("one", FLOOR)])
def test_the_result_is_right_and_is_in_the_database(postgres, name, contestant):
    sample(name, contestant, postgres.url(), small=True)
    assert postgres.sql(f"SELECT FROM contest.{'entries' if contestant == OURS else 'records'}")


def test_a_contestant_that_skips_a_round_is_caught(postgres, monkeypatch):
    call = entry.call
    monkeypatch.setattr(entry, "call", lambda *arguments: call(*arguments)[1:])
    with pytest.raises(WrongResultError, match="stepgraph got 1 thread of 100 rounds wrong"):
        sample("one", OURS, postgres.url(), small=True)
