"""`ctx.memory`: values that outlive a thread."""

import time
from decimal import Decimal

import pytest

from stepgraph import Context, NodeError, Runtime, StateError, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel
from tests.graphs.kit import fail, wait_until, wired


@pytest.fixture(params=["memory", "sqlite"])
def memory(request, tmp_path):
    with Runtime(wired("START a END"), None if request.param == "memory" else tmp_path / "runs.db") as runtime:
        yield runtime.memory


def test_what_a_tool_remembers_outlives_its_thread_and_reaches_a_child_of_another_graph(way):
    def remember(drink: str, ctx: Context) -> None:
        ctx.memory.put(("users", ctx.deps), "drink", drink)

    async def recall(_, ctx):
        await ctx.memory.aput("visits", "last", ctx.deps)
        return {"answer": await ctx.memory.aget(("users", ctx.deps), "drink", "water")}

    agent = way.runtime(tool_loop(ScriptedModel([ToolCall("remember", {"drink": "tea"}), "Noted."]), [remember]))
    agent.run("I like tea", thread="t", deps="u1")
    agent.delete("t")
    other = way.runtime(wired("START child END", child=wired("START recall END", recall=recall)))
    assert [other.run({}, deps=user).state["answer"] for user in ("u1", "u2")] == ["tea", "water"]
    assert agent.memory.get("visits", "last") == "u2"


def test_a_write_stays_when_its_node_then_fails():
    runtime = Runtime(wired("START a END", a=lambda state, ctx: ctx.memory.put("n", "k", 1) or fail(state)))
    with pytest.raises(NodeError):
        runtime.run()
    assert runtime.memory.get("n", "k") == 1


def test_listing_goes_by_namespace_and_literal_prefix_in_order_of_key(memory):
    for key in ("b", "a/2", "a/1", "A/3", "a%", "茶"):
        memory.put(("x", "y"), key, key)
    memory.put("x", "a/9", 0)
    memory.put("x/y", "a/9", 0)
    assert list(memory.list(("x", "y"))) == ["A/3", "a%", "a/1", "a/2", "b", "茶"]
    assert memory.list(["x", "y"], "a/") == {"a/1": "a/1", "a/2": "a/2"}
    assert (list(memory.list(("x", "y"), "a%")), list(memory.list(("x", "y"), "a", limit=1))) == (["a%"], ["a%"])


def test_values_keep_their_type_and_are_copies(memory):
    value = {1: (Decimal("1.10"), {b"x"}), "list": [None]}
    memory.put("n", "k", value)
    value["list"].append(1)
    memory.get("n", "k")["list"].append(2)
    assert repr(memory.get("n", "k")) == repr({1: (Decimal("1.10"), {b"x"}), "list": [None]})


def test_none_is_a_value_and_delete_removes_it(memory):
    memory.put("n", "k", None)
    assert memory.get("n", "k", "missing") is None
    memory.delete("n", "k")
    assert (memory.get("n", "k", "missing"), memory.list("n")) == ("missing", {})


def test_a_value_expires_unless_it_was_written_again_for_good(memory):
    for key, ttl in (("gone", 0.001), ("renewed", 0.001), ("renewed", None), ("later", 3600)):
        memory.put("n", key, 1, ttl=ttl)
    expired = time.time() + 0.002
    wait_until(lambda: time.time() > expired)
    assert (memory.get("n", "gone"), list(memory.list("n", limit=2))) == (None, ["later", "renewed"])


@pytest.mark.parametrize(("namespace", "key"), [("", "k"), (("users", 7), "k"), ("n", 7), ("n", "a\nb")])
def test_a_name_that_is_not_text_is_refused(memory, namespace, key):
    with pytest.raises(StateError, match="is printable text"):
        memory.put(namespace, key, 1)
