"""Following docs/from-langgraph.md moves an application, and their objects in the wrong place name the way over."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import langgraph.graph
import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from stepgraph import AgentState, Archive, Runtime, StateGraph, StepgraphError, agent_tool, tool_loop
from stepgraph.cli import main
from stepgraph.interop import LangChainChat
from tests.interop.shop import Shop, say
from tests.support.provider import KEY, Call, Provider, Reply

PAGE = (Path(__file__).parents[2] / "docs" / "from-langgraph.md").read_text("utf-8")


def test_the_guide_moves_a_pending_refund_which_is_paid_once(tmp_path, monkeypatch, capsys):
    def stepgraph(command):
        """Each command loads the two files afresh, as a new process would."""
        code = main(shlex.split(command))
        for name in ("app", "old_app"):
            sys.modules.pop(name, None)
        printed, errors = capsys.readouterr()
        assert code == 0, printed + errors
        return printed

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(code)
    refund = Reply(calls=[Call("refund", {"order": "A-17", "amount": 80})])
    with Provider([Reply("Hello."), refund, Reply("It is paid."), Reply("You are welcome.")]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url())
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        old = runpy.run_path("old_app.py")["agent"]
        say(old, "ticket-6", "Hello")
        assert say(old, "ticket-7", "Refund 80 on A-17")["__interrupt__"]
        steps = re.findall(r"^\$ stepgraph (.*)\n((?:[^$`].*\n)*)", PAGE, re.MULTILINE)
        printed = ""
        for command, shown in steps:
            if "PAUSE_ID" in command:
                assert not (tmp_path / "ledger.txt").exists()
                command = command.replace("PAUSE_ID", re.search(r"pause (\w+)", printed)[1])
            printed = stepgraph(command)
            assert shown in printed
        assert printed == "You are welcome.\n"
        assert "0 imported, 2 unchanged" in stepgraph(steps[0][0])
        roles = [message["role"] for message in provider.requests[-1].messages]
        assert roles == ["system", "user", "assistant", "tool", "assistant", "user"] and not provider.refused
    assert (tmp_path / "ledger.txt").read_text() == "A-17 80.0\n"
    with Archive(tmp_path / "threads.db") as archive:
        assert archive.pauses() == []


@pytest.mark.parametrize(
    ("mistake", "way_over"),
    [
        (lambda shop: StateGraph(AgentState).add_node("agent", shop.old(None)), "import_langgraph"),
        (lambda shop: Runtime(shop.old(None)), "import_langgraph"),
        (lambda shop: Runtime(langgraph.graph.StateGraph(dict)), "Import StateGraph from stepgraph"),
        (lambda shop: Runtime(shop.graph(), InMemorySaver()), "import_langgraph"),
        (lambda shop: agent_tool(shop.old(None), "helper", "Helps."), "import_langgraph"),
        (lambda shop: tool_loop(LangChainChat(shop.model), [shop.old(None)]), "import_langgraph"),
        (lambda shop: tool_loop(shop.model), "LangChainChat"),
        (lambda shop: tool_loop(shop.model.bind(stop=["."])), "LangChainChat"),
        (lambda shop: shop.new().run([HumanMessage("Hi")]), "from_langchain"),
        (lambda shop: shop.new().run({"messages": HumanMessage("Hi")}), "from_langchain"),
        (lambda shop: shop.new().run(Command(resume=True)), "runtime.resume"),
    ],
)
def test_their_objects_get_the_way_over(mistake, way_over):
    with pytest.raises(StepgraphError, match=way_over):
        mistake(Shop())


OLD_APP = """
from contextlib import contextmanager
from langgraph.checkpoint.sqlite import SqliteSaver
from tests.interop.shop import Shop

@contextmanager
def agent():
    with SqliteSaver.from_conn_string("old.db") as saver:
        yield Shop().old(saver)

careless = Shop().graph(approve=())
forgetful = Shop().new()
"""


def test_the_command_opens_a_context_manager_and_fails_if_a_thread_stays_behind(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "moving.py").write_text(OLD_APP)
    with runpy.run_path("moving.py")["agent"]() as old:
        say(old, "done", "hello")
        say(old, "waiting", "refund 80")
    assert main(["import-langgraph", "moving.py:agent", "moving.py:careless", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["imported"], list(report["skipped"])) == (["done"], ["waiting"])
    for old_app, app, words in [("agent", "forgetful", "Give --store"), ("careless", "careless", "compiled LangGraph")]:
        assert main(["import-langgraph", f"moving.py:{old_app}", f"moving.py:{app}"]) == 2
        assert words in capsys.readouterr().err
