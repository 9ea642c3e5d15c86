"""A crash before and after every write to the store, and real kills."""

import itertools
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest

from stepgraph import (
    END,
    START,
    Approve,
    Ask,
    Context,
    Edit,
    Guard,
    Reject,
    Respond,
    RunAgain,
    Runtime,
    Send,
    StateGraph,
    StoreError,
    ToolCall,
    agent_tool,
    tool,
    tool_loop,
)
from tests.durability.support import ROOT, Log, Mortal, line, rounds
from tests.support.ways import Driven

FAULTS = ("repeated effects", "lost steps", "lost messages")


class World:
    """What has happened outside the store. A process that is dead does nothing more to it."""

    def __init__(self):
        self.effects, self.keys = Counter(), {}

    def hands(self, life):
        def act(name, key=None):
            with life.lock:
                if not life.is_dead and (key is None or self.keys.get(name) != key):
                    self.effects[name] += 1
                    self.keys[name] = key
            return name

        return act


def call(tool_name, name):
    # The ids are fixed so that whole states can be compared.
    return ToolCall(tool_name, {"request" if tool_name == "clerk" else "name": name}, id=name)


def agents(act):
    """Parallel calls, a guard, approvals, an idempotent tool, a failing one, and an agent with a gate of its own."""

    def pay(name: str) -> str:
        return act(name)

    @tool(idempotent=True)
    async def book(name: str, ctx: Context) -> str:
        return act(name, ctx.key)

    @tool(idempotent=True)
    def fail(name: str) -> str:
        raise ValueError(name)

    clerk = tool_loop(rounds([call("pay", "inner")], "Paid."), [pay], approve=["pay"])
    first = [call("pay", "a"), call("pay", "edit"), call("book", "b"), call("pay", "reject"), call("pay", "guarded")]
    model = rounds(first, [call("clerk", "c"), call("fail", "f")], "Done.")
    graph = tool_loop(model, [pay, book, fail, agent_tool(clerk, "clerk", "Pays.")], approve=["pay"])
    return graph.insert_before("approval", "guard", Guard(lambda it: "No." if it.id == "guarded" else None))


def branches(act):
    """Sends, items, a question, an error edge and two levels of children, in branches that meet."""
    once = {"repeatable": False, "on_doubt": lambda item, _: {"log": [item]}}
    ask = ("ask", lambda _: Ask("Sure?", into="value"))
    each = ("each", lambda item: {"log": [act(item)]})
    child = line("in", ("inner", line(ask, each, each={"each": lambda _: ["x", "y"], **once})))
    graph = StateGraph(Log).add_node("child", child).add_node("sent", lambda item: {"log": [act(item)]}, **once)
    graph.add_node("keyed", lambda _, ctx: {"log": [act("keyed", ctx.key)]}).add_edge("sent", "keyed")
    graph.add_node("bad", lambda _: 1 / 0, on_error="sorry").add_edge("bad", END)
    graph.add_node("sorry", lambda _, ctx: {"log": [str(ctx.error)]}).add_node("meet", lambda _: {"log": ["meet"]})
    routes = ["child", "bad", Send("sent", "p"), Send("sent", "q")]
    graph.add_conditional_edges(START, lambda _: routes, ["child", "bad", "sent"])
    return graph.add_edge("child", "meet").add_edge("keyed", "meet").add_edge("sorry", "meet").add_edge("meet", END)


def answer(pause, world):
    if pause.kind == "question":
        return 7
    name = pause.value if isinstance(pause.value, str) else pause.value.arguments["name"]
    if pause.kind == "in_doubt":
        return Respond(name) if world.effects[name] else RunAgain()
    return {"edit": Edit({"name": "edited"}), "reject": Reject()}.get(name, Approve())


def carry_out(runtime, thread, given, world):
    """What a client does, and does again after a crash."""
    run = runtime.run(given, thread=thread, request_id="once")
    while run.status != "completed":
        run = runtime.resume(thread, {pause.id: answer(pause, world) for pause in run.pauses})
    return run


@pytest.mark.parametrize(("build", "given", "effects"), [(agents, "Go", 4), (branches, None, 5)])
def test_a_crash_at_any_write_ends_in_the_same_state_with_no_effect_repeated(way, build, given, effects):
    # Each mode meets both moments, and so does each store.
    moment = "before" if (way.kind == "memory") == (way.mode in ("blocking", "astream")) else "after"

    def live(thread, world, crash=None):
        life = Mortal(way)
        setattr(life, moment, lambda number: number == crash and life.die())
        with suppress(StoreError):
            return carry_out(Driven(Runtime(build(world.hands(life)), life.store), way.mode), thread, given, world)
        assert life.is_dead

    whole = live("whole", wanted := World())
    assert list(wanted.effects.values()) == [1] * effects
    for crash in itertools.count():
        if live(thread := f"crash-{crash}", world := World(), crash):
            break
        run = live(thread, world)
        assert (run.state, run.path, world.effects) == (whole.state, whole.path, wanted.effects), crash
    # How many results share a commit is up to the scheduler. With all that can, `branches` still takes 7 writes.
    assert crash >= 7


def benchmark(*options):
    command = [sys.executable, ROOT / "benchmarks" / "crashes.py", "--seed", "7", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stderr == ""
    counts = (row.split(maxsplit=1) for row in done.stdout.splitlines())
    return done.returncode, {name: int(count) for count, name in counts}


def test_real_kills_and_races_between_two_processes_repeat_and_lose_nothing():
    status, counts = benchmark("--kills", "20", "--races", "24")
    assert (status, counts["kills inside a run"], counts["races"]) == (0, 20, 24)
    assert [counts[name] for name in FAULTS] == [0, 0, 0]


@pytest.mark.parametrize(("kills", "races"), [("3", "0"), ("0", "4")])
def test_the_audit_finds_each_kind_of_fault_in_a_store_that_loses_commits(kills, races):
    status, counts = benchmark("--kills", kills, "--races", races, "--forgetful")
    assert (status, [name for name in FAULTS if not counts[name]]) == (1, [])
