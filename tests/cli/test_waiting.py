"""Signals, timers, queued input, undo, roles and spending, from the command line."""

import pytest

from stepgraph import Runtime

APP = """
from pathlib import Path
from typing import TypedDict
from stepgraph import END, START, Ask, Node, PauseError, Sleep, StateGraph, StillOpen, Usage, WaitFor

class Order(TypedDict, total=False):
    text: str
    postcode: str

def line(*nodes, **options):
    graph, last = StateGraph(Order, input="text"), START
    for at, node in enumerate(nodes):
        graph.add_node(f"n{at}", node, **options).add_edge(last, last := f"n{at}")
    return graph.add_edge(last, END)

def write(word):
    def node(state):
        with Path("ledger").open("a") as ledger:
            print(word, file=ledger)
    return node

def release(state):
    if Path("closed").exists():
        raise RuntimeError("The hotel is closed.")
    write("released")(state)

def spend(state, ctx):
    ctx.record_usage(Usage(1200, 80, cached_tokens=1000), 0.00123)

class TwoManagers(Node):
    def call(self, state, ctx):
        return Ask("Ship it?")

    def on_answer(self, item, question, answer, ctx):
        answering = ctx.answering
        if "manager" not in answering.roles:
            raise PauseError("It takes a manager.")
        return None if answering.pause.details else StillOpen({"approved": [answering.by]})

parcel = line(lambda state: Ask("Ready?", into="text"), lambda state: WaitFor("address", into="postcode"))
nap = line(spend, lambda state: Sleep(3600))
trip = line(write("booked"), undo=release)
shipping = line(TwoManagers())
"""


@pytest.fixture(autouse=True)
def app(folder):
    (folder / "orders.py").write_text(APP)


def test_a_signal_is_asked_of_nobody_and_takes_the_type_of_its_field(cli):
    waiting = cli("run", "orders.py:parcel", "go", "--thread", "t", "--ask", typed="yes\n")
    assert waiting.code == 3 and "stepgraph signal orders.py:parcel t address VALUE" in waiting.err
    assert "Did you mean 'address'?" in cli("signal", "orders.py:parcel", "t", "adress").err
    sent = cli("signal", "orders.py:parcel", "t", "address", "10115")
    assert sent.code == 0 and "stepgraph resume orders.py:parcel t" in sent.err
    assert cli("resume", "orders.py:parcel", "t", "--json", "--state").json["state"]["postcode"] == "10115"
    assert 'got the signal "address": "10115"' in cli("show", "t").out
    cli("signal", "orders.py:parcel", "nobody", "address").refuses("nobody")


def test_an_early_signal_and_queued_input_are_listed_until_they_are_used(cli, pause):
    question = pause("orders.py:parcel", "go")
    for _ in range(2):
        cli("signal", "orders.py:parcel", "t", "address", "N1 9GU", "--request-id", "once")
    import orders

    with Runtime(orders.parcel, "stepgraph.db") as runtime:
        runtime.accept("next \x1b[2J", thread="t", if_busy="queue")
    for listing in (cli("threads").out, cli("show", "t").out):
        assert listing.count('signal "address": "N1 9GU"') == 1 and "queued input" in listing and "\x1b" not in listing
    assert [item["kind"] for item in cli("threads", "--json").json[0]["inbox"]] == ["signal", "queue"]
    finished = cli("resume", "orders.py:parcel", "t", "--answer", f"{question}=yes")
    assert finished.code == 0 and "Queued input has become the next turn" in finished.err
    assert cli("show", "t", "--json").json["inbox"] == []


def test_cancel_keeps_queued_input_unless_told(cli, pause):
    pause("orders.py:parcel", "go")
    import orders

    with Runtime(orders.parcel, "stepgraph.db") as runtime:
        for text in ("second", "third"):
            runtime.accept(text, thread="t", if_busy="queue")
    assert "Queued input" in cli("cancel", "orders.py:parcel", "t").err
    assert cli("cancel", "orders.py:parcel", "t", "--drop-queued").err == ""
    assert [(each["status"], each["inbox"]) for each in cli("threads", "--json").json] == [("cancelled", [])]


def test_a_timer_shows_when_it_is_due_and_a_thread_what_it_has_spent(cli):
    asleep = cli("run", "orders.py:nap", "go", "--thread", "t", "--ask")
    assert asleep.code == 3 and "Sleeping" in asleep.err
    due = asleep.err.partition(", until ")[2].splitlines()[0]
    heading, row = cli("threads", "--usage").out.splitlines()
    assert heading.split() == ["THREAD", "STATUS", "CHANGED", "DUE", "TOKENS", "COST", "NOTE"]
    assert all(part in row for part in (due, "1,280", "0.00123", "timer"))
    shown = cli("show", "t").out
    assert all(part in shown for part in (f"Due       {due}", "1,200 in (1,000 cached), 80 out", "Cost      0.00123"))
    assert cli("show", "t", "--at", 1, "--json").json["cost"] == cli("show", "t", "--json").json["cost"] == 0.00123


def test_undo_runs_once_and_goes_on_after_a_failure(cli, folder, paid):
    cli("run", "orders.py:trip", "go", "--thread", "t")
    (folder / "closed").touch()
    failed = cli("undo", "orders.py:trip", "t")
    assert failed.code == 1 and "The hotel is closed." in failed.err
    (folder / "closed").unlink()
    for _ in range(2):
        undone = cli("undo", "orders.py:trip", "t")
        assert undone.code == 0 and "Thread t is cancelled." in undone.err
    assert paid() == ["booked", "released"] and "undo -> END" in cli("show", "t").out


def test_roles_reach_the_gate_and_one_person_is_asked_once(cli, pause):
    asked = pause("orders.py:shipping", "go")
    cli("resume", "orders.py:shipping", "t", "--answer", f"{asked}=yes").refuses("It takes a manager.")
    first = cli("resume", "orders.py:shipping", "t", "--ask", "--by", "first", "--role", "manager", typed="yes\nyes\n")
    assert first.code == 3 and first.err.count("Ship it?") == 1
    assert 'approved: ["first"]' in cli("pauses").out
    assert cli("resume", "orders.py:shipping", "t", "--answer", f"{asked}=yes", "--role", "manager").code == 0
