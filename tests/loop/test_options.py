"""Budgets, what the model is offered and told, structured output and summaries."""

import pytest
from pydantic import BaseModel

from stepgraph import (
    END,
    AgentState,
    AssistantMessage,
    ChatModel,
    GraphError,
    Guard,
    ModelError,
    NodeError,
    Overwrite,
    Runtime,
    StateError,
    Summarize,
    ToolCall,
    Usage,
    limit_calls,
    team,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.loop.kit import add, boom, recording, results


class Tireless(ChatModel):
    """Makes two calls, always with the same ids, for as long as it is offered tools."""

    def reply(self, request):
        calls = [ToolCall("note", {"text": "a"}, id="1"), ToolCall("note", {"text": "b"}, id="1")]
        return AssistantMessage("Enough.", tool_calls=calls if request.tools else (), usage=Usage(90, 10))


@pytest.mark.parametrize(
    ("limit", "value", "rounds"),
    [
        ("max_rounds", 3, 3),
        ("max_rounds", 0, 0),
        ("max_tool_calls", 5, 2),
        ("max_total_tokens", 250, 2),
        ("max_repeats", 1, 2),
    ],
)
def test_each_budget_ends_the_turn_with_an_answer_and_its_name(way, limit, value, rounds):
    log = []
    run = way.runtime(tool_loop(Tireless(), [recording(log)], **{limit: value})).run("Go")
    assert (run.output, run.state["finish_reason"], sorted(log)) == ("Enough.", limit, ["a"] * rounds + ["b"] * rounds)
    assert len({message.call_id for message in run.state["messages"] if message.role == "tool"}) == 2 * (rounds + 1)


def test_refused_rounds_count_like_any_other():
    graph = tool_loop(Tireless(), [recording([])], max_rounds=3).insert_before("tools", "no", Guard(lambda _: "No."))
    run = Runtime(graph).run("Go")
    assert (run.path.count("tools"), run.state["finish_reason"]) == (3, "max_rounds")


def test_should_run_can_end_the_turn_without_running_anything(way):
    log = []
    graph = tool_loop(Tireless(), [recording(log)], should_run=lambda reply, state: len(state["messages"]) < 3)
    run = way.runtime(graph).run("Go")
    assert (sorted(log), run.state["finish_reason"]) == (["a", "b"], "not_run")
    assert [is_error for _, is_error in results(run)] == [False, False, True, True]


class Session(AgentState, total=False):
    admin: bool


def test_the_prompt_the_options_and_the_tools_can_depend_on_the_state():
    model = ScriptedModel([ToolCall("boom"), "No."])
    graph = tool_loop(
        model,
        [add, boom],
        state=Session,
        system=lambda state: f"Admin: {state['admin']}",
        options=lambda state: {"temperature": len(state["messages"]) / 10},
        offer=lambda state: [add, "boom"] if state["admin"] else [add],
    )
    run = Runtime(graph).run({"messages": ["Go"], "admin": False})
    assert [(r.messages[0].content, r.options, [t.name for t in r.tools]) for r in model.requests] == [
        ("Admin: False", {"temperature": 0.1}, ["add"]),
        ("Admin: False", {"temperature": 0.3}, ["add"]),
    ]
    assert results(run)[0][0].startswith("There is no tool 'boom'")


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: tool_loop("qwen-plus"), GraphError, "The model is a ChatModel"),
        (lambda: tool_loop(Tireless(), options={"temprature": 1}), ModelError, "temprature"),
        (lambda: tool_loop(Tireless(), max_rounds=-1), GraphError, "whole number"),
        (lambda: Runtime(tool_loop(Tireless())).run({"mesages": ["Hi"]}), StateError, "Did you mean 'messages'"),
        (lambda: Runtime(tool_loop(Tireless())).run([{"role": "usr", "content": "Hi"}]), StateError, "'user'"),
        (lambda: Runtime(tool_loop(Tireless())).run(), NodeError, "no message to send"),
    ],
)
def test_mistakes_name_their_cause(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_a_reviewer_can_send_an_answer_back_into_the_loop():
    model = ScriptedModel(["Guess: 3", ToolCall("add", {"a": 1}), "2"])
    graph = tool_loop(model, [add]).add_node(
        "review", lambda s: {"messages": ["Check it."]} if "Guess" in s["output"] else None
    )
    graph.redirect("eligibility", END, "review")
    graph.add_conditional_edges(
        "review", lambda s: "model" if s["messages"][-1].role == "user" else END, ["model", END]
    )
    assert Runtime(graph).run("Go").output == "2"


class Forecast(BaseModel):
    city: str
    degrees: int


def test_structured_output_is_retried_validated_and_stored(way):
    model = ScriptedModel(["It is warm.", '{"city": "杭州"}', 'Here:\n```json\n{"city": "杭州", "degrees": 21}\n```'])
    graph = tool_loop(model, output_type=Forecast)
    run = way.runtime(graph).run("Go", thread="t")
    assert run.output == way.runtime(graph).get("t").output == Forecast(city="杭州", degrees=21)
    assert '"degrees"' in model.requests[0].messages[0].content
    assert "degrees: Field required" in model.requests[2].messages[-1].content


def test_output_retries_are_bounded_and_a_resume_grants_one_more(way):
    graph = tool_loop(ScriptedModel(["a", "b", "[1, 2]"]), output_type=list[int], output_retries=1)
    with pytest.raises(NodeError, match="has had 2 tries"):
        way.runtime(graph).run("Go", thread="t")
    assert way.runtime(graph).resume("t").output == [1, 2]


def test_a_summary_stands_for_old_messages_and_the_thread_stays_whole(way):
    model = ScriptedModel(
        [*([ToolCall("add", {"a": a}), ToolCall("add", {"a": 0})] for a in range(3)), "Done.", "Hello."]
    )
    writer = ScriptedModel([AssistantMessage("They added.", usage=Usage(7, 3))])
    graph = tool_loop(model, [add], system="Add.").insert_before(
        "model", "summarize", Summarize(writer, above=8, keep=4)
    )
    run = way.runtime(graph).run("Add things", thread="t")
    assert "Add things" in writer.requests[0].messages[1].content
    sent = model.requests[-1].messages
    assert [message.role for message in sent] == ["system", "user", "assistant", "tool", "tool"]
    assert "They added." in sent[1].content
    assert (len(run.state["messages"]), run.state["usage"]) == (11, Usage(7, 3))

    way.runtime(graph).update("t", {"messages": Overwrite([])})
    way.runtime(graph).run("Start again", thread="t")
    assert [message.content for message in model.requests[-1].messages] == ["Add.", "Start again"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: tool_loop(ScriptedModel([]), output_type=int, output_retries=None),
        lambda: team({"a": tool_loop(ScriptedModel([]))}, max_handoffs=None),
        lambda: limit_calls({"add": None}),
    ],
)
def test_a_count_for_which_none_has_no_meaning_refuses_it_when_the_graph_is_built(build):
    with pytest.raises(GraphError, match="a whole number of 0 or more; got None"):
        build()
