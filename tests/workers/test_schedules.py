"""Cron expressions, and what a tick does."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from stepgraph import Archive, Runtime, StateError, StoreError, generate_key
from stepgraph.cli import main
from stepgraph.workers import Client, WorkerError
from stepgraph.workers.cron import next_tick
from stepgraph.workers.scheduler import Scheduler
from tests.workers import app

HOUR, DAY = 3600, 86_400


def ticks(cron, start, count):
    zone = ZoneInfo("Europe/Paris")
    at, found = datetime.fromisoformat(start).timestamp(), []
    for _ in range(count):
        at = next_tick(cron, zone.key, at)
        found.append(f"{datetime.fromtimestamp(at, zone):%d %H:%M:%S%z}".removesuffix("00"))
    return found


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-27T12:00+01:00", ["28 03:00:00+02", "29 02:30:00+02"]),
        ("0,30 2,3 * * *", "2027-03-28T01:00+01:00", ["28 03:00:00+02", "28 03:30:00+02"]),
        ("30 2 * * *", "2027-10-30T12:00+02:00", ["31 02:30:00+02", "01 02:30:00+01"]),
        ("30 2 * * *", "2027-10-31T02:10+01:00", ["01 02:30:00+01"]),
        ("15 30 2 * * *", "2027-10-30T12:00+02:00", ["31 02:30:15+02", "01 02:30:15+01"]),
        ("@hourly", "2027-10-31T01:30+02:00", ["31 02:00:00+02", "31 02:00:00+01", "31 03:00:00+01"]),
        ("*/20 * * * * *", "2027-01-01T00:00:20+01:00", ["01 00:00:40+01", "01 00:01:00+01"]),
        (" 0  9 * * mon-fri\n", "2027-01-01T09:00+01:00", ["04 09:00:00+01"]),
    ],
)
def test_a_time_of_day_ticks_once_also_when_the_clocks_change(cron, start, expected):
    assert ticks(cron, start, len(expected)) == expected


@pytest.fixture
def runtime(tmp_path):
    with Runtime(app.graph, tmp_path / "runs.db") as runtime:
        yield runtime


@pytest.fixture
def skip_ahead(monkeypatch):
    now = [datetime.fromisoformat("2027-01-04T08:00Z").timestamp()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds)


def tick(runtime):
    """Do what a worker does when it starts, and return all the threads."""
    Scheduler(runtime, "stepgraph").start_due()
    return sorted(info.thread for info in runtime.threads())


def test_a_tick_starts_one_thread_however_many_workers_there_are(runtime, skip_ahead):
    Client(runtime).schedule("news", "0 10 * * *", "a", timezone="Europe/Paris")
    assert tick(runtime) == []
    skip_ahead(HOUR)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(tick, [runtime] * 6))
    (info,) = runtime.threads()
    assert (info.thread, info.queue, info.inbox) == ("news-20270104T090000Z", "stepgraph", [])
    assert len(runtime.get(info.thread).state["messages"]) == 1


def test_after_downtime_it_runs_once_although_the_application_sets_it_again(runtime, skip_ahead):
    client = Client(runtime)
    client.schedule("news", "0 9 * * *", "a")
    skip_ahead(5 * DAY)
    client.schedule("news", "0 9 * * *", "b")
    (thread,) = tick(runtime)
    assert runtime.get(thread).state["messages"][0].content == "b"
    assert (client.schedules()[0].due, tick(runtime)) == (time.time() + HOUR, [thread])
    assert client.schedule("news", "30 8 * * *", "b").due == time.time() + HOUR / 2


def test_a_worker_that_dies_half_way_through_a_tick_loses_and_repeats_none(runtime, skip_ahead, monkeypatch):
    def die(*_):
        raise StoreError("Dead.")

    Client(runtime).schedule("news", "0 9 * * *", "a")
    skip_ahead(HOUR)
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(runtime.store, "swap", die)
        tick(runtime)
    skip_ahead(3 * DAY)
    assert tick(runtime) == ["news-20270104T090000Z", "news-20270105T090000Z"]
    assert [info.inbox for info in runtime.threads()] == [[], []]


def test_input_that_a_new_graph_refuses_is_reported_and_the_schedule_goes_on(runtime, skip_ahead):
    from examples.orders import graph

    Client(runtime).schedule("news", "0 9 * * *", "a")
    skip_ahead(HOUR)
    assert tick(runtime.replace(graph=graph)) == []
    (schedule,) = Client(runtime).schedules()
    assert ("messages" in schedule.error, schedule.due) == (True, time.time() + DAY)


def test_a_queue_keeps_only_its_own_schedules(runtime, skip_ahead):
    Client(runtime, queue="other").schedule("news", "* * * * *", "a")
    skip_ahead(HOUR)
    assert tick(runtime) == Client(runtime).schedules() == []
    with pytest.raises(WorkerError, match="belongs to the queue 'other'"):
        Client(runtime).schedule("news", "* * * * *", "a")
    with pytest.raises(WorkerError, match="Did you mean 'news'"):
        Client(runtime).unschedule("new")


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ({"cron": "daily"}, "Wrong number of fields"),
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": 5}, "cron must be text"),
        ({"timezone": "Europe/Pari"}, "Did you mean 'Europe/Paris'"),
        ({"timezone": "../x"}, "There is no timezone"),
        ({"input": {"mesages": []}}, "mesages"),
        ({"name": "n" * 201}, "at most 200"),
    ],
)
def test_a_wrong_schedule_is_refused(runtime, wrong, complaint):
    with pytest.raises((WorkerError, StateError), match=complaint):
        Client(runtime).schedule(**{"name": "news", "cron": "@daily", "input": "a", **wrong})
    assert Client(runtime).schedules() == []


def test_encryption_export_and_erasure_cover_schedules(tmp_path):
    key = generate_key()
    with Runtime(app.graph, tmp_path / "a.db", key=key) as old, Runtime(app.graph, tmp_path / "b.db", key=key) as new:
        schedules = [Client(old).schedule(user, "@daily", "secret", metadata={"user": user}) for user in ("ann", "bo")]
        old.export_threads(tmp_path / "all.jsonl")
        new.import_threads(tmp_path / "all.jsonl")
        assert Client(new).schedules() == schedules
        Archive(new.store).erase(metadata={"user": "ann"})
        assert Client(new).schedules() == schedules[1:]
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_the_commands_add_list_and_remove(tmp_path, capsys):
    def cli(*words, code=0):
        assert main([*words, "--store", str(tmp_path / "runs.db")]) == code
        return "".join(capsys.readouterr())

    assert "next thread of news" in cli("schedule", "tests.workers.app:graph", "news", "0 9 * * *", "a", "--queue=q")
    (listed,) = json.loads(cli("schedules", "--json"))
    assert (listed["name"], listed["queue"], listed["timezone"]) == ("news", "q", "UTC")
    assert "0 9 * * *" in cli("schedules")
    assert "Removed" in cli("unschedule", "news")
    assert "No schedules." in cli("schedules")
