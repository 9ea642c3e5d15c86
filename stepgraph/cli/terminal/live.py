"""A run as it happens: the names of its nodes, the tools' calls and results, and the model's tokens."""

import re
from typing import NamedTuple

from stepgraph.cli.terminal.formatting import call_text, place, status_part
from stepgraph.cli.terminal.screen import Screen, cells, shortened
from stepgraph.nodes.events import ReplyDiscarded, Steered, Token, ToolFinished, ToolStarted
from stepgraph.runtime.events import Custom, Event, Finished, NodeFinished, NodeStarted, Paused
from stepgraph.views.json_text import as_text
from stepgraph.views.plain import plain

NODE_NAMES = "node names"
RESULT_LINES = 3
MARGIN = 6


class Speaker(NamedTuple):
    """Whose tokens a line holds. A model's reasoning and its text have different styles."""

    place: str
    style: str


class EventPrinter:
    """Shows events as they come. Tokens are shown only at a terminal.

    Attributes:
        said: The text of the latest reply that was shown.
    """

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._line_holds: Speaker | str | None = None
        self._after_space = False
        self.said = ""

    def show(self, event: Event) -> None:
        """Show one event."""
        match event:
            case NodeStarted():
                self._add_name((place(event.where, event.node), "dim"))
            case Token():
                self._token(event)
            case ToolStarted():
                self._detail(call_text(event.call), "cyan")
            case ToolFinished():
                self._result(event)
            case Finished():
                self._add_name(status_part(event.run.status))
                self.end()
            case ReplyDiscarded():
                self.said = ""
                self._detail(f"That was no answer ({event.reason}), so the model is asked again.", "yellow")
            case Steered():
                for message in event.messages:
                    self._detail(f"Added to this turn: {message.content}", "green")
            case Custom():
                self._detail(as_text(event.value), "magenta")
            case NodeFinished() | Paused():
                pass
            case _:
                self._detail(as_text(plain(event)), "magenta")

    def end(self) -> None:
        """Leave the cursor at the start of a line."""
        self._begin_line(None)

    def _begin_line(self, holds: Speaker | str | None) -> None:
        self._screen.fresh_line()
        self._line_holds = holds

    def _add_name(self, name: tuple[str, str]) -> None:
        screen = self._screen
        fits = screen.column + len(" > ") + cells(name[0]) < screen.width
        if self._line_holds == NODE_NAMES and fits:
            screen.write((" > ", "dim"), name)
        else:
            self._begin_line(NODE_NAMES)
            screen.write("  ", name)

    def _detail(self, text: str, style: str) -> None:
        self._begin_line(None)
        self._screen.line("    ", (shortened(text, self._screen.width - 5), style))

    def _result(self, event: ToolFinished) -> None:
        sign, style = ("error:", "red") if event.result.is_error else ("=", "")
        first, *more = event.result.content.strip().split("\n", RESULT_LINES)
        if len(more) == RESULT_LINES:
            more[-1] = "..."
        self._detail(f"{event.call.name} {sign} {first}", style)
        for line in more:
            self._detail(f"  {line}", style)

    def _token(self, token: Token) -> None:
        if not self._screen.is_terminal:
            return
        for text, style in ((token.reasoning, "dim italic"), (token.text, "")):
            if text:
                self._give_line_to(Speaker(place(token.where, token.node), style))
                for piece in re.findall(r"\s+|\S+", text):
                    self._write_piece(piece, style)

    def _give_line_to(self, speaker: Speaker) -> None:
        """When models speak at the same time, each line says whose it is."""
        previous = self._line_holds
        if previous == speaker:
            return
        self._begin_line(speaker)
        self.said = ""
        if isinstance(previous, Speaker) and previous.place != speaker.place:
            self._screen.write((f"[{speaker.place}] ", "dim"))

    def _write_piece(self, piece: str, style: str) -> None:
        """Break lines between words, but not in code. The margin leaves room for the rest of an unfinished word."""
        screen = self._screen
        too_long = screen.column + min(cells(piece), MARGIN * 2) > screen.width - MARGIN
        begins_word = self._after_space and not piece.isspace()
        if too_long and begins_word and self.said.count("```") % 2 == 0:
            screen.fresh_line()
        self._after_space = piece.isspace()
        if not style:
            self.said += piece
        screen.write((piece, style))
