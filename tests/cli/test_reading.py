"""The commands that need only the store."""

import pytest

from stepgraph import Runtime, tool_loop
from stepgraph.testing import ScriptedModel


@pytest.fixture
def stored(cli, pause, folder):
    """Three threads, whose application is then gone."""
    cli("run", "apps.py:ungated", "5", "--thread", "done", "--metadata", "user=7")
    cli("run", "apps.py:counter", "--input", "4", "--thread", "数数", "--metadata", "user:=7")
    pause("apps.py:gated", "80", thread="open")
    (folder / "apps.py").unlink()


def names(cli, *arguments):
    return [info["thread"] for info in cli("threads", "--json", *arguments).json]


def test_threads(cli, stored):
    assert names(cli) == ["open", "数数", "done"]
    assert names(cli, "--status", "paused,failed") == ["open"]
    assert (names(cli, "--metadata", "user=7"), names(cli, "--metadata", "user:=7")) == (["done"], ["数数"])
    assert names(cli, "--limit", "1", "--offset", "1") == ["数数"]
    assert (names(cli, "--older-than", "1h"), len(names(cli, "--newer-than", "1h"))) == ([], 3)
    _, first, second, _ = cli("threads").out.splitlines()
    assert first.startswith("open    paused  ") and 'pay(amount=80, note="")' in first
    assert second.startswith("数数    completed")
    cli("threads", "--status", "pased").refuses("Did you mean 'paused'?")
    cli("threads", "--older-than", "30").refuses("such as 30d")


def test_a_long_list_says_that_it_is_cut_and_json_is_whole(cli):
    with Runtime(tool_loop(ScriptedModel(lambda _: "hi")), "stepgraph.db", durability="process") as runtime:
        for number in range(51):
            runtime.run("hello", thread=f"t{number}")
            runtime.run("hello", thread="long")
    result = cli("threads")
    assert len(result.out.splitlines()) == 51 and "--all" in result.err
    assert len(cli("threads", "--all").out.splitlines()) == 53 and len(names(cli)) == 52
    assert "earlier checkpoints" in cli("show", "long").err and cli("show", "long", "--all").err == ""
    assert [step["id"] for step in cli("show", "long", "--json", "--limit", "2").json["history"]] == [151, 152]


def test_pauses(cli, stored):
    (found,) = cli("pauses", "--json").json
    assert (found["thread"], found["kind"], found["value"]["name"]) == ("open", "approval", "pay")
    assert found["id"] in cli("pauses", "--thread", "open").out
    assert cli("pauses", "--thread", "done").err == cli("pauses", "--metadata", "a=b").err == "No open pauses.\n"


def test_show(cli, stored):
    text = cli("show", "done").out
    assert "eligibility -> tool_calls" in text and "pay: paid 5" in text and '{"user": "7"}' in text
    assert "amount: 80" in cli("show", "open").out
    assert "pay> paid 5" in cli("show", "done", "--messages").out
    step = cli("show", "数数", "--at", "1", "--state", "--json").json
    assert (step["nodes"], step["changes"], step["state"]["n"]) == (["double"], {"n": 8}, 8)
    assert '"n": 8' in cli("show", "数数", "--at", "1").out
    cli("show", "done", "--at", "99").refuses("from 0 to 5")
    cli("show", "gone").refuses("no thread 'gone'")


def test_pictures_and_the_report(cli, stored, folder):
    assert "find_order" not in (mermaid := cli("draw", "assistant.py").out) and '"approval"' in mermaid
    assert "digraph" in cli("draw", "--thread", "open", "--format", "dot").out
    assert cli("draw", "--thread", "open", "-o", "run.svg").code == 0 and "<svg" in (folder / "run.svg").read_text()
    assert cli("report", "done").out == "Wrote done.html.\n" and "paid 5" in (folder / "done.html").read_text()
    cli("report", "done", "-o", "stepgraph.db").refuses(".html")
    cli("draw", "assistant.py", "-o", "missing/x.dot").refuses("Cannot write")
    cli("draw").refuses("--thread")


def test_a_diff_is_drawn_from_old_to_new(cli):
    forth = cli("draw", "apps.py:gated", "--against", "apps.py:ungated").out
    assert "added" in forth and "added" not in cli("draw", "apps.py:gated").out


def test_a_thread_name_cannot_place_the_report(cli, folder):
    cli("run", "apps.py:ungated", "hello", "--thread", "../out")
    assert cli("report", "../out").code == 0 and (folder / "_out.html").exists()


@pytest.mark.parametrize(
    "command",
    [
        "threads",
        "pauses",
        "show t",
        "report t",
        "draw --thread t",
        "delete t",
        "prune --keep 1",
        "export out.jsonl",
        "import out.jsonl",
        "resume apps.py:gated t",
        "fork apps.py:gated t",
        "cancel apps.py:gated t",
    ],
)
def test_a_mistyped_path_makes_no_file(cli, folder, command):
    cli(*command.split(), "--store", "typo.db").refuses("There is no")
    cli(*command.split()).refuses("There is no")
    assert {path.name for path in folder.iterdir()} <= {"apps.py", "assistant.py", "__pycache__"}


def test_delete_checks_every_name_first(cli, stored):
    cli("delete", "done", "typo").refuses("'typo'")
    assert cli("delete", "done", "open").out == "Deleted 2 threads.\n" and names(cli) == ["数数"]


def test_prune(cli, stored):
    cli("prune").refuses("--older-than")
    assert cli("prune", "--older-than", "1d").out == "Removed 0 threads.\n"
    assert cli("prune", "--keep", "1", "--dry-run").out == "done\nWould remove 1 thread.\n" and len(names(cli)) == 3
    assert cli("prune", "--keep", "0", "--json").json == {"count": 2, "threads": ["数数", "done"]}
    assert cli("prune", "--keep", "0", "--unfinished").code == 0 and names(cli) == []


def test_a_paused_thread_moves_to_another_store(cli, pause, folder):
    approval = pause("apps.py:gated", "80")
    cli("run", "apps.py:gated", "hello", "--thread", "left behind")
    assert cli("export", "out.jsonl").out == "Exported 2 threads.\n"
    cli("export", "out.jsonl", "t").refuses("--force")
    assert cli("export", "out.jsonl", "t", "--force").code == 0
    assert cli("import", "out.jsonl", "--store", "new.db", "--json").json == {"count": 1, "threads": ["t"]}
    cli("import", "out.jsonl", "--store", "new.db").refuses("already a thread 't'")
    assert cli("resume", "apps.py:gated", "t", "--approve", approval, "--store", "new.db").out == "paid 80\n"
    cli("import", "apps.py").refuses("Cannot import apps.py", "export")
