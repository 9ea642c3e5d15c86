"""How a command ends: its exit code, and its error as a line."""

import logging
import os
import site
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

from stepgraph.cli.terminal.screen import Screen
from stepgraph.errors import StepgraphError
from stepgraph.redaction import describe_error, redact

log = logging.getLogger("stepgraph")


class Code(IntEnum):
    OK = 0
    FAILED = 1
    MISTAKE = 2
    PAUSED = 3
    CANCELLED = 4
    BUSY = 5
    INTERRUPTED = 130


CODE_OF_STATUS = {
    "completed": Code.OK,
    "failed": Code.FAILED,
    "paused": Code.PAUSED,
    "cancelled": Code.CANCELLED,
    "running": Code.BUSY,
    "stalled": Code.INTERRUPTED,
}


class CommandError(StepgraphError):
    """A command was given something that it cannot use."""


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Turn a failed import into the command that installs the extra."""
    try:
        yield
    except ImportError as error:
        raise CommandError(f"This needs the {name} extra: pip install 'stepgraph[{name}]'.") from error


def origin(error: BaseException) -> str:
    """The last line of the user's own code that an error passed, as " (app.py:12)", or nothing."""
    libraries = (os.path.dirname(os.__file__), *site.getsitepackages(), f"{Path(__file__).parents[1]}{os.sep}", "<")
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(libraries)]
    return f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""


def complain(error: BaseException, message: str | None = None, *, with_traceback: bool = False) -> None:
    screen = Screen(sys.stderr)
    if with_traceback or log.level == logging.DEBUG:
        screen.write((redact("".join(traceback.format_exception(error))), "dim"))
    message = message or (str(error) if isinstance(error, StepgraphError) else describe_error(error))
    screen.line(("Error: ", "bold red"), redact(message))


class _ScreenHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if log.level == logging.DEBUG:
            Screen(sys.stderr).line((redact(self.format(record)), "dim"))


@contextmanager
def log_to_screen() -> Iterator[None]:
    """Within this, `debug` makes the library's log and the tracebacks of errors appear."""
    handler, level = _ScreenHandler(), log.level
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def debug(wanted: bool) -> bool:
    if wanted:
        log.setLevel(logging.DEBUG)
    return wanted
