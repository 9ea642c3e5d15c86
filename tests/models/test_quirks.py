"""What providers really send: odd framing, odd fragments and odd fields."""

import json

import pytest

from stepgraph.errors import ModelError
from stepgraph.models.messages import ToolMessage, Usage
from tests.models.kit import answered
from tests.support.provider import Raw


def frame(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def calls(*fragments):
    return frame(tool_calls=list(fragments))


def piece(arguments=None, name=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


def sse(*frames, gap="\n\n"):
    return "".join(f"data: {json.dumps(each, ensure_ascii=False)}{gap}" for each in frames).encode()


@pytest.fixture
def read(provider):
    def read(body, dialect="openai", **raw):
        provider.add(Raw(body, **raw))
        return list(provider.model(dialect, max_retries=0).stream("Hi"))[-1].message

    return read


@pytest.fixture
def sent_back(provider):
    def sent_back(reply, **settings):
        provider.add("Done.")
        results = [ToolMessage("ok", call_id=call.id) for call in reply.tool_calls]
        provider.model(**settings).call(["Hi", reply, *results])
        return provider.requests[-1].messages[1]

    return sent_back


TEXT = frame(content="一\u2028二\x85"), frame("stop", content="!")
FRAMINGS = {
    "no end marker": sse(*TEXT),
    "CRLF": sse(*TEXT, gap="\r\n\r\n"),
    "CR": sse(*TEXT, gap="\r\r"),
    "no blank lines": sse(*TEXT, gap="\n"),
    "no last newline": sse(*TEXT).rstrip(),
    "no space": sse(*TEXT).replace(b"data: ", b"data:"),
    "comments and empty frames": b": waiting\n\ndata:\n\nretry: 5\n\n" + sse(*TEXT) + b"data: [DONE]\n\n",
    "byte order mark": b"\xef\xbb\xbf" + sse(*TEXT),
    "a frame on two lines": sse(*TEXT, gap="\r\n\r\n").replace(b'"delta"', b'\r\ndata: "delta"'),
    "JSON though a stream was asked for": json.dumps(
        {"choices": [{"message": {"content": "一\u2028二\x85!"}}]}, indent=2
    ).encode(),
}


@pytest.mark.parametrize("pieces", [(), (1,), (3, 7, 2)])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_framing(read, framing, pieces):
    reply = read(FRAMINGS[framing], pieces=pieces)
    assert (reply.content, reply.finish_reason) == ("一\u2028二\x85!", "stop")


A, B = ("a", "f", {"x": 1}), ("b", "g", {"y": 2})
FRAGMENTS = {
    "interleaved, two in a frame": (
        [
            calls(piece('{"x"', "f", index=0, id="a"), piece('{"y"', "g", index=1, id="b")),
            calls(piece(":2}", index=1), piece(":1}", index=0)),
        ],
        [A, B],
    ),
    "id and name repeated, then empty": (
        [
            calls(piece(text, name, index=0, id=id))
            for text, name, id in [("", "f", "a"), ('{"x"', "f", "a"), (":1}", "", "")]
        ],
        [A],
    ),
    "a new id on each fragment": (
        [calls(piece('{"x"', "f", index=0, id="a")), calls(piece(":1}", "f", index=0, id="z"))],
        [A],
    ),
    "an empty last fragment": (
        [calls(piece('{"x":1}', "f", index=3, id="a")), calls({"index": 3, "function": {}})],
        [A],
    ),
    "no index": (
        [calls(piece('{"x":1}', "f", id="a")), calls(piece('{"y"', "g", id="b")), calls(piece(":2}"))],
        [A, B],
    ),
    "index 0 for all": (
        [calls(piece('{"x":1}', "f", index=0, id="a")), calls(piece('{"y":2}', "g", index=0, id="b"))],
        [A, B],
    ),
    "no index and one id": ([calls(piece('{"x":1}', "f", id="a"), piece('{"y":2}', "g", id="a"))], [A, ("a", *B[1:])]),
    "no index and no id": ([calls(piece('{"x":1}', "f"), piece('{"y":2}', "g"))], [("", *A[1:]), ("", *B[1:])]),
    "null arguments": ([calls(piece(None, "f", index=0, id="a"))], [("a", "f", {})]),
    "arguments as an object": ([calls(piece({"x": 1}, "f", index=0, id="a"))], [A]),
    "a very long integer": ([calls(piece(f'{{"x":{10**30 + 1}}}', "f", id="a"))], [("a", "f", {"x": 10**30 + 1})]),
}


@pytest.mark.parametrize("case", FRAGMENTS)
def test_fragments(read, case):
    frames, wanted = FRAGMENTS[case]
    reply = read(sse(*frames, frame("stop")))
    assert [(call.provider_id, call.name, call.arguments) for call in reply.tool_calls] == wanted
    assert not any(call.error for call in reply.tool_calls)
    assert reply.finish_reason == "tool_calls"


def test_a_call_that_is_sent_twice_does_not_become_two(read):
    whole = calls(piece('{"x":1}', "f", index=0, id="a"))
    assert len(read(sse(whole, whole, frame("stop"))).tool_calls) == 1


def test_a_call_without_a_name_is_an_error_that_can_be_sent_back(read, sent_back):
    reply = read(sse(calls(piece("{}", index=0, id="a")), frame("stop")))
    assert "names no tool" in reply.tool_calls[0].error
    assert sent_back(reply)["tool_calls"][0]["function"]["name"]


def test_nulls_missing_keys_and_a_late_usage(read):
    reply = read(
        sse(
            {"choices": [{"delta": {"role": None, "content": None, "tool_calls": None}}], "usage": None},
            frame(content="<think>hm</think>Yes"),
            {"choices": [{"index": 1, "delta": {"content": "another choice"}}]},
            frame("stop"),
            frame("stop"),
            {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 99}},
        )
    )
    assert (reply.content, reply.reasoning, reply.usage) == ("Yes", "hm", Usage(3, 4, 92))


def test_a_refusal_has_its_own_finish_reason_and_usage_may_be_absent(read):
    reply = read(sse(frame("stop", content=None, refusal="I will not.")))
    assert (reply.content, reply.finish_reason, reply.usage) == ("I will not.", "refusal", None)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_goes_back_in_the_field_it_came_in(read, sent_back, field):
    reply = read(sse(frame(**{field: "Let me "}), frame(**{field: "see."}), frame("stop", content="Yes")))
    assert reply.reasoning == "Let me see."
    assert sent_back(reply) == {"role": "assistant", "content": "Yes", field: "Let me see."}
    assert sent_back(reply, send_reasoning=False) == {"role": "assistant", "content": "Yes"}


def test_content_that_switches_between_parts_and_text(read, sent_back):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    reply = read(sse(frame(content=[thinking, {"type": "text", "text": "1"}]), frame("stop", content="44")))
    assert (reply.reasoning, reply.content) == ("Hm.", "144")
    assert sent_back(reply)["content"] == [thinking, {"type": "text", "text": "144"}]


def test_signed_reasoning_is_read_once_and_sent_back_whole(read, sent_back):
    block, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    words = [frame(reasoning=word, reasoning_details=[{**block, "text": word}]) for word in ("Let me ", "see.")]
    reply = read(
        sse(*words, frame("stop", content="Yes", reasoning_details=[{**block, "signature": "s"}, sealed, sealed]))
    )
    assert reply.reasoning == "Let me see."
    assert sent_back(reply)["reasoning_details"] == [{**block, "text": "Let me see.", "signature": "s"}, sealed, sealed]


def test_thought_signatures_go_back_but_not_to_dashscope(read, sent_back):
    signature = {"google": {"thought_signature": "abc"}}
    reply = read(sse(calls(piece("{}", "f", id="", extra_content=signature)), frame("stop", extra_content=signature)))
    sent = sent_back(reply)
    assert sent["extra_content"] == sent["tool_calls"][0]["extra_content"] == signature
    assert "signature" not in json.dumps(sent_back(reply, dialect="dashscope"))


NATIVE_ERROR = b'id:1\nevent:error\n:HTTP_STATUS/429\ndata:{"code":"Throttling","message":"Slow down","request_id":"r"}'
ERRORS = {
    "after the finish reason": (sse(frame("length"), {"error": {"code": 400, "message": "Late"}}), 200, "400", 400),
    "an error event": (b"event: error\n" + sse({"error": {"code": "bad", "status_code": 400}}), 200, "bad", 400),
    "a frame without its blank line": (NATIVE_ERROR, 200, "Throttling", 429),
    "a frame under an error status": (NATIVE_ERROR, 429, "Throttling", 429),
    "a null code": (b'{"error": {"code": null, "type": "invalid", "message": "No"}}', 401, "invalid", 401),
    "a list": (b'[{"error": {"code": 400, "message": "No"}}]', 400, "400", 400),
    "a string": (b'{"error": "No"}', 200, None, 200),
    "a page": (b"<html>Bad gateway</html>", 502, "bad_response", 502),
    "a redirect": (b"", 307, "bad_response", 307),
    "nothing": (b"", 200, "bad_response", 200),
    "no choices": (b'{"choices": []}', 200, "bad_response", 200),
    "a broken frame": (b'data: {"choices\n\n' + sse(*TEXT), 200, "bad_response", 200),
    "half a frame": (sse(*TEXT) + b'data: {"err', 200, "bad_response", 200),
    "the wrong shape": (sse({"choices": ["text"]}), 200, "bad_response", 200),
    "content that is a number": (sse(frame("stop", content=7)), 200, "bad_response", 200),
    "no finish reason": (sse(frame("null", content="Hi")) + b"data: [DONE]\n\n", 200, "incomplete_stream", 200),
    "a finish reason of error": (sse(frame("error")), 200, "error", 200),
}


@pytest.mark.parametrize("case", ERRORS)
def test_errors_in_any_shape(read, dialect, case):
    body, status, code, reported = ERRORS[case]
    with pytest.raises(ModelError) as caught:
        read(body, dialect, status=status, content_type="application/json")
    assert (caught.value.code, caught.value.status) == (code, reported)


def test_a_call_without_arguments_does_not_take_those_of_the_next_with_its_index(read):
    pieces = piece("", "f", id="1", index=0), piece('{"a": 1}', "g", id="2", index=0)
    reply = read(sse(*map(calls, pieces), frame("stop")))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("f", {}), ("g", {"a": 1})]


