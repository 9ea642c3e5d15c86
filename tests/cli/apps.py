"""The applications that the commands are tried on."""

import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TypedDict

from stepgraph import (
    END,
    START,
    Approval,
    Ask,
    ChatModel,
    Delta,
    OutcomeUnknownError,
    Runtime,
    StateGraph,
    ToolCall,
    tool_loop,
)
from stepgraph.testing import ScriptedModel

HOSTILE = "[bold]x[/red] \x1b[2J\x1b]0;title\x07\x9b31m\u202e\rend"


def pay(amount: int, note: str = "") -> str:
    """Pay. The first payment of 13 loses its reply, and the first of 99 hangs."""
    with Path("ledger").open("a+") as ledger:
        first = ledger.tell() == 0
        print(amount, file=ledger)
    if amount == 13 and first:
        raise OutcomeUnknownError("The connection was lost.")
    while amount == 99 and first:
        time.sleep(0.01)
    return f"paid {amount}{note}"


def payer(messages):
    """Pays each amount that the user names, then repeats the results."""
    begin = max(at for at, message in enumerate(messages) if message.role == "user")
    if results := [message.content for message in messages[begin:] if message.role == "tool"]:
        return " | ".join(results)
    return [ToolCall("pay", {"amount": int(word)}) for word in messages[-1].content.split() if word.isdigit()] or "hi"


gated = tool_loop(ScriptedModel(payer), [pay], approve=[pay])
by_two = tool_loop(ScriptedModel(payer), [pay], approve=Approval(role="manager", quorum=2))
ungated = tool_loop(ScriptedModel(payer), [pay])


def own_runtime():
    return Runtime(gated, "own.db")


def in_memory():
    return Runtime(gated)


def chain(kind, *nodes, **fields):
    graph = StateGraph(kind, **fields)
    for node in nodes:
        graph.add_node(node.__name__, node)
    names = [node.__name__ for node in nodes]
    for source, target in zip([START, *names], [*names, END], strict=True):
        graph.add_edge(source, target)
    return graph


class Form(TypedDict, total=False):
    postcode: str
    age: int
    agreed: bool
    signed: bool


def postcode(state):
    return Ask("Postcode?", into="postcode")


def age(state):
    return Ask("Age?", into="age")


def agreed(state):
    return Ask("Agreed?", into="agreed")


def signed(state):
    return Ask({"contract": "A"}, into="signed", kind="approval")


form = chain(Form, postcode, age, agreed, signed)
side_by_side = chain(Form, postcode).add_node("age", age).add_edge(START, "age").add_edge("age", END)


@dataclass
class Count:
    n: int = 0
    price: Decimal = Decimal(0)
    city: str = ""


def double(state, ctx):
    print("noise from a node")
    ctx.emit({"doubling": state.n})
    return {"n": state.n * 2}


def add(state, ctx):
    if Path("broken").exists():
        raise ValueError(HOSTILE)
    return {"n": state.n + (ctx.deps or 1)}


def ten():
    return 10


counter = chain(Count, double, add, input="n", output="n")
shorter = chain(Count, double, input="n", output="n")


class Letters(ChatModel):
    """Streams a character at a time, so that every escape sequence is split."""

    def reply(self, request):
        if request.messages[-1].role == "user":
            yield from (Delta(reasoning=letter) for letter in HOSTILE)
            yield Delta(message=ScriptedModel([ToolCall("pay", {"amount": 1, "note": HOSTILE})]).call("pay"))
        else:
            yield from map(Delta, HOSTILE)


hostile = tool_loop(Letters("letters"), [pay], approve=[pay])
