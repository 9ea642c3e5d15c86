"""The one rule by which nodes and callbacks take the state and the Context."""

from functools import partial
from typing import Annotated, Optional

import pytest

from stepgraph import END, START, AgentState, Context, GraphError, Guard, Runtime, StateGraph, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel
from tests.loop.kit import add

Handle = Context


class RequestContext(AgentState, total=False):
    user: str


def kinds(*values):
    return " ".join("ctx" if isinstance(value, Context) else type(value).__name__ for value in values)


def state_with_context_in_its_name(call, request: RequestContext):
    return kinds(request["messages"])


def annotation_outranks_name(call, context: RequestContext):
    return kinds(context["messages"])


def by_alias(call, handle: Handle):
    return kinds(handle)


def postponed(call, handle: "Handle | None" = None):
    return kinds(handle)


def only_for_type_checkers(call, handle: "Context[Undefined]"):  # noqa: F821
    return kinds(handle)


def optional(call, handle: Optional[Annotated[Context, "note"]] = None):  # noqa: UP045
    return kinds(handle)


def by_keyword(call, limit=5, *, ctx, state):
    return kinds(limit, ctx, state["tally"].rounds)


@pytest.mark.parametrize(
    ("check", "got"),
    [
        (state_with_context_in_its_name, "list"),
        (annotation_outranks_name, "list"),
        (by_alias, "ctx"),
        (postponed, "ctx"),
        (partial(postponed), "ctx"),
        (only_for_type_checkers, "ctx"),
        (optional, "ctx"),
        (by_keyword, "int ctx int"),
        (lambda call, state, ctx: kinds(state["user"], ctx), "str ctx"),
        (lambda call, ctx, state: kinds(ctx, state["user"]), "ctx str"),
        (lambda call, limit=5: kinds(limit), "int"),
    ],
)
def test_a_parameter_gets_what_it_declares(check, got):
    graph = tool_loop(ScriptedModel([ToolCall("add", {"a": 1}), "Done."]), [add], state=RequestContext)
    run = Runtime(graph.insert_before("tools", "guard", Guard(check))).run({"messages": "Go", "user": "u"})
    assert run.state["messages"][2].content.replace("FrozenList", "list") == got


def defaulted(state, request: RequestContext = None):
    return {"user": kinds(request)}


@pytest.mark.parametrize(
    ("node", "got"),
    [
        (lambda ctx: {"user": ctx.deps}, "deps"),
        (lambda s, c: {"user": c.deps}, "deps"),
        (lambda state, *, ctx: {"user": ctx.deps}, "deps"),
        (lambda context: {"user": context["user"] * 2}, "uu"),
        (defaulted, "NoneType"),
    ],
)
def test_nodes_follow_the_same_rule(node, got):
    graph = StateGraph(RequestContext).add_node("node", node).add_edge(START, "node").add_edge("node", END)
    assert Runtime(graph).run({"user": "u"}, deps="deps").state["user"] == got


def misnamed(call, ctx: int): ...
async def later(state): ...


def one_node(**options):
    return StateGraph(RequestContext).add_node("node", lambda state: None, **options)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: tool_loop(ScriptedModel([]), system=lambda a, b, c: ""), r"system must take \(state\) or"),
        (lambda: tool_loop(ScriptedModel([]), options=lambda: None), "options must take"),
        (lambda: tool_loop(ScriptedModel([]), offer=lambda state, *, user: []), "offer must take"),
        (lambda: tool_loop(ScriptedModel([]), system=later), "system must be a plain function"),
        (lambda: tool_loop(ScriptedModel([]), wrap_tool=lambda call: 1), r"\(call, run\)"),
        (lambda: tool_loop(lambda a, b, c: None), "picks the model must take"),
        (lambda: Guard(lambda ctx, call: None), "Move it to the end"),
        (lambda: Guard(misnamed), "Annotate it Context, or rename it"),
        (lambda: one_node().add_node("other", lambda item, state: None), "read ctx.state"),
        (lambda: one_node(each=lambda state, ctx: []), r"each must be a plain function of \(state\)"),
        (lambda: one_node(repeatable=False, on_doubt=lambda item: None), r"\(item, answer\)"),
        (lambda: one_node().add_conditional_edges("node", lambda ctx: END, [END]), "only nodes and tools have"),
    ],
)
def test_a_wrong_signature_is_refused_when_the_graph_is_built(build, words):
    with pytest.raises(GraphError, match=words):
        build()


def test_one_graph_serves_tenants_with_their_own_model_prompt_options_and_tools(way):
    models = {"small": ScriptedModel(["From small."]), "large": ScriptedModel(["From large."])}
    graph = tool_loop(
        lambda ctx: models[ctx.deps],
        [add],
        system=lambda state, ctx: f"{ctx.deps} {len(state['messages'])}",
        options=lambda ctx: {"max_tokens": len(ctx.deps)},
        offer=lambda ctx: [add] if ctx.deps == "large" else [],
    )
    for tenant, tools in (("small", []), ("large", ["add"])):
        assert way.runtime(graph).run("Hi", deps=tenant).output == f"From {tenant}."
        (request,) = models[tenant].requests
        assert (request.messages[0].content, request.options) == (f"{tenant} 1", {"max_tokens": 5})
        assert [tool.name for tool in request.tools] == tools


def test_a_misspelt_keyword_suggests_the_right_one():
    with pytest.raises(TypeError, match=r"tool_loop\(\) has no option 'max_round'. Did you mean 'max_rounds'"):
        tool_loop(ScriptedModel([]), max_round=3)
