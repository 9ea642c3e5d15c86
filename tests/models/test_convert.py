import pytest

from stepgraph.models.convert import as_dict, as_message
from stepgraph.models.messages import AssistantMessage, SystemMessage, ToolCall, ToolMessage, UserMessage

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