def test_tokens_that_only_the_total_holds_are_counted(read):
    counts = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 512}
    usage = read(sse(frame("stop", content="a") | {"usage": counts})).usage
    assert (usage.output_tokens, (usage + usage).total_tokens) == (2, 1024)


@pytest.mark.parametrize("form", ['{"error": {"message": "%s"}}', "<html>%s"])
def test_no_part_of_an_echoed_key_survives_the_cut_of_a_long_error(provider, form):
    key = "made-up-" + "k" * 30
    for padding in range(930, 1000, 10):
        provider.add(Raw((form % ("x" * padding + key)).encode(), 401))
        with pytest.raises(ModelError) as caught:
            provider.model(api_key=key).call("Hi")
        assert "made-up" not in str(caught.value) and len(str(caught.value)) < 1200


X1, X2 = '{"x":1}', '{"x":2}'
ODD_CALLS = {
    "one index and no ids": ([(X1, "f", ""), (X2, "f", "")], [1, 2]),
    "one index and no ids, in fragments": ([("", "f", ""), (X1, "", ""), ("", "f", ""), (X2, "", "")], [1, 2]),
    "one index and one id": ([(X1, "f", "a"), (X2, "f", "a")], [1, 2]),
    "one index, told apart by id": (
        [('{"x"', "f", "a"), ('{"x"', "f", "b"), (":1}", "", "a"), (":2}", "", "b")],
        [1, 2],
    ),
    "two of one tool without arguments": ([("", "f", "a"), ("", "f", "b")], [None, None]),
    "equal, but with their own ids": ([(X1, "f", "a"), (X1, "f", "b")], [1, 1]),
    "sent twice": ([(X1, "f", "a"), ('{"x": 1}', "f", "a")], [1]),
    "sent twice without an id": ([(X1, "f", ""), (X1, "f", "")], [1]),
    "both sent twice": ([(X1, "f", "a"), (X2, "f", "b")] * 2, [1, 2]),
    "sent twice in fragments": ([("", "f", "a"), ('{"x"', "", ""), (":1}", "", "")] * 2, [1]),
    "in fragments and then whole": ([('{"x"', "f", "a"), (":1}", "", ""), (X1, "", "")], [1]),
    "all so far in each fragment": ([('{"x"', "f", "a"), ('{"x":', "", ""), (X1, "", "")], [1]),
    "a placeholder first": ([("{}", "f", "a"), ('{"x"', "", ""), (":1}", "", "")], [1]),
    "the name again at the end": ([(X1, "f", ""), ("", "f", "")], [1]),
    "a second object that names no tool": ([(X1, "f", "a"), (X2, "", "")], ["error"]),
}


