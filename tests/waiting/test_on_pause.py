"""`on_pause` hears of each new pause at least once, after it is stored."""

import pytest

from stepgraph import Archive, Ask, GraphError, Runtime
from tests.durability.support import line, output_of
from tests.graphs.kit import wired


def asking():
    return wired("START a b END", a=lambda _: Ask("1?", into="answer"), b=lambda _: Ask("2?", into="answer"))


def test_each_pause_is_announced_once_if_nothing_goes_wrong(way):
    told = []
    run = way.runtime(asking(), on_pause=told.append).run(thread="t")
    assert way.runtime(asking(), on_pause=told.append).resume("t").due is None
    second = way.runtime(asking(), on_pause=told.append).answer(run, "yes")
    assert (told, second.inbox) == ([*run.pauses, *second.pauses], [])
    assert way.runtime(asking(), on_pause=told.append).answer(second, "yes").head.waiting == 0


def test_the_pause_is_stored_and_the_thread_is_free_by_then(way):
    async def answer_at_once(pause):
        await runtime.aresume(pause.thread, {pause.id: "yes"})

    runtime = way.runtime(asking(), on_pause=answer_at_once)
    assert (runtime.run(thread="t").status, runtime.get("t").status) == ("paused", "completed")


def test_a_callback_that_fails_does_not_harm_the_run_and_is_called_again(stored, caplog):
    def hook(pause):
        told.append(pause.id)
        if len(told) == 1:
            raise ConnectionError("secret")

    told = []
    runtime = stored.runtime(asking(), on_pause=hook)
    run = runtime.run(thread="t")
    assert (run.status, run.due > run.updated, "secret" in caplog.text) == ("paused", True, False)
    for _ in range(2):
        runtime.run_due("t")
    assert told == [run.pauses[0].id] * 2


def test_a_pause_is_announced_after_a_crash_in_the_callback(db, spawn):
    code = """
        graph = line(("ask", lambda _: Ask("?", into="value")))
        Runtime(graph, sys.argv[1], on_pause=lambda _: os._exit(3)).run(thread="t")
    """
    output_of(spawn(code, db), 3)
    told = []
    Runtime(line(("ask", lambda _: Ask("?", into="value"))), db, on_pause=told.append).run_due("t")
    assert told == Archive(db).pauses() != []


def test_a_wrong_callback_is_refused():
    with pytest.raises(GraphError, match="on_pause"):
        Runtime(asking(), on_pause=lambda: None)
