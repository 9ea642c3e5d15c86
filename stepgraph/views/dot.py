"""A scene in Graphviz's language, and laid out by it. Names go only into labels, and only escaped."""

import html
import os
import re
import tempfile
from collections import defaultdict
from functools import cache

import graphviz  # type: ignore[import-untyped]

from stepgraph.locks import Lock
from stepgraph.views.scene import Arrow, Box, Group, Scene
from stepgraph.views.theme import MUTED, arrow_paint, arrow_text, box_notes, box_paint, lines_of

# These have the same widths, so text that was measured in one sits right when a viewer shows another.
_FONT = "Helvetica,Arial,Liberation Sans,sans-serif"
_PILL = {"shape": "box", "style": "filled,rounded", "height": "0.28", "width": "0.7", "margin": "0.1,0.03"}
_SHAPES = {
    "node": {"shape": "box", "style": "filled,rounded"},
    "model": {"shape": "ellipse", "margin": "0.1,0.01", "height": "0.52"},
    "tools": {"shape": "component"},
    "gate": {"shape": "hexagon", "margin": "0.04,0"},
    "approval": {"shape": "octagon", "margin": "0.08,0.01"},
    "graph": {"shape": "box3d"},
    "start": _PILL | {"fontsize": "9"},
    "end": _PILL | {"fontsize": "9", "peripheries": "2"},
}
_PORTS = {"start": {"shape": "circle"}, "end": {"shape": "doublecircle"}}
_STROKES = {"error": {"style": "dashed"}, "call": {"style": "dotted", "dir": "both"}, "goto": {"arrowhead": "empty"}}

STDERR = 2

# Graphviz keeps its state in globals.
_layout_lock = Lock()


def _escaped(text: str, width: int = 32) -> str:
    # Graphviz replaces \N and its like even in an HTML label.
    return "<br/>".join(html.escape(line).replace("\\", "\\\\") for line in lines_of(text, width))


def _label(box: Box, between: str = "</td></tr><tr><td>") -> str:
    """Its name over its notes. They are rows of a table, because Graphviz sets plain lines with no leading."""
    text = _escaped(box.text)
    text = f"<s>{text}</s>" if box.mark.tone == "removed" else text
    if not (notes := [f'<font point-size="9" color="{MUTED}">{_escaped(note)}</font>' for note in box_notes(box)]):
        return f"<{text}>"
    rows = f"<tr><td>{between.join([text, *notes])}</td></tr>"
    return f'<<table border="0" cellpadding="0" cellspacing="2">{rows}</table>>'


def _add_box(graph: graphviz.Digraph, box: Box) -> None:
    paint = box_paint(box)
    shape = _SHAPES[box.kind] if box.text else _PORTS[box.kind] | {"width": "0.11", "height": "0.11"}
    colours = {"fillcolor": paint.fill, "color": paint.line, "fontcolor": paint.ink, "penwidth": str(paint.width)}
    graph.node(box.name, _label(box) if box.text else "", id=box.key, **shape, **colours)


def _add_group(graph: graphviz.Digraph, group: Group) -> None:
    for box in group.boxes:
        _add_box(graph, box)
    for inner in group.groups:
        assert inner.box
        paint = box_paint(inner.box)
        with graph.subgraph(name=f"cluster_{inner.box.name}") as cluster:
            cluster.attr(label=_label(inner.box, "  "), id=inner.box.key, labeljust="l", labelloc="t", margin="12")
            cluster.attr(style="rounded,filled", fillcolor=f"{paint.fill}55", color=paint.line)
            cluster.attr(fontcolor=paint.ink, fontsize="12", penwidth=str(paint.width))
            _add_group(cluster, inner)


