"""The tests that every `ChatModel` should pass."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stepgraph.background import wait_for
from stepgraph.errors import ModelError
from stepgraph.models.chat import ChatModel, Delta
from stepgraph.models.messages import AssistantMessage, Message, SystemMessage, ToolCall, ToolMessage, UserMessage


@dataclass(frozen=True)
class _Spec:
    name: str
    description: str
    parameters: Mapping[str, object]


_TOOLS = (_Spec("weather", "Look up the weather.", {"type": "object", "properties": {"city": {"type": "string"}}}),)
_WAYS = ("call", "acall", "stream", "astream")


class ChatModelSuite:
    """Subclass this under a name that starts with `Test`, and define `model_that_gives`. pytest finds the rest.

    Each test asks in all four ways: blocking and async, streamed and not.
    """

    def model_that_gives(self, replies: list[AssistantMessage | ModelError]) -> ChatModel:
        """Your model, connected to a fake of its provider that gives these replies in order, or fails for an error.

        Args:
            replies: What the fake provider answers to each request, in order.
        """
        raise NotImplementedError(f"{type(self).__name__} must define model_that_gives(self, replies).")

    def test_text_arrives_whole(self) -> None:
        """Text in any script arrives unchanged, with the finish reason "stop"."""
        text = "Two lines,\nin 中文 and\u2028English."
        for way in _WAYS:
            reply = _ask(self.model_that_gives([AssistantMessage(text)]), way, [UserMessage("Hello")])
            _expect(way, "the reply", (reply.content, reply.tool_calls, reply.finish_reason), (text, (), "stop"))

    def test_text_and_parallel_calls_are_all_kept(self) -> None:
        """A reply with text and two calls keeps all three, and the calls have distinct ids."""
        wanted = [("weather", {"city": "杭州"}), ("weather", {"city": "Oslo"})]
        for way in _WAYS:
            given = AssistantMessage("Looking.", tool_calls=[ToolCall(*call) for call in wanted])
            reply = _ask(self.model_that_gives([given]), way, [UserMessage("Weather?")])
            _expect(way, "the text", reply.content, "Looking.")
            _expect(way, "the calls", [(call.name, call.arguments) for call in reply.tool_calls], wanted)
            _expect(way, "the number of distinct ids", len({call.id for call in reply.tool_calls}), 2)

    def test_a_conversation_goes_on_after_tool_results(self) -> None:
        """Two tool rounds and an answer follow one another."""
        for way in _WAYS:
            rounds = [AssistantMessage(tool_calls=[ToolCall("weather", {"city": city})]) for city in ("Oslo", "Rome")]
            model = self.model_that_gives([*rounds, AssistantMessage("Mild.")])
            history: list[Message] = [SystemMessage("Be brief."), UserMessage("Weather?")]
            while (reply := _ask(model, way, history)).tool_calls:
                history += [reply, *(ToolMessage("12 C", call_id=call.id, name=call.name) for call in reply.tool_calls)]
            ids = {message.call_id for message in history if isinstance(message, ToolMessage)}
            _expect(way, "the answer and the number of distinct ids", (reply.content, len(ids)), ("Mild.", 2))

    def test_a_refusal_is_a_model_error(self) -> None:
        """A request that the provider refuses raises ModelError, and is not retried."""
        for way in _WAYS:
            model = self.model_that_gives([ModelError("No.", code="refused", status=400), AssistantMessage("Retried.")])
            try:
                outcome: object = _ask(model, way, [UserMessage("Hello")])
            except ModelError:
                outcome = ModelError
            _expect(way, "the outcome", outcome, ModelError)

    def test_a_stream_can_be_left_early(self) -> None:
        """The model still works after a stream was closed halfway."""
        model = self.model_that_gives([AssistantMessage("One two three."), AssistantMessage("Again.")])
        with model.stream("Count") as stream:
            next(stream)
        _expect("call", "the next reply", model.call("Again").content, "Again.")

    def test_an_unknown_option_is_refused(self) -> None:
        """A misspelt option raises ModelError."""
        try:
            outcome: object = self.model_that_gives([AssistantMessage("Hi.")]).call("Hello", no_such_option=1)
        except ModelError as error:
            outcome = error.code
        _expect("call", "the outcome", outcome, "invalid_option")


def _ask(model: ChatModel, way: str, messages: list[Message]) -> AssistantMessage:
    async def collect() -> list[Delta]:
        return [delta async for delta in model.astream(messages, _TOOLS)]

    if way == "call":
        return model.call(messages, _TOOLS)
    if way == "acall":
        return wait_for(model.acall(messages, _TOOLS))
    return _merged(way, model.stream(messages, _TOOLS) if way == "stream" else wait_for(collect()))


def _merged(way: str, deltas: Iterable[Delta]) -> AssistantMessage:
    *pieces, last = deltas
    message = last.message or AssistantMessage()
    _expect(way, "the joined text", "".join(piece.text for piece in pieces), message.content)
    _expect(way, "the joined reasoning", "".join(piece.reasoning for piece in pieces), message.reasoning)
    return message


def _expect(way: str, what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"Through {way}(), {what} should be {wanted!r}, but is {found!r}.")
