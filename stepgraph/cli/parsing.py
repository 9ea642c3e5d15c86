"""The values that people type: JSON, pairs and ages."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stepgraph.cli.exits import CommandError
from stepgraph.graphs.readings import typed_json

SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_json(text: str | bytes, what: str) -> Any:
    try:
        return typed_json(text)
    except UnicodeDecodeError as error:
        raise CommandError(f"{what} is not Unicode text. Save it as UTF-8.") from error
    except ValueError as error:
        raise CommandError(f"{what} is not valid JSON: {error}.") from error


def json_option(given: str, option: str) -> Any:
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


def json_object(given: str, option: str, example: str) -> dict[str, Any]:
    if not isinstance(value := json_option(given, option), dict):
        raise CommandError(f"{option} takes a JSON object, such as {example}.")
    return value


def pair(given: str, option: str, form: str) -> tuple[str, str]:
    key, equals, value = given.partition("=")
    if not (key and equals):
        raise CommandError(f"{option} takes {form}, not {given!r}.")
    return key, value


def metadata_pairs(given: Iterable[str] | None) -> dict[str, Any]:
    """`KEY=TEXT`, or `KEY:=JSON` for any other type."""
    pairs = (pair(each, "--metadata", "KEY=TEXT or KEY:=JSON") for each in given or ())
    return {
        key.removesuffix(":"): parse_json(value, f"--metadata {key}=") if key.endswith(":") else value
        for key, value in pairs
    }


def age(given: str | None, option: str) -> float | None:
    """In seconds. A number needs its unit, since a wrong guess could prune everything."""
    if given is None:
        return None
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", given.strip())):
        raise CommandError(f"{option} takes a number and one of s, m (minutes), h, d, w, such as 30d, not {given!r}.")
    return float(match[1]) * SECONDS_IN[match[2]]
