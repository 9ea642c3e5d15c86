"""`/ag-ui`: the AG-UI protocol.

A request that ends in a user message gets that message's reply. Any other request first gets the stored conversation
as a snapshot, which mends a client that was cut off in mid-reply, and then what follows it.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import UTC, datetime
from typing import Literal

import orjson
from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from stepgraph.background import in_thread
from stepgraph.errors import StateError
from stepgraph.models.files import File
from stepgraph.models.messages import AssistantMessage, Json, ToolMessage, UserMessage
from stepgraph.server import schemas
from stepgraph.server.chat import pieces
from stepgraph.server.chat.chats import Chat, ChatRequest, ChatService, WhenBusy, YesOrNo
from stepgraph.server.chat.pieces import frame
from stepgraph.server.chat.writer import Received, call_piece, result_piece
from stepgraph.server.dependencies import CurrentCaller, CurrentView
from stepgraph.server.following import event_response
from stepgraph.server.routes import SlashAwareRoute
from stepgraph.server.visibility import View
from stepgraph.views.plain import JsonObject, plain

router = APIRouter(route_class=SlashAwareRoute, responses=schemas.REFUSALS)
_REASONS = {"approval": "tool_call", "question": "input_required"}
_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class AGUISource(BaseModel):
    """Where a file is: in `value` as base64, or at the URL `value`."""

    type: Literal["data", "url"]
    value: str
    mimeType: str | None = None


class AGUIPart(BaseModel):
    """A part of a message: text, or a file."""

    type: Literal["text", "image", "audio", "video", "document"]
    text: str = ""
    source: AGUISource | None = None


class AGUIMessage(BaseModel):
    """A message of the client's history. Its content is read only if it is the new message or an answer."""

    id: str = Field(min_length=1, max_length=200)
    role: str
    content: Json = None
    toolCallId: str = ""
    error: str | None = None


class AGUIResume(BaseModel):
    """The answer to an interrupt."""

    interruptId: str
    status: Literal["resolved", "cancelled"] = "resolved"
    payload: Json = None


class AGUITool(BaseModel):
    """A tool that the browser runs."""

    name: str = Field(pattern=r"^[\w.:-]{1,128}$")
    description: str = ""
    parameters: JsonObject | None = None


class AGUIProps(BaseModel):
    """The forwarded properties that the server reads."""

    ifBusy: WhenBusy | None = Field(None, description="What becomes of a message that arrives during a turn.")


class AGUIRequest(BaseModel):
    """What `HttpAgent` posts. Its `state` and `context` are ignored."""

    threadId: str
    runId: str
    messages: list[AGUIMessage] = []
    tools: list[AGUITool] = Field([], max_length=128)
    resume: list[AGUIResume] | None = None
    forwardedProps: AGUIProps | None = None


_PARTS = TypeAdapter(list[AGUIPart])


def _chat_request(body: AGUIRequest, chat: Chat) -> ChatRequest:
    request = ChatRequest(
        redo="if_finished",
        attempt=body.runId,
        if_busy=body.forwardedProps.ifBusy if body.forwardedProps else None,
        tools=[each.model_dump() for each in body.tools],
    )
    _take_answers(body, request)
    if _has_message(body, chat):
        request.message = _user_message(body.messages[-1])
        request.user_ids = {each.id for each in body.messages if each.role == "user"}
    return request


def _has_message(body: AGUIRequest, chat: Chat) -> bool:
    if not body.messages or body.messages[-1].role != "user":
        return False
    # Beside answers, a message that the thread holds is only where the client's history happens to end.
    return not (body.resume and chat.holds(body.messages[-1].id))


def _take_answers(body: AGUIRequest, request: ChatRequest) -> None:
    for message in body.messages:
        if message.role == "tool":
            result = pieces.browser_error(message.error) if message.error else message.content
            request.results[message.toolCallId] = result
    for entry in body.resume or ():
        if entry.status == "cancelled":
            request.dismissed.add(entry.interruptId)
        else:
            request.results[entry.interruptId] = entry.payload
            request.decisions[entry.interruptId] = _decision(entry.payload)


def _decision(payload: Json) -> YesOrNo | Json:
    """By convention `{approved, editedArgs}`. Any other payload is taken as the JSON of one of our answers."""
    if not (isinstance(payload, dict) and isinstance(payload.get("approved"), bool)):
        return payload
    return YesOrNo(payload["approved"], payload.get("reason") or "", payload.get("editedArgs"))


