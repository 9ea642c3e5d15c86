import base64
import json

import pytest

from stepgraph.models.convert import as_dict, as_message, as_messages
from stepgraph.models.files import File, Image
from stepgraph.models.messages import AssistantMessage, SystemMessage, ToolCall, ToolMessage, UserMessage
from tests.models.kit import PDF, PNG

CALL = ToolCall("f", {"城": 1}, id="a", provider_id="a", extra={"extra_content": {"signature": "s"}})


@pytest.mark.parametrize(
    "message",
    [
        SystemMessage("Be brief."),
        UserMessage(""),
        UserMessage("What?", images=["https://example.com/a.png"]),
        AssistantMessage("Looking.", tool_calls=[CALL], reasoning="Hm."),
        ToolMessage("", call_id="a"),
    ],
)
def test_there_and_back(message):
    assert as_message(as_dict(message)) == message
    assert as_message(message) is message


def test_other_spellings():
    assert as_message("Hi") == UserMessage("Hi")
    assert as_message({"role": "developer", "content": [{"text": "a"}, "b"]}) == SystemMessage("a\nb")
    broken = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}
    (call,) = as_message(broken).tool_calls
    assert call.id
    assert (call.arguments, call.provider_id, "not valid JSON" in call.error) == ({}, "", True)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (7, "not int"),
        ({"content": "Hi"}, "unknown role None"),
        ({"role": "usr", "content": "Hi"}, "Did you mean 'user'"),
        ({"role": "user", "text": "Hi"}, "needs a 'content'"),
        ({"role": "user", "content": 0}, "not int"),
        ({"role": "user", "content": [{"type": "input_audio"}]}, "input_audio"),
        ({"role": "system", "content": [{"image": "data:,"}]}, "system message cannot hold"),
        ({"role": "tool", "content": "ok"}, "tool_call_id"),
        ({"role": "assistant", "tool_calls": [{"name": "f"}]}, "'tool_calls' is a list of"),
    ],
)
def test_a_bad_message_names_its_fault(value, words):
    with pytest.raises(ValueError, match=words):
        as_message(value)


def call(name, arguments="{}", **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


def langchain(dump):
    from langchain_core import messages as lc

    calls = [{"name": "weather", "args": {"city": city}, "id": city} for city in ("Oslo", "Rome")]
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": "Looking."}]
    blocks += [{"type": "tool_use", "id": each["id"], "name": "weather", "input": each["args"]} for each in calls]
    results = [lc.ToolMessage("cold", tool_call_id="Oslo"), lc.ToolMessage("warm", tool_call_id="Rome")]
    return json.loads(
        json.dumps([*map(dump, [lc.HumanMessage("Hi"), lc.AIMessage(blocks, tool_calls=calls), *results])])
    )


def qwen_agent(**extra):
    calls = [{"name": "weather", "arguments": json.dumps({"city": city})} for city in ("Oslo", "Rome")]
    return [
        {"role": "user", "content": [{"text": "Hi", "image": None}]},
        {"role": "assistant", "content": "", "reasoning_content": "Hm."},
        {"role": "assistant", "content": "Looking."},
        *({"role": "assistant", "content": "", "function_call": each, "extra": extra} for each in calls),
        *({"role": "function", "name": "weather", "content": text, "extra": extra} for text in ("cold", "warm")),
    ]


def chat(**ids):
    calls = [call("weather", {"city": city}, **ids) for city in ("Oslo", "Rome")]
    named = {"tool_call_id": ids["id"]} if ids else {"tool_name": "weather"}
    reply = {"role": "assistant", "content": "Looking.", "thinking": "Hm.", "tool_calls": calls}
    return [["human", "Hi"], reply, *({"role": "tool", "content": text, **named} for text in ("cold", "warm"))]


def responses():
    calls = [{"name": "weather", "arguments": f'{{"city": "{city}"}}', "call_id": city} for city in ("Oslo", "Rome")]
    return [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Looking."}],
        },
        *({"type": "function_call", "id": f"fc_{each['call_id']}", **each} for each in calls),
        {"type": "function_call_output", "call_id": "Rome", "output": "warm"},
        {"type": "function_call_output", "call_id": "Oslo", "output": "cold"},
    ]


HISTORIES = {
    "Ollama": chat,
    "empty ids": lambda: chat(id=""),
    "one id for all": lambda: chat(id="call_0"),
    "Qwen-Agent": qwen_agent,
    "Qwen-Agent with ids": lambda: qwen_agent(function_id="1"),
    "Responses": responses,
    "LangChain's model_dump": lambda: langchain(lambda message: message.model_dump()),
    "LangChain's messages_to_dict": lambda: langchain(lambda message: {"type": message.type, "data": dict(message)}),
    "LangChain's dumpd": lambda: langchain(lambda message: message.to_json()),
}


@pytest.mark.parametrize("form", HISTORIES)
def test_one_conversation_as_each_library_stores_it(form):
    question, reply, *results = as_messages(HISTORIES[form]())
    assert (question.content, reply.content, reply.reasoning) == ("Hi", "Looking.", "Hm.")
    result_of = {result.call_id: result.content for result in results}
    assert [(call.arguments["city"], result_of[call.id]) for call in reply.tool_calls] == [
        ("Oslo", "cold"),
        ("Rome", "warm"),
    ]


def test_names_refusals_ids_errors_and_files_are_kept():
    png, pdf = (base64.b64encode(data).decode() for data in (PNG, PDF))
    document = {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{pdf}"}}
    invalid = {"name": "f", "args": "{", "id": "c", "error": None}
    history = [
        {"role": "user", "name": "ann", "id": 7, "content": [document, {"type": "image", "base64": png}]},
        {"role": "assistant", "content": None, "refusal": "No."},
        {"role": "user", "images": [png]},
        {"type": "ai", "content": "", "invalid_tool_calls": [invalid], "usage_metadata": {"input_tokens": 3}},
        {"type": "tool", "content": "Bad.", "tool_call_id": "c", "status": "error", "artifact": [1]},
    ]
    first, refusal, second, reply, result = as_messages(history)
    assert first == UserMessage(files=[File(PDF, name="a.pdf"), Image(PNG)], name="ann", id="7")
    assert (refusal.content, refusal.finish_reason, second.files) == ("No.", "refusal", (Image(PNG),))
    assert (bool(reply.tool_calls[0].error), reply.usage.input_tokens) == (True, 3)
    assert (result.is_error, result.artifact) == (True, [1])
    assert as_message(as_dict(first)).files[0] == first.files[0]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"role": "function", "name": "f", "content": "ok"}, "no unanswered call"),
        ({"role": "user", "content": "Look", "images": [__file__]}, "never opened"),
        ({"role": "user", "content": [{"file": __file__}]}, "never opened"),
        ({"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}, "provider's id"),
        ({"role": "user", "content": "Hi", "attachments": [{"file_id": "file-1"}]}, "cannot hold 'attachments'"),
        ({"role": "assistant", "content": None, "audio": {"id": "a"}}, "without a transcript"),
        ({"type": "remove", "id": "1", "content": ""}, "type 'remove'"),
        ({"type": "web_search_call", "id": "1"}, "type 'web_search_call'"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_its_place(entry, words):
    with pytest.raises(ValueError, match=f"Message 2 of 2: .*{words}"):
        as_messages(["Hi", entry])
