"""Non-answers, requests that overflow, long conversations, costs and files."""

import random

import pytest

from stepgraph import (
    AssistantMessage,
    GraphError,
    Image,
    ModelError,
    NodeError,
    Prices,
    ReplyDiscarded,
    Runtime,
    Summarize,
    SystemMessage,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
    agent_tool,
    tool,
    tool_loop,
)
from stepgraph.archive.reader import ATTACHMENTS
from stepgraph.nodes.shortening import shortened, total_size
from stepgraph.nodes.transcript import HistoryLimits, refusal_mark
from stepgraph.testing import ScriptedModel
from tests.loop.kit import add, recording

USAGE = Usage(10, 1)
WRITTEN = '<tool_call>{"name": "note", "arguments": {"text": "a"}}</tool_call>'
NON_ANSWERS = {
    "empty_reply": AssistantMessage(usage=USAGE),
    "reasoning_only": AssistantMessage(reasoning="Hm.", finish_reason="stop", usage=USAGE),
    "missing_tool_calls": AssistantMessage(finish_reason="tool_calls", usage=USAGE),
    "tool_call_in_text": AssistantMessage(WRITTEN, usage=USAGE),
}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def contents(messages):
    return [message.content for message in messages]


@pytest.mark.parametrize("reason", NON_ANSWERS)
def test_a_non_answer_is_asked_for_again_and_paid_for(reason):
    model = ScriptedModel([NON_ANSWERS[reason], AssistantMessage("Fine.", usage=USAGE)])
    *events, last = Runtime(tool_loop(model, [recording([])])).stream("Go")
    assert (contents(last.run.state["messages"]), last.run.state["usage"]) == (["Go", "Fine."], Usage(20, 2))
    assert [event.reason for event in events if isinstance(event, ReplyDiscarded)] == [reason]


@pytest.mark.parametrize("reason", NON_ANSWERS)
def test_a_second_non_answer_ends_the_turn_with_its_reason_and_is_never_sent(way, reason):
    log = []
    model = ScriptedModel([NON_ANSWERS[reason]] * 2 + ["Fine."])
    graph = tool_loop(model, [recording(log)])
    run = way.runtime(graph).run("One", thread="t")
    assert (run.output, run.state["finish_reason"], log) == ("", reason, [])
    assert way.runtime(graph).run("Two", thread="t").output == "Fine."
    assert contents(model.requests[-1].messages) == ["One", "Two"]


def small_model(room, answer):
    """A model that refuses a request of over `room` characters. `taken` holds those that it did not refuse."""

    def reply(messages):
        if total_size(messages) > room:
            return ModelError("The prompt is too long.", status=400)
        model.taken.append(messages)
        return answer(messages)

    model = ScriptedModel(reply)
    model.taken = []
    return model


def page(number: int) -> str:
    return f"first {number} " + "x" * 6000 + f" last {number}"


def test_an_overflow_cuts_old_results_first_and_keeps_both_their_ends(way):
    def answer(messages):
        read = sum(message.role == "tool" for message in messages)
        return ToolCall("page", {"number": read}) if read < 6 else "Done."

    model = small_model(25_000, answer)
    run = way.runtime(tool_loop(model, [page], system="Be brief.")).run("Read six pages.")
    sent = [message.content for message in model.taken[-1] if message.role == "tool"]
    assert (run.output, sent[-1], contents(model.taken[-1][:2])) == ("Done.", page(5), ["Be brief.", "Read six pages."])
    assert (sent[0][:7], sent[0][-6:], "[Cut: " in sent[0]) == ("first 0", "last 0", True)
    assert [message.content for message in run.state["messages"] if message.role == "tool"] == list(map(page, range(6)))
    assert len(model.requests) == len(model.taken) + 1


def test_a_long_chat_of_small_messages_loses_its_oldest():
    model = small_model(2000, lambda _: "Fine.")
    history = [message for n in range(500) for message in (UserMessage(f"Q{n}"), AssistantMessage(f"A{n}"))]
    assert Runtime(tool_loop(model)).run([*history, "Now?"]).output == "Fine."
    assert contents(model.taken[0][-3:]) == ["Q499", "A499", "Now?"]


def test_the_users_own_message_is_never_cut():
    model = small_model(2000, lambda _: "Fine.")
    with pytest.raises(NodeError, match="too long"):
        Runtime(tool_loop(model)).run("y" * 5000)
    assert len(model.requests) == 1


