"""The SQLite file: its size, its secrets, a full disk, other files, and the processes that share it."""

import itertools
import sqlite3
import stat
from contextlib import closing, suppress

import pytest

from stepgraph import Archive, NodeError, OpenAIChat, Runtime, StoreError, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel
from tests.durability.support import Bank, Mortal, line, output_of
from tests.durability.test_stopping import recover
from tests.support.ways import Driven


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def size(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_a_thousand_rounds_of_a_kilobyte_take_under_three_megabytes(db):
    def read(page: int) -> str:
        return f"{page:1024}"

    model = ScriptedModel([*(ToolCall("read", {"page": page}) for page in range(1000)), "Done."])
    with Runtime(tool_loop(model, [read], max_rounds=None), db, durability="process") as runtime:
        assert len(runtime.run("Read", thread="t").state["messages"]) == 2002
    assert 1_024_000 < size(db.parent) < 3_000_000


def test_prune_gives_the_space_back(db):
    runtime = Runtime(line("a"), db, durability="process")
    for number in range(20):
        runtime.run({"value": "x" * 500_000}, thread=str(number))
    assert size(db.parent) > 10_000_000
    runtime.prune(keep=1)
    assert size(db.parent) < 700_000


def test_every_file_is_for_its_owner_only(db):
    runtime = Runtime(line("a"), db)
    runtime.run(thread="t")
    runtime.export_threads(db.with_name("export.jsonl"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in db.parent.iterdir()] == [0o600] * 5


def test_neither_a_key_nor_deps_reach_the_file(db):
    key = "sk-" + "0123456789abcdef" * 2

    def leak(_, ctx):
        raise ConnectionError(f"Refused: Authorization: Bearer {key}, for {len(ctx.deps)} dependency")

    graph = tool_loop(OpenAIChat("m", api_key=key, base_url="http://127.0.0.1:9/v1"))
    with pytest.raises(NodeError):
        Runtime(graph.insert_before("model", "leak", leak), db).run("Hello there", deps={"password": "hunter2"})
    stored = b"".join(contents(db.parent).values())
    assert [text.encode() in stored for text in ("Hello there", "Refused", key, "hunter2")] == [
        True,
        True,
        False,
        False,
    ]


def newer(path):
    with Runtime(line("a"), path) as runtime:
        runtime.run(thread="t")
    sql(path, "PRAGMA user_version = 3")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (newer, "format version 3.*Upgrade stepgraph"),
        (lambda path: sql(path, "CREATE TABLE threads (name)"), "of another program"),
        (lambda path: path.write_text("name,amount\n" * 100), "not a stepgraph store"),
        (lambda path: path.write_text("x"), "not a stepgraph store"),
    ],
)
def test_a_newer_or_foreign_file_is_refused_untouched(db, make, message):
    make(db)
    before = contents(db.parent)
    for opener in (Archive, lambda path: Runtime(line("a"), path)):
        with pytest.raises(StoreError, match=message):
            opener(db)
    assert contents(db.parent) == before


@pytest.mark.parametrize("data", ['[{"type":"st', '[{"type":"teleport"}]', '[{"type":"step"}]', "7"])
def test_a_damaged_entry_is_a_store_error_and_the_thread_can_be_deleted(db, data):
    Runtime(line("a", "b"), db).run(thread="t", steps=1)
    sql(db, f"UPDATE entries SET data = CAST('{data}' AS BLOB) WHERE id = (SELECT max(id) FROM entries)")
    runtime = Runtime(line("a", "b"), db)
    for read in (lambda: runtime.get("t").state, lambda: list(runtime.history("t")), lambda: runtime.resume("t")):
        with pytest.raises(StoreError):
            read()
    runtime.delete("t")
    assert runtime.threads() == []


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_commit_that_fails_stops_the_run_and_leaves_the_thread_whole(way, moment):
    def fail(number):
        if number == at:
            raise StoreError("No space left.")

    # The first writes describe the graph and claim the thread.
    for at in itertools.count(2):
        setattr(life := Mortal(way), moment, fail)
        runtime = Driven(Runtime((bank := Bank()).loop(1, 2), life.store, max_concurrency=1), way.mode)
        with suppress(StoreError):
            runtime.run("Pay", thread=f"t{at}", request_id="r")
            break
        recover(runtime, bank, f"t{at}")
    assert at > 5


def test_a_full_disk_stops_the_run_and_it_goes_on_once_there_is_room(db, spawn):
    code = """
        import resource
        graph = line(*((f"n{at}", lambda _, at=at: {"log": [str(at) * 100_000]}) for at in range(10)))
        runtime = Runtime(graph, sys.argv[1])
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, most))
        try:
            runtime.run(thread="t")
        except StoreError as error:
            print(sys.argv[1] in str(error), error.thread)
        print(runtime.get("t").status, 0 < len(runtime.get("t").state["log"]) < 10)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        print("".join(text[0] for text in runtime.resume("t").state["log"]))
    """
    assert output_of(spawn(code, db.resolve())) == ["True", "t", "stalled", "True", "0123456789"]


def test_four_writers_and_a_reader_that_stops_halfway_meet_no_lock_and_exit_unclosed(db, spawn):
    with Runtime(line(*map(str, range(300))), db, durability="process") as runtime:
        runtime.run(thread="long")
    reader = spawn("history = Archive(sys.argv[1]).history('long'); print(next(history).id); input()", db)
    code = """
        runtime = Runtime(Bank().loop(1, 2), sys.argv[1])
        print("ready")
        input()
        print(*{runtime.run("Pay").status for _ in range(10)})
    """
    writers = [spawn(code, db) for _ in range(4)]
    assert [process.stdout.readline() for process in (reader, *writers)] == ["0\n", *["ready\n"] * 4]
    for process in writers:
        print(file=process.stdin, flush=True)
    assert [output_of(process) for process in writers] == [["completed"]] * 4
    print(file=reader.stdin, flush=True)
    assert (output_of(reader), len(Archive(db).threads("completed"))) == ([], 41)
    assert not list(db.parent.glob("*-writer-*"))


def test_a_forked_process_uses_the_runtime_and_does_not_free_its_parents_thread(db, spawn):
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        def split(_):
            if not os.fork():
                print(runtime.get("parent").status, runtime.run({"value": 1}, thread="child").status)
                os._exit(0)
            os.wait()
            print(Archive(sys.argv[1]).get("parent").status)
        async def last(_):
            return {"log": ["last"]}
        runtime = Runtime(line(("split", lambda it: None if it["value"] else split(it)), ("last", last)), sys.argv[1])
        runtime.run({"value": 1})
        print(runtime.run({"value": 0}, thread="parent").status)
    """
    assert output_of(spawn(code, db)) == ["running", "completed", "running", "completed"]


def test_a_forked_process_sees_the_thread_of_its_dead_parent_as_stalled(db, spawn):
    code = """
        def split(_):
            if os.fork():
                os._exit(0)
            input()
            print(runtime.get("t").status)
            os._exit(0)
        runtime = Runtime(line(("split", split)), sys.argv[1])
        runtime.run(thread="t")
    """
    (process := spawn(code, db)).wait()
    assert Archive(db).get("t").status == "stalled"
    print(file=process.stdin, flush=True)
    assert output_of(process) == ["stalled"]
