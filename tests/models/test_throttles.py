"""Throttles are waited out, under one limit for all runs. The clock is simulated, so nothing here is timed."""

import asyncio
import heapq
import itertools
import random
from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import pytest

from stepgraph import AssistantMessage, Fallback, ModelError, Runtime, tool_loop
from stepgraph.models import attempts, limiter
from stepgraph.models.streams import Delta
from stepgraph.testing import ScriptedModel
from tests.support.provider import Fail, Provider


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    for module in (attempts, limiter):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(attempts, "FIRST_WAIT", 0.5)
    monkeypatch.setattr(random, "uniform", random.Random(0).uniform)
    return clock


def simulate(clock, calls, admits, *, ceiling=float("inf"), retry_after=None):
    """Start all calls at once. Returns how many succeeded, and the time of each request."""
    shared, sent, succeeded = limiter.Limiter(ceiling), [], []

    def call():
        course = attempts.Attempts("m", shared, retries=2, throttle_timeout=90, streamed=False)
        while True:
            yield from course.waits()
            sent.append(clock.now)
            is_admitted = admits(clock.now)
            yield 0.01
            if is_admitted:
                course.take(Delta(message=AssistantMessage("ok")))
                return succeeded.append(course.finish())
            try:
                course.failed(ModelError("Slow down.", status=429, retryable=True, retry_after=retry_after))
            except ModelError:
                return None

    order = itertools.count()
    queue = [(0.0, next(order), call()) for _ in range(calls)]
    while queue:
        clock.now, _, waiting = heapq.heappop(queue)
        if (wait := next(waiting, None)) is not None:
            heapq.heappush(queue, (clock.now + wait + 1e-6, next(order), waiting))
    return len(succeeded), sent


def allowance(count, seconds=1):
    used = Counter()

    def admits(now):
        used[now // seconds] += 1
        return used[now // seconds] <= count

    return admits


@pytest.mark.parametrize("retry_after", [None, 0, 1])
@pytest.mark.parametrize(("calls", "rate"), [(200, 50), (200, 5), (1000, 50)])
def test_a_burst_finishes_near_the_allowed_rate_with_few_wasted_requests(clock, calls, rate, retry_after):
    succeeded, sent = simulate(clock, calls, allowance(rate), retry_after=retry_after)
    assert succeeded == calls
    assert clock.now < 2 * calls / rate + 2
    assert len(sent) < 3.2 * calls


def test_a_limit_by_the_minute_is_waited_out(clock):
    assert simulate(clock, 200, allowance(60, seconds=60))[0] == 200


def test_a_throttle_that_never_clears_ends_the_call(clock):
    succeeded, sent = simulate(clock, 1, lambda now: False)
    assert succeeded == 0
    assert 75 < sent[-1] < 120


def test_a_stated_rate_is_never_exceeded(clock):
    succeeded, sent = simulate(clock, 200, allowance(50), ceiling=49)
    assert (succeeded, len(sent)) == (200, 200)


def test_the_limit_is_lifted_after_a_calm_minute(clock):
    shared = limiter.Limiter()
    shared.throttled(None)
    clock.now = 61
    shared.succeeded()
    assert [next(shared.waits(is_retry=False), 0) for _ in range(100)] == [0] * 100


def test_two_hundred_runs_finish_though_each_is_throttled_more_often_than_it_may_retry():
    tries = Counter()

    def answer(request):
        tries[question := request.messages[0]["content"]] += 1
        return Fail(429, "Throttling") if tries[question] <= 2 else question

    async def burst(runtime):
        return await asyncio.gather(*(runtime.arun(str(number)) for number in range(200)))

    with Provider(answer) as provider, pytest.MonkeyPatch.context() as patch:
        patch.setattr(limiter, "SLOWEST_RATE", 2000)
        runs = asyncio.run(burst(Runtime(tool_loop(provider.model(max_retries=1)))))
    assert [int(run.output) for run in runs] == list(range(200))


def test_a_fallback_moves_on_rather_than_wait(provider):
    provider.add(*[Fail(429)] * 9)
    assert Fallback(provider.model(), ScriptedModel(["Here."])).call("Hi").content == "Here."
    assert len(provider.requests) == 3


def test_settings(provider):
    assert provider.model(throttle_timeout=timedelta(minutes=5), timeout=timedelta(minutes=1)).throttle_timeout == 300
    for name in ("requests_per_second", "throttle_timeout", "context_window", "prices"):
        with pytest.raises(ModelError, match=f"{name} .*got -1"):
            provider.model(**{name: -1})
