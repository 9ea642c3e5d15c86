"""What the workers run. Each word of a message is one round, and files in the folder LEDGER are the outside world."""

import os
import signal
import time
from pathlib import Path

from benchmarks.crashes import Ledger
from stepgraph import Approval, Context, Sleep, ToolCall, WaitFor, tool, tool_loop
from stepgraph.testing import ScriptedModel
from tests.support.servers import until


def make_deps():
    return Path(os.environ["LEDGER"])


def note(word: str, ctx: Context) -> str:
    Ledger(ctx.deps, ctx.thread).write("did", word, os.getpid())
    return word


def hold(word: str, ctx: Context) -> str:
    note(word, ctx)
    until((ctx.deps / f"{ctx.thread}.go").exists)
    return word


def pay(word: str, ctx: Context) -> str:
    return note(word, ctx)


def hurry(word: str, ctx: Context) -> str:
    return note(word, ctx)


def remember(word: str, ctx: Context) -> str:
    ctx.memory.put("visits", "count", count := ctx.memory.get("visits", "count", 0) + 1)
    return str(count)


def hook(word: str) -> str:
    return WaitFor("hook")


def nap(word: str) -> str:
    return Sleep(0.05)


def release(word: str, ctx: Context) -> None:
    note("release", ctx)


@tool(undo=release)
def book(word: str, ctx: Context) -> str:
    return note(word, ctx)


@tool(idempotent=True)
def die(word: str, ctx: Context) -> str:
    note(word, ctx)
    if not (ctx.deps / "die.go").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return word


@tool(idempotent=True)
def dawdle(word: str, ctx: Context) -> str:
    """Slow enough to be under way whenever `die` is."""
    time.sleep(0.4)
    return word


TOOLS = {each.__name__: each for each in (note, hold, pay, hurry, remember, hook, nap)}
TOOLS |= {each.name: each for each in (book, die, dawdle)}


def reply(messages):
    start = max(at for at, message in enumerate(messages) if message.role == "user")
    words = messages[start].content.split()
    done = sum(message.role == "assistant" for message in messages[start:])
    if done == len(words):
        return f"Did {messages[start].content}."
    word = words[done]
    if word.startswith("break") and not (make_deps() / f"{word}.go").exists():
        Ledger(make_deps(), word).write("did", "raise", os.getpid())
        raise RuntimeError("The secret model broke.")
    if word == "both":
        return [ToolCall("pay", {"word": "left"}), ToolCall("pay", {"word": "right"})]
    return ToolCall(word if word in TOOLS else "note", {"word": word})


graph = tool_loop(ScriptedModel(reply), list(TOOLS.values()), approve=["pay"], max_rounds=100)
graph.insert_before("approval", "deadline", Approval(["hurry"], timeout=0.1))
