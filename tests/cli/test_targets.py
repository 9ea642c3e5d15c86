"""Naming the application, its deps and its store, and checking it."""

import pytest


def test_a_module_or_a_file_with_or_without_a_name(cli):
    for app in ("assistant.py:graph", "assistant.py", "assistant:graph", "assistant"):
        assert cli("run", app, "B-42?").out == "Order B-42: one desk lamp, 640.00 CNY.\n"


def test_a_file_in_a_package(cli, folder):
    (folder / "src/shop").mkdir(parents=True)
    (folder / "src/shop/__init__.py").write_text("print('loading')\nfrom apps import counter")
    (folder / "src/shop/json.py").write_text("from . import counter as only")
    assert cli("run", "src/shop/json.py", "--input", "1").out == "3\n"


def test_deps(cli):
    assert cli("run", "apps.py:counter", "--input", "1", "--deps", "ten").out == "12\n"
    assert cli("run", "apps.py:counter", "--input", "1", "--deps", "apps:ten").out == "12\n"
    cli("run", "apps.py:counter", "--deps", "tenn").refuses("Did you mean 'ten'?")
    cli("run", "apps.py:counter", "--deps", "HOSTILE").refuses("names a function")


def test_a_runtime_keeps_its_store_unless_another_is_named(cli, folder, monkeypatch):
    cli("run", "apps.py:own_runtime", "hello", "--thread", "own")
    monkeypatch.setenv("STEPGRAPH_STORE", "other.db")
    cli("run", "apps.py:own_runtime", "hello", "--thread", "other")
    assert [info["thread"] for info in cli("threads", "--json").json] == ["other"]
    assert [info["thread"] for info in cli("threads", "--json", "--store", "own.db").json] == ["own"]
    assert not (folder / "stepgraph.db").exists()


def test_a_pause_in_memory_says_that_it_is_lost(cli):
    result = cli("run", "apps.py:in_memory", "80")
    assert result.code == 3 and "give --store" in result.err and "stepgraph resume" not in result.err


@pytest.mark.parametrize(
    ("app", "words"),
    [
        ("aps.py:gated", "Did you mean 'apps.py'?"),
        ("apps.py:gatd", "Did you mean 'gated'?"),
        ("apps.py", "It has gated, by_two, ungated"),
        ("apps.py:HOSTILE", "gives a str"),
        ("apps.py:pay", "pay() failed"),
        ("no_such_module:graph", "No module named 'no_such_module'"),
        ("some/folder", "file.py:name or module:name"),
        ("raises.py", "Loading raises.py failed (raises.py:2). KeyError: 'KEY'"),
        ("syntax.py", "syntax.py, line 1"),
    ],
)
def test_a_wrong_application_makes_no_store(cli, folder, app, words):
    (folder / "raises.py").write_text("\n{}['KEY']")
    (folder / "syntax.py").write_text("def")
    cli("run", app, "hello").refuses(words)
    assert not list(folder.glob("*.db"))


def test_check_lists_every_problem(cli, folder):
    (folder / "wrong.py").write_text(
        "from apps import *\ngraph = StateGraph(Count).add_node('add', add).add_edge(START, 'ad')"
    )
    result = cli("check", "wrong.py")
    assert result.code == 1 and result.out.count("Problem: ") == 3 and "Did you mean 'add'?" in result.out
    assert cli("run", "wrong.py").code == 2 and not list(folder.glob("*.db"))


def test_check_finds_tools_without_a_description_in_child_graphs(cli, folder):
    (folder / "nested.py").write_text(
        "from apps import *\nfrom stepgraph import agent_tool\ninner = tool_loop(ScriptedModel([]), [ten, pay])\n"
        "graph = tool_loop(ScriptedModel([]), [agent_tool(inner, 'helper', 'Helps.')])"
    )
    result = cli("check", "nested.py", "--json")
    assert (result.code, result.json["warnings"]) == (0, ["The tool 'ten' has no description. Give it a docstring."])
    assert cli("check", "nested.py", "--strict").code == 1
    assert not list(folder.glob("*.db"))


def test_check_lists_the_threads_that_a_graph_would_strand(cli, pause):
    pause("apps.py:counter", "--input", "1", "--pause-before", "add", thread="late")
    pause("apps.py:counter", "--input", "1", "--pause-before", "double", thread="early")
    assert cli("check", "apps.py:counter", "--store", "stepgraph.db").code == 0
    assert list(cli("check", "apps.py:shorter", "--store", "stepgraph.db", "--json").json["stranded"]) == ["late"]
    result = cli("check", "apps.py:shorter", "--store", "stepgraph.db")
    assert result.code == 1 and "'add', which is gone" in result.out and "strand 1 thread." in result.out
    assert cli("resume", "apps.py:shorter", "late").code == 2
