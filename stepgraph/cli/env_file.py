"""Reading a `.env` file into the environment. A variable that is set already keeps its value."""

import io
import json
from pathlib import Path

from stepgraph.cli.exits import CommandError

UNDECODABLE = "\N{REPLACEMENT CHARACTER}"


def load_env_file(folder: Path) -> None:
    """Load the `.env` in a folder, if it has one.

    Raises:
        CommandError: The file cannot be read, or a line of it would be lost or garbled.
    """
    path = folder / ".env"
    if not path.is_file():
        return
    from dotenv import load_dotenv

    try:
        content = path.read_bytes()
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from error
    # Windows programs save UTF-16, or UTF-8 with a byte order mark. The same holds for JSON, whose reader knows them.
    text = content.decode(json.detect_encoding(content), errors="replace")
    _check_lines(path, text)
    try:
        load_dotenv(stream=io.StringIO(text, newline=None))
    except UnicodeEncodeError as error:
        raise CommandError(f"{path} has text that this locale cannot hold. Set PYTHONUTF8=1.") from error


def _check_lines(path: Path, text: str) -> None:
    """The errors give a line's number and never its text, which may be a secret."""
    from dotenv.parser import parse_stream

    for setting in parse_stream(io.StringIO(text, newline=None)):
        written = setting.original.string
        blank_lines = written.removesuffix(written.lstrip()).count("\n")
        place = f"Line {setting.original.line + blank_lines} of {path}"
        if setting.error:
            raise CommandError(f"{place} is not of the form NAME=value. Correct it, or put # before it.")
        name_and_value = f"{setting.key}{setting.value}"
        if UNDECODABLE in name_and_value or "\0" in name_and_value:
            raise CommandError(f"{place} is not Unicode text. Save the file as UTF-8.")
