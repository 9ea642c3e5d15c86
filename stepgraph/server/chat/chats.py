"""What a chat request does to its thread, whichever protocol it came by.

A chat client posts its whole history each time, but the stored thread is the truth. A protocol takes the new user
message and the answers out of that history, as a `ChatRequest`, and nothing else reaches the thread.
"""

import hashlib
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args
from urllib.parse import quote

import orjson
from fastapi import Depends, Request

from stepgraph.archive.memory import check_name
from stepgraph.archive.results import FINISHED, Run
from stepgraph.background import in_thread
from stepgraph.data.structures import attributes
from stepgraph.durations import Duration
from stepgraph.errors import (
    AlreadyAnsweredError,
    PauseClosedError,
    PauseError,
    StateError,
    ThreadBusyError,
    UnknownThreadError,
)
from stepgraph.journal.outcomes import Pause
from stepgraph.models.convert import as_messages
from stepgraph.models.messages import Json, Message, UserMessage
from stepgraph.server.callers import Caller, answer_counts
from stepgraph.server.chat.pieces import Piece
from stepgraph.server.chat.reply import ConversationChange, Reply, calls_asking, index_of
from stepgraph.server.chat.streams import Streams
from stepgraph.server.chat.writer import Received
from stepgraph.server.following import Follower
from stepgraph.server.runs import Turn
from stepgraph.server.runs.live import Listener
from stepgraph.server.service import Service, within_scope
from stepgraph.server.visibility import View
from stepgraph.state.updates import Overwrite
from stepgraph.stores.base import unknown
from stepgraph.views.plain import JsonObject

WhenBusy = Literal["steer", "queue", "cancel"]


@dataclass(frozen=True)
class YesOrNo:
    """A yes or a no from a chat client, which has no other words for an approval or a call in doubt."""

    approved: bool
    reason: str = ""
    arguments: Json = None

    def as_answer(self, pause: Pause) -> JsonObject:
        """The answer that it stands for at this pause."""
        if pause.kind == "in_doubt":
            return {"decision": "run_again" if self.approved else "give_up"}
        if not self.approved:
            return {"decision": "reject", "reason": self.reason}
        if self.arguments is None:
            return {"decision": "approve"}
        return {"decision": "edit", "arguments": self.arguments}


@dataclass
class ChatRequest:
    """What a protocol took from a request.

    Attributes:
        message: The user message with which the posted history ends, if it ends with one.
        replaces: The id of the user message that `message` is an edit of, if the client says so.
        redo: Whether a message that the thread holds is answered afresh: "never", "always", or "if_finished" for a
            protocol in which that looks like a reconnect.
        attempt: What tells this request from an earlier one with the same message. A repeat has the same.
        decisions: Answers to approvals and to calls in doubt, by pause id: a `YesOrNo`, or the JSON of an answer.
        results: What the browser gives for a tool call or a question, by the id of either.
        dismissed: The ids of the pauses that the user closed without an answer.
        continues: The id of the user message whose reply the client wants more of, if it posts no message.
        user_ids: The ids of all user messages in the posted history.
        if_busy: What becomes of `message` during a turn, if the request says.
        tools: The tools that the browser offers to run.
    """

    message: UserMessage | None = None
    replaces: str | None = None
    redo: Literal["never", "always", "if_finished"] = "never"
    attempt: str = ""
    decisions: dict[str, Json] = field(default_factory=dict)
    results: dict[str, Json] = field(default_factory=dict)
    dismissed: set[str] = field(default_factory=set)
    continues: str | None = None
    user_ids: set[str] | None = None
    if_busy: WhenBusy | None = None
    tools: Sequence[JsonObject] = ()

    @property
    def asks_for_more(self) -> bool:
        """Whether it holds a message or an answer, even one that the thread has already."""
        return bool(self.message or self.decisions or self.results or self.dismissed)


