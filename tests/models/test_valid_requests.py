"""Whoever wrote a history, the provider that gets it accepts it."""

import base64
import json
import os
import random
from contextlib import suppress

import pytest

from stepgraph import (
    Approve,
    AssistantMessage,
    Fallback,
    File,
    Image,
    ModelError,
    NodeError,
    Reject,
    Runtime,
    Summarize,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
    handoff,
    team,
    tool,
    tool_loop,
)
from stepgraph.models.failures import is_refused_input
from stepgraph.testing import ScriptedModel
from tests.models.kit import PDF, PNG, answered, tools
from tests.support.provider import Call, Fail, Provider, Raw, Reply

TOOLS = tools("f", "天气")
HISTORIES = int(os.environ.get("STEPGRAPH_HISTORIES", "40"))
MODELS = [
    ("openai", "gpt-4o", {}),
    ("openai", "mistral-large", {}),
    ("openai", "deepseek-v4-pro", {}),
    ("openai", "gemini-3-pro", {}),
    ("dashscope", "qwen3-max", {}),
    ("dashscope", "qwen3.8-max", {"cache": True}),
    ("anthropic", "claude-opus-5-6", {"thinking": True}),
    ("anthropic", "claude-sonnet-5-6", {}),
    ("anthropic", "claude-haiku-4-5", {"thinking": 2000}),
    ("responses", "gpt-6-sol", {"thinking": True}),
    ("responses", "gpt-5.5", {}),
]


def texts(request):
    return [(message["role"], message["content"]) for message in request.messages]


def test_one_system_message_alternating_roles_and_nothing_empty(strict):
    strict.add("Fine.")
    reasoning_alone = AssistantMessage(reasoning="Hm.")
    history = [AssistantMessage("Welcome."), SystemMessage("A"), "One", reasoning_alone, " ", "Two", SystemMessage("B")]
    strict.model().call([*history, AssistantMessage("Draft.")])
    assert texts(strict.requests[0]) == [
        ("system", "A\n\nB"),
        ("user", "Continue."),
        ("assistant", "Welcome."),
        ("user", "One\n\nTwo"),
        ("assistant", "Draft."),
        ("user", "Continue."),
    ]


def test_a_history_with_calls_defines_its_tools_and_forbids_them(strict, protocol):
    strict.add("Fine.")
    strict.model(protocol).call(answered(AssistantMessage(tool_calls=[ToolCall("f"), ToolCall("f")])))
    assert strict.requests[0].tool_names == ["f"]
    assert strict.requests[0].parameters["tool_choice"] in ("none", {"type": "none"})


def test_an_odd_id_goes_back_to_its_own_provider_only(strict):
    strict.add(Call("f", id="functions.f:0"), "a", "b")
    history = answered(strict.model("openai", "k2").call("Hi", TOOLS))
    strict.model("openai", "k2").call(history, TOOLS)
    strict.model("openai", "other").call(history, TOOLS)
    ids = [request.messages[2]["tool_call_id"] for request in strict.requests[1:]]
    assert ids == ["functions.f:0", history[2].call_id]


def test_speakers_are_named_in_a_field_or_in_the_text(strict):
    strict.add("a", "b", "c")
    strict.model().call([UserMessage("Hi", name="ann")])
    strict.model().call([UserMessage("Hi", name="ann"), UserMessage("Ho", name="小明")])
    strict.model("responses").call([UserMessage("Hi", name="ann")])
    assert [request.messages for request in strict.requests] == [
        [{"role": "user", "content": "Hi", "name": "ann"}],
        [{"role": "user", "content": "ann: Hi\n\n小明: Ho"}],
        [{"role": "user", "content": "ann: Hi"}],
    ]


def test_a_changed_history_is_not_sent_as_it_was_before(strict):
    strict.add("a", "b")
    model, (question, reply, result) = strict.model(), answered(AssistantMessage(tool_calls=[ToolCall("f")]))
    model.call([question, reply, result, AssistantMessage("So."), "More"], TOOLS)
    model.call([question, reply, ToolMessage("cut", call_id=result.call_id), AssistantMessage("So."), "More"], TOOLS)
    assert [request.messages[2]["content"] for request in strict.requests] == [result.content, "cut"]


