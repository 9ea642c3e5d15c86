"""Threads go to JSON Lines and come back, on the same kind of store or another."""

import json
import os
import subprocess
import sys

import pytest

from stepgraph import (
    Approve,
    Archive,
    Ask,
    MemoryStore,
    Respond,
    Runtime,
    StoreError,
    ThreadError,
    UnknownThreadError,
)
from tests.durability.support import Bank, answer_all, line, results
from tests.durability.test_codec import Shop
from tests.durability.test_doubt import crashed
from tests.durability.values import Order, Point, exactly

VALUE = {1: (Point(2**70), b"\0"), "text": "\r\n\u2028\x85退款", "odd": "\ud800", "nan": float("nan")}


def graph():
    return line(("ask", lambda state: Ask(state["value"], into="order")), state=Shop)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "threads.jsonl"


@pytest.fixture(params=["to-memory", "to-sqlite"])
def target(request, tmp_path):
    return MemoryStore() if request.param == "to-memory" else tmp_path / "target.db"


def filled(runtime, file):
    answer_all(runtime, runtime.run({"value": 1}, thread="done", metadata={"shop": "店"}), Order(item=1))
    runtime.run({"value": VALUE}, thread="paused", request_id="r")
    assert runtime.export_threads(file) == 2
    return runtime


@pytest.fixture
def lines(file):
    filled(Runtime(graph()), file)
    return file.read_text("utf-8").split("\n")[:-1]


def portrait(runtime):
    runs = [runtime.get(info.thread) for info in runtime.threads()]
    heads = [(run.thread, run.status, run.created, run.updated, run.metadata, run.pauses, run.path) for run in runs]
    return exactly([heads, [(each.id, each.at, each.state) for run in runs for each in run.history()]])


def test_threads_are_the_same_on_the_other_store_and_go_on_there(stored, target, file):
    source, runtime = filled(stored.runtime(graph()), file), Runtime(graph(), target)
    assert (runtime.import_threads(file), portrait(runtime)) == (["done", "paused"], portrait(source))
    runtime.export_threads(again := file.with_name("again.jsonl"))
    assert again.read_bytes() == file.read_bytes()
    run = answer_all(runtime, runtime.run(thread="paused", request_id="r"), Order(item=2))
    assert exactly(run.state) == exactly({"value": VALUE, "order": Order(item=2)})


def test_a_call_in_doubt_and_its_key_move_with_the_thread(stored, target, file):
    bank = crashed(stored, approve=["pay"])
    Archive(stored.store).export_threads(file)
    runtime = Runtime(bank.loop(80, approve=["pay"]), target)
    assert (runtime.import_threads(file), runtime.get("t").status) == (["t"], "stalled")
    assert (results(answer_all(runtime, runtime.resume("t"), Respond("Paid."))), bank.paid) == (["Paid."], [80])
    stored.runtime(line("a")).delete("t")
    bank = crashed(stored, idempotent=True)
    Archive(stored.store).export_threads(file)
    runtime.delete("t")
    (runtime := Runtime(bank.loop(80, idempotent=True), target)).import_threads(file)
    assert (runtime.resume("t").output, len(bank.keys), len(set(bank.keys))) == ("Done.", 2, 1)


def test_a_running_thread_arrives_stalled(stored, target, file, hold, aside):
    aside(stored.runtime(line("a", ("b", hold))).run, thread="t")
    hold.reached()
    Archive(stored.store).export_threads(file, "t")
    (runtime := Runtime(line("a", "b"), target)).import_threads(file)
    assert (runtime.get("t").status, runtime.resume("t").state["log"]) == ("stalled", ["a", "b"])


def test_between_files_no_graph_is_needed_but_into_memory_it_is(lines, file, db):
    Archive(db, create=True).import_threads(file)
    Archive(db).export_threads(file, ["done"])
    with pytest.raises(StoreError, match="Import it through a Runtime"):
        Archive(MemoryStore()).import_threads(file)
    runtime = Runtime(graph())
    assert (runtime.import_threads(file), runtime.get("done").state["order"]) == (["done"], Order(item=1))


def test_a_long_thread_and_an_empty_store_move_too(target, file):
    source, runtime = Runtime(chain := line(*map(str, range(300)))), Runtime(chain, target)
    assert (source.export_threads(file), runtime.import_threads(file)) == (0, [])
    source.run(thread="t", steps=299)
    source.export_threads(file)
    runtime.import_threads(file)
    assert runtime.resume("t").state["log"] == list(map(str, range(300)))


@pytest.mark.parametrize(
    "saved",
    [
        lambda lines: "\ufeff" + "\n".join(lines),
        lambda lines: "\r\n".join(lines) + "\r\n",
        lambda lines: "\n" + " \n\n".join(lines) + "\n\t\n",
        lambda lines: "\n".join(json.dumps(json.loads(each)) for each in lines),
    ],
    ids=["bom", "crlf", "blank-lines", "spaces-and-escapes"],
)
def test_a_file_that_an_editor_has_saved_gives_the_same_threads(lines, file, saved):
    (clean := Runtime(graph())).import_threads(file)
    file.write_bytes(saved(lines).encode())
    (runtime := Runtime(graph())).import_threads(file)
    assert portrait(runtime) == portrait(clean)