def _waiting_messages(run: Run, field: str) -> list[UserMessage]:
    messages: list[Message] = []
    for item in run.inbox:
        # Other callers can queue input that is no message, such as an Overwrite.
        with suppress(ValueError):
            messages += as_messages(item.value.get(field, ())) if item.kind != "signal" else ()
    return [each for each in messages if isinstance(each, UserMessage)]


class Chat:
    """A chat's thread, as a request found it.

    Attributes:
        thread: Its name in the store.
        run: How it stood, or None if it has not begun.
        messages: Its conversation.
        waiting: The user messages that it has stored but not yet taken up.
        asking: For each open question whose answer is the result of a call, the id of that call.
    """

    def __init__(self, thread: str, run: Run | None, field: str | None) -> None:
        self.thread = thread
        self.run = run
        self.messages: Sequence[Message] = ()
        self.waiting: list[UserMessage] = []
        if run and field:
            state = run.state if isinstance(run.state, Mapping) else attributes(run.state)
            self.messages = state.get(field, ())
            self.waiting = _waiting_messages(run, field)
        self.asking = calls_asking(run) if run else {}

    @property
    def is_finished(self) -> bool:
        """Whether no turn is under way."""
        return self.run is None or self.run.status in FINISHED

    def find(self, id: str | None) -> int | None:
        """The position of the user message with this id."""
        return index_of(UserMessage("", id=id), self.messages) if id else None

    def holds(self, id: str | None) -> bool:
        """Whether the user message with this id is in the conversation, or waits to join it."""
        return self.find(id) is not None or any(each.id == id for each in self.waiting)

    @property
    def headers(self) -> dict[str, str]:
        """The response header that tells a page the thread's name, for the rest of the API."""
        return {"x-stepgraph-thread": quote(self.thread, safe="")}

    def latest_message(self) -> UserMessage | None:
        """The latest message from a chat client, or failing that from anyone."""
        latest = None
        for message in reversed(self.messages):
            if isinstance(message, UserMessage):
                if message.id:
                    return message
                latest = latest or message
        return latest


