"""Our side of the PostgreSQL benchmark, at a tiny size. Nothing here depends on a time."""

import pytest

from benchmarks import entry
from benchmarks.measure import WrongResultError, sample
from benchmarks.workloads import FLOOR, OURS, WORKLOADS


@pytest.mark.parametrize(
    ("name", "contestant"), [("rounds-postgres", OURS), ("concurrent-postgres", OURS), ("rounds-postgres", FLOOR)]
)
def test_the_result_is_right_and_is_in_the_database(postgres, tmp_path, name, contestant):
    sample(WORKLOADS[name], contestant, tmp_path, small=True, url=postgres.url())
    assert postgres.sql(f"SELECT FROM {'ours.entries' if contestant == OURS else 'floor.records'}")


def test_a_contestant_that_skips_a_round_is_caught(postgres, tmp_path, monkeypatch):
    call = entry.call
    monkeypatch.setattr(entry, "call", lambda *arguments: call(*arguments)[1:])
    with pytest.raises(WrongResultError, match="stepgraph got rounds-postgres wrong"):
        sample(WORKLOADS["rounds-postgres"], OURS, tmp_path, small=True, url=postgres.url())