@pytest.mark.parametrize("sender", ["user", "tool"])
def test_an_image_reaches_every_provider_as_an_image(strict, protocol, sender):
    strict.add("A cat.")
    call = ToolCall("f")
    shown = [AssistantMessage(tool_calls=[call]), ToolMessage("", call_id=call.id, files=[Image(PNG)])]
    history = ["Look", *shown] if sender == "tool" else [UserMessage("Look", files=[Image(PNG)])]
    strict.model(protocol).call(history, TOOLS)
    sent = json.dumps(strict.requests[0].messages[-1])
    assert ("image" in sent, sent.count(base64.b64encode(PNG).decode())) == (True, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_reaches_every_provider_as_text(strict, protocol, tmp_path, encoding):
    strict.add("Two rows.")
    (tmp_path / "rows.csv").write_bytes("城,1\r\nb,2".encode(encoding))
    strict.model(protocol).call([UserMessage("Count", files=[File(tmp_path / "rows.csv")])])
    content = strict.requests[0].messages[0]["content"]
    assert (
        content[0]["text"] if protocol == "anthropic" else content
    ) == "<file name='rows.csv'>\n城,1\nb,2\n</file>\n\nCount"


def test_a_file_that_cannot_be_taken_is_an_error_once_and_then_a_note(strict, protocol, caplog):
    strict.add("Fine.")
    model, sent = strict.model(protocol), UserMessage("Open it", files=[File(b"PK\x03\x04", name="all.zip")])
    with pytest.raises(ModelError, match=r"cannot take the file 'all\.zip' of type application/") as caught:
        model.call([sent])
    assert (is_refused_input(caught.value), strict.requests) == (True, [])
    assert model.call([sent, "Never mind"]).content == "Fine."
    assert "cannot read it: the file 'all.zip'" in json.dumps(strict.requests[0].messages)
    assert "all.zip" in caplog.text


def test_a_model_that_turns_out_to_be_blind_is_told_of_older_images(provider):
    refusal = Fail(400, "invalid_request_error", "unknown variant `image_url`, expected `text`")
    provider.add(refusal, refusal, "Fine.")
    model, shown = provider.model(), UserMessage("Look", files=[Image(PNG)])
    with pytest.raises(ModelError, match="image_url"):
        model.call([shown])
    assert model.call([shown, "Never mind"]).content == "Fine."
    assert "cannot read it" in provider.requests[2].messages[0]["content"]


def test_files_are_read_when_they_are_made_and_survive_a_store(tmp_path):
    (tmp_path / "photo.JPG").write_bytes(PNG)
    files = (Image(tmp_path / "photo.JPG"), File("https://example.com/a%20b.pdf?v=1"), File("data:text/plain,a%20b"))
    (tmp_path / "photo.JPG").unlink()
    assert [(file.media_type, file.name, file.data) for file in files] == [
        ("image/png", "photo.JPG", PNG),
        ("application/pdf", "a b.pdf", None),
        ("text/plain", "", b"a b"),
    ]
    graph = tool_loop(ScriptedModel(["Seen."]))
    with Runtime(graph, tmp_path / "runs.db") as runtime:
        runtime.run({"messages": [UserMessage("Look", files=files)]}, thread="t")
    with Runtime(graph, tmp_path / "runs.db") as runtime:
        assert runtime.get("t").state["messages"][0].files == files


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Image(b"not a picture"), "Pass media_type="),
        (lambda: Image(PDF), "Use File"),
        (lambda: File(b""), "empty"),
        (lambda: File(PDF, "pdf"), "got 'pdf'"),
        (lambda: File("data:image/png;base64,@@"), "valid base64"),
        (lambda: File("."), "not a regular file"),
        (lambda: File.from_url(__file__), "not an http"),
        (lambda: UserMessage("Hi", files=["a.png"]), r"Wrap it: Image\(source\)"),
    ],
)
def test_a_bad_file_names_its_fault(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.pdf", "wb") as file:
        file.truncate(2**36)
    with pytest.raises(ValueError, match="over the limit of 64 MB"):
        File(tmp_path / "huge.pdf")


class OddProvider:
    """Answers at random in all the ways that providers are known to: with odd ids, nothing at all, or a failure."""

    def __init__(self, failures):
        self.random = random.Random(0)
        self.failures = failures

    def __call__(self, request):
        pick, model = self.random.choice, request.body["model"]
        if self.random.random() < self.failures:
            return Fail(400, "Down")
        names = [] if request.parameters.get("tool_choice") in ("none", {"type": "none"}) else request.tool_names
        ids = [None, None, "call_0", "", "functions.f:0", "chatcmpl-tool-" + "a" * 32]
        ids = ids if request.protocol in ("openai", "dashscope") and model[:3] not in ("gpt", "mis") else [None]
        count = pick([0, 0, 1, 1, 3]) if names else 0
        calls = [Call(pick(names), pick(["{}", "{}", '{"x": 1}', '{"x": ']), pick(ids)) for _ in range(count)]
        if "mistral" in model:
            calls = [Call(call.name, call.arguments, f"{self.random.getrandbits(36):09x}") for call in calls]
        if "gemini" in model and calls:
            return self.signed(calls)
        is_thinking = "qwen" in model or "deepseek" in model or request.protocol in ("anthropic", "responses")
        reasoning = pick(["", "Hm."]) if is_thinking else ""
        return Reply(pick(["", " ", "Fine.", "Fine."]), calls, reasoning, pick([None] * 5 + ["length"]))

    def signed(self, calls):
        functions = [{"name": call.name, "arguments": call.arguments} for call in calls]
        written = [{"id": "", "function": function} for function in functions]
        written[0]["extra_content"] = {"google": {"thought_signature": "abc"}}
        return Raw(json.dumps({"choices": [{"finish_reason": "stop", "message": {"tool_calls": written}}]}).encode())


def models_of(provider):
    return [provider.model(protocol, name, max_retries=0, **options) for protocol, name, options in MODELS]


def random_message(chance, history, replies):
    pick = chance.choice
    files = pick([(), (), (), [Image(PNG)], [File(PDF), File(b"a", "text/plain")]])
    calls = [call for message in history[-3:] for call in getattr(message, "tool_calls", ())]
    kind = pick(["user", "user", "reply", "reply", "reply", "result", "result", "result", "system", "by hand"])
    if kind == "result":
        call_id = pick(calls).id if calls else "stray"
        return ToolMessage(pick(["", "ok"]), call_id=call_id, is_error=chance.random() < 0.3, files=files)
    if kind == "user":
        name, cache = pick(["", "", "ann", "小明"]), chance.random() < 0.3
        return UserMessage(
            pick(["", "Hi"]), files=files[:1] if files != () and files[0].is_image else (), name=name, cache=cache
        )
    if kind == "by hand":
        calls = [ToolCall(pick(["f", "gone.tool"]), id=pick(["a", "a b", None])) for _ in range(pick([0, 1, 2]))]
        return AssistantMessage(pick(["", "So."]), tool_calls=calls, extra=pick([None, {"mine": 1}]), model="custom")
    return pick(replies) if kind == "reply" else SystemMessage(pick(["", "Be brief."]), cache=chance.random() < 0.3)


def test_no_scrambled_history_is_refused():
    """Replies of every provider, in any order, among cut-off rounds, stray results and empty messages."""
    with Provider(OddProvider(failures=0), strict=True) as provider:
        models = models_of(provider)
        replies = [model.call("Hi", TOOLS) for model in models for _ in range(12)]
        for seed in range(8 * HISTORIES):
            chance, history = random.Random(seed), []
            unused = chance.sample(replies, 12)
            for _ in range(chance.randrange(12)):
                history.append(random_message(chance, history, [unused.pop()]))
            chance.choice(models).call(history, chance.choice([(), TOOLS, TOOLS[:1]]))
    assert (provider.refused, len(provider.requests)) == ([], len(replies) + 8 * HISTORIES)


def look(x: int = 0):
    """Look."""
    return ["Seen.", Image(PNG)] if x else ""


def break_down(x: int = 0):
    """Fail."""
    raise OSError("Broken.")


def random_team(chance, models):
    agents = {}
    for name, other in (("front", "back"), ("back", "front")):
        offered = [look, tool(break_down, name="天气"), handoff(other)]
        agents[name] = tool_loop(
            Fallback(*chance.sample(models, chance.choice([1, 2, 3]))),
            offered,
            system=chance.choice([None, f"You are {name}."]),
            approve=chance.choice([(), [look]]),
            max_rounds=chance.choice([1, 3]),
            window=chance.choice([None, None, 3]),
        )
        if chance.random() < 0.4:
            agents[name] = agents[name].insert_before("model", "sum", Summarize(chance.choice(models), above=4, keep=2))
    return team(agents, max_handoffs=2)


def take_turn(chance, runtime):
    with suppress(NodeError):
        run = runtime.run(chance.choice(["Hi", "And now?"]), thread="t")
        while run.pauses and chance.random() < 0.6:
            run = runtime.resume("t", {pause.id: chance.choice([Approve(), Reject()]) for pause in run.pauses})
    if runtime.get("t").status != "completed":
        runtime.cancel("t")


@pytest.mark.timeout(1800)
def test_no_request_of_random_runs_is_refused():
    """Teams with cancels, failures, summaries, handoffs and fallbacks. STEPGRAPH_HISTORIES says how many to run."""
    count, odd = HISTORIES, OddProvider(failures=0.15)
    with Provider(odd, strict=True) as provider:
        models = models_of(provider)
        for seed in range(count):
            chance = odd.random = random.Random(seed)
            runtime = Runtime(random_team(chance, models))
            for _ in range(3):
                take_turn(chance, runtime)
            assert provider.refused == [], f"seed {seed}"
    assert len(provider.requests) > 6 * count
    assert {request.body["model"] for request in provider.requests} == {name for _, name, _ in MODELS}