@pytest.mark.parametrize("index", [0, None])
@pytest.mark.parametrize("case", ODD_CALLS)
def test_calls_are_read_as_they_were_meant(read, case, index):
    fragments, wanted = ODD_CALLS[case]
    reply = read(sse(*(calls(piece(text, name, id=id, index=index)) for text, name, id in fragments), frame("stop")))
    assert ["error" if call.error else call.arguments.get("x") for call in reply.tool_calls] == wanted


def test_a_reply_that_is_sent_again_at_the_end_counts_once(read):
    whole = {
        "choices": [{"message": {"content": "Hi", "tool_calls": [piece(X1, "f", id="a")]}, "finish_reason": "stop"}]
    }
    reply = read(sse(frame(content="Hi"), calls(piece(X1, "f", id="a", index=0)), whole))
    assert (reply.content, len(reply.tool_calls)) == ("Hi", 1)


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("\n<think>\nHm. a < b\n</think>\n\nYes < no", "Hm. a < b", "Yes < no"),
        ("<think>\n\n</think>\n\nYes", "", "Yes"),
        ("<think>Hm, never done", "Hm, never done", ""),
        ("Hm.\n</think>\n\nYes", "Hm.", "Yes"),
        ("Hm.</think>Yes </think>", "Hm.", "Yes </think>"),
        ("Hm.\n</think>", "Hm.", ""),
        *((text, "", text) for text in ("End it with </think> always.", "`</think>`", '{"a": "b</think>"}', "<th")),
        *((text, "", text) for text in ("Write <think>x</think>", "  <b>Yes</b> </thi")),
    ],
)
def test_think_tags(provider, text, reasoning, answer, size):
    pieces = [frame(content=text[at : at + size]) for at in range(0, len(text), size)]
    provider.add(*[Raw(sse(*pieces, frame("stop")))] * 2)
    model = provider.model()
    first, (*deltas, second) = list(model.stream("Hi"))[-1], model.stream("Hi")
    assert (first.message.reasoning, first.message.content) == (reasoning, answer)
    # By its second reply, the model is known to leave out the opening tag.
    assert ("".join(delta.reasoning for delta in deltas), "".join(delta.text for delta in deltas)) == (
        reasoning,
        answer,
    )
    assert second.message == first.message