def _add_arrow(graph: graphviz.Digraph, arrow: Arrow, straight: bool) -> None:
    paint, text = arrow_paint(arrow), _escaped(arrow_text(arrow))
    graph.edge(
        arrow.source,
        arrow.target,
        f"<&#160;&#160;{text}&#160;>" if text else None,
        id=arrow.key,
        color=paint.line,
        fontcolor=paint.ink,
        penwidth=str(paint.width),
        ltail=arrow.leaves and f"cluster_{arrow.leaves}",
        lhead=arrow.enters and f"cluster_{arrow.enters}",
        weight="12" if straight else None,
        **_STROKES.get(arrow.kind, {}),
    )


def _main_ways(scene: Scene) -> set[Arrow]:
    """From each start, always the first arrow to a box not yet passed. These are drawn straight."""
    exits: defaultdict[str, list[Arrow]] = defaultdict(list)
    for arrow in scene.arrows:
        if arrow.kind not in ("error", "call"):
            exits[arrow.source].append(arrow)
    ways: set[Arrow] = set()
    passed: set[str] = set()
    for name in [scene.root.boxes[0].name, *(arrow.target for arrow in scene.arrows if arrow.enters)]:
        ways.update(_way_from(name, exits, passed))
    return ways


def _way_from(name: str, exits: defaultdict[str, list[Arrow]], passed: set[str]) -> list[Arrow]:
    way = []
    while name not in passed:
        passed.add(name)
        if onward := next((each for each in exits[name] if each.target not in passed), None):
            way.append(onward)
            name = onward.target
    # A last box that only leads back, such as handle_error, is a side trip.
    return way[:-1] if exits[name] else way


def to_dot(scene: Scene) -> str:
    graph = graphviz.Digraph("stepgraph")
    graph.attr(fontname=_FONT, bgcolor="white", pad="0.2", nodesep="0.35", ranksep="0.36")
    graph.attr(compound="true", newrank="true")
    graph.attr("node", fontname=_FONT, fontsize="12", style="filled", margin="0.18,0.05", height="0.44", width="1.1")
    graph.attr("edge", fontname=_FONT, fontsize="10", arrowsize="0.65")
    _add_group(graph, scene.root)
    main = _main_ways(scene)
    for arrow in scene.arrows:
        _add_arrow(graph, arrow, arrow in main)
    if scene.caption:
        caption = "<br/>".join(_escaped(line, 64) for line in scene.caption)
        graph.attr(label=f"<<br/>{caption}>", fontsize="10", fontcolor=MUTED)
    return str(graph.source)


def _laid_out(dot: str, kind: str, **settings: str) -> bytes:
    import pygraphviz  # type: ignore[import-untyped]

    graph = pygraphviz.AGraph(string=dot)
    try:
        graph.graph_attr.update(settings)
        return bytes(graph.draw(format=kind, prog="dot"))
    finally:
        graph.close()


@cache
def _load_fonts() -> None:
    """Lay out one word, so that the fonts load, and drop fontconfig's warnings from what is printed meanwhile.

    The fontconfig in pygraphviz's Linux wheels also reads the system's sample settings, which are not in use, and warns
    about those that are newer than it is. It writes straight to the standard error's file descriptor.
    """
    with tempfile.TemporaryFile() as printed, open(os.dup(STDERR), "wb") as stderr:
        os.dup2(printed.fileno(), STDERR)
        try:
            _laid_out("digraph { word }", "svg")
        finally:
            os.dup2(stderr.fileno(), STDERR)
            printed.seek(0)
            stderr.writelines(line for line in printed if not line.startswith(b"Fontconfig warning"))


def _rendered(dot: str, kind: str, **settings: str) -> bytes:
    with _layout_lock:
        _load_fonts()
        return _laid_out(dot, kind, **settings)


def to_svg(dot: str) -> str:
    """One `svg` element, without the comments and tooltips that would show our internal names."""
    svg = _rendered(dot, "svg").decode()
    return re.sub(r"<!--.*?-->\n|<title>.*?</title>\n", "", svg[svg.index("<svg") :])


def to_png(dot: str) -> bytes:
    """At twice the size, for dense screens, but scaled down to about 12,000 pixels a side."""
    return _rendered(dot, "png", dpi="144", size="84,84")
