"""Pictures, read back from their DOT, SVG and Mermaid."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pygraphviz
import pytest

from stepgraph import (
    END,
    START,
    Approve,
    Ask,
    GraphError,
    Runtime,
    StateGraph,
    StepgraphError,
    ToolCall,
    agent_tool,
    draw,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.views.samples import Notes, chain, desk, noting, orders

AWKWARD = [
    *["查询", "退款", "a[0]", "(a)", "{a}", 'say "hi"', "it's", "a:b", "a:b:n", "<b>", "<b>x</b>", "a&amp;b", "#35;"],
    *["end", "graph", "node", "subgraph", "n1", "a|b", "a --> b", "back\\", "\\N", "%%", "`a`", "*a*", "_a_", "]]>"],
]


def parts(picture, kind):
    """The SVG's nodes, edges or clusters by id."""
    return {g.get("id"): g for g in ElementTree.fromstring(picture.svg).iterfind(f".//{{*}}g[@class='{kind}']")}


def lines(element):
    return [text.text.strip() for text in element.iterfind(".//{*}text") if text.text.strip()]


def notes(picture, kind="node"):
    return {said[0]: said[1:] for each in parts(picture, kind).values() if (said := lines(each))}


def in_dot(picture):
    """The edges of the DOT, with the words that Graphviz draws for them."""
    graph, said = pygraphviz.AGraph(string=picture.dot), parts(picture, "node") | parts(picture, "edge")
    text = {each: "".join(lines(said[each.attr["id"]])[:1]) for each in [*graph.nodes()]}
    edges = [(text[e[0]], text[e[1]], "".join(lines(said[e.attr["id"]]))) for e in graph.edges()]
    return sorted(text.values()), sorted(edges)


def in_mermaid(picture):
    def decoded(label):
        assert not re.search(r"""["<>&`*\\|%:()\[\]{}#]""", re.sub(r"#\d+;", "", label))
        return re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label)

    text = {name: decoded(label) for name, label in re.findall(r'^ +(n\d+)[(\[{/]+"(.*)"', picture.mermaid, re.M)}
    edges = re.findall(r'^ +(n\d+) -[-.]+>(?:\|"(.*)"\|)? (n\d+)$', picture.mermaid, re.M)
    return sorted(text.values()), sorted((text[a], text[b], decoded(label)) for a, label, b in edges)


@pytest.mark.parametrize("read", [in_dot, in_mermaid])
def test_drawn_nodes_and_edges_are_the_declared_ones_whatever_their_names(read):
    graph, labels = StateGraph(Notes), dict(zip(AWKWARD, [*AWKWARD[1:], AWKWARD[0]], strict=True))
    for name in AWKWARD:
        graph.add_node(name, noting(name)).add_edge(name, END)
    graph.add_conditional_edges(START, lambda state: "end", labels)
    declared = [*(("START", node, label) for label, node in labels.items()), *((name, "END", "") for name in AWKWARD)]
    assert read(draw(graph)) == (sorted(["START", "END", *AWKWARD]), sorted(declared))


def test_kinds_have_their_shapes_and_error_edges_are_dashed():
    graph = pygraphviz.AGraph(string=draw(desk()).dot)
    shapes = {node.attr["label"].strip("<>"): (node.attr["shape"], node.attr["peripheries"]) for node in graph.nodes()}
    assert len({shapes[name] for name in ("model", "tools", "limit", "approval", "eligibility", "END")}) == 6
    picture = draw(orders())
    dashed = [edge for edge in parts(picture, "edge").values() if edge.find("{*}path").get("stroke-dasharray")]
    assert (list(map(lines, dashed)), picture.mermaid.count("-.->")) == ([["on error"]], 1)


@pytest.mark.parametrize(
    ("fold", "opened", "count"), [(None, {"支付", "仓库发货"}, 40), (True, set(), 32), ("支付", {"仓库发货"}, 37)]
)
def test_child_graphs_are_clusters_that_fold(fold, opened, count):
    picture = draw(orders(), fold=fold)
    assert (notes(picture, "cluster").keys(), len(notes(picture))) == (opened, count)
    assert picture.mermaid.count("subgraph") == len(opened)


