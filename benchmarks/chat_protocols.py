"""The server's CPU time for each token through /ai-sdk and /ag-ui, beside pydantic-ai's adapters. Linux only.

    python -m benchmarks.chat_protocols [--clients 200] [--tokens 500]

Each server is one uvicorn process with a model that lets the event loop turn between tokens, as one on a socket does.
The time is that of whole requests, so it includes starting the run and storing it in SQLite, which only stepgraph does.
"""

import argparse
import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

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


APPS = {"stepgraph": stepgraph_app, "pydantic-ai": pydantic_ai_app}


def serve(name, tokens, descriptor):
    import uvicorn

    with tempfile.TemporaryDirectory() as folder:
        config = uvicorn.Config(APPS[name](tokens, folder), log_level="warning", access_log=False)
        uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


def body_for(protocol):
    chat = os.urandom(8).hex()
    if protocol == "ai-sdk":
        message = {"id": "u", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
        return {"id": chat, "trigger": "submit-message", "messages": [message]}
    rest = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
    return {"threadId": chat, "runId": "r", "messages": [{"id": "u", "role": "user", "content": "Hi"}], **rest}


async def converse(url, protocol, clients, tokens):
    import httpx

    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(base_url=url, limits=limits, timeout=600, trust_env=False) as client:
        replies = await asyncio.gather(*(client.post(f"/{protocol}", json=body_for(protocol)) for _ in range(clients)))
    for reply in replies:
        events = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
        assert [event["delta"] for event in events if event["type"] in DELTAS] == [WORD] * tokens, reply.text[:500]


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(name, python, clients, tokens):
    """Microseconds of the server's CPU for each token, by protocol."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [python, __file__, "--serve", name, "--tokens", str(tokens), "--socket", str(descriptor)]
        with subprocess.Popen(command, pass_fds=[descriptor]) as server:
            try:
                return {each: _timed(server, url, each, clients, tokens) for each in ("ai-sdk", "ag-ui")}
            finally:
                server.terminate()


def _timed(server, url, protocol, clients, tokens):
    asyncio.run(converse(url, protocol, 2, tokens))
    before = cpu_seconds(server)
    asyncio.run(converse(url, protocol, clients, tokens))
    return (cpu_seconds(server) - before) / (clients * tokens) * 1e6


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.chat_protocols", description=__doc__)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--tokens", type=int, default=500, help="in each reply")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has pydantic-ai")
    parser.add_argument("--serve", choices=APPS, help=argparse.SUPPRESS)
    parser.add_argument("--socket", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve, arguments.tokens, arguments.socket)
        return
    ours = measure("stepgraph", sys.executable, arguments.clients, arguments.tokens)
    peers = measure("pydantic-ai", arguments.peer_python, arguments.clients, arguments.tokens)
    for protocol, own in ours.items():
        peer = peers[protocol]
        print(f"/{protocol}: stepgraph {own:.1f} us a token, pydantic-ai {peer:.1f} us, {peer / own:.1f}x")


if __name__ == "__main__":
    main()
