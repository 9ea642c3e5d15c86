"""`draw`: a graph, a run or a diff as a picture. Graphviz is imported only when a format needs it."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from stepgraph.archive.results import Run
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.topology import GraphDiff, Topology
from stepgraph.keywords import suggests_keywords
from stepgraph.views.diff_overlay import overlaid
from stepgraph.views.mermaid import to_mermaid
from stepgraph.views.run_overlay import run_overlay
from stepgraph.views.saving import FilePath, save_as
from stepgraph.views.scene import Fold, Marks, Scene, open_children


class Picture:
    """One drawing in four formats, each made when it is first read. It shows itself in a notebook. `draw` makes one."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    @cached_property
    def mermaid(self) -> str:
        """A Mermaid flowchart, which GitHub and many editors draw."""
        return to_mermaid(self._scene)

    @cached_property
    def dot(self) -> str:
        """The source for Graphviz."""
        from stepgraph.views.dot import to_dot

        return to_dot(self._scene)

    @cached_property
    def svg(self) -> str:
        """One `svg` element."""
        from stepgraph.views.dot import to_svg

        return to_svg(self.dot)

    @cached_property
    def png(self) -> bytes:
        """The bytes of a PNG file."""
        from stepgraph.views.dot import to_png

        return to_png(self.dot)

    def save(self, path: FilePath) -> Path:
        """Write the picture to a file.

        Args:
            path: Where to write it. Its ending names the format: .svg, .png, .dot or .gv, .mmd or .mermaid.

        Returns:
            The path.

        Raises:
            StepgraphError: If the name has another ending, or the file cannot be written.
        """
        forms: dict[str, Callable[[], str | bytes]] = {".svg": lambda: self.svg, ".png": lambda: self.png}
        forms |= dict.fromkeys((".dot", ".gv"), lambda: self.dot)
        forms |= dict.fromkeys((".mmd", ".mermaid"), lambda: self.mermaid)
        return save_as(path, forms)

    def _repr_svg_(self) -> str:
        return self.svg


@suggests_keywords
def draw(thing: GraphBuilder | Topology | GraphDiff | Run, *, fold: Fold = None) -> Picture:
    """Draw a graph, the latest turn of a run, or what differs between two graphs.

    Args:
        thing: What to draw.
        fold: Which child graphs to show as one box: True for all, False for none, or their names, such as
            "outer/inner". By default they are open as long as the picture stays small.

    Returns:
        The picture.

    Raises:
        TypeError: If `thing` is none of those.
        GraphError: If `fold` names something that is no child graph.
    """
    if isinstance(thing, Run):
        topology, marks = run_overlay(thing)
    elif isinstance(thing, GraphDiff):
        topology, marks = overlaid(thing)
    elif isinstance(thing, GraphBuilder):
        topology, marks = Topology.of(thing), Marks()
    elif isinstance(thing, Topology):
        topology, marks = thing, Marks()
    else:
        raise TypeError(f"draw takes a graph, a Topology, a GraphDiff or a Run, not a {type(thing).__name__}.")
    return Picture(Scene(topology, marks, open_children(topology, fold)))