class Chats:
    """The chats of one server."""

    def __init__(
        self, service: Service, if_busy: WhenBusy, client_tools: bool, stop_on_disconnect: Duration | None
    ) -> None:
        if if_busy not in get_args(WhenBusy):
            raise ValueError(f"if_busy must be 'steer', 'queue' or 'cancel'; got {if_busy!r}.")
        self._service, self._runs = service, service.runs
        self._if_busy = if_busy
        self._takes_client_tools = client_tools and "client_tools" in service.runtime.topology.fields
        self._field = service.rules.field if service.rules.takes_messages else None
        self._streams = Streams(service, stop_on_disconnect)

    async def open(self, caller: Caller, chat_id: str) -> Chat:
        """Read a chat. Its id is the thread's name for a caller with no scope, and else is mapped within the scope."""
        thread = within_scope(caller, check_name(chat_id, "chat id"))
        if caller.scope:
            thread = f"chat-{thread[:32]}"
        return await in_thread(self.read, caller, thread)

    def read(self, caller: Caller, thread: str) -> Chat:
        """Read a chat by its thread's name. It blocks."""
        run = None
        with suppress(UnknownThreadError):
            run = self._service.runtime.get(thread)
        if run and not caller.reaches(run.metadata):
            raise unknown(thread)
        return Chat(thread, run, self._field)

    async def stop(self, caller: Caller, chat_id: str) -> None:
        """End the chat's unfinished turn, if it has one."""
        chat = await self.open(caller, chat_id)
        if not chat.is_finished:
            await self._runs.cancel(caller, chat.thread)

    def is_delivered(self, chat: Chat) -> bool:
        """Whether the chat is finished, and a stream of this process was written to that end."""
        return chat.run is None or self._streams.is_delivered(chat.run)

    async def post(
        self, view: View, chat: Chat, request: ChatRequest, received: Received
    ) -> AsyncIterator[list[Piece]]:
        """Store what is new in a request, and return its reply. Whatever refuses it is raised before that."""
        caller = view.caller
        turn = self._turn(chat, request, request.message) if request.message else None
        answers, cancels = self._answers(caller, chat, request)
        if cancels:
            await self._runs.cancel(caller, chat.thread)
        if turn is None:
            # While a run holds the thread, a new follower would have to read all of it again. So this comes first.
            follower, reply = await self._reply_so_far(view, chat, request, received)
            listener = None if cancels else await self._go_on(caller, chat, answers, retry=request.asks_for_more)
            return self._streams.pieces(caller, follower, reply, listener)
        if answers and not cancels:
            with suppress(PauseError):
                await self._go_on(caller, chat, answers, retry=False)
        return await self._start(view, chat, request, turn)

    async def _start(self, view: View, chat: Chat, request: ChatRequest, turn: Turn) -> AsyncIterator[list[Piece]]:
        reply = self._reply(view, request.message, Received(), request.user_ids)
        # A follower that is made between turns skips the thread's past without reading it.
        follower = chat.run and await self._service.follow(chat.thread, chat.run.checkpoint, reply.read)
        listener = await self._runs.start(view.caller, turn)
        if not (listener and listener.live.has_begun):
            # The message waits, or a repeated request found its first try.
            chat = await in_thread(self.read, view.caller, chat.thread)
            return await self.follow(view, chat, request, Received())
        follower = follower or await self._service.follow(chat.thread, -1, reply.read)
        return self._streams.pieces(view.caller, follower, reply, listener)

    async def follow(
        self, view: View, chat: Chat, request: ChatRequest, received: Received
    ) -> AsyncIterator[list[Piece]]:
        """Return the reply to the request's message, or else to the latest, from where the client stands."""
        follower, reply = await self._reply_so_far(view, chat, request, received)
        return self._streams.pieces(view.caller, follower, reply, None)

    async def _reply_so_far(
        self, view: View, chat: Chat, request: ChatRequest, received: Received
    ) -> tuple[Follower[ConversationChange], Reply]:
        if chat.run is None:
            raise StateError("The chat has not begun, and the posted history does not end with a user message.")
        position = chat.find(request.continues)
        continued = chat.latest_message() if position is None else chat.messages[position]
        reply = self._reply(view, request.message or continued, received, request.user_ids)
        after = await in_thread(self._last_root_checkpoint, chat.run)
        reply.begin_with(chat.messages, chat.run.turn, after)
        return await self._service.follow(chat.thread, after, reply.read), reply

    def _reply(self, view: View, message: Message | None, received: Received, user_ids: set[str] | None) -> Reply:
        question = message if isinstance(message, UserMessage) else None
        return Reply(view, self._field, self._service.visibility.places, question, received, user_ids)

    def _last_root_checkpoint(self, run: Run) -> int:
        """What a member of a team has said since then is not in the root's state yet."""
        if len(self._service.visibility.places) == 1 or run.status == "completed":
            return run.checkpoint
        return max(each.id for each in run.history(after=run.turn - 1))

    def _turn(self, chat: Chat, request: ChatRequest, message: UserMessage) -> Turn | None:
        """The turn that the request's message starts, or None if the thread has it already."""
        if self._field is None:
            text = self._as_text(message)
            return Turn(chat.thread, text, _request_id(message, ""), self._when_busy(chat, request))
        position = chat.find(request.replaces or message.id)
        if _is_repeat(chat, position, request, message):
            return None
        update: dict[str, object] = {self._field: [message]}
        if_busy = self._when_busy(chat, request)
        if position is not None:
            # The earlier version stays in the thread's history. What its tools did is not undone.
            update[self._field] = Overwrite([*chat.messages[:position], message])
            if_busy = "cancel"
        if request.tools and self._takes_client_tools:
            update["client_tools"] = list(request.tools)
        return Turn(chat.thread, update, _request_id(message, request.attempt), if_busy)

    def _when_busy(self, chat: Chat, request: ChatRequest) -> WhenBusy:
        """Nothing moves a failed turn on by itself, so a message that waited for it would wait for good."""
        if chat.run and chat.run.status == "failed":
            return "cancel"
        return request.if_busy or self._if_busy

    def _as_text(self, message: UserMessage) -> str:
        field = self._service.rules.field
        if field is None:
            raise StateError(
                "A chat sends text, so the graph must name a field for it: StateGraph(State, input='...')."
            )
        if message.files:
            raise StateError(f"This graph takes no files, since its input {field!r} holds no messages.")
        return message.content

    def _answers(self, caller: Caller, chat: Chat, request: ChatRequest) -> tuple[dict[str, Json], bool]:
        """The request's answers to open pauses, and whether it ends the turn. Those that it repeats are left out."""
        if chat.run is None:
            return {}, False
        answers: dict[str, Json] = {}
        cancels = False
        for pause in chat.run.pauses:
            # A refused answer stays in the client's history, and must not keep its later messages out.
            is_optional = request.message is not None or pause.id in request.dismissed
            if _is_overdue(pause) or (is_optional and not answer_counts(caller, pause, chat.run)):
                continue
            answers |= _answer_to(chat, pause, request)
            cancels |= pause.kind == "question" and pause.id in request.dismissed
        self._service.check_answers(caller, chat.run, answers)
        return answers, cancels

    async def _go_on(self, caller: Caller, chat: Chat, answers: dict[str, Json], *, retry: bool) -> Listener | None:
        """Resume the thread if it has cause to move. A request that only reads does not try a failed turn again."""
        run = chat.run
        if run is None:
            return None
        is_stuck = run.status == "stalled" and not (run.error or self._runs.will_go_on(run))
        # A thread that the workers have set aside has an error too.
        has_failed = retry and run.error is not None
        if not (answers or is_stuck or has_failed or any(map(_is_overdue, run.pauses))):
            return None
        try:
            return await self._runs.resume(caller, chat.thread, answers)
        except (AlreadyAnsweredError, PauseClosedError, ThreadBusyError):
            # Another request came first, such as an earlier try of this one. The reply shows what is still open.
            return None


