"""Always allowing, quorums, notes and the audit from the command line."""

import csv
import json

APP = "apps.py:gated"


def test_always_at_the_prompt_is_listed_and_taken_back(cli, paid):
    assert cli("run", APP, "1", "--thread", "t", "--ask", typed="w\n").code == 0
    assert (cli("run", APP, "2", "--thread", "t").code, paid()) == (0, ["1", "2"])
    assert cli("grants", "t").out.splitlines()[1].split()[:3] == ["pay", "operator", "approval"]
    cli("revoke", APP, "t", "pya").refuses("no grant 'pya'")
    assert cli("revoke", APP, "t", "pay").code == 0
    assert (cli("grants", "t", "--json").json, cli("run", APP, "3", "--thread", "t").code) == ({}, 3)


def test_always_from_a_script(cli, pause):
    assert cli("resume", APP, "t", "--always", pause(APP, "1")).code == 0
    assert list(cli("grants", "t", "--json").json) == ["pay"]


def test_a_quorum_at_the_prompt_offers_only_what_one_person_may_do(cli, pause, paid):
    app = "apps.py:by_two"
    waiting = pause(app, "80")
    cli("resume", app, "t", "--approve", waiting, "--role", "manager").refuses("'operator' started this turn")
    first = cli("resume", app, "t", "--ask", "--by", "one", "--role", "manager", typed="w\ns\na\n")
    assert (first.code, first.err.count("[a]pprove  [r]eject  [e]dit  [l]ater"), paid()) == (3, 3, [])
    second = cli("resume", app, "t", "--approve", waiting, "--by", "two", "--role", "manager")
    assert (second.code, paid()) == (0, ["80"])


def test_whoever_forks_with_a_change_cannot_approve_the_forks_calls(cli, pause):
    app = "apps.py:by_two"
    pause(app, "80")
    cli("fork", app, "t", "--at", "0", "--update", '{"messages": ["90"]}', "--to", "copy", "--by", "one")
    waiting = cli("resume", app, "copy", "--json").json["pauses"][0]["id"]
    cli("resume", app, "copy", "--approve", waiting, "--by", "one", "--role", "manager").refuses("gave it input")


def test_the_audit_has_a_rejections_note(cli, pause, folder):
    waiting = pause(APP, "80")
    cli("resume", APP, "t", "--approve", waiting, "--note", "fraud").refuses("--note", "--reject")
    rejected = cli("resume", APP, "t", "--reject", f"{waiting}=No.", "--note", "欺诈")
    assert rejected.out == "A reviewer rejected this call. No.\n"
    pause(APP, "5", thread="other")
    first, second = map(json.loads, cli("audit").out.splitlines())
    assert first["reviews"][0]["answers"][0]["answer"] == {"decision": "reject", "reason": "No.", "note": "欺诈"}
    assert (first["outcome"], second["outcome"]) == ("refused", "unfinished")

    assert cli("audit", "t", "-o", "audit.csv").code == 0
    saved = (folder / "audit.csv").read_bytes().decode("utf-8-sig")
    assert saved == cli("audit", "t", "--format", "csv").out
    (row,) = csv.DictReader(saved.splitlines())
    assert (row["thread"], "欺诈" in row["reviews"]) == ("t", True)


def test_the_audit_refuses_a_mistake_and_overwrites_no_store(cli, pause):
    pause(APP, "80")
    cli("audit", "--format", "xml").refuses("jsonl or csv", "'xml'")
    cli("audit", "-o", "stepgraph.db").refuses(".csv or .jsonl")
    cli("audit", "-o", "missing/audit.csv").refuses("Cannot write")
    cli("audit", "nobody").refuses("'nobody'")
