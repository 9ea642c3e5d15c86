"""`MessageWriter`: streamed tokens and stored messages as the pieces of one reply.

Tokens are a preview, and the stored messages are the truth. When a message is stored, the part of it that was not
streamed is sent then. So a reply is the same whether it is followed live, from another process or afterwards.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from stepgraph.models.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from stepgraph.nodes.events import ReplyDiscarded, Token
from stepgraph.server.chat import pieces
from stepgraph.server.visibility import View
from stepgraph.views.plain import plain


@dataclass
class Received:
    """How much of the reply the client has already.

    Attributes:
        messages: How many of the assistant's messages it has.
        calls: The ids of the calls that it has. It has their messages too.
        results: The ids of the calls whose results it has.
    """

    messages: int = 0
    calls: Collection[str] = ()
    results: Collection[str] = ()


@dataclass
class Draft:
    """The message that is being streamed."""

    speaker: tuple[tuple[str, ...], str]
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)


def call_piece(call: ToolCall) -> pieces.Call:
    """A tool call as clients see it."""
    return pieces.Call(plain(call.id), plain(call.name), plain(call.arguments))


def result_piece(message: ToolMessage, view: View, *, is_rejected: bool = False) -> pieces.Result:
    """A tool's result as this caller sees it."""
    files = () if message.is_error else tuple(message.files)
    return pieces.Result(plain(message.call_id), view.result(message), files, message.is_error, is_rejected)


class MessageWriter:
    """Writes each message of a reply once, however often a checkpoint repeats it.

    Attributes:
        pieces: What has been written and not yet taken.
        calls: The calls that the client has, by id.
        rejected: The ids of the calls that a reviewer rejected.
    """

    def __init__(self, view: View, received: Received) -> None:
        self._view, self._received = view, received
        self._ids = pieces.MessageIds()
        self._shown: list[AssistantMessage] = []
        # The conversation that was last shown, and the messages that were written earlier and that it lacks.
        self._conversation: list[Message] = []
        self._unmatched: list[AssistantMessage] = []
        self._results: dict[str, ToolMessage] = {}
        self._draft: Draft | None = None
        self.pieces: list[pieces.Piece] = []
        self.calls: dict[str, pieces.Call] = {}
        self.rejected: set[str] = set()

    @property
    def finish_reason(self) -> str | None:
        """Why the latest message ended."""
        return self._shown[-1].finish_reason if self._shown else None

    @property
    def unfinished_calls(self) -> tuple[pieces.Call, ...]:
        """The calls that have no result."""
        return tuple(call for id, call in self.calls.items() if id not in self._results)

    def stream(self, token: Token) -> None:
        """Write a token. Of models that speak at once, the first is streamed and the others come when stored."""
        draft = self._draft
        if draft is None:
            draft = self._draft = Draft((token.where, token.node))
            self.pieces.append(pieces.MessageStart(self._ids.next()))
        elif draft.speaker != (token.where, token.node):
            return
        if token.reasoning:
            draft.reasoning.append(token.reasoning)
            self.pieces.append(pieces.Reasoning(plain(token.reasoning)))
        if token.text:
            draft.text.append(token.text)
            self.pieces.append(pieces.Text(plain(token.text)))

    def discard(self, event: ReplyDiscarded) -> None:
        """Take back the tokens of a reply that will not be stored."""
        if self._draft and self._draft.speaker == (event.where, event.node):
            self.close_draft()
            self.pieces.append(pieces.Retract())

    def show(self, conversation: list[Message], *, is_root: bool) -> None:
        """Write the messages and results of `conversation` that have not been written."""
        is_rewritten = is_root and bool(self._shown) and self._shown[-1] not in reversed(conversation)
        new = self._move_on_to(conversation)
        held_until = self._last_received(new)
        for position, message in enumerate(new):
            if isinstance(message, ToolMessage):
                self._write_result(message)
            elif isinstance(message, AssistantMessage) and message in self._unmatched:
                self._unmatched.remove(message)
            elif isinstance(message, AssistantMessage):
                if is_rewritten and self._draft is None:
                    self._retract_latest()
                is_rewritten = False
                self._write_message(message, is_held=position <= held_until)
            self._ids.passed(message)

    def _move_on_to(self, conversation: list[Message]) -> list[Message]:
        """The messages to look at. Nearly always a conversation only adds to the one before, and those are its last."""
        previous, self._conversation = self._conversation, conversation
        if conversation[: len(previous)] == previous:
            return conversation[len(previous) :]
        self._unmatched = self._shown.copy()
        self._ids = pieces.MessageIds()
        return conversation

    def _last_received(self, new: Sequence[Message]) -> int:
        """The position among `new` of the last message that the client had before this stream."""
        replies = [(at, each) for at, each in enumerate(new) if isinstance(each, AssistantMessage)]
        still_to_pass = max(0, self._received.messages - self._ids.replies)
        counted = [at for at, _ in replies[:still_to_pass]]
        with_calls = [at for at, each in replies if any(call.id in self._received.calls for call in each.tool_calls)]
        return max([-1, *counted, *with_calls])

    def _retract_latest(self) -> None:
        latest = self._shown.pop()
        if latest in self._unmatched:
            self._unmatched.remove(latest)
        self.pieces.append(pieces.Retract())

    def _write_message(self, message: AssistantMessage, *, is_held: bool) -> None:
        calls = [call_piece(call) for call in message.tool_calls]
        self._shown.append(message)
        self.calls |= {call.id: call for call in calls}
        if is_held:
            return
        text, reasoning = self._streamed_part(message)
        if len(message.reasoning) > len(reasoning):
            self.pieces.append(pieces.Reasoning(plain(message.reasoning[len(reasoning) :])))
        if len(message.content) > len(text):
            self.pieces.append(pieces.Text(plain(message.content[len(text) :])))
        self.pieces += [*calls, pieces.MessageEnd()]

    def _streamed_part(self, message: AssistantMessage) -> tuple[str, str]:
        """The text and the reasoning of a stored message that the client has. After this the message is open."""
        draft, self._draft = self._draft, None
        if draft:
            text, reasoning = "".join(draft.text), "".join(draft.reasoning)
            if message.content.startswith(text) and message.reasoning.startswith(reasoning):
                return text, reasoning
            self.pieces += [pieces.MessageEnd(), pieces.Retract()]
        self.pieces.append(pieces.MessageStart(self._ids.next()))
        return "", ""

    def _write_result(self, message: ToolMessage) -> None:
        call_id = message.call_id
        if call_id not in self.calls or self._results.get(call_id) == message:
            return
        self._results[call_id] = message
        if call_id not in self._received.results:
            self.pieces.append(result_piece(message, self._view, is_rejected=call_id in self.rejected))

    def begin_without_messages(self, question: UserMessage | None, turn: int) -> None:
        """Begin the reply of a graph that has only an output."""
        self.pieces.append(pieces.Begun((question and question.id) or "start", turn))
        if question:
            self._ids.passed(question)

    def show_output(self, output: object) -> None:
        """Write the turn's output, unless it is the text of the latest message."""
        if output is None or output == "" or (self._shown and output == self._shown[-1].content):
            return
        self.close_draft()
        if isinstance(output, str):
            self.pieces += [pieces.MessageStart(self._ids.next()), pieces.Text(plain(output)), pieces.MessageEnd()]
        else:
            self.pieces.append(pieces.Data("output", self._view.output(output)))

    def close_draft(self) -> None:
        """End a message that was streamed and never stored."""
        if self._draft:
            self._draft = None
            self.pieces.append(pieces.MessageEnd())
