"""backup, keygen, rekey and erase."""

from stepgraph import Archive
from tests.durability.test_files import sql

APP = "assistant.py:graph"


def test_a_store_is_encrypted_rotated_and_backed_up(cli, folder, monkeypatch):
    assert cli("run", APP, "What is in B-42?", "--thread", "t").code == 0
    cli("rekey").refuses("no key to seal with", "stepgraph keygen")
    printed = cli("keygen")
    (old,), new = printed.out.split(), cli("keygen").out.strip()
    assert (printed.err, old != new) == ("", True)
    monkeypatch.setenv("STEPGRAPH_KEY", old)
    cli("threads").refuses("not encrypted", "stepgraph rekey")
    assert cli("rekey", "--json").json == {"count": 1}
    monkeypatch.setenv("STEPGRAPH_KEY", f"{new},{old}")
    assert cli("rekey").out == "The store, with 1 thread, now needs only the first key.\n"
    monkeypatch.setenv("STEPGRAPH_KEY", old)
    cli("show", "t").refuses("another key")

    monkeypatch.delenv("STEPGRAPH_KEY")
    cli("run", APP, "Hello").refuses("no key was given")
    assert cli("backup", "copy.db").out == "Backed up to copy.db.\n"
    cli("backup", "copy.db").refuses("exists already", "--force")
    cli("backup", "stepgraph.db", "--force").refuses("the store itself")
    assert b"B-42" not in (folder / "copy.db").read_bytes()
    monkeypatch.setenv("STEPGRAPH_KEY", new)
    assert "B-42" in cli("show", "t", "--store", "copy.db").out


def test_an_applications_own_key_also_opens_the_store_that_is_named(cli, folder):
    key = cli("keygen").out.strip()
    (folder / "keyed.py").write_text(
        f"from assistant import graph\nfrom stepgraph import Runtime\nruntime = Runtime(graph, 'own.db', key={key!r})\n"
    )
    assert cli("run", "keyed.py:runtime", "What is in B-42?", "--thread", "t", "--store", "named.db").code == 0
    with Archive("named.db", key=key) as archive:
        assert archive.get("t").status == "completed"


def test_erase_removes_one_users_threads_and_memory(cli):
    for user in ("ann", "bob"):
        cli("run", APP, "Refund 80 on A-17", "--thread", user, "--metadata", f"user={user}")
    cli("erase").refuses("Say whose data")
    with Archive("stepgraph.db") as archive:
        archive.memory.put(("users", "ann"), "likes", "tea")
        erased = cli("erase", "--metadata", "user=ann", "--namespace", "users", "--namespace", "ann", "--json")
        assert (erased.json["threads"], archive.memory.list(("users", "ann"))) == (["ann"], {})
        assert [info.thread for info in archive.threads()] == ["bob"]


def test_a_thread_that_was_tampered_with_is_refused_and_can_be_deleted(cli, monkeypatch):
    monkeypatch.setenv("STEPGRAPH_KEY", cli("keygen").out)
    cli("run", APP, "Refund 80 on A-17", "--thread", "t")
    sql("stepgraph.db", "UPDATE threads SET pauses = title")
    cli("pauses").refuses("thread 't' was altered")
    cli("resume", APP, "t").refuses("thread 't' was altered")
    assert (cli("delete", "t").code, cli("threads", "--json").json) == (0, [])
