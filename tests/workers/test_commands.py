"""The command line and the server on PostgreSQL, and the server in front of workers."""

import json
import re

import httpx
import pytest

from stepgraph.cli import main
from tests.support.servers import PASSWORD, Command, program, until
from tests.workers import app
from tests.workers.fleet import IDLE_ON_TEMPORAL, PATIENCE


@pytest.fixture
def cli(postgres, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STEPGRAPH_STORE", postgres.new_store())
    monkeypatch.setenv("LEDGER", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def call(*arguments, code=0):
        assert main([*arguments, "--json"]) == code
        out, err = capsys.readouterr()
        assert PASSWORD not in out + err
        return json.loads(out) if out else err

    return call


def test_the_command_line_works_on_postgresql(cli, postgres):
    graph, elsewhere = "tests.workers.app:graph", postgres.new_store()
    assert "There is no store" in cli("threads", code=2)
    cli("run", graph, "remember pay", "--thread", "t", "--metadata", "user=ann", code=3)
    (pause,) = cli("pauses", "--metadata", "user=ann")
    cli("export", "threads.jsonl")
    cli("import", "threads.jsonl", "--store", elsewhere)
    for store in ([], ["--store", elsewhere]):
        assert cli("resume", graph, "t", "--approve", pause["id"], *store)["output"] == "Did remember pay."
    cli("run", graph, "remember", "--thread", "u")
    assert cli("show", "u", "--state")["state"]["messages"][-2]["content"] == "2"
    cli("fork", graph, "t", "--at", "1", "--to", "copy")
    assert cli("cancel", graph, "copy")["status"] == "cancelled"
    cli("check", graph, "--store", elsewhere)
    cli("delete", "u")
    assert [each["thread"] for each in cli("threads")] == ["copy", "t"]
    cli("prune", "--keep", "1")
    assert [each["thread"] for each in cli("threads")] == ["copy"]


@IDLE_ON_TEMPORAL
def test_the_server_hands_background_runs_to_a_worker(idle):
    options = ["--port", "0", "--store", idle.store, "--temporal", idle.address, "--queue", idle.queue]
    serve = Command("-m", "stepgraph", "serve", app.__file__, *options, ready="Ctrl-C", LEDGER=str(idle.folder))
    server = idle.enter_context(serve)
    url, token = re.search(r"(http://\S+)/\?token=(\S+)", server.log).groups()
    headers = {"authorization": f"Bearer {token}"}
    http = idle.enter_context(httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False))

    def at_rest():
        assert "event: finished" in http.get("/threads/t/events").text
        return http.get("/threads/t").json()

    assert http.post("/runs", json={"message": "a pay hold", "thread": "t", "wait": False}).status_code == 202
    assert http.get("/threads/t").json()["status"] == "stalled"
    worker = idle.start()
    answers = {pause["id"]: {"decision": "approve"} for pause in at_rest()["pauses"]}
    assert http.post("/threads/t/resume", json={"answers": answers, "wait": False}).status_code == 202
    until(lambda: "hold" in idle.did("t"))
    assert http.post("/threads/t/cancel").json()["status"] == at_rest()["status"] == "cancelled"
    assert idle.doers("t") == [worker.process.pid] * 3
    assert http.post("/runs", json={"message": "b", "thread": "t"}).json()["output"] == "Did b."
    assert idle.doers("t")[-1] == server.process.pid
    # The workers keep the deadline of a run that the server did itself.
    http.post("/runs", json={"message": "hurry", "thread": "t"}).raise_for_status()
    until(lambda: idle.runtime.get("t").output == "Did hurry.")


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail), ("", pytest.skip)], ids=["in CI", "elsewhere"])
def test_a_missing_server_fails_in_ci_and_is_skipped_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="'absent' is not installed") as caught:
        program("absent")
    assert caught.type is outcome.Exception
