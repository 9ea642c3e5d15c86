"""Two answers at the same moment, from two runtimes with their own connections to one SQLite file."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgraph import AlreadyAnsweredError, Approval, Approve, Runtime, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel

RACES = 200


def payer(messages):
    return ToolCall("pay", {"order": messages[0].content}) if len(messages) == 1 else "Done."


@pytest.mark.parametrize(
    ("people", "endings", "runs"),
    [(["one", "two"], ["completed", "paused"], 1), (["one", "one"], ["paused", "refused"], 0)],
    ids=["two people", "one person twice"],
)
def test_a_quorum_of_two_under_a_race(tmp_path, people, endings, runs):
    paid, start = [], threading.Barrier(2)

    def pay(order: str) -> str:
        paid.append(order)
        return "paid"

    def approve(runtime, pause, by):
        start.wait(60)
        try:
            return runtime.resume(pause.thread, {pause.id: Approve()}, by=by, roles=["manager"], if_busy="wait").status
        except AlreadyAnsweredError:
            return "refused"

    graph = tool_loop(ScriptedModel(payer), [pay], approve=Approval(role="manager", quorum=2))
    orders = [f"order-{number}" for number in range(RACES)]
    store = tmp_path / "runs.db"
    left, right = (Runtime(graph, store, durability="process") for _ in range(2))
    with left, right, ThreadPoolExecutor(2) as pool:
        for order in orders:
            (pause,) = left.run(order, thread=order, by="clerk").pauses
            assert sorted(pool.map(approve, [left, right], [pause, pause], people)) == endings
        assert [pause.details["approved_by"] for pause in right.pauses()] == ([] if runs else [["one"]] * RACES)
    assert Counter(paid) == Counter(orders * runs)
