"""A long thread is read from its snapshot or from a bookmark, and comes out as if it had been read from its start."""

import os
import pickle
import sqlite3
from contextlib import closing

import pytest

from stepgraph import (
    Archive,
    AssistantMessage,
    Image,
    ModelError,
    Overwrite,
    Runtime,
    StepgraphError,
    ToolCall,
    UserMessage,
    draw,
    tool_loop,
)
from stepgraph.journal import values
from stepgraph.journal.codec import Codec
from stepgraph.testing import ScriptedModel

TURNS = 150


def fetch(page: int) -> str:
    """Fetch a page."""
    return f"page {page}"


def chat(store, reply=lambda messages: f"answer {len(messages)}", **options):
    return Runtime(tool_loop(ScriptedModel(reply), [fetch], **options), store, durability="process")


def talk(runtime, turns=TURNS):
    for turn in range(turns):
        run = runtime.run(UserMessage(f"question {turn}", id=f"m{turn}"), thread="t")
    return run


def counting_reads(runtime, monkeypatch):
    """The entries that are read from now on, other than by loading the thread."""
    entries, read = [], runtime.store.read

    def counted(*arguments):
        page = read(*arguments)
        entries.extend(page)
        return page

    monkeypatch.setattr(runtime.store, "read", counted)
    return entries


def shown(checkpoints):
    return [(each.id, each.kind, each.nodes, each.seconds, each.state, repr(each.tasks)) for each in checkpoints]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def test_a_new_process_starts_a_long_chat_from_its_snapshot(path):
    last = talk(chat(path))
    cold = chat(path)
    assert len(cold.store.load("t").entries) < TURNS
    assert list(cold.get("t").state.items()) == list(last.state.items())
    assert cold.run("More", thread="t").output == f"answer {2 * TURNS + 1}"


