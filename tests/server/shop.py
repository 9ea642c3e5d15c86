"""A support agent whose replies a test can hold up, and the users of its shop."""

import asyncio
import threading
from typing import Annotated

from fastapi import Header, HTTPException

from stepgraph import Ask, AssistantMessage, Image, ToolCall, tool_loop
from stepgraph.server import Caller
from stepgraph.testing import ScriptedModel

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
STORY = "Once upon a time … there was a kettle."
"""The model stops before the ellipsis until the shop's `go` is set."""


def signed_in(authorization: Annotated[str, Header()] = ""):
    """A name is a user with threads of their own, and "name+role" gives them a role. "staff" has no scope."""
    name, *roles = authorization.removeprefix("Bearer ").split("+")
    if not name:
        raise HTTPException(401, "Sign in first.")
    return Caller(name, {} if name == "staff" else {"user": name}, roles)


class HeldModel(ScriptedModel):
    def __init__(self, replies, go):
        super().__init__(replies)
        self.go = go

    async def areply(self, request):
        for delta in self.reply(request):
            while "…" in delta.text and not self.go.is_set():
                await asyncio.sleep(0.005)
            yield delta


class Shop:
    """A user message that names a tool makes the model call it. Any other is echoed, with the number of the reply."""

    def __init__(self):
        self.paid, self.go, self.is_down = [], threading.Event(), False
        self.model = HeldModel(self._reply, self.go)

    def _reply(self, messages):
        last = messages[-1]
        if self.is_down:
            return RuntimeError("The line to vendor-7 is down.")
        if last.role == "tool":
            return f"Noted: {'it failed' if last.is_error else last.content}"
        if last.content == "story":
            return STORY
        if last.content == "both":
            return [ToolCall("photo"), ToolCall("refund", {"amount": 80}), ToolCall("size")]
        if last.content in ("refund", "size", "photo", "broken", "locate"):
            call = ToolCall(last.content, {"amount": 80} if last.content == "refund" else {})
            return AssistantMessage("One moment.", reasoning="A tool will do.", tool_calls=[call])
        return f"Reply {len(self.model.requests)} to {last.content}"

    def graph(self, **options):
        def refund(amount: int) -> str:
            """Refund an amount."""
            self.paid.append(amount)
            return f"Paid {amount}."

        def size() -> Ask:
            """Ask for the size."""
            return Ask("Which size?")

        def photo() -> list:
            """Take a photo."""
            return ["A photo.", Image(PNG)]

        def broken() -> str:
            """Fail."""
            raise RuntimeError("The ledger at vendor-7 is locked.")

        return tool_loop(self.model, [refund, size, photo, broken], approve=["refund"], **options)
