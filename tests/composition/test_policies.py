"""Retries, timeouts, error edges and the cache."""

import asyncio
import threading
import time
from pathlib import Path

import pytest

from stepgraph import END, Ask, Cache, Command, NodeError, Respond, Retry, RunAgain, Runtime, StateError
from tests.graphs.kit import fail, say, steps, wait_until, wired

AT_ONCE = Retry(3, delay=0)


class Flaky:
    """Raises these errors in turn, and then succeeds."""

    def __init__(self, *errors):
        self.errors, self.keys = list(errors), []

    def __call__(self, _, ctx):
        self.keys.append(ctx.key)
        if self.errors:
            raise self.errors.pop(0)
        return {"log": ["ok"]}


def report(_, ctx):
    return {"log": [f"{ctx.error.node}: {ctx.error}"]}


def test_tries_share_one_key_and_a_resume_grants_new_ones(way):
    flaky = Flaky(*map(OSError, "12345"))
    graph = wired("START a END", a=(flaky, {"retry": AT_ONCE}))
    with pytest.raises(NodeError, match="OSError: 3"):
        way.runtime(graph).run({}, thread="t")
    assert (way.runtime(graph).resume("t").state["log"], flaky.keys) == (["ok"], flaky.keys[:1] * 6)


def test_a_number_means_so_many_more_tries():
    flaky = Flaky(*map(OSError, "123"))
    with pytest.raises(NodeError, match="OSError: 2"):
        Runtime(wired("START a END", a=(flaky, {"retry": 1}))).run()


@pytest.mark.parametrize("on", [OSError, (KeyError, OSError), lambda error: isinstance(error, OSError)])
def test_only_the_chosen_errors_are_retried(on):
    with pytest.raises(NodeError, match="ValueError"):
        Runtime(
            wired("START a END", a=(Flaky(ConnectionError(), ValueError()), {"retry": Retry(9, delay=0, on=on)}))
        ).run()


def test_a_retry_rule_that_raises_fails_the_node():
    runtime = Runtime(wired("START a END", a=(fail, {"retry": Retry(on=lambda error: error.status > 499)})))
    with pytest.raises(NodeError, match="'a'"):
        runtime.run({}, thread="t")
    assert runtime.get("t").status == "failed"


def test_waits_grow_up_to_a_cap_and_are_spread():
    retry = Retry(5, delay=1, backoff=3, max_delay=10)
    for attempt, most in enumerate([1, 3, 9, 10], 1):
        waits = {retry.wait(OSError(), attempt) for _ in range(50)}
        assert most / 2 <= min(waits) < max(waits) <= most
    assert retry.wait(OSError(), 5) is None


def test_only_the_task_that_failed_is_retried(way):
    visits = []

    def work(item):
        visits.append(item)
        return fail(item) if item == "a" and visits.count("a") < 3 else {"log": [item]}

    graph = wired("START work END", work=(work, {"each": lambda _: ["a", "b"], "retry": AT_ONCE}))
    assert (way.runtime(graph).run().state["log"], sorted(visits)) == (["a", "b"], [*"aaab"])


def test_a_timeout_cancels_an_async_node(way):
    began, cancelled = threading.Event(), threading.Event()

    async def hang(_):
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(NodeError, match=r"Node 'a' raised TimeoutError: It took longer than 0\.01 seconds"):
        way.runtime(wired("START a END", a=(hang, {"timeout": 0.01}))).run()
    assert not began.is_set() or cancelled.wait(30)


def test_a_plain_function_that_timed_out_is_retried_and_its_late_result_is_dropped(way):
    release, returned = threading.Event(), []

    def slow(_):
        release.wait(30)
        returned.append(1)
        return {"log": ["late"]}

    def repair(state, ctx):
        release.set()
        wait_until(lambda: len(returned) == 2)
        return {"answer": ctx.error.types[0]}

    options = {"timeout": 0.005, "retry": Retry(2, delay=0), "on_error": "repair"}
    run = way.runtime(wired("START a END, repair END", a=(slow, options), repair=repair)).run()
    assert run.state == {"log": [], "answer": "TimeoutError"}


@pytest.mark.parametrize(("answer", "log"), [(Respond({"log": ["seen"]}), ["seen"]), (RunAgain(), ["a"])])
def test_a_timeout_of_an_unrepeatable_node_asks_instead_of_retrying(way, answer, log):
    async def hang(_):
        await asyncio.Event().wait()

    def restart(node, **options):
        return way.runtime(wired("START a END", a=(node, {"repeatable": False, "retry": AT_ONCE, **options})))

    run = restart(hang, timeout=0.001).run()
    assert [(pause.node, pause.kind) for pause in run.pauses] == [("a", "in_doubt")]
    assert restart(say("a")).answer(run, answer).state["log"] == log


