"""`stepgraph compare`."""

import pytest

APP = """
from stepgraph import tool_loop
from stepgraph.testing import ScriptedModel

old = tool_loop(ScriptedModel(lambda messages: "Yes."))
new = tool_loop(ScriptedModel(lambda messages: print("Asked.") or {"a": "Yes.", "b": "No way."}[messages[-1].content]))

def length(run):
    return len(run.output)
"""


@pytest.fixture(autouse=True)
def threads(cli, folder):
    (folder / "prompts.py").write_text(APP)
    for name in "cab":
        assert cli("run", "prompts.py:old", name, "--thread", name).code == 0


def test_it_lists_what_changed_and_writes_the_page(cli, folder):
    result = cli("compare", "prompts.py:new", "a", "b", "--score", "length")
    assert result.code == 0 and result.out.startswith("b changed: Turn 1, checkpoint 1, at model: messages[1].content")
    assert "1 of 2 threads changed.\nRecorded: 0 in, 0 out, cost 0.00, mean score 4\n" in result.out
    assert "No way." in (folder / "comparison.html").read_text("utf-8")


def test_json_and_the_exit_code_of_a_failure(cli, folder):
    result = cli("compare", "prompts.py:new", "--json", "-o", "page.html")
    statuses = {each["thread"]: each["status"] for each in result.json["threads"]}
    assert (result.code, statuses) == (1, {"a": "same", "b": "changed", "c": "failed"})
    (newest,) = cli("compare", "prompts.py:new", "--json", "--limit", 1).json["threads"]
    assert (newest["difference"]["replayed"], (folder / "page.html").exists()) == ("No way.", True)


def test_a_mistake_is_refused_before_the_model_is_called(cli):
    cli("compare", "prompts.py:new", "-o", "page.pdf").refuses("--output", ".html")
    cli("compare", "prompts.py:new", "-o", "nowhere/page.html").refuses("a folder that exists")
    cli("compare", "prompts.py:new", "a", "--limit", 1).refuses("not both")
    cli("compare", "prompts.py:new", "a", "nope").refuses("'nope'")
    cli("compare", "prompts.py:new", "--metadata", "shop=1").refuses("no such thread")
    cli("compare", "prompts.py:new", "--score", "lenght").refuses("Did you mean 'length'")
