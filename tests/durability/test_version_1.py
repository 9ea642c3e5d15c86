"""The stored sample of format version 1 opens, reads and resumes, as a SQLite file and as an export."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from stepgraph import Approve, Archive, Respond, Runtime, Usage
from stepgraph.testing import replay
from tests.durability.support import answer_all, results
from tests.durability.values import exactly
from tests.durability.version_1.make import MIGRATION, VALUES, counter, shop, work

SAMPLE = Path(__file__).with_name("version_1")
EDITED = '[A reviewer changed the arguments to {"amount": 3}]\npaid 3'


@pytest.fixture(params=["sqlite", "jsonl"])
def sample(request, db):
    if request.param == "sqlite":
        shutil.copyfile(SAMPLE / "threads.sqlite", db)
    else:
        Archive(db, create=True).import_threads(SAMPLE / "threads.jsonl")
    return db


def test_the_sample_holds_every_type_of_record_and_effect(db):
    shutil.copyfile(SAMPLE / "threads.sqlite", db)
    lines = map(json.loads, (SAMPLE / "threads.jsonl").read_bytes().splitlines())
    records = [line["record"] for line in lines if "record" in line]
    with closing(sqlite3.connect(db)) as connection:
        records += json.loads(connection.execute("SELECT data FROM snapshots").fetchone()[0])
    checkpoints = {"turn", "enter", "step", "update", "cancel", "fork", "migrate", "snapshot"}
    others = {"tasks", "start", "abort", "result", "pause", "answer", "fail", "resume"}
    assert {record["type"] for record in records} == checkpoints | others
    effects = {op for record in records for op, _ in record.get("changes", {}).values()}
    assert effects == {"set", "drop", "append", "merge", "amend", "splice", "patch", "edit"}
    assert Archive(db).memory.get("users", "u1") == {"likes": ("tea",)}


def test_it_reads_without_its_graphs(sample):
    archive = Archive(sample)
    assert {info.thread: info.status for info in archive.threads()} == {
        **{status: status for status in ("completed", "paused", "cancelled", "failed")},
        **dict.fromkeys(["in-doubt", "fork", "child"], "paused"),
        **dict.fromkeys(["rejected", "snapshot"], "completed"),
    }
    assert [pause.kind for pause in archive.pauses()] == ["approval", "in_doubt", "question"]
    for info in archive.threads():
        assert list(archive.history(info.thread))[-1].state == archive.get(info.thread).state


def test_its_finished_threads_replay_and_take_another_turn(sample):
    runtime = Runtime(shop(paid := []), sample)
    run = runtime.run("Again", thread="completed", request_id="first")
    assert (run.output, results(run), run.state["usage"]) == ("Done.", ["paid 1", EDITED], Usage(5, 2))
    assert [answer.by for each in run.history() for answer in each.answers] == ["desk", "desk"]
    replay(shop(paid), sample, "completed").assert_same()
    for thread in ("completed", "cancelled"):
        assert results(answer_all(runtime, runtime.run("Pay", thread=thread), Approve()))[2:] == ["paid 1", "paid 2"]
    run = Runtime(counter(), sample).run(thread="snapshot")
    assert (run.state["answer"], run.turn, sorted(paid)) == (400, 201, [1, 1, 2, 2])


@pytest.mark.parametrize(
    ("thread", "answer", "asks", "pays"),
    [("paused", Approve(), [2], [1, 2]), ("in-doubt", Respond("Paid."), [13], []), ("fork", Approve(), [1, 3], [1, 3])],
)
def test_its_open_calls_are_asked_about_and_run_once(sample, thread, answer, asks, pays):
    run = (runtime := Runtime(shop(paid := []), sample)).resume(thread)
    assert [pause.value.arguments["amount"] for pause in run.pauses] == asks
    assert (answer_all(runtime, run, answer).output, sorted(paid)) == ("Done.", pays)


def test_its_child_graph_and_its_failed_thread_go_on(sample):
    runtime = Runtime(work(), sample, migrations=[MIGRATION])
    state = answer_all(runtime, runtime.get("child"), 7).state
    tail = ["in", "ZeroDivisionError: division by zero", "last"]
    assert (state["log"], "".join(state["table"]), state["answer"]) == ([*"012345678", *tail], "abcdefghzpq", 7)
    assert exactly(state["value"]) == exactly(VALUES)
    assert len(state["basket"].items) == 10
    assert runtime.resume("failed").state == {"log": tail, "table": {"p": 1, "q": 1}, "answer": 7}
