from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

from stepgraph.redaction import MAX_LENGTH, describe_error
from stepgraph.tools.tool import ToolResult, tool


class Weather(BaseModel):
    city: str
    key: SecretStr = SecretStr("hush")


@dataclass
class Day:
    day: date


def nothing(): ...


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('say "晴"', 'say "晴"'),
        ("", ""),
        (None, "done"),
        (0, "0"),
        (False, "false"),
        (Weather(city="杭州"), '{"city":"杭州","key":"**********"}'),
        ([Day(date(2030, 1, 2))], '[{"day":"2030-01-02"}]'),
        ({date(2030, 1, 2): Decimal("1.10")}, '{"2030-01-02":"1.10"}'),
        (b"\xff", '"_w=="'),
        ({"error": KeyError(1)}, '{"error":"1"}'),
        (CYCLE, "[[...]]"),
    ],
)
def test_results_as_text(value, text):
    assert tool(nothing).render(value) == text


def test_a_converter():
    assert tool(nothing, convert=lambda weather: weather.city).render(Weather(city="杭州")) == "杭州"


def test_a_result_with_an_update():
    result = ToolResult[int](update={"a": 1})
    assert (result.value, result.update) == (None, {"a": 1})


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Why? No idea.", "Why? No idea."),
        ("401 for url 'https://ada:hush@a.example/v1?key=hush#hush'.", "401 for url 'https://a.example/v1'."),
        ("postgresql://ada:hu@sh@db:5432/shop is down", "postgresql://db:5432/shop is down"),
        ("redis://:hu/s?h@db/0", "redis://db/0"),
        ("amqp://ada:hu'sh@db/0", "amqp://db/0"),
        ("http://[::1]:80/@ada?mail=a@hush.example", "http://[::1]:80/@ada"),
        ("['http://a.example/','http://ada:hush@b.example/']", "['http://a.example/','http://b.example/']"),
        ("failed with url: /v1/search?key=hush&q=1 (refused)", "failed with url: /v1/search (refused)"),
        ('Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nKeyError: 1', "KeyError: 1"),
    ],
)
def test_what_an_error_tells_the_model(message, shown):
    assert describe_error(ValueError(message)) == f"ValueError: {shown}"


def test_errors_with_no_message_or_several():
    class Broken(Exception):
        def __str__(self):
            raise RuntimeError

    assert describe_error(TimeoutError()) == "TimeoutError"
    assert describe_error(Broken()) == "Broken"
    assert describe_error(ExceptionGroup("g", [KeyError(1), OSError("x")])) == "ExceptionGroup: KeyError: 1; OSError: x"


@pytest.mark.parametrize(
    "piece", ["a", "://", "://a:", "?", "?a", "@", "://@", "://[", "Traceback (most recent call last):"]
)
def test_a_huge_message_is_cut(piece):
    assert len(describe_error(ValueError(piece * 100_000))) <= MAX_LENGTH
