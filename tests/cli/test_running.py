"""run, resume, fork and cancel, as scripts use them."""

import json

import pytest

from stepgraph import SQLiteStore
from stepgraph.stores.base import Claim


def test_the_result_is_alone_on_standard_output(cli):
    result = cli("run", "apps.py:counter", "--input", "4")
    assert (result.code, result.out) == (0, "9\n")
    assert "noise from a node" in result.err and '{"doubling": 4}' in result.err and "add > completed" in result.err
    assert cli("run", "apps.py:ungated", "hello", "-q").err == ""


def test_a_loop_without_a_question_stores_no_thread(cli):
    cli("run", "apps.py:ungated", "--store", "my.db").refuses("needs a question")
    assert cli("threads", "--store", "my.db", "--json").json == []


def test_json_and_events(cli):
    run = cli("run", "apps.py:counter", "--input", '{"n": 1, "price": "1.10"}', "--json", "--state").json
    assert (run["status"], run["output"], run["path"]) == ("completed", 3, ["double", "add"])
    assert run["state"] == {"n": 3, "price": "1.10", "city": ""}
    events = [json.loads(line) for line in cli("run", "apps.py:ungated", "5", "--events").out.splitlines()]
    assert "".join(event["text"] for event in events if event["type"] == "token") == "paid 5"
    assert (events[-1]["type"], events[-1]["run"]["output"]) == ("finished", "paid 5")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_input_from_a_file(cli, folder, encoding):
    (folder / "in.json").write_text('{\r\n "city": "杭州"\r\n}', encoding=encoding)
    assert cli("run", "apps.py:counter", "--input", "@in.json", "--json", "--state").json["state"]["city"] == "杭州"


def test_input_from_standard_input(cli):
    assert cli("run", "apps.py:counter", "--input", "@-", typed='{"n": 2}').out == "5\n"


def test_a_pause_prints_the_command_that_answers_it(cli, paid):
    result = cli("run", "apps.py:gated", "80", "--store", "my.db")
    assert (result.code, result.out, paid()) == (3, "", [])
    command = next(line for line in result.err.splitlines() if line.startswith("  stepgraph resume"))
    assert (cli(*command.split()[1:]).out, paid()) == ("paid 80\n", ["80"])
    cli(*command.split()[1:]).refuses("already answered")
    assert paid() == ["80"]


@pytest.mark.parametrize(
    ("option", "value", "said", "ledger"),
    [
        ("--approve", "", "paid 80", ["80"]),
        ("--reject", "", "A reviewer rejected this call.", []),
        ("--reject", "=a = b", "A reviewer rejected this call. a = b", []),
        ("--edit", '={"amount": 50}', "paid 50", ["50"]),
        ("--respond", "=1.10", "1.10", []),
        ("--respond", '={"ok": true}', '{"ok":true}', []),
    ],
)
def test_the_answers_to_an_approval(cli, pause, paid, option, value, said, ledger):
    result = cli("resume", "apps.py:gated", "t", option, pause("apps.py:gated", "80") + value)
    assert (result.code, result.out.splitlines()[-1], paid()) == (0, said, ledger)


@pytest.mark.parametrize(
    ("option", "value", "said", "payments"),
    [
        ("--run-again", "", "paid 13", 2),
        ("--respond", "=it went through", "it went through", 1),
        ("--give-up", "", "unknown", 1),
    ],
)
def test_the_answers_to_a_call_in_doubt(cli, pause, paid, option, value, said, payments):
    doubt = pause("apps.py:ungated", "13")
    cli("resume", "apps.py:ungated", "t", "--approve", doubt).refuses("was refused")
    result = cli("resume", "apps.py:ungated", "t", option, doubt + value)
    assert (result.code, said in result.out, len(paid())) == (0, True, payments)


def test_several_pauses_and_who_answered(cli, paid):
    first, second, third = (
        p["id"] for p in cli("run", "apps.py:gated", "1 2 3", "--thread", "t", "--json").json["pauses"]
    )
    cli("resume", "apps.py:gated", "t", "--approve", first, "--reject", first).refuses("answered twice")
    assert (cli("resume", "apps.py:gated", "t", "--approve", first).code, paid()) == (3, [])
    assert cli("resume", "apps.py:gated", "t", "--reject", second, "--by", "night shift").code == 3
    answers = json.dumps({third: {"decision": "approve", "by": "audit"}})
    assert cli("resume", "apps.py:gated", "t", "--answers", "@-", typed=answers).code == 0
    assert sorted(paid()) == ["1", "3"]
    history = cli("show", "t", "--json").json["history"]
    assert [answer["by"] for step in history for answer in step["answers"]] == ["operator", "night shift", "audit"]


