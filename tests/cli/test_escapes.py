"""Whatever models, tools, threads and errors say stays text."""

import json
import re
import sys

import pytest

from stepgraph.cli.terminal.formatting import command_line
from stepgraph.views.json_text import json_text
from tests.cli.apps import HOSTILE

ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def test_no_command_passes_on_an_escape_or_reads_markup(cli, folder):
    thread = "[bold]x[/red]"
    start = ("--thread", thread, "--metadata", f"{HOSTILE}={HOSTILE}")
    results = [cli("run", "apps.py:hostile", HOSTILE, *start), cli("pauses"), cli("threads"), cli("show", thread)]
    results.append(cli("chat", "apps.py:hostile", "--thread", thread, "--ask", typed="e\n\n\na\n"))
    results += [cli("show", thread, *more) for more in ([], ["--messages"], ["--state"], ["--at", "0"], ["--json"])]
    (folder / "broken").touch()
    results.append(cli("run", "apps.py:counter", "--thread", "failed", "--debug"))
    results += [cli("show", "failed"), cli("threads", "--status", "failed"), cli("threads", HOSTILE)]
    for result in results:
        assert "[bold]x[/red]" in result.out + result.err, result
        assert not ACTIVE.search(result.out + result.err), result


def test_json_is_exact_and_hides_nothing(cli):
    assert cli("run", "apps.py:hostile", "go", "--ask", "--json", typed="a\n").json["output"] == HOSTILE
    everything = "".join(chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF)
    text = json_text(everything)
    assert json.loads(text) == everything and text.isprintable() and "杭" in text


def test_an_approval_shows_all_of_a_call(cli, folder):
    note = "start\n  amount: 1\u200b\U000e0041\u3164" + "x" * 20_000 + "end"
    (folder / "long.py").write_text(
        f"from apps import *\ncall = ToolCall('pay', {{'amount': 9000, 'note': {note!a}}})\n"
        "graph = tool_loop(ScriptedModel([call]), [pay], approve=[pay])"
    )
    for shown in (cli("run", "long.py", "go", "--thread", "t", "--ask").err, cli("pauses").out, cli("show", "t").out):
        assert f"    amount: 9000\n    note: {json.dumps(note)}\n" in shown


@pytest.mark.parametrize(
    "arguments", [["threads"], ["show"], ["run"], ["check", "--debug"], ["import"], ["export"], []]
)
def test_a_url_in_the_wrong_place_keeps_its_password(cli, arguments):
    cli("run", "apps.py:ungated", "hello")
    result = cli(*arguments, "postgresql://user:hunter2@127.0.0.1:9/db")
    assert result.code == 2 and "hunter2" not in result.out + result.err


def test_a_command_to_copy_leaves_a_url_out():
    assert command_line("show", "a b", store="postgresql://u:hunter2@h/db") == "stepgraph show 'a b' --store URL"
