"""The pieces of a reply. They hold only what the caller may see, and each protocol gives them its own form."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import orjson

from stepgraph.errors import StateError
from stepgraph.models.files import File
from stepgraph.models.messages import AssistantMessage, Json, Message, UserMessage
from stepgraph.server.inputs import check_url
from stepgraph.views.plain import JsonObject

_PROMPTS = {
    "approval": "Approve this call?",
    "in_doubt": "This call was interrupted, and may or may not have had its effect. Run it again?",
    "question": "An answer is needed.",
}


@dataclass(slots=True)
class Begun:
    """The user's message has been taken up, in the turn that began at the checkpoint `turn`."""

    message_id: str
    turn: int


@dataclass(slots=True)
class MessageStart:
    """A message of the assistant begins. Its id is the same in every stream that shows it."""

    id: str


@dataclass(slots=True)
class Text:
    """More of the open message's text."""

    text: str


@dataclass(slots=True)
class Reasoning:
    """More of the open message's reasoning."""

    text: str


@dataclass(slots=True)
class Call:
    """A tool call of the open message."""

    id: str
    name: str
    arguments: Json


@dataclass(slots=True)
class MessageEnd:
    """The open message is complete."""


@dataclass(slots=True)
class Retract:
    """The latest message is not the one that was stored, as after a retry. The stored one follows in its place."""


@dataclass(slots=True)
class Result:
    """The result of a call."""

    call_id: str
    text: str
    files: tuple[File, ...] = ()
    is_error: bool = False
    is_rejected: bool = False


@dataclass(slots=True)
class Data:
    """A value that is no part of the conversation: "custom" for `ctx.emit`, "output" for one that is not text."""

    name: str
    value: Json


@dataclass(slots=True)
class OpenPause:
    """A pause at which the turn waits.

    Attributes:
        pause: Its JSON.
        call: The call that it is about, if any.
        is_call_shown: Whether that call is part of the conversation, which a sub-agent's calls are not.
        role: The role that it takes to answer, if any.
        may_answer: Whether this caller may.
    """

    pause: JsonObject
    call: Call | None
    is_call_shown: bool
    role: str | None
    may_answer: bool

    @property
    def message(self) -> str:
        """What to tell the user."""
        if not self.may_answer:
            return f"This waits for someone else with the role {self.role!r}."
        if isinstance(self.pause["value"], str):
            return self.pause["value"]
        return _PROMPTS.get(self.pause["kind"], "The turn is paused.")

    @property
    def details(self) -> JsonObject:
        """What a page needs to draw it."""
        return {"pause": self.pause, "role": self.role, "mayAnswer": self.may_answer}


@dataclass(slots=True)
class End:
    """The stream ends.

    Attributes:
        status: "completed", "cancelled", "paused" or "failed".
        pauses: What the turn waits for.
        error: Why it failed.
        finish_reason: The model's reason for ending its last message.
        is_waiting: Whether the user's message is stored, and waits for the turn to go on.
        unfinished_calls: The conversation's calls that have no result yet.
    """

    status: str
    pauses: tuple[OpenPause, ...] = ()
    error: str = ""
    finish_reason: str | None = None
    is_waiting: bool = False
    unfinished_calls: tuple[Call, ...] = ()


Piece = Begun | MessageStart | Text | Reasoning | Call | MessageEnd | Retract | Result | Data | End


class MessageIds:
    """Names the assistant's messages by the user message before them, since their text streams before they exist.

    Attributes:
        replies: How many of the assistant's messages it has passed in all.
    """

    def __init__(self) -> None:
        self._user = "start"
        self._count = 0
        self.replies = 0

    def next(self) -> str:
        """The id of the assistant's next message."""
        return f"{self._user}-reply-{self._count}"

    def passed(self, message: Message) -> None:
        """Move on past a message."""
        if isinstance(message, AssistantMessage):
            self._count += 1
            self.replies += 1
        elif isinstance(message, UserMessage) and message.id:
            self._user, self._count = message.id, 0


def with_ids(messages: Iterable[Message]) -> Iterator[tuple[str, Message]]:
    """A conversation's messages, each with the id by which clients know it."""
    ids = MessageIds()
    for position, message in enumerate(messages):
        yield ids.next() if isinstance(message, AssistantMessage) else message.id or f"message-{position}", message
        ids.passed(message)


def posted_file(url: str, media_type: str | None, name: str | None = None) -> File:
    """A file of a posted message. Raises StateError."""
    try:
        return File.from_url(check_url(url), media_type or None, name=name or "")
    except ValueError as error:
        raise StateError(f"A file of the message was refused. {error}") from None


def user_message(id: str | None, texts: Iterable[str], files: Iterable[File]) -> UserMessage:
    """A posted message. Raises StateError if it is empty."""
    # JSON can carry half of a surrogate pair, which no provider takes.
    text = "\n".join(texts).encode(errors="replace").decode()
    message = UserMessage(text, files=files, id=id)
    if not (text.strip() or message.files):
        raise StateError("The user's message is empty.")
    return message


def browser_error(text: str) -> str:
    """What the model is told of a tool that failed in the browser."""
    return f"The tool failed in the browser: {text}"


def frame(data: JsonObject) -> bytes:
    """A server-sent event. JSON has no line break in it, so text cannot forge one."""
    return b"data: %b\n\n" % orjson.dumps(data)
