"""A run as it happens: a trail of nodes, the tools' calls and results, and the model's tokens."""

import re

from stepgraph.archive.results import Run
from stepgraph.cli.terminal.escapes import as_text
from stepgraph.cli.terminal.formatting import call_text, place, status_part
from stepgraph.cli.terminal.screen import Screen, cells, shortened
from stepgraph.nodes.events import Token, ToolFinished, ToolStarted
from stepgraph.runtime.events import Custom, Event, Finished, NodeFinished, NodeStarted, Paused
from stepgraph.views.plain import plain

TRAIL = "trail"
RESULT_LINES = 3
MARGIN = 6


class Live:
    """Tokens are shown only at a terminal. `said` is the text of the latest reply that was shown."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._writing: object = None
        self._after_space = False
        self.said = ""

    def show(self, event: Event) -> None:
        if isinstance(event, NodeStarted):
            self._extend_trail((place(event.where, event.node), "dim"))
        elif isinstance(event, Token):
            self._token(event)
        elif isinstance(event, ToolStarted):
            self._detail(call_text(event.call), "cyan")
        elif isinstance(event, ToolFinished):
            self._result(event)
        elif isinstance(event, Finished):
            self._finish(event.run)
        elif not isinstance(event, NodeFinished | Paused):
            self._detail(as_text(event.value if isinstance(event, Custom) else plain(event)), "magenta")

    def end(self) -> None:
        """Leave the cursor at the start of a line."""
        self._turn_to(None)
        self._screen.fresh_line()

    def _turn_to(self, writing: object) -> bool:
        """Whether that begins a new line."""
        if changed := writing != self._writing:
            self._screen.fresh_line()
        self._writing = writing
        return changed

    def _extend_trail(self, part: tuple[str, str]) -> None:
        screen = self._screen
        if self._turn_to(TRAIL) or screen.column + cells(part[0]) + 3 >= screen.width:
            screen.fresh_line()
            screen.write("  ", part)
        else:
            screen.write((" > ", "dim"), part)

    def _detail(self, text: str, style: str) -> None:
        self._turn_to(None)
        self._screen.line("    ", (shortened(text, self._screen.width - 5), style))

    def _result(self, event: ToolFinished) -> None:
        failed = event.result.is_error
        first, *more = event.result.content.strip().split("\n", RESULT_LINES)
        self._detail(f"{event.call.name} {'error:' if failed else '='} {first}", "red" * failed)
        for number, line in enumerate(more, 2):
            self._detail(f"  {line if number <= RESULT_LINES else '...'}", "red" * failed)

    def _token(self, token: Token) -> None:
        if not self._screen.is_terminal:
            return
        for text, style in ((token.reasoning, "dim italic"), (token.text, "")):
            if not text:
                continue
            other, now = self._writing, (token.where, token.node, style)
            if self._turn_to(now):
                self.said = ""
                if isinstance(other, tuple) and other[:2] != now[:2]:
                    self._screen.write((f"[{place(token.where, token.node)}] ", "dim"))
            for piece in re.findall(r"\s+|\S+", text):
                self._write_piece(piece, style)

    def _write_piece(self, piece: str, style: str) -> None:
        """Break lines between words, but not in code. The margin is for the rest of a word that is yet to come."""
        screen = self._screen
        too_long = screen.column + min(cells(piece), MARGIN * 2) > screen.width - MARGIN
        if too_long and self._after_space and not piece.isspace() and self.said.count("```") % 2 == 0:
            screen.fresh_line()
        self._after_space = piece.isspace()
        self.said += "" if style else piece
        screen.write((piece, style))

    def _finish(self, run: Run) -> None:
        self._extend_trail(status_part(run.status))
        self.end()
