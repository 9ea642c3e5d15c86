"""A cancel keeps exactly what a streamed task had shown."""

import threading

from stepgraph import Custom, Node, Runtime
from tests.durability.support import PATIENCE, output_of
from tests.graphs.kit import wired


class Talker(Node):
    def __init__(self):
        self.release = threading.Event()

    def call(self, state, ctx):
        for word in ("one", "two", "three"):
            ctx.emit(word)
        self.release.wait(PATIENCE)

    def on_interrupt(self, item, events):
        return {"log": [event.value for event in events]}


def test_a_cancel_in_the_same_process_keeps_what_the_reader_was_handed(stored):
    graph, seen = wired("START talk END", talk=(talker := Talker())), []
    for event in stored.runtime(graph).stream(thread="t"):
        if isinstance(event, Custom):
            seen.append(event.value)
            if event.value == "two":
                stored.runtime(graph).cancel("t")
                talker.release.set()
    assert (event.run.status, event.run.state["log"], seen) == ("cancelled", ["one", "two"], ["one", "two"])


def test_a_cancel_after_the_stream_was_closed_keeps_it_too_and_a_resume_does_not(stored, monkeypatch):
    monkeypatch.setattr("stepgraph.runtime.engine.GRACE_SECONDS", 0)
    runtime = stored.runtime(wired("START talk END", talk=(talker := Talker())))
    for thread in ("stopped", "resumed"):
        events = runtime.stream(thread=thread)
        next(event for event in events if isinstance(event, Custom))
        events.close()
    talker.release.set()
    assert (runtime.cancel("stopped").state["log"], runtime.resume("resumed").state["log"]) == (["one"], [])


def test_a_cancel_from_another_process_keeps_it(db, spawn, monkeypatch):
    monkeypatch.setattr("stepgraph.runtime.calls.partial_results.PATIENCE_SECONDS", PATIENCE)
    code = f"""
        from {__name__} import Talker, wired
        for event in Runtime(wired("START talk END", talk=Talker()), sys.argv[1]).stream(thread="t"):
            print(event.run.status if event.type == "finished" else event.type)
    """
    process = spawn(code, db)
    assert [process.stdout.readline() for _ in range(4)] == ["node_started\n", *["custom\n"] * 3]
    run = Runtime(wired("START talk END", talk=Talker()), db).cancel("t")
    assert (run.state["log"], run.head.waiting, output_of(process)) == (["one", "two", "three"], 0, ["cancelled"])