def test_an_image_is_stored_once_however_many_snapshots_and_turns_hold_it(path):
    first, second = (Image(os.urandom(30_000), media_type="image/png") for _ in range(2))
    with chat(path) as runtime:
        runtime.run(UserMessage("Look", files=[first]), thread="t")
        talk(runtime)
    with chat(path) as runtime:
        runtime.run(UserMessage("Again", files=[first, second]), thread="t")
        for _ in range(TURNS):
            runtime.run("More", thread="t")
    with closing(sqlite3.connect(path)) as db:
        sizes = db.execute("SELECT length(data) FROM entries UNION ALL SELECT length(data) FROM snapshots").fetchall()
    assert [size // 40_000 for (size,) in sizes if size > 20_000] == [1, 1]
    cold = chat(path)
    assert len(cold.store.load("t").entries) < 2 * TURNS
    files = [file.data for message in cold.get("t").state["messages"] for file in getattr(message, "files", ())]
    assert files == [first.data, first.data, second.data]


def test_a_value_that_was_replaced_is_not_decoded(path, monkeypatch):
    talk(chat(path), 5)
    decoded, decode = [], Codec.decode
    monkeypatch.setattr(Codec, "decode", lambda codec, data: decoded.append(data) or decode(codec, data))
    assert Archive(path).get("t").output == "answer 9"
    assert [data for data in decoded if isinstance(data, str) and data.startswith("answer")] == ["answer 9"]


@pytest.mark.parametrize("is_warm", [True, False])
def test_the_end_of_a_history_is_read_without_its_start(path, monkeypatch, is_warm):
    runtime = chat(path)
    last = talk(runtime, 40)
    wanted = shown(runtime.history("t"))[last.turn :]
    runtime = runtime if is_warm else chat(path)
    entries = counting_reads(runtime, monkeypatch)
    assert shown(runtime.history("t", after=last.turn - 1)) == wanted
    assert len(entries) == 2


@pytest.mark.parametrize("is_warm", [True, False])
def test_the_picture_of_a_long_chat_is_drawn_from_its_latest_turn_alone(path, monkeypatch, is_warm):
    runtime = chat(path)
    last = talk(runtime, 40)
    wanted = shown(last.history())[last.turn :]
    runtime = runtime if is_warm else chat(path)
    run = runtime.get("t")
    entries = counting_reads(runtime, monkeypatch)
    assert "model<br>1×" in draw(run).mermaid
    assert len(entries) == 2
    assert shown(run.history(after=run.turn - 1)) == wanted


def test_a_long_turn_is_read_page_by_page_and_polled_without_starting_over(path, monkeypatch):
    monkeypatch.setattr("stepgraph.archive.history.PAGE", 4)
    script = [*(ToolCall("fetch", {"page": page}) for page in range(40)), "Done."]
    runtime = chat(path, script, max_rounds=None)
    runtime.run("Go", thread="t")
    wanted = shown(runtime.history("t"))
    entries, found = counting_reads(runtime, monkeypatch), []
    while page := shown(runtime.history("t", after=len(found) - 1, limit=10)):
        found += page
    assert found == wanted
    assert len(entries) < 2 * 82


def test_the_open_step_of_a_long_chat_is_read_without_the_turns_before_it(path, monkeypatch):
    runtime = chat(
        path, lambda messages: "Yes." if len(messages) < 80 else ToolCall("fetch", {"page": 1}), approve=["fetch"]
    )
    paused = talk(runtime, 41)
    entries = counting_reads(runtime, monkeypatch)
    (step,) = paused.open_steps
    assert [task.pause for task in step.tasks] == paused.pauses != []
    assert len(entries) < 5


def test_a_long_chat_knows_its_ids_as_it_grows_and_after_it_is_cut():
    runtime = chat(None)
    messages = talk(runtime, 80).state["messages"]
    assert len(pickle.dumps(messages[128])) < 500
    again = [UserMessage("Again", id=id) for id in ("m0", "m79", "new")]
    assert runtime.run(again, thread="t").state["messages"][160:-1] == again[2:]
    runtime.update("t", {"messages": Overwrite(messages[:140])})
    assert runtime.run(again, thread="t").state["messages"][140:-1] == again[1:]


def test_a_result_that_is_stored_after_a_request_reaches_the_model_in_the_next_turn():
    call = ToolCall("fetch", {"page": 1})
    model = ScriptedModel([ModelError("Down."), "Thanks."])
    runtime = Runtime(tool_loop(model, [fetch]))
    with pytest.raises(StepgraphError):
        runtime.run([UserMessage("Go"), AssistantMessage(tool_calls=[call]), UserMessage("Well?")], thread="t")
    runtime.cancel("t")
    stored = runtime.run("Again", thread="t").state["messages"]
    (result,) = [each for each in model.requests[-1].messages if each.role == "tool"]
    assert result in stored


def test_a_queue_is_read_again_only_when_another_process_has_changed_it(path, monkeypatch):
    runtime, other = chat(path), chat(path)
    for text in "abcd":
        other.accept(text, thread="t", if_busy="queue")
    runtime.resume("t")
    reads, inbox = [], runtime.store.inbox
    monkeypatch.setattr(runtime.store, "inbox", lambda thread: reads.append(thread) or inbox(thread))
    runtime.resume("t")
    assert not reads
    other.cancel("t", drop_queued=True)
    for text in "ef":
        other.accept(text, thread="t", if_busy="queue")
    runtime.resume("t")
    messages = runtime.resume("t").state["messages"]
    assert [message.content for message in messages if message.role == "user"] == [*"abcef"]


def test_states_that_are_read_newest_first_are_not_each_worked_out_from_the_start(path, monkeypatch):
    talk(chat(path), 100)
    applied, apply = [], values.apply_changes

    def counted(known, batches):
        batches = list(batches)
        applied.extend(batches)
        return apply(known, batches)

    monkeypatch.setattr(values, "apply_changes", counted)
    checkpoints = list(Archive(path).history("t"))
    lengths = [len(each.state["messages"]) for each in reversed(checkpoints)]
    assert lengths[::-1] == [2 * turn + added for turn in range(100) for added in (1, 2, 2)]
    assert len(applied) < 20 * len(checkpoints)
