"""A scene as a Mermaid flowchart. Names go only into labels, with their punctuation as character codes."""

import re
from collections import defaultdict
from collections.abc import Iterator

from stepgraph.views.scene import Box, Group, Scene
from stepgraph.views.theme import Paint, arrow_paint, arrow_text, box_notes, box_paint, lines_of

_SHAPES = {
    "node": '("{}")',
    "model": '(["{}"])',
    "tools": '[["{}"]]',
    "gate": '{{{{"{}"}}}}',
    "approval": '{{{{"{}"}}}}',
    "graph": '[/"{}"/]',
    "start": '(("{}"))',
    "end": '((("{}")))',
}
# Mermaid reads a label as Markdown and then as HTML. An underscore inside a word means nothing to either.
_MEANINGFUL = re.compile(r"[!-/:-@\[-^`{-~ﬂ¶]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ")


def _escaped(*texts: str) -> str:
    lines = (line for text in texts for line in lines_of(text))
    return "<br>".join(_MEANINGFUL.sub(lambda found: f"#{ord(found[0])};", line) for line in lines) or " "


def _group_lines(group: Group, indent: str, painted: dict[Paint, list[str]]) -> Iterator[str]:
    def label(box: Box) -> str:
        painted[box_paint(box)].append(box.name)
        return _escaped(box.text, *box_notes(box))

    for box in group.boxes:
        yield f"{indent}{box.name}{_SHAPES[box.kind].format(label(box))}"
    for inner in group.groups:
        assert inner.box
        yield f'{indent}subgraph {inner.box.name}["{label(inner.box).replace("<br>", " ")}"]'
        yield from _group_lines(inner, indent + "  ", painted)
        yield f"{indent}end"


def to_mermaid(scene: Scene) -> str:
    boxes: dict[Paint, list[str]] = defaultdict(list)
    arrows: dict[Paint, list[str]] = defaultdict(list)
    lines = ["flowchart TD", *_group_lines(scene.root, "  ", boxes)]
    for number, arrow in enumerate(scene.arrows):
        link = {"error": "-.->", "call": "<-.->"}.get(arrow.kind, "-->")
        label = f'|"{_escaped(text)}"|' if (text := arrow_text(arrow)) else ""
        lines.append(f"  {arrow.leaves or arrow.source} {link}{label} {arrow.enters or arrow.target}")
        arrows[arrow_paint(arrow)].append(str(number))
    if scene.caption:
        lines.append(f'  caption["{_escaped(*scene.caption)}"]\n  style caption fill:none,stroke:none')
    for number, (paint, names) in enumerate(boxes.items()):
        lines.append(f"  classDef c{number} fill:{paint.fill},color:{paint.ink},{_stroke(paint)}")
        lines.append(f"  class {','.join(names)} c{number}")
    lines += (f"  linkStyle {','.join(numbers)} {_stroke(paint)}" for paint, numbers in arrows.items())
    return "\n".join(lines) + "\n"


def _stroke(paint: Paint) -> str:
    return f"stroke:{paint.line},stroke-width:{paint.width}px"
