"""Text is planted wherever it can enter, and searched for in the raw files, a dump, an export and the log."""

import base64
import logging
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import pytest

from stepgraph import (
    END,
    START,
    Archive,
    Ask,
    AssistantMessage,
    Cache,
    Context,
    Edit,
    NodeError,
    Reject,
    Runtime,
    StateGraph,
    StoreError,
    ThreadBusyError,
    ThreadError,
    ToolCall,
    generate_key,
    rekey,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.support.servers import program, until
from tests.support.stored import claim

KEY = generate_key()
IN_THREADS = {
    *("input", "request", "reply", "reasoning", "argument", "edit", "reviewer", "rejection", "result", "queued"),
    *("queuedrequest", "steering", "signal", "signalname", "signalrequest", "question", "answer", "update", "error"),
    *("note", "attachment", "grant", "bytes", "state"),
}
IN_MEMORY = {"namespace", "key", "value"}
ELSEWHERE = {"cached", "shared"}


def marker(place):
    return f"zq{place}qz"


def found_in(data):
    """The places whose marker is in `data`, as it is or in base64."""
    decoded = []
    for text in re.findall(rb"[A-Za-z0-9+/_-]{40,}", data):
        decoded.append(base64.urlsafe_b64decode(text[: len(text) // 4 * 4]))
    return {place.decode() for place in re.findall(rb"zq([a-z]+?)qz", b" ".join([data, *decoded]))}


def embed(texts):
    return [[0.6, 0.8] for _ in texts]


def shop():
    def pay(card: str, ctx: Context) -> str:
        ctx.memory.put(("users", "ann", marker("namespace")), marker("key"), marker("value"))
        return marker("result")

    def reply(messages):
        calls = [ToolCall("pay", {"card": marker("argument")}) for _ in range(2)]
        return AssistantMessage(marker("reply"), reasoning=marker("reasoning"), tool_calls=calls)

    return tool_loop(ScriptedModel(reply), [pay], approve=["pay"])


class Form(TypedDict, total=False):
    text: str
    scan: bytes
    answer: str
    count: int


def form():
    def remark(_, ctx):
        ctx.note("remark", marker("note"))
        ctx.attach(marker("attachment"))
        ctx.grant("grant", marker("grant"))
        return {"scan": marker("bytes").encode() * 500}

    def fail(_):
        raise ValueError(marker("error"))

    graph = StateGraph(Form).add_node("remark", remark).add_node("ask", lambda _: Ask(marker("question"), "answer"))
    graph.add_node("fail", fail).add_edge(START, "remark").add_edge("remark", "ask")
    return graph.add_edge("ask", "fail").add_edge("fail", END)


def lookup():
    """A cached result, a shared attachment, and enough steps for a snapshot."""

    def look(_, ctx):
        ctx.attach(marker("shared"), shared=True)
        return {"text": marker("cached")}

    graph = (
        StateGraph(Form)
        .add_node("look", look, cache=Cache(lambda _: "all"))
        .add_node("count", lambda it: {"count": it["count"] + 1}, pure=True)
    )
    graph.add_edge(START, "look").add_edge("look", "count")
    return graph.add_conditional_edges("count", lambda it: "count" if it["count"] < 50 else END, ["count", END])


def plant(store):
    ann = {"user": "ann"}
    runtime = Runtime(shop(), store, embed=embed)
    first, second = runtime.run(marker("input"), thread="chat", request_id=marker("request"), metadata=ann).pauses
    answers = {first.id: Edit({"card": marker("edit")}), second.id: Reject(marker("rejection"))}
    runtime.memory.search("users", "anything")
    runtime.resume("chat", answers, by=marker("reviewer"))
    runtime.accept(marker("queued"), thread="chat", if_busy="queue", request_id=marker("queuedrequest"))
    runtime.accept(marker("steering"), thread="chat", if_busy="steer")
    runtime.signal("chat", marker("signalname"), marker("signal"), request_id=marker("signalrequest"))

    runtime = Runtime(form(), store)
    (pause,) = runtime.run({"text": marker("state")}, thread="form", metadata=ann).pauses
    runtime.update("form", {"text": marker("update")})
    with suppress(NodeError):
        runtime.resume("form", {pause.id: marker("answer")})

    runtime = Runtime(lookup(), store)
    for _ in range(50 if store.encoded else 1):
        runtime.run({"count": 0}, thread="other", metadata={"user": "bob"})
        if store.load("other").snapshot:
            return
    assert not store.encoded


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_store()
    (tmp_path / "store").mkdir()
    return tmp_path / "store" / "runs.db"


def raw(place):
    """All the files of a SQLite store, or a dump of a PostgreSQL one with its bytes decoded."""
    if isinstance(place, Path):
        return b"".join(path.read_bytes() for path in place.parent.iterdir())
    url, _, schema = place.partition("?schema=")
    dump = subprocess.run([program("pg_dump"), "-an", schema, url], check=True, capture_output=True).stdout
    return re.sub(rb"\\\\x([0-9a-f]+)", lambda hexadecimal: bytes.fromhex(hexadecimal[1].decode()), dump)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_every_marker_is_found_without_a_key_and_none_with_one(place, opened, tmp_path, caplog, key):
    caplog.set_level(logging.DEBUG)
    plant(store := opened(place, key=key, durability="process"))
    Archive(store).export_threads(tmp_path / "export.jsonl")
    found = found_in(raw(place)), found_in((tmp_path / "export.jsonl").read_bytes())
    assert found == ((set(), set()) if key else (IN_THREADS | IN_MEMORY | ELSEWHERE, IN_THREADS | ELSEWHERE))
    assert found_in(caplog.text.encode()) == set()
    assert KEY[4:] not in caplog.text


def test_no_marker_is_left_after_rekey_and_the_threads_go_on(place, opened):
    plant(opened(place, durability="process"))
    rekey(place, KEY)
    assert found_in(raw(place)) == set()
    with Runtime(shop(), place, key=KEY, embed=embed) as runtime:
        run = runtime.get("chat")
        assert (run.state["messages"][0].content, len(run.inbox)) == (marker("input"), 3)
        assert [hit.value for hit in runtime.memory.search("users", "anything")] == [marker("value")]
        assert marker("error") in runtime.info("form").error


def test_erasing_a_user_leaves_none_of_their_text_and_all_of_the_others(place, opened):
    plant(store := opened(place, durability="process"))
    archive = Archive(store)
    archive.memory.put(("users", "anna"), "likes", "tea")
    assert sorted(archive.erase(metadata={"user": "ann"}, namespace=("users", "ann"))) == ["chat", "form"]
    assert found_in(raw(place)) == ELSEWHERE
    assert ([info.thread for info in archive.threads()], archive.memory.get(("users", "anna"), "likes")) == (
        ["other"],
        "tea",
    )


@pytest.mark.parametrize("how", ["delete", "prune"])
def test_deleting_or_pruning_leaves_none_of_a_threads_text(place, opened, how):
    plant(store := opened(place, durability="process"))
    if how == "prune":
        Archive(store).prune(keep=1, unfinished=True)
    else:
        Archive(store).delete("chat")
        Archive(store).delete("form")
    assert found_in(raw(place)) == IN_MEMORY | ELSEWHERE


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
@pytest.mark.parametrize("how", ["delete", "prune", "erase"])
def test_a_cached_result_goes_with_the_thread_that_made_it(place, opened, how, key):
    ran = []

    def look(state):
        ran.append(state["answer"])
        return {"text": marker("cached")}

    graph = StateGraph(Form).add_node("look", look, cache=Cache(lambda _: "all"))
    runtime = Runtime(graph.add_edge(START, "look").add_edge("look", END), opened(place, key=key, durability="process"))

    def run(thread):
        runtime.run({"answer": thread}, thread=thread, metadata={"user": thread})

    def remove(thread):
        if how == "delete":
            runtime.delete(thread)
        elif how == "prune":
            runtime.prune(keep=0)
        else:
            runtime.erase(metadata={"user": thread})

    run("maker")
    run("reuser")
    runtime.delete("reuser")
    run("reuser")
    runtime.delete("reuser")
    remove("maker")
    assert found_in(raw(place)) == set()
    assert runtime.store.scan_spaces("cache") == []
    run("later")
    assert ran == ["maker", "later"]


def test_erasing_reaches_memory_that_has_expired_and_a_shared_value_can_be_removed(place, opened):
    runtime = Runtime(lookup(), opened(place, durability="process"))
    runtime.run({"count": 49}, thread="t", metadata={"user": "ann"})
    runtime.memory.put(("users", "ann", "notes"), "note", marker("value"), ttl=0.001)
    until(lambda: not runtime.memory.namespaces())
    ((key, _),) = runtime.store.scan("attachments", "", None)
    runtime.store.put("attachments", key, None)
    runtime.erase(metadata={"user": "ann"}, namespace=("users", "ann"))
    assert found_in(raw(place)) == set()


def test_erase_removes_nothing_if_a_thread_runs_or_it_would_match_everything(opened):
    plant(store := opened(None))
    archive = Archive(store)
    for options in ({}, {"metadata": {}}, {"namespace": ()}, {"metadata": {}, "namespace": "users"}):
        with pytest.raises(ThreadError, match="Say whose data"):
            archive.erase(**options)
    claim(store, "form")
    with pytest.raises(ThreadBusyError, match="nothing was erased"):
        archive.erase(metadata={"user": "ann"}, namespace="users")
    assert archive.memory.list(("users", "ann", marker("namespace")))
    archive.delete("chat")


@pytest.fixture
def export(tmp_path):
    with Runtime(tool_loop(ScriptedModel(lambda _: "Done.")), key=KEY) as runtime:
        runtime.run(marker("input"), thread="t")
        runtime.export_threads(tmp_path / "export.jsonl")
    return tmp_path / "export.jsonl"


def test_a_sealed_export_opens_with_any_key_of_the_list_however_it_was_saved(export, tmp_path):
    assert found_in(export.read_bytes()) == set()
    export.write_bytes(b"\xef\xbb\xbf" + export.read_bytes().replace(b"\n", b"\r\n\r\n"))
    with Archive(tmp_path / "new.db", create=True, key=[generate_key(), KEY]) as archive:
        assert archive.import_threads(export) == ["t"]
        assert archive.get("t").output == "Done."


@pytest.mark.parametrize(
    ("key", "change", "complaint"),
    [
        (None, lambda lines: lines, "is encrypted, and no key was given"),
        (generate_key(), lambda lines: lines, "encrypted with another key"),
        (KEY, lambda lines: lines[:-1], "cut off"),
        (KEY, lambda lines: lines[:3] + lines[4:], "altered, or moved"),
        (KEY, lambda lines: [*lines[:-1], b'{"threads":1}'], "is not encrypted"),
    ],
)
def test_a_sealed_export_is_refused_without_its_key_or_if_it_was_changed(export, tmp_path, key, change, complaint):
    export.write_bytes(b"\n".join(change(export.read_bytes().splitlines())))
    with Archive(tmp_path / "new.db", create=True, key=key) as archive:
        with pytest.raises(StoreError, match=complaint):
            archive.import_threads(export)
        assert archive.threads() == []


def test_an_encrypted_store_is_not_overwritten_by_its_export_and_its_key_follows_replace(tmp_path):
    with Runtime(tool_loop(ScriptedModel(lambda _: "Done.")), tmp_path / "first.db", key=KEY) as runtime:
        with pytest.raises(StoreError, match="the store itself"):
            runtime.export_threads(tmp_path / "first.db")
        assert runtime.replace(max_steps=9).store is runtime.store
        with runtime.replace(store=tmp_path / "second.db") as second:
            second.run(marker("input"), thread="t")
        assert KEY[4:] not in repr(vars(runtime))
    assert found_in((tmp_path / "second.db").read_bytes()) == set()
