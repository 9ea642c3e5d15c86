"""`draw`: a graph, a run or a diff as a picture. Graphviz is imported only when a format needs it."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from stepgraph.archive.results import Run
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.topology import GraphDiff, Topology
from stepgraph.views.diff_overlay import overlaid
from stepgraph.views.mermaid import to_mermaid
from stepgraph.views.run_overlay import run_marks
from stepgraph.views.saving import File, save_as
from stepgraph.views.scene import Fold, Marks, Scene, open_children


class Picture:
    """One drawing in four formats, each made when it is first read. It shows itself in a notebook."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    @cached_property
    def mermaid(self) -> str:
        return to_mermaid(self._scene)

    @cached_property
    def dot(self) -> str:
        from stepgraph.views.dot import to_dot

        return to_dot(self._scene)

    @cached_property
    def svg(self) -> str:
        from stepgraph.views.dot import to_svg

        return to_svg(self.dot)

    @cached_property
    def png(self) -> bytes:
        from stepgraph.views.dot import to_png

        return to_png(self.dot)

    def save(self, path: File) -> Path:
        """Write it in the format that the suffix names: .svg, .png, .dot or .gv, .mmd or .mermaid."""
        forms: dict[str, Callable[[], str | bytes]] = {".svg": lambda: self.svg, ".png": lambda: self.png}
        forms |= dict.fromkeys((".dot", ".gv"), lambda: self.dot)
        forms |= dict.fromkeys((".mmd", ".mermaid"), lambda: self.mermaid)
        return save_as(path, forms)

    def _repr_svg_(self) -> str:
        return self.svg


def draw(thing: GraphBuilder | Topology | GraphDiff | Run, *, fold: Fold = None) -> Picture:
    """A picture of a graph, of the latest turn of a run, or of what differs between two graphs.

    `fold` says which child graphs to show as one box: all, none, or those named ("outer/inner"). Left out, they are
    open as long as the picture stays small.
    """
    if isinstance(thing, Run):
        topology, marks = thing.topology, run_marks(thing)
    elif isinstance(thing, GraphDiff):
        topology, marks = overlaid(thing)
    elif isinstance(thing, GraphBuilder | Topology):
        topology, marks = thing if isinstance(thing, Topology) else Topology.of(thing), Marks()
    else:
        raise TypeError(f"draw takes a graph, a Topology, a GraphDiff or a Run, not a {type(thing).__name__}.")
    return Picture(Scene(topology, marks, open_children(topology, fold)))
