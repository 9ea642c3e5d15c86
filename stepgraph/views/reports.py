"""`report`: a whole thread as one page that needs no network."""

import html
from abc import ABC, abstractmethod
from pathlib import Path

from stepgraph.archive.results import Run
from stepgraph.keywords import suggests_keywords
from stepgraph.views.page_values import MAX_CHARS
from stepgraph.views.report_data import ThreadWriter
from stepgraph.views.saving import FilePath, save_as


class HtmlPage(ABC):
    """Something that is one HTML page. It shows itself in a notebook."""

    @property
    @abstractmethod
    def html(self) -> str:
        """The whole document."""

    def save(self, path: FilePath) -> Path:
        """Write the page to a file.

        Args:
            path: Where to write it. The name ends in .html or .htm.

        Returns:
            The path.

        Raises:
            StepgraphError: If the name has another ending, or the file cannot be written.
        """
        return save_as(path, dict.fromkeys((".html", ".htm"), lambda: self.html))

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:640px;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


class Report(HtmlPage):
    """A thread as one HTML page. It shows itself in a notebook. `report` makes one.

    Args:
        html: The whole document.
    """

    def __init__(self, html: str) -> None:
        self._html = html

    @property
    def html(self) -> str:
        """The whole document."""
        return self._html


@suggests_keywords
def report(run: Run, *, max_chars: int | None = MAX_CHARS) -> Report:
    """Make a page of a thread: its graph beside a timeline of all its steps, earlier turns and child graphs included.

    Args:
        run: The thread, such as `runtime.get(thread)`.
        max_chars: A text that is longer is cut, and the page says by how much. None keeps everything.

    Returns:
        The page.

    Raises:
        TypeError: If `run` is not a `Run`.
        ValueError: If `max_chars` is below 1.
    """
    from stepgraph.views.page import STATIC, page

    if not isinstance(run, Run):
        raise TypeError(f"report takes a Run, such as runtime.get(thread), not a {type(run).__name__}.")
    if max_chars is not None and max_chars < 1:
        raise ValueError(f"max_chars must be 1 or more, or None; got {max_chars!r}.")
    writer = ThreadWriter(max_chars)
    steps = [writer.step(checkpoint) for checkpoint in run.history(children=True)]
    data = {"steps": steps, "run": writer.standing(run)}
    return Report(page(f"{run.thread} · stepgraph", [STATIC / "report.js"], data))
