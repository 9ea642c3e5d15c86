"""`/ai-sdk`: the UI message stream of Vercel's AI SDK.

All that answers one user message is one UI message, with a step for each message of the model. Calls are marked
`providerExecuted`, so the client leaves them to the server. One that waits for the browser is sent again without that.
"""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Literal

import orjson
from fastapi import APIRouter
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field

from stepgraph.background import in_thread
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
_FINISH_REASONS = {"length": "length", "content_filter": "content-filter", "refusal": "content-filter"}


class UIApproval(BaseModel):
    """A part's approval, with the user's answer once it has one."""

    id: str
    approved: bool | None = Field(None, strict=True)
    reason: str | None = None


class UIPart(BaseModel):
    """A part of a UI message. Other keys are ignored."""

    type: str
    text: str = ""
    url: str = ""
    mediaType: str | None = None
    filename: str | None = None
    toolCallId: str = ""
    state: str = ""
    providerExecuted: bool | None = None
    output: Json = None
    errorText: str | None = None
    approval: UIApproval | None = None


class UIMessage(BaseModel):
    """A message of the client's history."""

    id: str = Field(min_length=1, max_length=200)
    role: str
    parts: list[UIPart] = []


class AISDKRequest(BaseModel):
    """What `DefaultChatTransport` posts. Other keys are ignored."""

    id: str
    messages: list[UIMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    messageId: str | None = None
    ifBusy: WhenBusy | None = Field(None, description="What becomes of a message that arrives during a turn.")


def _chat_request(body: AISDKRequest, chat: Chat) -> tuple[ChatRequest, list[UIPart] | None]:
    """The request, and the parts of the assistant message that the stream continues, if it does not begin one."""
    request = ChatRequest(user_ids=set(_user_ids(body.messages)), if_busy=body.ifBusy)
    for message in body.messages:
        if message.role == "assistant":
            for part in message.parts:
                _take_answer(part, request)
    continued = _continued(body)
    if continued is not None:
        request.continues = next(reversed(_user_ids(body.messages[:continued])), None)
        return request, body.messages[continued].parts
    if body.messages and body.messages[-1].role == "user":
        request.message = _user_message(body.messages[-1])
        _take_intent(body, chat, request)
    return request, None


def _user_ids(messages: Sequence[UIMessage]) -> list[str]:
    return [each.id for each in messages if each.role == "user"]


def _continued(body: AISDKRequest) -> int | None:
    """The position of the assistant message into which the client will write the stream, if it is one that it has."""
    if body.trigger == "regenerate-message":
        return None
    replies = [at for at, each in enumerate(body.messages) if each.role == "assistant"]
    named = [at for at in replies if body.messages[at].id == body.messageId]
    last = [at for at in replies if at == len(body.messages) - 1]
    return next(iter(named or last), None)


def _take_intent(body: AISDKRequest, chat: Chat, request: ChatRequest) -> None:
    if body.trigger == "regenerate-message":
        request.redo = "always"
        # Each version of a reply has its own id. Without that, a repeat looks like a second wish for another reply.
        names_a_reply = body.messageId not in (None, body.messages[-1].id)
        request.attempt = str(body.messageId) if names_a_reply else os.urandom(8).hex()
    elif chat.run and chat.find(body.messageId) is not None:
        request.replaces = body.messageId
        request.attempt = f"edit after {chat.run.turn}"


def _take_answer(part: UIPart, request: ChatRequest) -> None:
    if part.state == "approval-responded" and part.approval and part.approval.approved is not None:
        request.decisions[part.approval.id] = YesOrNo(part.approval.approved, part.approval.reason or "")
    elif part.state == "output-available":
        request.results[part.toolCallId] = part.output
    elif part.state == "output-error":
        request.results[part.toolCallId] = pieces.browser_error(part.errorText or "")


def _received(parts: Sequence[UIPart]) -> Received:
    calls = [part for part in parts if part.toolCallId]
    return Received(
        messages=sum(part.type == "step-start" for part in parts),
        calls={part.toolCallId for part in calls},
        results={part.toolCallId for part in calls if part.state.startswith("output-") and part.providerExecuted},
    )


def _user_message(posted: UIMessage) -> UserMessage:
    texts = [part.text for part in posted.parts if part.type == "text"]
    files = [
        pieces.posted_file(part.url, part.mediaType, part.filename) for part in posted.parts if part.type == "file"
    ]
    return pieces.user_message(posted.id, texts, files)


def _file_part(file: File) -> JsonObject:
    named = {"filename": plain(file.name)} if file.name else {}
    return {"type": "file", "url": file.as_url(), "mediaType": file.media_type, **named}


def _reply_id(user_id: str, turn: int) -> str:
    return f"{user_id}-turn-{turn}"


def _input(call: pieces.Call, *, by_server: bool = True) -> JsonObject:
    return {
        "type": "tool-input-available",
        "toolCallId": call.id,
        "toolName": call.name,
        "input": call.arguments,
        "providerExecuted": by_server,
    }


def _result_chunks(result: pieces.Result) -> Iterator[JsonObject]:
    call = {"toolCallId": result.call_id, "providerExecuted": True}
    if result.is_rejected:
        yield {"type": "tool-output-denied", "toolCallId": result.call_id}
    elif result.is_error:
        yield {"type": "tool-output-error", **call, "errorText": result.text}
    else:
        yield {"type": "tool-output-available", **call, "output": result.text}
    yield from map(_file_part, result.files)


def _pause_chunks(waiting: pieces.OpenPause) -> Iterator[JsonObject]:
    pause = waiting.pause
    # A pause that is about no call takes the form of one, since that is all that the client can answer.
    call = waiting.call or pieces.Call(pause["id"], pause["kind"], {"question": pause["value"]})
    if pause["kind"] == "question":
        yield _input(call, by_server=False) | {"toolMetadata": {"question": pause["value"]}}
    elif pause["kind"] in ("approval", "in_doubt"):
        yield _input(call)
        yield {
            "type": "tool-approval-request",
            "approvalId": pause["id"],
            "toolCallId": call.id,
            "reason": waiting.message,
            "approvalDescriptor": waiting.details,
        }
    else:
        yield {"type": "data-pause", "data": pause, "transient": True}


class Encoder:
    """Turns the pieces of a reply into chunks.

    Args:
        continued: The parts of the UI message that the stream continues, or None if it begins a new one.
    """

    def __init__(self, continued: Sequence[UIPart] | None) -> None:
        self._is_new_message = continued is None
        self._has_started = False
        self._parts = 0
        self._open_kind: str | None = None
        self._delta = b""
        self._reuses_step = False
        self._unsettled = {part.toolCallId: part for part in continued or () if _is_answered(part)}

    async def frames(self, batches: AsyncIterator[list[pieces.Piece]]) -> AsyncIterator[bytes]:
        """The whole stream."""
        async for batch in batches:
            yield b"".join([self._encode(piece) for piece in batch])
        yield b"data: [DONE]\n\n"

    def _encode(self, piece: pieces.Piece) -> bytes:
        if isinstance(piece, pieces.Text | pieces.Reasoning):
            kind = "text" if isinstance(piece, pieces.Text) else "reasoning"
            opening = b"" if kind == self._open_kind else self._open(kind)
            return b"%b%b%b}\n\n" % (opening, self._delta, orjson.dumps(piece.text))
        closing = b"" if isinstance(piece, pieces.Data | pieces.Result) else self._close()
        return closing + b"".join(map(frame, self._chunks(piece)))

    def _open(self, kind: str) -> bytes:
        closing = self._close()
        self._parts += 1
        self._open_kind = kind
        self._delta = b'data: {"type":"%b-delta","id":"%d","delta":' % (kind.encode(), self._parts)
        return closing + frame({"type": f"{kind}-start", "id": str(self._parts)})

    def _close(self) -> bytes:
        kind, self._open_kind = self._open_kind, None
        return frame({"type": f"{kind}-end", "id": str(self._parts)}) if kind else b""

    def _chunks(self, piece: pieces.Piece) -> Iterator[JsonObject]:
        match piece:
            case pieces.Begun():
                yield from self._start(_reply_id(piece.message_id, piece.turn))
            case pieces.MessageStart():
                if not self._reuses_step:
                    yield {"type": "start-step"}
                self._reuses_step = False
            case pieces.Call():
                yield _input(piece)
            case pieces.MessageEnd():
                yield {"type": "finish-step"}
            case pieces.Retract():
                self._reuses_step = True
                yield {"type": "reset-step"}
            case pieces.Result():
                self._unsettled.pop(piece.call_id, None)
                yield from _result_chunks(piece)
            case pieces.Data():
                yield {"type": f"data-{piece.name}", "data": piece.value, "transient": piece.name == "custom"}
            case pieces.End():
                yield from self._end(piece)

    def _start(self, message_id: str | None) -> Iterator[JsonObject]:
        if not self._has_started:
            self._has_started = True
            is_named = message_id is not None and self._is_new_message
            yield {"type": "start", "messageId": message_id} if is_named else {"type": "start"}

    def _end(self, end: pieces.End) -> Iterator[JsonObject]:
        yield from self._start(None)
        if end.status == "failed":
            yield {"type": "error", "errorText": end.error}
            return
        yield from self._settle(end)
        if end.is_waiting:
            yield {"type": "data-waiting", "data": [each.pause for each in end.pauses], "transient": True}
        else:
            for pause in end.pauses:
                yield from _pause_chunks(pause)
            yield from _beside_approvals(end)
        if end.status == "cancelled":
            yield {"type": "abort"}
        else:
            reason = "tool-calls" if end.pauses else _FINISH_REASONS.get(end.finish_reason or "", "stop")
            yield {"type": "finish", "finishReason": reason}

    def _settle(self, end: pieces.End) -> Iterator[JsonObject]:
        """Mark the answered parts that got no result as the server's, or the client would post them again and again."""
        unfinished = {call.id: call for call in end.unfinished_calls}
        for call_id, part in self._unsettled.items():
            if call_id in unfinished:
                yield _input(unfinished[call_id])
            elif part.approval and part.approval.approved is False:
                yield {"type": "tool-output-denied", "toolCallId": call_id}
            else:
                call = {"toolCallId": call_id, "providerExecuted": True}
                yield {"type": "tool-output-available", **call, "output": part.output}


def _is_answered(part: UIPart) -> bool:
    return part.state == "approval-responded" or (part.state.startswith("output-") and not part.providerExecuted)


def _beside_approvals(end: pieces.End) -> Iterator[JsonObject]:
    """The client sends its approvals only once no call of the step is left open, so the others pass as approved."""
    if all(each.role is None for each in end.pauses):
        return
    asked = {each.call.id for each in end.pauses if each.call}
    for call in end.unfinished_calls:
        if call.id not in asked:
            approval = {"approvalId": f"{call.id}-automatic"}
            yield {"type": "tool-approval-request", **approval, "toolCallId": call.id, "isAutomatic": True}
            yield {"type": "tool-approval-response", **approval, "approved": True}


def _response(chat: Chat, encoder: Encoder, batches: AsyncIterator[list[pieces.Piece]]) -> Response:
    return event_response(encoder.frames(batches), {"x-vercel-ai-ui-message-stream": "v1", **chat.headers})


@router.post("/ai-sdk", response_class=Response, responses=schemas.EVENT_STREAM)
async def ai_sdk_post(body: AISDKRequest, view: CurrentView, chats: ChatService) -> Response:
    """Take the new user message and the answers from an AI SDK chat, and stream the reply."""
    chat = await chats.open(view.caller, body.id)
    request, continued = _chat_request(body, chat)
    return _response(chat, Encoder(continued), await chats.post(view, chat, request, _received(continued or ())))


@router.get("/ai-sdk/{chat:path}/stream", response_class=Response, responses=schemas.EVENT_STREAM)
async def ai_sdk_reconnect(chat: str, view: CurrentView, chats: ChatService) -> Response:
    """The latest reply from its start, or 204 if it has been delivered."""
    found = await chats.open(view.caller, chat)
    if chats.is_delivered(found):
        return Response(status_code=204)
    return _response(found, Encoder(None), await chats.follow(view, found, ChatRequest(), Received()))


@router.post("/ai-sdk/{chat:path}/stop", status_code=204)
async def ai_sdk_stop(chat: str, caller: CurrentCaller, chats: ChatService) -> None:
    """End the chat's turn, and keep the text so far."""
    await chats.stop(caller, chat)


@router.get("/ai-sdk/{chat:path}", response_model=list[UIMessage])
async def ai_sdk_messages(chat: str, view: CurrentView, chats: ChatService) -> Response:
    """The chat as UI messages, for a page that loads. A chat that has not begun has none."""
    found = await chats.open(view.caller, chat)
    return JSONResponse(await in_thread(_ui_messages, found, view), headers=found.headers)


def _ui_messages(chat: Chat, view: View) -> list[JsonObject]:
    turn = chat.run.turn if chat.run else 0
    results = {each.call_id: each for each in chat.messages if isinstance(each, ToolMessage)}
    shown: list[JsonObject] = []
    asked_by = "start"
    for id, message in pieces.with_ids([*chat.messages, *chat.waiting]):
        if isinstance(message, UserMessage):
            asked_by = id
            parts = [*map(_file_part, message.files), {"type": "text", "text": plain(message.content)}]
            shown.append({"id": id, "role": "user", "parts": parts})
        elif isinstance(message, AssistantMessage):
            if not shown or shown[-1]["role"] == "user":
                shown.append({"id": _reply_id(asked_by, turn), "role": "assistant", "parts": []})
            shown[-1]["parts"] += _step_parts(message, results, view)
    return shown


def _step_parts(message: AssistantMessage, results: dict[str, ToolMessage], view: View) -> Iterator[JsonObject]:
    yield {"type": "step-start"}
    for kind, text in ("reasoning", message.reasoning), ("text", message.content):
        if text:
            yield {"type": kind, "text": plain(text), "state": "done"}
    for call in map(call_piece, message.tool_calls):
        part = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.arguments, "providerExecuted": True}
        if call.id not in results:
            yield part | {"state": "input-available"}
            continue
        result = result_piece(results[call.id], view)
        if result.is_error:
            yield part | {"state": "output-error", "errorText": result.text}
        else:
            yield part | {"state": "output-available", "output": result.text}
        yield from map(_file_part, result.files)