@pytest.mark.parametrize("seed", range(30))
def test_any_shortened_request_fits_and_keeps_calls_with_their_results(seed):
    chance = random.Random(seed)
    messages = [SystemMessage("Rules.")]
    for _ in range(chance.randint(1, 12)):
        question = UserMessage("q" * chance.choice([5, 900]))
        calls = [ToolCall("read") for _ in range(chance.randint(1, 3))]
        files = [Image(PNG)] * chance.choice([0, 0, 3])
        results = [ToolMessage("r" * chance.choice([5, 3000, 90_000]), call_id=each.id, files=files) for each in calls]
        messages += [question, AssistantMessage(tool_calls=calls), *results]
    target = chance.choice([4000, 20_000, 100_000])
    short = shortened(messages, target, [question])
    assert total_size(short) <= target + 200
    assert (short[0], question in short, short[-1].call_id) == (messages[0], True, messages[-1].call_id)
    called = [call.id for message in short for call in getattr(message, "tool_calls", ())]
    assert called == [message.call_id for message in short if message.role == "tool"]


@pytest.mark.parametrize("shorter", [{"window": 3}, {}])
def test_the_turns_instruction_is_sent_word_for_word_in_a_long_turn(shorter):
    model = ScriptedModel(["Hi.", *(ToolCall("add", {"a": a}) for a in range(8)), "Five", "5"])
    graph = tool_loop(model, [add], **shorter).insert_before(
        "model", "summarize", Summarize(ScriptedModel(lambda _: "Things were added."), above=6, keep=2)
    )
    runtime = Runtime(graph)
    runtime.run("Hello", thread="t")
    runtime.run("Add, and never round.", thread="t")
    for request in model.requests[1:]:
        assert sum("Add, and never round." in text for text in contents(request.messages)) == 1
    assert "Things were added." in model.requests[-1].messages[0].content


@pytest.mark.parametrize(("text", "summaries"), [("word " * 100, 0), ("word " * 2000, 1), ("字" * 2500, 1)])
def test_a_few_long_messages_are_summarised_too(text, summaries):
    writer = ScriptedModel(lambda _: "Long.")
    writer.context_window = 4000
    model = ScriptedModel(["Fine."])
    graph = tool_loop(model).insert_before("model", "summarize", Summarize(writer))
    Runtime(graph).run([text, AssistantMessage("Read."), "And now?"])
    assert (len(writer.requests), text in contents(model.requests[0].messages)) == (summaries, not summaries)


def test_a_window_does_not_look_at_the_messages_that_it_hides(monkeypatch):
    history = [message for n in range(2000) for message in (UserMessage(f"Q{n}"), AssistantMessage(f"A{n}"))]
    model = ScriptedModel(lambda _: "Fine.")
    runtime = Runtime(tool_loop(model, window=4))
    runtime.run([*history, "First"], thread="t")
    read = set()

    def spy(message, name):
        read.add(id(message))
        return object.__getattribute__(message, name)

    monkeypatch.setattr(AssistantMessage, "__getattribute__", spy)
    runtime.run("Second", thread="t")
    monkeypatch.undo()
    assert contents(model.requests[-1].messages) == ["Q1999", "A1999", "First", "Fine.", "Second"]
    assert len(read) < 10


def test_a_round_of_a_long_turn_does_not_look_at_the_rounds_that_a_window_hides(monkeypatch):
    model = ScriptedModel([*(ToolCall("add", {"a": n}) for n in range(60)), "Done."])
    runtime = Runtime(tool_loop(model, [add], window=4, max_rounds=60))
    runtime.accept("Go", thread="t")
    runtime.resume("t", steps=180)
    read = set()

    def spy(message, name):
        read.add(id(message))
        return object.__getattribute__(message, name)

    monkeypatch.setattr(AssistantMessage, "__getattribute__", spy)
    assert runtime.resume("t").output == "Done."
    monkeypatch.undo()
    assert (model.requests[-1].messages[0].content, len(model.requests[-1].messages)) == ("Go", 5)
    assert len(read) < 10


