"""`report`: a whole thread as one page that needs no network."""

import html
from pathlib import Path

from stepgraph.archive.results import Run
from stepgraph.views import report_data
from stepgraph.views.run_overlay import Trail
from stepgraph.views.saving import File, save_as


class Report:
    """The page is in `html`. It shows itself in a notebook."""

    def __init__(self, html: str) -> None:
        self.html = html

    def save(self, path: File) -> Path:
        """Write it to a file whose name ends in .html."""
        return save_as(path, dict.fromkeys((".html", ".htm"), lambda: self.html))

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:640px;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


def report(run: Run, *, max_chars: int | None = report_data.MAX_CHARS) -> Report:
    """The thread's graph beside a timeline of all its steps, earlier turns and child graphs included.

    A value longer than `max_chars` is cut, and the page says by how much. None keeps everything.
    """
    from stepgraph.views.page import STATIC, page

    if not isinstance(run, Run):
        raise TypeError(f"report takes a Run, such as runtime.get(thread), not a {type(run).__name__}.")
    trail = Trail(run.topology)
    data = {
        "pictures": report_data.pictures(run.topology),
        "steps": [report_data.step(checkpoint, trail, max_chars) for checkpoint in run.history(children=True)],
        "run": report_data.standing(run, max_chars),
    }
    return Report(page(f"{run.thread} · stepgraph", [STATIC / "report.js"], data))