def test_an_error_edge_replaces_the_others_and_its_error_survives_a_restart(way):
    graph = wired("START a b END, repair c END", a=(fail, {"on_error": "repair"}), repair=report)
    graph.replace_node("c", lambda _, ctx: {"log": [str(ctx.error)]})
    way.runtime(graph, pause_before=["repair"]).run({}, thread="t")
    run = way.runtime(graph).resume("t")
    assert (run.path, run.state["log"]) == (["a", "repair", "c"], ["a: ValueError: no disk", "None"])
    assert [(each.failed_nodes, each.errors) for each in run.history()][1] == (["a"], ["ValueError: no disk"])


def test_a_handler_that_waits_for_another_branch_keeps_its_error(way):
    graph = wired(
        "START a END, START b ask repair END",
        a=(fail, {"on_error": "repair"}),
        repair=report,
        ask=lambda _: Ask("?", "n"),
    )
    run = way.runtime(graph).answer(way.runtime(graph).run(), 1)
    assert (steps(run), run.state["log"]) == ([["a", "b"], ["ask"], ["repair"]], ["b", "a: ValueError: no disk"])


def test_an_error_edge_may_lead_to_the_end_or_back_to_its_node():
    assert Runtime(wired("START a b END", a=(fail, {"on_error": END}))).run().path == ["a"]
    assert Runtime(wired("START a END", a=(Flaky(OSError(), OSError()), {"on_error": "a"}))).run().path == ["a"] * 3


def test_a_wrong_update_is_neither_retried_nor_handled():
    visits = []
    options = {"retry": AT_ONCE, "on_error": END, "cache": Cache(lambda _: 1)}
    with pytest.raises(StateError, match="'m', which is no field"):
        Runtime(wired("START a END", a=(lambda _: visits.append(1) or {"m": 1}, options))).run()
    assert visits == [1]


@pytest.mark.parametrize("form", ["plain", "async", "lambda"])
def test_the_cache_serves_other_threads_and_runtimes_by_key(way, form):
    visits = []

    def work(state):
        visits.append(state["n"])
        return Command({"log": [f"for {state['n']}"]}, goto="b")

    async def awork(state):
        return work(state)

    node = {"plain": work, "async": awork, "lambda": lambda state: awork(state)}[form]
    graph = wired("START a END, b END", a=(node, {"cache": Cache(lambda state: state["n"], 3600), "goto": ["b"]}))
    logs = [way.runtime(graph).run({"n": n, "log": [tag]}).state["log"] for n, tag in ((1, "x"), (2, "y"), (1, "z"))]
    assert (logs[2], visits) == (["z", "for 1", "b"], [1, 2])


def test_the_cache_keeps_items_and_nodes_apart_and_keeps_an_empty_result():
    visits = []
    options = {"cache": Cache(lambda item: item), "each": lambda _: [1, True, "1", 1], "concurrency": 1}
    Runtime(wired("START a b END", a=(visits.append, options), b=(visits.append, options))).run()
    assert repr(visits) == repr([1, True, "1"] * 2)


def test_a_cached_result_expires(way):
    flaky = Flaky()
    runtime = way.runtime(wired("START a END", a=(flaky, {"cache": Cache(lambda _: 1, ttl=0.001)})))
    runtime.run()
    expired = time.time() + 0.002
    wait_until(lambda: time.time() > expired)
    assert (runtime.run().state["log"], len(flaky.keys)) == (["ok"], 2)


def test_failures_and_answers_are_not_cached():
    cache = {"cache": Cache(lambda _: 1)}
    graph = wired("START a ask END", a=(Flaky(OSError()), cache), ask=(lambda _: Ask("?", "n"), cache))
    runtime = Runtime(graph)
    with pytest.raises(NodeError):
        runtime.run({}, thread="t")
    runtime.resume("t", {runtime.resume("t").pauses[0].id: 1})
    assert (runtime.run().status, runtime.get("t").state) == ("paused", {"log": ["ok"], "n": 1})


@pytest.mark.parametrize("words", [("hello", "bonjour"), (Path("a"), Path("b")), (min, max)])
def test_nodes_from_one_factory_do_not_share_cached_results(tmp_path, words):
    def answer(word):
        node = (lambda _: {"answer": str(word)}), {"cache": Cache(lambda _: 1)}
        with Runtime(wired("START a END", a=node), tmp_path / "runs.db") as runtime:
            return runtime.run().state["answer"]

    assert list(map(answer, words)) == list(map(str, words))


def test_two_graphs_of_one_shape_do_not_share_cached_results(way):
    def english(_):
        return {"answer": "hello"}

    def french(_):
        return {"answer": "bonjour"}

    graphs = [wired("START a END", a=(node, {"cache": Cache(lambda _: 1)})) for node in (english, french)]
    assert [way.runtime(graph).run().state["answer"] for graph in graphs] == ["hello", "bonjour"]
