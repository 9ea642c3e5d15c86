"""A gated tool gets only what its gates were shown, and a child graph is no way round a gate."""

from dataclasses import InitVar, dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, SecretStr

from stepgraph import (
    END,
    START,
    AgentState,
    Approval,
    Approve,
    GraphError,
    Guard,
    Migration,
    Runtime,
    StateGraph,
    ToolCall,
    agent_tool,
    allow_only,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.gates.desk import results
from tests.support.ways import Way


def paying(function, arguments, **options):
    model = ScriptedModel(lambda messages: ToolCall("pay", arguments) if messages[-1].role == "user" else "Done.")
    return tool_loop(model, [tool(function, name="pay")], **options)


class Order(BaseModel):
    amount: int


class OrderWithCurrency(Order):
    currency: str = "USD"


def flat(amount: int): ...
def nested(order: Order): ...
def flat_with_more(amount: int, close: bool = True):
    return {"amount": amount, "close": close}


def flat_with_factory(amount: int, ticket: str = Field(default_factory=lambda: uuid4().hex)):
    return {"amount": amount, "ticket": ticket}


def nested_with_more(order: OrderWithCurrency):
    return {"order": order.model_dump()}


DEPLOYS = [
    (flat, flat_with_more, {"amount": 8}),
    (flat, flat_with_factory, {"amount": 8}),
    (nested, nested_with_more, {"order": {"amount": 8}}),
]


@pytest.mark.parametrize(("before", "after", "arguments"), DEPLOYS)
def test_a_default_that_a_deploy_adds_is_asked_about_again(stored_way, before, after, arguments):
    run = stored_way.runtime(paying(before, arguments, approve=["pay"])).run("Go", thread="t")
    deployed = stored_way.runtime(paying(tool(after, return_direct=True), arguments, approve=["pay"]))
    again = deployed.answer(run, Approve())
    assert (again.status, results(again)) == ("paused", [])
    assert again.pauses[0].value.arguments != arguments
    assert deployed.answer(again, Approve()).output == again.pauses[0].value.arguments


@pytest.mark.parametrize(("before", "after", "arguments"), DEPLOYS)
def test_a_call_does_not_run_if_its_tool_changes_after_the_last_gate(stored_way, before, after, arguments):
    def guarded(function):
        return paying(function, arguments).insert_before("tools", "guard", Guard(lambda call: None))

    stored_way.runtime(guarded(before), pause_before=["tools"]).run("Go", thread="t")
    (result,) = results(stored_way.runtime(guarded(after)).resume("t"))
    assert result.startswith("!This call was not run: the tool would get other arguments")


@pytest.fixture
def stored_way(tmp_path):
    way = Way("blocking", "sqlite", tmp_path)
    yield way
    way.close()


def test_gates_see_the_defaults_of_arguments_that_a_node_has_set():
    def rewrite(state):
        return {"calls": {key: each.with_arguments({"amount": 1}) for key, each in state["calls"].items()}}

    graph = paying(tool(flat_with_more, return_direct=True), {"amount": 8, "close": False}, approve=["pay"])
    runtime = Runtime(graph.insert_before("approval", "rewrite", rewrite))
    (pause,) = runtime.run("Go", thread="t").pauses
    assert runtime.resume("t", {pause.id: Approve()}).output == pause.value.arguments == {"amount": 1, "close": True}


@dataclass
class Line:
    price: int
    quantity: InitVar[int] = 1
    total: int = field(init=False, default=0)

    def __post_init__(self, quantity):
        self.total = self.price * quantity


@pytest.mark.parametrize(("sent", "quantity"), [({"price": 2, "quantity": 500}, 500), ({"price": 2}, 1)])
def test_an_init_var_is_shown(sent, quantity):
    def buy(line: Line):
        return line.total

    runtime = Runtime(paying(buy, {"line": sent}, approve=["pay"]))
    (pause,) = runtime.run("Go", thread="t").pauses
    assert pause.value.arguments == {"line": {"price": 2, "quantity": quantity}}
    assert results(runtime.resume("t", {pause.id: Approve()})) == [str(2 * quantity)]


def test_a_renamed_gate_does_not_take_the_verdict_of_the_old_one_for_its_own(stored_way):
    def gated(name):
        return paying(flat_with_more, {"amount": 8}).insert_before("tools", name, Approval())

    runtime = stored_way.runtime(gated("approval"), pause_before=["tools"])
    runtime.answer(runtime.run("Go", thread="t"), Approve())
    renamed = stored_way.runtime(gated("review"), migrations=[Migration("rename", nodes={"approval": "review"})])
    assert results(renamed.resume("t")) == ["!This call was not run: 'review' has not allowed it with these arguments."]


def shell(command: str) -> str:
    return "ran"


@wraps(shell)
def logged_shell(command):
    return shell(command)


def loop(*tools, **options):
    return tool_loop(ScriptedModel([]), tools, **options)


def helper(graph, name="helper"):
    return agent_tool(graph, name, "Helps.")


def around(graph):
    return StateGraph(AgentState, input="messages").add_node("in", graph).add_edge(START, "in").add_edge("in", END)


@pytest.mark.parametrize(
    ("graph", "path"),
    [
        (loop(shell, helper(loop(shell)), approve=[shell]), "helper/tools"),
        (loop(shell, helper(loop(tool(shell, name="run"))), approve=[shell]), "helper/tools"),
        (loop(shell, helper(loop(tool(logged_shell, name="run"))), approve=[shell]), "helper/tools"),
        (loop(shell, tool(helper(loop(shell)), name="other"), approve=[shell]), "helper/tools"),
        (loop(shell, helper(around(loop(helper(loop(shell), "deep")))), approve=[shell]), "helper/in/deep/tools"),
        (loop(shell, approve=[shell]).insert_before("model", "prepare", loop(shell)), "prepare/tools"),
        (loop(shell, helper(loop(shell))).insert_before("tools", "only", allow_only(["helper"])), "helper/tools"),
        (
            loop(shell, helper(loop(shell).insert_before("tools", "log", Guard(print))), approve=[shell]),
            "helper/tools",
        ),
    ],
)
def test_a_tool_that_the_parent_gates_cannot_run_ungated_in_a_child(graph, path):
    with pytest.raises(GraphError, match=rf"'{path}' runs it with no such gate\. Give that loop .*ungated=\["):
        Runtime(graph)


@pytest.mark.parametrize(
    "graph",
    [
        loop(shell, helper(loop(shell, approve=[shell])), approve=[shell]),
        loop(shell, helper(loop(shell, ungated=[shell])), approve=[shell]),
        loop(shell, helper(loop(shell)), approve=["helper"]),
        loop(shell, helper(loop(shell))).insert_before("tools", "only", allow_only([shell])),
    ],
)
def test_a_child_may_gate_the_tool_itself_or_say_that_it_does_not(graph):
    assert "helper" in Runtime(graph).graph.nodes["tools"].graphs


class Colour(Enum):
    RED = "red"


class Login(BaseModel):
    user: str = Field(alias="userName")
    password: SecretStr
    token: SecretStr = SecretStr("built in")
    made: datetime = Field(default_factory=datetime.now)


@pytest.mark.parametrize(
    ("hint", "default", "sent"),
    [
        (set[int], None, [2, 1]),
        (tuple[int, Decimal], None, [1, "1.50"]),
        (dict[int, Colour], None, {"1": "red"}),
        (datetime, None, "2030-01-02T03:04:05+02:00"),
        (Path | None, None, "a/b"),
        (HttpUrl, None, "http://127.0.0.1"),
        (bytes, None, "abc"),
        (float, None, 3),
        (Annotated[int, AfterValidator(lambda euros: euros * 100)], None, "3"),
        (SecretStr, None, "secret"),
        (list[Login], None, [{"userName": "u", "password": "p"}]),
        (list[Line], None, [{"price": 2, "quantity": "3"}]),
        (float, float("inf"), None),
        (float, float("nan"), None),
        (SecretStr, SecretStr("built in"), None),
        (Line, Line(1, 2), None),
        (object, object(), None),
    ],
)
def test_an_unchanged_tool_is_asked_about_once_whatever_its_types(stored_way, hint, default, sent):
    def pay(value=default):
        return "ran"

    pay.__annotations__["value"] = hint
    graph = paying(pay, {} if sent is None else {"value": sent}, approve=["pay"])
    run = stored_way.runtime(graph).run("Go")
    assert results(stored_way.runtime(graph).answer(run, Approve())) == ["ran"]