def test_an_agent_among_the_tools_is_drawn_with_its_own_path():
    helper = agent_tool(tool_loop(ScriptedModel(["Found."])), "helper", "Finds things.")
    run = Runtime(tool_loop(ScriptedModel([ToolCall("helper", {"request": "Find it."}), "Done."]), [helper])).run("Hi")
    assert ("tools", "helper", "calls") in in_dot(draw(run, fold=True))[1]
    visits = [lines(node)[1][:2] for node in parts(draw(run), "node").values() if lines(node)[:1] == ["model"]]
    assert (sorted(visits), list(notes(draw(run), "cluster"))) == (["1×", "2×"], ["helper"])


def test_a_large_graph_starts_folded():
    graph = chain("outer", outer=chain(*map(str, range(90))))
    assert (draw(graph).mermaid.count("subgraph"), draw(graph, fold=False).mermaid.count("subgraph")) == (0, 1)


def test_a_run_shows_its_visits_its_time_and_its_pause():
    runtime = Runtime(desk())
    run = runtime.run("请退款", thread="工单-7")
    picture = draw(run)
    said = notes(picture)
    assert re.fullmatch(r"2× · (<?\d+ ms|[\d.]+ s)", said["model"][0])
    assert (said["approval"][1], said["handle_error"]) == ("awaits approval", [])
    assert ("eligibility", "limit", "tool_calls 2×") in in_dot(picture)[1]
    assert "工单-7 · paused" in lines(ElementTree.fromstring(picture.svg))
    runtime.resume(run.thread, {run.pauses[0].id: Approve()})
    assert notes(draw(runtime.get(run.thread)))["model"][0].startswith("3×")
    assert notes(draw(runtime.run("再退一次", thread=run.thread)))["model"][0].startswith("2×")


def test_a_failure_shows_in_its_child_graph_and_on_the_folded_box():
    def broken(state):
        raise ValueError("<b>No card</b>")

    runtime = Runtime(chain("pay", pay=chain("choose", "charge", charge=broken)))
    with pytest.raises(StepgraphError):
        runtime.run({}, thread="t")
    run = runtime.get("t")
    assert notes(draw(run))["charge"] == notes(draw(run, fold=True))["pay"] == ["failed"]
    assert "<b>No card</b>" in "".join(lines(ElementTree.fromstring(draw(run).svg)))


def test_a_pause_in_a_child_graph_shows():
    run = Runtime(chain("outer", outer=chain("ask", ask=lambda state: Ask("?", into="notes")))).run({})
    assert notes(draw(run))["ask"] == notes(draw(run), "cluster")["outer"] == ["awaits an answer"]


def test_a_diff_marks_what_came_went_and_changed():
    old = chain("a", "b", "c")
    new = old.copy().remove_node("b").insert_before("c", "new", noting("new")).replace_node("a", lambda state: None)
    picture = draw(old.diff(new))
    assert notes(picture) == {"START": [], "a": ["changed"], "b": ["removed"], "c": [], "new": ["added"], "END": []}
    marked = [edge for edge in in_dot(picture)[1] if edge[2]]
    assert marked == [("a", "b", "−"), ("a", "new", "+"), ("b", "c", "−"), ("new", "c", "+")]
    assert "No changes." in draw(old.diff(old)).svg


def test_an_unfinished_graph_is_drawn():
    assert notes(draw(StateGraph(Notes).add_edge(START, "later")))["later"] == ["not defined"]


def test_graphs_runs_and_diffs_show_themselves_in_a_notebook():
    graph = tool_loop(ScriptedModel(["Hi."]))
    for thing in graph, Runtime(graph).run("Hi"), graph.diff(desk()):
        assert thing._repr_svg_() == draw(thing)._repr_svg_() == draw(thing).svg


def test_the_suffix_chooses_the_format(tmp_path):
    picture = draw(chain("查询"))
    for name, opening in {"a.svg": b"<svg", "a.PNG": b"\x89PNG", "a.dot": b"digraph", "a.mmd": b"flowchart"}.items():
        assert picture.save(tmp_path / name).read_bytes().startswith(opening)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(StepgraphError, match=r"End the name with \.svg, \.png"):
        draw(desk()).save(tmp_path / "a.jpg")
    with pytest.raises(StepgraphError, match="Cannot write"):
        draw(desk()).save(tmp_path / "absent/a.svg")
    with pytest.raises(GraphError, match="Did you mean '仓库发货'"):
        draw(orders(), fold=["仓库发"])
    with pytest.raises(TypeError, match="not a Runtime"):
        draw(Runtime(desk()))
    assert list(tmp_path.iterdir()) == []


def test_drawing_needs_no_program_and_prints_nothing():
    code = "from stepgraph import *; draw(StateGraph(AgentState).add_edge(START, END)).png"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env={"PATH": ""})
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
