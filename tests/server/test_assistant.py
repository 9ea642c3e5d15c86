"""examples/fastapi_assistant.py, over HTTP."""

import re
import runpy
from pathlib import Path

import pytest

from tests.server.hosting import hosted, ok

ASKED = {"question": "杭州天气怎么样？十分钟后提醒我出门。"}
ANSWER = r"杭州今天小雨，18°C。闹钟已设在 \d\d:\d\d。"


@pytest.fixture
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/fastapi_assistant.py"))


def test_the_automatic_endpoint_runs_the_tools(example):
    with hosted(example["app"]) as client:
        assert re.fullmatch(ANSWER, ok(client.post("/chat", json=ASKED))["answer"])
        assert re.fullmatch(r"现在是 \d\d:\d\d。", ok(client.post("/chat", json={"question": "几点了？"}))["answer"])
    assert (len(example["alarms"]), example["automatic"].threads()) == (1, [])


def test_the_manual_endpoint_decides_on_each_round(example):
    with hosted(example["app"]) as client:
        replies = [ok(client.post("/chat/manual", json=ASKED)) for _ in range(4)]
    assert replies[0]["rounds"] == [["weather", "clock"], ["set_alarm"]]
    assert re.fullmatch(ANSWER, replies[0]["answer"])
    assert "最多只能设 3 个闹钟。" in replies[3]["answer"]
    assert (len(example["alarms"]), example["manual"].threads()) == (3, [])