def _user_message(posted: AGUIMessage) -> UserMessage:
    if isinstance(posted.content, str):
        return pieces.user_message(posted.id, [posted.content], [])
    try:
        parts = _PARTS.validate_python(posted.content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise StateError(
            f"The message's content is text or a list of parts. At {fault['loc']}: {fault['msg']}."
        ) from None
    texts = [part.text for part in parts if part.type == "text"]
    return pieces.user_message(posted.id, texts, [_file(part.source) for part in parts if part.source])


def _file(source: AGUISource) -> File:
    url = source.value if source.type == "url" else f"data:;base64,{source.value}"
    return pieces.posted_file(url, source.mimeType)


def _content(text: str, files: tuple[File, ...]) -> Json:
    if not files:
        return text
    parts: list[JsonObject] = [{"type": "text", "text": text}] if text else []
    for file in files:
        kind = file.media_type.partition("/")[0]
        source = {"type": "url", "value": file.url} if file.url else {"type": "data", "value": file.as_base64()}
        part_type = kind if kind in ("image", "audio", "video") else "document"
        parts.append({"type": part_type, "source": source | {"mimeType": file.media_type}})
    return parts


def _snapshot(chat: Chat, view: View) -> bytes:
    messages: list[JsonObject] = []
    for id, message in pieces.with_ids([*chat.messages, *chat.waiting]):
        if isinstance(message, UserMessage):
            messages.append({"id": id, "role": "user", "content": _content(plain(message.content), message.files)})
        elif isinstance(message, AssistantMessage):
            messages += _assistant_messages(id, message)
        elif isinstance(message, ToolMessage):
            result = result_piece(message, view)
            content = _content(result.text, result.files)
            messages.append(
                {"id": _result_id(result), "role": "tool", "toolCallId": result.call_id, "content": content}
            )
    return frame({"type": "MESSAGES_SNAPSHOT", "messages": messages})


def _assistant_messages(id: str, message: AssistantMessage) -> Iterator[JsonObject]:
    if message.reasoning:
        yield {"id": f"{id}-reasoning", "role": "reasoning", "content": plain(message.reasoning)}
    shown: JsonObject = {"id": id, "role": "assistant", "content": plain(message.content)}
    if message.tool_calls:
        shown["toolCalls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _arguments(call)}}
            for call in map(call_piece, message.tool_calls)
        ]
    yield shown


def _arguments(call: pieces.Call) -> str:
    return orjson.dumps(call.arguments).decode()


def _result_id(result: pieces.Result) -> str:
    return f"{result.call_id}-result"


def _interrupt(waiting: pieces.OpenPause) -> JsonObject:
    pause = waiting.pause
    interrupt = {
        "id": pause["id"],
        "reason": _REASONS.get(pause["kind"], pause["kind"]),
        "message": waiting.message,
        "metadata": waiting.details,
    }
    if waiting.call and waiting.is_call_shown:
        interrupt["toolCallId"] = waiting.call.id
    if pause["kind"] in ("approval", "in_doubt"):
        interrupt["responseSchema"] = _APPROVAL_SCHEMA
    if pause["deadline"] is not None:
        interrupt["expiresAt"] = datetime.fromtimestamp(pause["deadline"], UTC).isoformat()
    return interrupt


class Encoder:
    """Turns the pieces of a reply into events. `read_snapshot` gives the stored conversation as an event."""

    def __init__(self, body: AGUIRequest, read_snapshot: Callable[[], bytes]) -> None:
        self._run = {"threadId": plain(body.threadId), "runId": plain(body.runId)}
        self._browser_tools = {each.name for each in body.tools}
        self._read_snapshot = read_snapshot
        self._message_id = ""
        self._open_kind: str | None = None
        self._delta = b""
        self._retractions = 0
        self.ends_with_snapshot = False
        self._output: JsonObject = {}

    async def frames(self, opening: bytes, batches: AsyncIterator[list[pieces.Piece]]) -> AsyncIterator[bytes]:
        """The whole stream."""
        yield frame({"type": "RUN_STARTED", **self._run}) + opening
        async for batch in batches:
            frames = [self._encode(piece) for piece in batch]
            if self.ends_with_snapshot and batch and isinstance(batch[-1], pieces.End):
                frames.insert(-1, await in_thread(self._read_snapshot))
            yield b"".join(frames)

    def _encode(self, piece: pieces.Piece) -> bytes:
        if isinstance(piece, pieces.Text | pieces.Reasoning):
            kind = "TEXT" if isinstance(piece, pieces.Text) else "REASONING"
            opening = b"" if kind == self._open_kind else self._open(kind)
            return b"%b%b%b}\n\n" % (opening, self._delta, orjson.dumps(piece.text))
        closing = b"" if isinstance(piece, pieces.Data | pieces.Result) else self._close()
        return closing + b"".join(map(frame, self._events(piece)))

    def _id_of(self, kind: str) -> str:
        return self._message_id if kind == "TEXT" else f"{self._message_id}-reasoning"

    def _open(self, kind: str) -> bytes:
        frames = self._close()
        self._open_kind, id = kind, self._id_of(kind)
        self._delta = b'data: {"type":"%b_MESSAGE_CONTENT","messageId":%b,"delta":' % (kind.encode(), orjson.dumps(id))
        if kind == "REASONING":
            frames += frame({"type": "REASONING_START", "messageId": id})
        role = "assistant" if kind == "TEXT" else "reasoning"
        return frames + frame({"type": f"{kind}_MESSAGE_START", "messageId": id, "role": role})

    def _close(self) -> bytes:
        kind, self._open_kind = self._open_kind, None
        if kind is None:
            return b""
        frames = frame({"type": f"{kind}_MESSAGE_END", "messageId": self._id_of(kind)})
        if kind == "REASONING":
            frames += frame({"type": "REASONING_END", "messageId": self._id_of(kind)})
        return frames

    def _events(self, piece: pieces.Piece) -> Iterator[JsonObject]:
        match piece:
            case pieces.MessageStart():
                self._message_id = f"{piece.id}-{self._retractions}" if self._retractions else piece.id
            case pieces.Retract():
                # The protocol cannot take text back, except by a snapshot.
                self._retractions += 1
                self.ends_with_snapshot = True
            case pieces.Call():
                call = {"toolCallId": piece.id}
                yield {
                    "type": "TOOL_CALL_START",
                    **call,
                    "toolCallName": piece.name,
                    "parentMessageId": self._message_id,
                }
                yield {"type": "TOOL_CALL_ARGS", **call, "delta": _arguments(piece)}
                yield {"type": "TOOL_CALL_END", **call}
            case pieces.Result():
                result = {"messageId": _result_id(piece), "toolCallId": piece.call_id, "role": "tool"}
                yield {"type": "TOOL_CALL_RESULT", **result, "content": _content(piece.text, piece.files)}
            case pieces.Data(name="output"):
                self._output = {"result": piece.value}
            case pieces.Data():
                yield {"type": "CUSTOM", "name": piece.name, "value": piece.value}
            case pieces.End(status="failed"):
                yield {"type": "RUN_ERROR", "message": piece.error}
            case pieces.End():
                yield {"type": "RUN_FINISHED", **self._run, **self._output, "outcome": self._outcome(piece)}

    def _outcome(self, end: pieces.End) -> JsonObject:
        if end.status == "cancelled":
            return {"type": "cancelled"}
        interrupts = [_interrupt(each) for each in end.pauses if not self._is_for_browser(each)]
        if interrupts:
            return {"type": "interrupt", "interrupts": interrupts}
        pending = [each.call.id for each in end.pauses if each.call]
        return {"type": "success", "pendingToolCallIds": pending} if pending else {"type": "success"}

    def _is_for_browser(self, waiting: pieces.OpenPause) -> bool:
        """The client answers a call to one of its own tools with a tool message, so that is no interrupt."""
        is_its_tool = waiting.call is not None and waiting.call.name in self._browser_tools
        return is_its_tool and waiting.pause["kind"] == "question"


def _received(chat: Chat) -> Received:
    """What a snapshot holds of the latest reply."""
    question = chat.latest_message()
    start = next((at for at, each in enumerate(chat.messages) if each is question), 0)
    reply = chat.messages[start:]
    return Received(
        messages=sum(isinstance(each, AssistantMessage) for each in reply),
        results={each.call_id for each in reply if isinstance(each, ToolMessage)},
    )


@router.post("/ag-ui", response_class=Response, responses=schemas.EVENT_STREAM)
async def ag_ui_post(body: AGUIRequest, view: CurrentView, chats: ChatService) -> Response:
    """Take the new user message and the answers from an AG-UI run, and stream the reply."""
    chat = await chats.open(view.caller, body.threadId)
    request = _chat_request(body, chat)
    encoder = Encoder(body, lambda: _snapshot(chats.read(view.caller, chat.thread), view))
    opening, received = b"", Received()
    if request.message is None and chat.messages:
        opening, received = await in_thread(_snapshot, chat, view), _received(chat)
    # A reply begins at its message, but the turn that is under way may add to the conversation before that.
    encoder.ends_with_snapshot = request.message is not None and not chat.is_finished and bool(chat.messages)
    batches = await chats.post(view, chat, request, received)
    return event_response(encoder.frames(opening, batches), chat.headers)


@router.post("/ag-ui/{chat:path}/stop", status_code=204)
async def ag_ui_stop(chat: str, caller: CurrentCaller, chats: ChatService) -> None:
    """End the chat's turn, and keep the text so far."""
    await chats.stop(caller, chat)