def test_a_transcript_that_is_carried_on_equals_one_that_is_made_afresh():
    chance, limits = random.Random(1), HistoryLimits(None, 5)
    makers = [
        lambda: UserMessage("Question"),
        lambda: AssistantMessage("Answer", finish_reason=chance.choice(["stop", "empty_reply"])),
        lambda: AssistantMessage(tool_calls=[ToolCall("add", id=key) for key in chance.sample("abc", 2)]),
        lambda: ToolMessage("A long result", call_id=chance.choice("abc")),
        lambda: refusal_mark(thread),
    ]
    for _ in range(100):
        thread, carried = [], None
        for _ in range(8):
            for make in chance.choices(makers, [2, 2, 3, 5, 1], k=chance.randrange(4)):
                thread.append(make())
            carried = limits.transcript(thread, None, carried)
            assert carried.messages == limits.transcript(thread, None, None).messages


def test_a_later_turn_stores_its_prompt_if_that_has_changed():
    options = {"stop": ["a"]}
    runtime = Runtime(tool_loop(ScriptedModel(lambda _: "Fine."), options=lambda state: options))
    runtime.run("One", thread="t")
    runtime.run("Two", thread="t")
    options["stop"].append("b")
    run = runtime.run("Three", thread="t")
    stops = [run.attachment(reply.prompt)["options"]["stop"] for reply in run.state["messages"][1::2]]
    assert stops == [["a"], ["a"], ["a", "b"]]


def priced(*replies):
    model = ScriptedModel([AssistantMessage(text, tool_calls=calls, usage=Usage(10**6, 0)) for text, *calls in replies])
    model.prices = Prices(1, 1)
    return model


def test_max_cost_counts_sub_agents_and_ends_the_turn(way):
    helper = agent_tool(tool_loop(priced(["Yes."])), "helper", "Helps.")
    model = priced(["", ToolCall("helper", {"request": "Go"})], ["", ToolCall("add", {"a": 1})], ["Out of money."])
    run = way.runtime(tool_loop(model, [helper, add], max_cost=2.5)).run("Go")
    assert (run.output, run.state["finish_reason"], run.state["usage_cost"]) == ("Out of money.", "max_cost", 4)


def test_max_cost_is_not_ignored_when_a_price_is_unknown():
    model = ScriptedModel([AssistantMessage(tool_calls=[ToolCall("add", {"a": 1})], usage=USAGE)])
    with pytest.raises(NodeError, match="prices="):
        Runtime(tool_loop(model, [add], max_cost=1)).run("Go")
    with pytest.raises(GraphError, match="max_cost must be a number of 0 or more, or None; got -1"):
        tool_loop(model, max_cost=-1)


@pytest.mark.parametrize(
    ("value", "text"), [(Image(PNG), ""), (["A chart.", Image(PNG), {"n": 1}], 'A chart.\n{"n":1}')]
)
def test_a_tool_returns_an_image_alone_or_with_text(way, value, text):
    model = ScriptedModel([ToolCall("chart"), "I see."])
    graph = tool_loop(model, [tool(lambda: value, name="chart")])
    way.runtime(graph).run("Go", thread="t")
    for result in (model.requests[1].messages[-1], way.runtime(graph).get("t").state["messages"][2]):
        assert (result.content, [file.data for file in result.files]) == (text, [PNG])


def test_the_output_type_goes_to_a_provider_with_structured_output():
    model = ScriptedModel(["[1]"])
    model.has_structured_output = True
    assert Runtime(tool_loop(model, output_type=list[int])).run("Go").output == [1]
    assert model.requests[0].options == {"output_schema": {"items": {"type": "integer"}, "type": "array"}}


def moderated(answer=lambda messages: "Fine."):
    def reply(messages):
        if any("FLAGGED" in message.content for message in messages):
            return ModelError("Refused.", code="DataInspectionFailed", status=400)
        return answer(messages)

    return ScriptedModel(reply)


def fail_and_cancel(runtime, given):
    with pytest.raises(NodeError):
        runtime.run(given, thread="t")
    return runtime.cancel("t")


@pytest.mark.parametrize("options", [{}, {"window": 3}])
def test_refused_input_is_kept_and_not_sent_again_once_its_turn_is_cancelled(way, options):
    graph = tool_loop(model := moderated(), **options)
    way.runtime(graph).run("Hello", thread="t")
    with pytest.raises(NodeError):
        way.runtime(graph).run("FLAGGED", thread="t")
    assert contents(way.runtime(graph).cancel("t").state["messages"]) == ["Hello", "Fine.", "FLAGGED", ""]
    way.runtime(graph).run("Next", thread="t")
    assert contents(model.requests[-1].messages) == ["Hello", "Fine.", "Next"]
    assert [way.runtime(graph).run("More", thread="t").output for _ in range(3)] == ["Fine."] * 3


