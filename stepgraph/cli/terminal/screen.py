"""Printing. Text reaches rich as finished segments, so none of it is ever read as markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from stepgraph.cli.terminal.escapes import inert, one_line
from stepgraph.views.json_text import json_text

Part = str | tuple[str, str]
"""Text, or text and a style."""

WIDTH_WITHOUT_TERMINAL = 160


def _styled(part: Part) -> tuple[str, str]:
    return (part, "") if isinstance(part, str) else part


def cells(text: str) -> int:
    """The columns that text takes up, of which a Chinese character has two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shortened(text: str, width: int) -> str:
    """On one line, and cut to `width` columns."""
    from rich.cells import set_cell_size

    width = max(width, 20)
    text = one_line(text[: 4 * width])
    return text if cells(text) <= width else f"{set_cell_size(text, width - 3).rstrip()}..."


class Screen:
    """One output stream. `column` is where the cursor stands."""

    def __init__(self, file: TextIO) -> None:
        from rich.console import Console

        self.console = Console(file=file)
        self.is_terminal = file.isatty()
        self.column = 0

    @property
    def width(self) -> int:
        return self.console.width if self.is_terminal else WIDTH_WITHOUT_TERMINAL

    def write(self, *parts: Part) -> None:
        """Write text where the cursor stands, with control characters spelled out."""
        from rich.segment import Segment, Segments
        from rich.style import Style

        segments = [Segment(inert(text), Style.parse(style) if style else None) for text, style in map(_styled, parts)]
        self.console.print(Segments(segments), crop=False)
        _, newline, last_line = "".join(segment.text for segment in segments).rpartition("\n")
        if newline:
            self.column = 0
        self.column += cells(last_line)

    def fresh_line(self) -> None:
        """End the current line, unless it is empty."""
        if self.column:
            self.write("\n")

    def line(self, *parts: Part) -> None:
        """Write a line of its own."""
        self.fresh_line()
        self.write(*parts, "\n")

    def table(self, titles: Sequence[str], rows: Iterable[Sequence[Part]]) -> None:
        """Aligned columns, a line to a row. Only the last column is ever cut, so names and ids can be copied."""
        lines = [[(title, "bold") for title in titles]]
        for row in rows:
            lines.append([(one_line(text), style) for text, style in map(_styled, row)])
        widths = [max(cells(line[at][0]) for line in lines) + 2 for at in range(len(titles) - 1)]
        room = self.width - sum(widths)
        parts: list[Part] = []
        for *first_cells, (last_text, last_style) in lines:
            for (text, style), width in zip(first_cells, widths, strict=True):
                parts.append((text + " " * (width - cells(text)), style))
            if cells(last_text) > room:
                last_text = shortened(last_text, room)
            parts += [(last_text, last_style), "\n"]
        self.write(*parts)


def print_json(value: object, file: TextIO | None = None) -> None:
    """One line of JSON, in UTF-8 whatever the terminal's encoding."""
    file = file or sys.stdout
    file.flush()
    file.buffer.write(f"{json_text(value)}\n".encode())
    file.buffer.flush()


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error, if that is a terminal. Call what it gives with how much is done, and of how much."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    screen = Screen(sys.stderr)
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=screen.console, transient=True, disable=not screen.is_terminal, redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