def test_an_answer_takes_the_type_of_its_field(cli, pause):
    open_pause = pause("apps.py:form")
    for text in ("10115", "42", "yes"):
        if text == "42":
            cli("resume", "apps.py:form", "t", "--answer", f"{open_pause}=old").refuses("takes int")
        run = cli("resume", "apps.py:form", "t", "--answer", f"{open_pause}={text}", "--json").json
        open_pause = run["pauses"][0]["id"]
    result = cli("resume", "apps.py:form", "t", "--approve", open_pause)
    assert result.json == {"postcode": "10115", "age": 42, "agreed": True, "signed": True}


def test_answers_of_different_types_in_one_command(cli):
    pauses = cli("run", "apps.py:side_by_side", "--thread", "t", "--json").json["pauses"]
    answers = [word for pause in pauses for word in ("--answer", f"{pause['id']}=42")]
    assert cli("resume", "apps.py:side_by_side", "t", *answers).json == {"postcode": "42", "age": 42}


def test_breakpoints(cli):
    def go(*arguments):
        result = cli(*arguments, "--json")
        return result.code, result.json["output"]

    assert go("run", "apps.py:counter", "--input", "4", "--thread", "t", "--pause-before", "double") == (3, 4)
    assert go("resume", "apps.py:counter", "t", "--steps", "1") == (3, 8)
    assert go("resume", "apps.py:counter", "t") == (0, 9)
    cli("run", "apps.py:counter", "--pause-after", "duble", "--store", "new.db").refuses("Did you mean 'double'?")


def test_a_failure_names_its_line_and_can_be_resumed(cli, folder):
    (folder / "broken").touch()
    result = cli("run", "apps.py:counter", "--input", "4", "--thread", "t")
    assert result.code == 1 and "(apps.py:" in result.err and "Traceback" not in result.err
    again = cli("resume", "apps.py:counter", "t", "--json", "--debug")
    assert (again.code, again.json["status"]) == (1, "failed") and "Traceback" in again.err
    cli("resume", "apps.py:counter", "t", "--approve", "nothing").refuses("no open pause")
    (folder / "broken").unlink()
    assert cli("resume", "apps.py:counter", "t").out == "9\n"


def test_an_open_thread_takes_no_input_until_it_is_cancelled(cli, pause):
    pause("apps.py:gated", "80")
    cli("run", "apps.py:gated", "x", "--thread", "t").refuses("paused", "stepgraph cancel apps.py:gated t")
    assert cli("cancel", "apps.py:gated", "t").out == "Thread t is cancelled.\n"
    assert cli("run", "apps.py:gated", "x", "--thread", "t").out == "hi\n"
    assert "nothing to cancel" in cli("cancel", "apps.py:gated", "t").out


def test_a_busy_thread_has_its_own_code(cli, pause):
    pause("apps.py:gated", "80")
    store = SQLiteStore("stepgraph.db")
    store.claim([Claim("t")])
    result = cli("resume", "apps.py:gated", "t")
    store.close()
    assert result.code == 5 and "--wait" in result.err


def test_a_repeated_request_adds_nothing(cli, paid):
    outputs = [cli("run", "apps.py:ungated", "5", "--request-id", "r").out for _ in range(2)]
    assert (outputs, paid()) == (["paid 5\n"] * 2, ["5"])


def test_fork(cli):
    cli("run", "apps.py:counter", "--input", "4", "--thread", "t")
    name = cli("fork", "apps.py:counter", "t", "--at", "1", "--update", '{"n": 100}').out.strip()
    assert cli("resume", "apps.py:counter", name).out == "101\n"
    assert cli("fork", "apps.py:counter", "t", "--to", "u", "--json").json["output"] == 9
    cli("fork", "apps.py:counter", "t", "--at", "77").refuses("no checkpoint 77", "stepgraph show")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["4", "--input", "4"], "not both"),
        (["--input", "{'n': 1}"], "--input is not valid JSON"),
        (["--input", '{"n": 1, "n": 2}'], "'n' is there twice"),
        (["--input", "in.json"], "write @in.json"),
        (["--input", "@in.json"], "Cannot read in.json"),
        (["--input", '{"m": 1}'], "'m'"),
        (["--metadata", "user"], "KEY=TEXT"),
        (["--steps", "many"], "--steps"),
        (["--thred", "t"], "--thread"),
    ],
)
def test_mistakes(cli, arguments, words):
    cli("run", "apps.py:counter", *arguments).refuses(words)