def test_a_refused_result_is_replaced_and_a_refused_history_is_left_out():
    model = moderated(lambda messages: ToolCall("fetch") if messages[-1].content == "Fetch" else "Fine.")
    runtime = Runtime(tool_loop(model, [tool(lambda: "FLAGGED", name="fetch")]))
    fail_and_cancel(runtime, "Fetch")
    runtime.run("Next", thread="t")
    assert [message.role for message in model.requests[-1].messages] == ["user", "assistant", "tool", "user"]
    fail_and_cancel(runtime, ["FLAGGED", AssistantMessage("Imported."), "Go on"])
    fail_and_cancel(runtime, "Hello?")
    runtime.run("Again", thread="t")
    assert contents(model.requests[-1].messages[-3:]) == ["Next", "Fine.", "Again"]


def test_a_system_message_that_came_with_refused_input_is_still_sent():
    runtime = Runtime(tool_loop(model := moderated()))
    fail_and_cancel(runtime, [SystemMessage("Rules."), "FLAGGED"])
    runtime.run("Next", thread="t")
    assert contents(model.requests[-1].messages) == ["Rules.", "Next"]


def test_a_message_too_long_for_the_model_does_not_block_later_turns_and_an_outage_hides_nothing():
    runtime = Runtime(tool_loop(small_model(2000, lambda _: "Fine.")))
    fail_and_cancel(runtime, "y" * 5000)
    assert runtime.run("Hello", thread="t").output == "Fine."
    runtime = Runtime(tool_loop(ScriptedModel([ModelError("Down.", status=503)])))
    assert contents(fail_and_cancel(runtime, "Hello").state["messages"]) == ["Hello"]


def test_a_message_whose_id_the_thread_holds_is_not_added_again(way):
    graph = tool_loop(ScriptedModel(lambda _: AssistantMessage("Fine.", id="same")))
    first, second = ({"id": text, "role": "user", "content": text} for text in ("One", "Two"))
    way.runtime(graph).run([first], thread="t")
    run = way.runtime(graph).run([first, second, second, "Plain", "Plain"], thread="t")
    assert contents(run.state["messages"]) == ["One", "Fine.", "Two", "Plain", "Plain", "Fine."]


def test_every_model_call_is_counted_and_a_shortening_is_noted():
    replies = [ModelError("The prompt is too long.", status=400), NON_ANSWERS["empty_reply"], ModelError("Down.")]
    writer = ScriptedModel([AssistantMessage("s" * 50, usage=USAGE)])
    graph = tool_loop(ScriptedModel([*replies, AssistantMessage("Fine.", usage=USAGE)]))
    runtime = Runtime(graph.insert_before("model", "summarize", Summarize(writer, above=4, keep=3)))
    with pytest.raises(NodeError, match="Down"):
        runtime.run(["a", AssistantMessage("b"), "c" * 5000, AssistantMessage("d"), "e"], thread="t")
    run = runtime.resume("t")
    assert run.usage == Usage(30, 3)
    notes = [task.notes for checkpoint in run.history() for task in checkpoint.tasks if task.notes]
    assert ("shortened" in str(notes), "discarded_reply" in str(notes)) == (True, True)


def test_a_reply_says_which_prompt_made_it_and_a_computed_one_goes_with_its_thread(way):
    def prompts(system, thread):
        runtime = way.runtime(tool_loop(ScriptedModel([ToolCall("add", {"a": 1}), "2"]), [add], system=system))
        runtime.run("Go", thread=thread)
        run = runtime.get(thread)
        (key,) = {message.prompt for message in run.state["messages"] if message.role == "assistant"}
        return key, run.attachment(key), runtime.store.get(ATTACHMENTS, key) is not None

    key, prompt, is_shared = prompts("Be brief.", "a")
    assert (prompt["system"], prompt["tools"][0]["parameters"]["required"], is_shared) == ("Be brief.", ["a"], True)
    assert prompts("Be brief.", "b")[0] == key != prompts("Be kind.", "c")[0]
    _, prompt, is_shared = prompts(lambda ctx: f"Serve {ctx.thread}.", "d")
    assert (prompt["system"], is_shared) == ("Serve d.", False)
