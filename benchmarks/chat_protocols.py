"""A server's CPU time for each token through /ai-sdk and /ag-ui. Run as a program, it is one such server.

Each server is one uvicorn process with a model that lets the event loop turn between tokens, as one on a socket does.
The time is that of whole requests, so it includes starting the run and storing it in SQLite, which only stepgraph does.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import ROOT

WORD = "word "
DELTAS = ("text-delta", "TEXT_MESSAGE_CONTENT")


def stepgraph_app(tokens, folder):
    from stepgraph import AssistantMessage, ChatModel, Delta, Runtime, tool_loop
    from stepgraph.server import Caller, create_app

    class Words(ChatModel):
        async def areply(self, request):
            for _ in range(tokens):
                await asyncio.sleep(0)
                yield Delta(WORD)
            yield Delta(message=AssistantMessage(WORD * tokens))

    async def auth():
        return Caller("user", {"user": "user"})

    return create_app(Runtime(tool_loop(Words("words")), Path(folder, "runs.db")), auth=auth)


def pydantic_ai_app(tokens, folder):
    from pydantic_ai import Agent
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.ui.ag_ui import AGUIAdapter
    from pydantic_ai.ui.vercel_ai import VercelAIAdapter
    from starlette.applications import Starlette
    from starlette.routing import Route

    async def words(messages, info):
        for _ in range(tokens):
            await asyncio.sleep(0)
            yield WORD

    agent = Agent(FunctionModel(stream_function=words))

    def route(path, adapter):
        async def respond(request):
            return await adapter.dispatch_request(request, agent=agent)

        return Route(path, respond, methods=["POST"])

    return Starlette(routes=[route("/ai-sdk", VercelAIAdapter), route("/ag-ui", AGUIAdapter)])


APPS = {"ours": stepgraph_app, "pydantic_ai": pydantic_ai_app}


def serve(name, tokens, descriptor):
    import uvicorn
    from starlette.responses import JSONResponse

    with tempfile.TemporaryDirectory() as folder:
        app = APPS[name](tokens, folder)

        async def with_a_clock(scope, receive, send):
            respond = JSONResponse(time.process_time()) if scope.get("path") == "/cpu" else app
            await respond(scope, receive, send)

        config = uvicorn.Config(with_a_clock, log_level="warning", access_log=False)
        uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


def body_for(protocol, chat, message_id="u", text="Hi"):
    if protocol == "ai-sdk":
        message = {"id": message_id, "role": "user", "parts": [{"type": "text", "text": text}]}
        return {"id": chat, "trigger": "submit-message", "messages": [message]}
    message = {"id": message_id, "role": "user", "content": text}
    rest = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
    return {"threadId": chat, "runId": f"run-{message_id}", "messages": [message], **rest}


def deltas(reply):
    events = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
    return [event["delta"] for event in events if event["type"] in DELTAS]


async def _converse(job, url):
    import httpx

    def at_once(count):
        return asyncio.gather(
            *(client.post(f"/{job.kind}", json=body_for(job.kind, os.urandom(8).hex())) for _ in range(count))
        )

    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(base_url=url, limits=limits, timeout=600, trust_env=False) as client:
        await at_once(2)
        before = (await client.get("/cpu")).json()
        replies = await at_once(job.conversations)
        job.wall = (await client.get("/cpu")).json() - before
    return [deltas(reply) for reply in replies]


def front_end(job, module):
    """The tokens that each client got. The job's time is the server's CPU time."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [sys.executable, "-m", "benchmarks.chat_protocols", module, str(job.words), str(descriptor)]
        with subprocess.Popen(command, cwd=ROOT, pass_fds=[descriptor]) as server:
            try:
                return asyncio.run(_converse(job, url))
            finally:
                server.terminate()


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