@pytest.mark.parametrize(
    ("text", "answer"), [("</think>\n\nYes", "Yes"), ("<think>Hm.</think>Yes", "Yes"), ("A\n</think>\nB",) * 2]
)
def test_tags_beside_a_reasoning_field_count_only_at_the_start(read, text, answer):
    reply = read(sse(frame(reasoning_content="Hm."), frame("stop", content=text)))
    assert (reply.reasoning, reply.content) == ("Hm.", answer)


def test_text_that_was_held_back_for_a_closing_tag_still_comes(provider):
    provider.add("Plain words.", "More words.")
    model = provider.model("openai", "deepseek-r1")
    assert [[delta.text for delta in model.stream("Hi")] for _ in range(2)] == [
        ["Plain words.", ""],
        ["More ", "words.", ""],
    ]


@pytest.mark.parametrize(("name", "sent"), [("m", ""), ("deepseek-v4-pro", " ")])
def test_empty_reasoning_goes_back_with_its_call(provider, name, sent):
    provider.add(Raw(sse(frame(reasoning_content=""), calls(piece("{}", "f", id="a")), frame("stop"))), "Done.")
    model = provider.model("openai", name)
    model.call(answered(model.call("Hi")))
    assert provider.requests[1].messages[1]["reasoning_content"] == sent


def test_encrypted_reasoning_goes_back_to_dashscope(read, sent_back):
    reply = read(sse(frame("stop", content="Yes", encrypted_content="sealed")), "dashscope")
    assert sent_back(reply, dialect="dashscope")["encrypted_content"] == "sealed"
    assert sent_back(reply, name="another") == {"role": "assistant", "content": "Yes"}
