"""Small graphs, an outside world that counts effects, and a store that can be made to fail."""

import copy
import operator
import subprocess
import sys
import textwrap
import threading
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, TypedDict

from stepgraph import END, START, Context, SQLiteStore, StateGraph, StoreError, ToolCall, tool, tool_loop
from stepgraph.stores.base import Commit, Lease
from stepgraph.testing import ScriptedModel

ROOT = Path(__file__).parents[2]
PATIENCE = 60


class Log(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    value: Any


def line(*nodes, state=Log, **options):
    """A chain. A node is a name, which logs itself, or a pair of a name and a function. `options` are by name."""
    graph = StateGraph(state)
    pairs = [(node, lambda _, name=node: {"log": [name]}) if isinstance(node, str) else node for node in nodes]
    for name, function in pairs:
        graph.add_node(name, function, **options.get(name, {}))
    for source, target in pairwise([START, *(name for name, _ in pairs), END]):
        graph.add_edge(source, target)
    return graph


def rounds(*replies):
    """A model whose reply depends only on how many it has given in this turn, so that any process can go on."""

    def reply(messages):
        start = max(at for at, message in enumerate(messages) if message.role == "user")
        return replies[sum(message.role == "assistant" for message in messages[start:])]

    return ScriptedModel(reply)


def pay_call(amount):
    return ToolCall("pay", {"amount": amount})


def results(run):
    return [message.content for message in run.state["messages"] if message.role == "tool"]


def answer_all(runtime, run, answer):
    return runtime.resume(run.thread, {pause.id: answer for pause in run.pauses})


class Bank:
    """`then(amount)` runs after each payment, inside the tool."""

    def __init__(self, then=lambda amount: None):
        self.paid, self.keys, self.then = [], [], then

    def pay(self, amount: int, ctx: Context) -> str:
        self.paid.append(amount)
        self.keys.append(ctx.key)
        self.then(amount)
        return f"paid {amount}"

    def loop(self, *amounts, approve=(), **options):
        """One round that pays these amounts, then "Done."."""
        return tool_loop(rounds(list(map(pay_call, amounts)), "Done."), [tool(self.pay, **options)], approve=approve)


class Hold:
    """Call it to hang until `release()`."""

    def __init__(self):
        self._reached, self._released = threading.Event(), threading.Event()
        self.release = self._released.set

    def __call__(self, *_):
        self._reached.set()
        assert self._released.wait(PATIENCE)

    def reached(self):
        assert self._reached.wait(PATIENCE)


class Mortal:
    """One process's view of the test's store. After `die()`, none of its writes arrive and its threads are free.

    `before` and `after` are called round each write, with its number.
    """

    def __init__(self, way):
        self.store = copy.copy(way.store) if way.kind == "memory" else SQLiteStore(way.store, durability="process")
        self.writes, self.is_dead = 0, False
        self.before = self.after = lambda number: None
        self.lock = threading.RLock()
        self._leases, self._commit = [], self.store.commit
        for name in ("claim", "commit", "append", "put"):
            setattr(self.store, name, self._watched(getattr(self.store, name)))

    def _watched(self, write):
        def watched(*arguments):
            with self.lock:
                number, self.writes = self.writes, self.writes + 1
                self.before(number)
                self._check()
                result = write(*arguments)
                self._leases += [each for each in result or () if isinstance(each, Lease)]
                self.after(number)
                self._check()
                return result

        return watched

    def _check(self):
        if self.is_dead:
            raise StoreError("The process is dead.")

    def die(self, *_):
        with self.lock:
            self.is_dead = True
            self._commit([Commit(lease, release=True) for lease in self._leases])


def python(code, *arguments):
    """Start a script that has this module's names and stepgraph's, with pipes to talk to it."""
    script = f"import os, sys\nfrom stepgraph import *\nfrom {__name__} import *\n{textwrap.dedent(code)}"
    command = [sys.executable, "-u", "-c", script, *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)


def output_of(process, status=0):
    try:
        out, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert (process.returncode, errors) == (status, "")
    return out.split()
