from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgraph.data.copying import freeze
from stepgraph.errors import ModelError
from stepgraph.models.messages import AssistantMessage, ToolCall, Usage, UserMessage
from stepgraph.testing import ScriptedModel


def test_every_kind_of_reply(ask):
    call, whole = ToolCall("f", {"x": 1}), AssistantMessage("Hi", reasoning="Hm.", usage=Usage(1, 2))
    model = ScriptedModel(["Hello.", call, ["Both ", ToolCall("g"), "now."], whole, KeyError("boom")])
    assert ask(model, "1") == AssistantMessage("Hello.", finish_reason="stop")
    assert ask(model, "2") == AssistantMessage(tool_calls=[call], finish_reason="tool_calls")
    mixed = ask(model, "3")
    assert (mixed.content, mixed.tool_calls[0].name) == ("Both now.", "g")
    with pytest.raises(AssertionError, match="2 of 5 scripted replies"):
        model.assert_finished()
    assert ask(model, "4") is whole
    with pytest.raises(KeyError):
        ask(model, "5")
    model.assert_finished()
    with pytest.raises(ModelError, match="had 5 replies, and this is call 6"):
        ask(model, "6")


def test_streams_come_word_by_word():
    stream = ScriptedModel([" One  two\nthree"]).stream("Hi")
    assert [delta.text for delta in stream] == [" One  ", "two\n", "three", ""]
    assert stream.message.content == " One  two\nthree"


def test_a_call_gets_a_new_id_each_time_it_is_used_again():
    call = ToolCall("f", {"x": 1}, id="mine")
    message = AssistantMessage(tool_calls=[call])
    for model in (ScriptedModel([call, [call], message, message]), ScriptedModel(lambda _: call)):
        calls = [model.call("Hi").tool_calls[0] for _ in range(4)]
        assert (calls[0].id, calls[3].arguments, len({each.id for each in calls})) == ("mine", {"x": 1}, 4)


def test_requests_keep_what_was_sent():
    model, plain, frozen = ScriptedModel(["a", "b", "c"]), [UserMessage("1")], freeze([UserMessage("2")])
    model.call(plain, temperature=0)
    plain.clear()
    model.call(frozen)
    model.call(freeze([{"role": "user", "content": "3"}]))
    assert [request.messages[0].content for request in model.requests] == ["1", "2", "3"]
    assert model.requests[0].options == {"temperature": 0}
    assert model.requests[1].messages is frozen


def test_a_function_sees_the_messages_and_keeps_few_requests():
    model = ScriptedModel(lambda messages: messages[-1].content * 2)
    assert [model.call(str(n)).content for n in range(150)][-1] == "149149"
    assert len(model.requests) == 100


def test_threads_get_each_reply_once():
    model = ScriptedModel([str(n) for n in range(500)])
    with ThreadPoolExecutor(8) as pool:
        assert sorted(int(reply.content) for reply in pool.map(model.call, ["Hi"] * 500)) == list(range(500))


@pytest.mark.parametrize("script", ["Hello.", [42], [[None]]])
def test_a_bad_script_is_refused_at_once(script):
    with pytest.raises(TypeError, match=r"not (str|int|NoneType)"):
        ScriptedModel(script)