def _answer_to(chat: Chat, pause: Pause, request: ChatRequest) -> dict[str, Json]:
    """A result counts only for a question. Posted for a call that waits for approval, it is a forgery."""
    if pause.kind == "question":
        for id in pause.id, chat.asking.get(pause.id):
            if id and id in request.results:
                return {pause.id: request.results[id]}
    elif pause.kind in ("approval", "in_doubt"):
        if pause.id in request.dismissed:
            return {pause.id: YesOrNo(approved=False).as_answer(pause)}
        if pause.id in request.decisions:
            decision = request.decisions[pause.id]
            return {pause.id: decision.as_answer(pause) if isinstance(decision, YesOrNo) else decision}
    return {}


def _is_overdue(pause: Pause) -> bool:
    return pause.deadline is not None and pause.deadline <= time.time()


def _is_repeat(chat: Chat, position: int | None, request: ChatRequest, message: UserMessage) -> bool:
    """Whether the thread has the message as it is, and the client does not ask for another reply to it."""
    if position is None:
        return chat.holds(message.id)
    held = chat.messages[position]
    assert isinstance(held, UserMessage)
    is_same = (held.id, held.content, held.files) == (message.id, message.content, message.files)
    return is_same and not _is_redo(chat, position, request)


def _is_redo(chat: Chat, position: int, request: ChatRequest) -> bool:
    """A turn that failed goes on from where it stopped, so that its finished calls do not run again."""
    is_latest = chat.messages[position] is chat.latest_message()
    if request.redo == "never" or (is_latest and chat.run and chat.run.status in ("failed", "stalled")):
        return False
    return request.redo == "always" or chat.is_finished or not is_latest


def _request_id(message: UserMessage, attempt: str) -> str:
    files = [hashlib.sha256(each.data).hexdigest() if each.data else each.url for each in message.files]
    return hashlib.sha256(orjson.dumps([message.id, message.content, files, attempt])).hexdigest()[:32]


async def _chats(request: Request) -> Chats:
    chats: Chats = request.app.state.chats
    return chats


ChatService = Annotated[Chats, Depends(_chats)]
