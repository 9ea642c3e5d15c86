"""Answering at the prompt, and chat."""

import pytest


@pytest.mark.parametrize(
    ("typed", "said", "ledger"),
    [
        ("\nwhat\na\n", "paid 80", ["80"]),
        ("YES\n", "paid 80", ["80"]),
        ("r\ntoo much\n", "A reviewer rejected this call. too much", []),
        ("e\nfifty\n50\n 007\na\n", "paid 50 007", ["50"]),
        ("e\n50\n\nn\n\n", "A reviewer rejected this call.", []),
        ("s\nby hand\n", "by hand", []),
    ],
)
def test_an_approval(cli, paid, typed, said, ledger):
    result = cli("run", "apps.py:gated", "80", "--ask", typed=typed)
    assert (result.code, result.out.splitlines()[-1], paid()) == (0, said, ledger)


@pytest.mark.parametrize("typed", ["", "\n\n", "l\n", "e\n50\n\n"])
def test_nothing_is_approved_by_default(cli, paid, typed):
    assert (cli("run", "apps.py:gated", "80", "--ask", typed=typed).code, paid()) == (3, [])


def test_a_pipe_is_not_asked(cli, paid):
    assert cli("run", "apps.py:gated", "80", typed="a\n").code == 3
    assert (cli("chat", "apps.py:gated", typed="80\na\n").code, paid()) == (3, [])


def test_each_answer_is_stored_at_once(cli, paid):
    assert cli("run", "apps.py:gated", "1 2", "--thread", "t", "--ask", typed="a\nl\n").code == 3
    assert [pause["value"]["arguments"]["amount"] for pause in cli("pauses", "--json").json] == [2]
    assert cli("resume", "apps.py:gated", "t", "--ask", "--json", typed="a\n").json["output"] == "paid 1 | paid 2"


@pytest.mark.parametrize(
    ("typed", "said", "payments"), [("u\n", "paid 13", 2), ("s\nfine\n", "fine", 1), ("a\ny\nr\ng\n", "unknown", 1)]
)
def test_a_call_in_doubt(cli, paid, typed, said, payments):
    result = cli("run", "apps.py:ungated", "13", "--ask", typed=typed)
    assert (result.code, said in result.out, len(paid())) == (0, True, payments)
    assert "may or may not have had its effect" in result.err


def test_a_refused_answer_is_asked_again(cli):
    result = cli("run", "apps.py:form", "--ask", typed="10115\n\nold\n42\nno\nr\n\n")
    assert result.json == {"postcode": "10115", "age": 42, "agreed": False, "signed": False}
    assert result.err.count("Age?") == 2 and "takes int" in result.err


def test_stepping_from_a_breakpoint(cli):
    result = cli("run", "apps.py:counter", "--input", "4", "--pause-before", "double", "--ask", typed="s\nv\nc\n")
    assert result.out == "9\n" and "before add" in result.err and '"n": 8' in result.err


def test_chat_keeps_one_thread_and_takes_it_up_again(cli):
    first = cli("chat", "apps.py:gated", "--thread", "t", "--ask", typed="hello\n\n80\nl\n")
    assert (first.code, first.out) == (3, "hi\n") and "stepgraph chat apps.py:gated --thread t" in first.err
    second = cli("chat", "apps.py:gated", "--thread", "t", "--ask", typed="a\n/quit\nunread\n")
    assert (second.code, second.out) == (0, "paid 80\n") and "user> hello" in second.err
    said = [message["content"] for message in cli("show", "t", "--messages", "--json").json["messages"]]
    assert said == ["hello", "hi", "80", "", "paid 80", "paid 80"]


def test_chat_offers_to_resume_or_cancel_a_failed_turn(cli, folder):
    (folder / "flaky.py").write_text(
        "from stepgraph import tool_loop\nfrom stepgraph.testing import ScriptedModel\n"
        "graph = tool_loop(ScriptedModel([OSError('down'), 'one', OSError('down'), 'three']))"
    )
    result = cli("chat", "flaky.py", "--ask", typed="1\nr\n2\nc\n3\n")
    assert (result.code, result.out, result.err.count("The turn failed.")) == (0, "one\nthree\n", 2)


def said(cli):
    messages = cli("show", "t", "--messages", "--json").json["messages"]
    return [message["content"] for message in messages if message["content"]]


@pytest.mark.parametrize(
    ("typed", "messages"),
    [
        ("/steer hello\na", ["80", "paid 80", "hello", "hi"]),
        ("/queue hello\na", ["80", "paid 80", "paid 80", "hello", "hi"]),
        ("/cancel hello", ["80", "This call was not run: the turn was cancelled.", "hello", "hi"]),
    ],
)
def test_chat_takes_a_message_while_it_asks_for_an_approval(cli, typed, messages):
    result = cli("chat", "apps.py:gated", "--thread", "t", "--ask", typed=f"80\n{typed}\n")
    assert (result.code, said(cli)) == (0, messages)


def test_chat_keeps_a_piped_message_for_a_thread_that_waits(cli):
    assert cli("chat", "apps.py:gated", "--thread", "t", "--if-busy", "queue", typed="80\nhello\n").code == 3
    assert cli("chat", "apps.py:gated", "--thread", "t", "--ask", typed="a\n").out == "paid 80\nhi\n"


def test_chat_needs_a_field_for_text(cli):
    cli("chat", "apps.py:form").refuses("input=")
