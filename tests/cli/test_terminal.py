"""The real program, at a pseudo-terminal."""

import io
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.servers import until

pexpect = pytest.importorskip("pexpect")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals.")
PROGRAM = [sys.executable, "-m", "stepgraph"]


def hear_ctrl_c():
    """Tests that a shell has started in the background ignore it, and so would their children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def terminal(folder):
    children = []

    def spawn(*arguments):
        env = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1", "NO_COLOR": ""}
        options = {"env": env, "encoding": "utf-8", "timeout": 60, "preexec_fn": hear_ctrl_c}
        children.append(pexpect.spawn(PROGRAM[0], [*PROGRAM[1:], *arguments], **options))
        return children[-1]

    yield spawn
    for child in children:
        child.close(force=True)


def reply(child, prompt, text):
    child.expect_exact(prompt)
    child.sendline(text)


def choose(child, key):
    child.expect_exact("ater\r\n")
    reply(child, "> ", key)


def ending(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def test_chat_through_an_approval_and_ctrl_c_and_on_in_a_new_process(terminal, paid):
    chat = terminal("chat", "apps.py:gated", "--thread", "t")
    reply(chat, "you> ", "99")
    choose(chat, "a")
    until(paid)
    chat.sendintr()
    chat.expect_exact("The turn was interrupted.")
    choose(chat, "l")
    assert ending(chat) == 130 and "stepgraph chat apps.py:gated --thread t" in chat.before

    chat = terminal("chat", "apps.py:gated", "--thread", "t")
    choose(chat, "r")
    chat.expect_exact("In doubt")
    choose(chat, "s")
    reply(chat, "The result: ", "confirmed")
    chat.expect_exact("you> ")
    assert chat.before.count("\nconfirmed\r\n") == 1
    chat.sendline("/quit")
    assert (ending(chat), paid()) == (0, ["99"])


def test_a_line_that_is_typed_during_a_turn_reaches_it(terminal, paid):
    chat = terminal("chat", "apps.py:ungated", "--if-busy", "cancel")
    reply(chat, "you> ", "99")
    until(paid)
    chat.sendline("5")
    chat.expect_exact("paid 5")
    reply(chat, "you> ", "/quit")
    assert (ending(chat), paid()) == (0, ["99", "5"])


def test_a_pasted_line_does_not_approve(terminal, paid):
    # If the second line steered the turn, it could reach the model first, and no approval would be asked.
    chat = terminal("chat", "apps.py:gated", "--if-busy", "queue")
    reply(chat, "you> ", "80\na")
    choose(chat, "l")
    assert (ending(chat), paid()) == (3, [])


def test_escapes_that_are_split_across_tokens_stay_text(terminal):
    run = terminal("run", "apps.py:hostile", "go")
    run.logfile_read = seen = io.StringIO()
    choose(run, "a")
    assert ending(run) == 0
    # Our own styles and readline's paste mode are the only sequences there should be.
    text = re.sub(r"\x1b\[(?:[\d;]+m|\?\d+[hl]\r?)|\r\n", "", seen.getvalue())
    assert not re.search("[\x00-\x1f\x7f-\x9f\u202e]", text)
    assert text.count(r"[bold]x[/red] \x1b[2J\x1b]0;title\x07\x9b31m\u202e\rend") == 3


def test_the_demo_asks(terminal):
    demo = terminal("demo")
    choose(demo, "r")
    reply(demo, "(optional): ", "Let me sleep.")
    assert ending(demo) == 0 and "I set no alarm." in demo.before


def test_help_loads_nothing_slow_and_any_encoding_will_do(cli):
    found = subprocess.run([sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in found.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"rich", "pydantic", "networkx", "httpx", "dashscope", "fastapi"}
    cli("run", "apps.py:ungated", "hello", "--thread", "杭州")
    listed = subprocess.run([*PROGRAM, "threads"], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"\u676d\u5dde" in listed.stdout
