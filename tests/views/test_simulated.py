"""Reports of simulated threads agree with their records. `python -m tests.views.audit` does this for many more."""

from tests.views.audit import audit


def test_totals_lit_nodes_lit_edges_and_answers_are_the_stored_ones():
    counts, faults = audit([0, 1, 2, 56])
    assert faults == []
    assert min(counts[name] for name in ("nodes", "edges", "answers", "tokens")) > 0