def test_a_text_that_was_edited_in_the_file_arrives_as_typed(lines, file):
    file.write_text("\n".join(lines).replace("退款", "café\u00a0🙂"), "utf-8")
    (runtime := Runtime(graph())).import_threads(file)
    assert runtime.get("paused").state["value"]["text"] == "\r\n\u2028\x85café\u00a0🙂"


def test_a_file_that_has_lost_or_repeats_any_line_adds_nothing(lines, file, target):
    runtime = Runtime(graph(), target)
    for at in range(len(lines)):
        repeated = [] if lines[at].startswith('{"graph"') else [lines[: at + 1] + lines[at:]]
        for kept in (lines[:at], lines[:at] + lines[at + 1 :], [*lines[:at], lines[at][:-2]], *repeated):
            file.write_text("\n".join(kept), "utf-8")
            with pytest.raises(StoreError, match="Nothing was imported"):
                runtime.import_threads(file)
    assert runtime.threads() == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":2', '"version":3', "line 1: it has format version 3"),
        ('"version":2', '"version":"1"', "format version is '1', which is no whole number"),
        ('"classes":{', '"classes":{"More":{},', "does not match its digest"),
        ('"format":"stepgraph"', '"format":"other"', "not a stepgraph export"),
        ('"status":"paused"', '"status":"completed"', "cannot have the status 'completed'"),
        ('"metadata":{}', '"metadata":null', "has None for 'metadata'"),
        ('"thread":"done"', '"thread":"paused"', "holds a thread twice"),
        ('"type":"step"', '"type":"teleport"', "unknown type 'teleport'"),
        ('"v":"0x4', '"v":"zz', "it is damaged"),
        (',"version"', ',\n"version"', "line 1: it is not JSON"),
    ],
)
def test_a_damaged_or_newer_file_is_named_and_adds_nothing(lines, file, target, old, new, message):
    file.write_text("\n".join(lines).replace(old, new), "utf-8")
    runtime = Runtime(graph(), target)
    with pytest.raises(StoreError, match=message):
        runtime.import_threads(file)
    assert runtime.threads() == []


def test_a_missing_file_or_one_that_is_not_utf8_is_named(lines, file):
    with pytest.raises(StoreError, match=r"Cannot read .*nope"):
        Runtime(graph()).import_threads(file.with_name("nope"))
    file.write_text("\n".join(lines), "utf-16")
    with pytest.raises(StoreError, match="not UTF-8"):
        Runtime(graph()).import_threads(file)


def test_an_import_never_replaces_a_thread_and_one_that_stops_takes_its_threads_back(lines, file, target, monkeypatch):
    def take_the_name(*_):
        runtime.run({"value": "mine"}, thread="paused")

    monkeypatch.setattr("stepgraph.archive.imports.THREADS_AT_ONCE", 1)
    runtime = Runtime(graph(), target)
    for progress, message in ((take_the_name, "meanwhile"), (None, "already a thread 'paused'")):
        with pytest.raises(ThreadError, match=message):
            runtime.import_threads(file, progress=progress)
        assert [(pause.thread, pause.value) for pause in runtime.pauses()] == [("paused", "mine")]
        assert len(runtime.threads()) == 1


KILLED_IMPORT = """
import os, sys
from stepgraph import Archive
from stepgraph.archive import imports

imports.THREADS_AT_ONCE = 1
Archive(sys.argv[1], create=True).import_threads(sys.argv[2], progress=lambda *_: os.kill(os.getpid(), 9))
"""


def test_an_import_that_was_killed_is_finished_by_the_next(db, file):
    source = filled(Runtime(graph()), file)
    assert subprocess.run([sys.executable, "-c", KILLED_IMPORT, db, file], check=False).returncode == -9
    runtime = Runtime(graph(), db)
    assert [info.thread for info in runtime.threads()] == ["done"]
    assert runtime.import_threads(file) == ["paused"]
    assert portrait(runtime) == portrait(source)


def test_a_thread_that_changed_since_it_was_imported_stops_the_next_import(lines, file, target):
    runtime = Runtime(graph(), target)
    runtime.import_threads(file)
    runtime.delete("paused")
    runtime.update("done", {"value": 2})
    with pytest.raises(ThreadError, match="already a thread 'done'"):
        runtime.import_threads(file)
    assert [info.thread for info in runtime.threads()] == ["done"]


def test_an_export_that_fails_leaves_what_was_there(db, file):
    runtime = Runtime(Bank().loop(1, approve=["pay"]), db)
    run = runtime.run("Pay", thread="t")
    file.write_text("earlier")
    with pytest.raises(UnknownThreadError):
        runtime.export_threads(file, ["t", "nope"])
    os.mkfifo(pipe := file.with_name("pipe"))
    for path, message in ((db, "the store itself"), (pipe, "not a regular file"), (file / "x", "Cannot write")):
        with pytest.raises(StoreError, match=message):
            runtime.export_threads(path)
    assert (file.read_text(), pipe.is_fifo(), answer_all(runtime, run, Approve()).output) == ("earlier", True, "Done.")
