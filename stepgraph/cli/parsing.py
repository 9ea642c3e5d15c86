"""The values that people type: JSON, pairs and ages."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from stepgraph.cli.exits import CommandError
from stepgraph.graphs.readings import typed_json

SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_json(text: str | bytes, what: str) -> object:
    """Parse JSON. `what` names the text in an error, such as "--input"."""
    try:
        return typed_json(text)
    except UnicodeDecodeError as error:
        raise CommandError(f"{what} is not Unicode text. Save it as UTF-8.") from error
    except ValueError as error:
        raise CommandError(f"{what} is not valid JSON: {error}.") from error


def json_option(given: str, option: str) -> object:
    """The value of an option that takes JSON, `@file`, or `@-` for standard input."""
    if not given.startswith("@"):
        if given.endswith(".json"):
            raise CommandError(f"{option} takes JSON. To read it from a file, write @{given}.")
        return parse_json(given, option)
    if given == "@-":
        return parse_json(sys.stdin.buffer.read(), "Standard input")
    try:
        return parse_json(Path(given[1:]).expanduser().read_bytes(), given[1:])
    except OSError as error:
        raise CommandError(f"Cannot read {given[1:]}: {error.strerror}.") from error


def input_of(text: str | None, as_json: str | None) -> object:
    """A turn's input, from the argument TEXT or the option --input."""
    if text is not None and as_json is not None:
        raise CommandError("Give the input as TEXT or with --input, not both.")
    return text if as_json is None else json_option(as_json, "--input")


def json_object(given: str, option: str, example: str) -> dict[str, object]:
    """The value of an option that takes a JSON object."""
    value = json_option(given, option)
    if not isinstance(value, dict):
        raise CommandError(f"{option} takes a JSON object, such as {example}.")
    return value


def pair(given: str, option: str, form: str) -> tuple[str, str]:
    """Split `KEY=VALUE`. `form` is how the option's help writes it."""
    key, equals, value = given.partition("=")
    if not (key and equals):
        raise CommandError(f"{option} takes {form}, not {given!r}.")
    return key, value


def metadata_pairs(given: Iterable[str] | None) -> dict[str, object]:
    """`KEY=TEXT`, or `KEY:=JSON` for any other type."""
    pairs: dict[str, object] = {}
    for each in given or ():
        key, text = pair(each, "--metadata", "KEY=TEXT or KEY:=JSON")
        if key.endswith(":"):
            pairs[key[:-1]] = parse_json(text, f"--metadata {key}=")
        else:
            pairs[key] = text
    return pairs


def age(given: str | None, option: str) -> float | None:
    """An age such as `30d`, in seconds. A number needs its unit, since a wrong guess could prune everything."""
    if given is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", given.strip())
    if not match:
        raise CommandError(f"{option} takes a number and one of s, m (minutes), h, d, w, such as 30d, not {given!r}.")
    return float(match[1]) * SECONDS_IN[match[2]]
