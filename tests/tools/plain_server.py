"""An MCP server that writes its JSON by hand, so that tests can make it misbehave. As a script, it serves stdio."""

import json
import os
import queue
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMAND = [sys.executable, "-S", __file__]
LIST_CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}


def listed(name, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


def text(words):
    return {"type": "text", "text": words}


class Plain:
    """`on_call(params)` gives the members of the reply. `trouble(handler, reply)` answers a call's POST instead."""

    def __init__(self, *tools):
        self.tools = list(tools) or [listed("pay")]
        self.on_call = lambda params: {"result": {"content": [text("paid")]}}
        self.trouble = None
        self.calls = []
        self.notifications = []
        self.sessions = {}
        self.handshakes = 0
        self.unknown_session = 404, b""
        self.token = None

    def answer(self, request):
        """The messages that answer a request."""
        match request["method"]:
            case "initialize":
                self.handshakes += 1
                about = {
                    "capabilities": {"tools": {}} if self.tools else {},
                    "serverInfo": {"name": "plain", "version": "1"},
                }
                members = {"result": {"protocolVersion": "2025-06-18", **about}}
            case "tools/list" if self.tools:
                members = {"result": {"tools": self.tools}}
            case "tools/call":
                self.calls.append(request["params"])
                members = self.on_call(request["params"])
            case _:
                members = {"error": {"code": -32601, "message": "Method not found"}}
        notifications, self.notifications = self.notifications, []
        return [*notifications, {"jsonrpc": "2.0", "id": request["id"], **members}]

    def restart(self):
        sessions, self.sessions = self.sessions, {}
        for events in sessions.values():
            events.put(None)


def events(messages):
    return "".join(f"event: message\ndata: {json.dumps(each)}\n\n" for each in messages).encode()


class Handler(BaseHTTPRequestHandler):
    def send(self, status, body=b"", kind="text/plain", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path != "/sse":
            return self.send(405)
        session = uuid.uuid4().hex
        outbox = self.server.plain.sessions[session] = queue.SimpleQueue()
        self.send(200, f"event: endpoint\ndata: /messages?{session}\n\n".encode(), "text/event-stream")
        with suppress(OSError):
            while messages := outbox.get():
                self.wfile.write(events(messages))

    def do_DELETE(self):
        self.send(405)

    def do_POST(self):
        plain, address = self.server.plain, urlsplit(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if address.path == "/token":
            token = {"access_token": plain.token, "token_type": "Bearer"}
            return self.send(200, json.dumps(token).encode(), "application/json")
        if plain.token and self.headers["Authorization"] != f"Bearer {plain.token}":
            return self.send(401, WWW_Authenticate='Bearer error="invalid_token"')
        if address.path not in ("/mcp", "/messages"):
            return self.send(405)
        request = json.loads(body)
        session = self.headers["Mcp-Session-Id"] or address.query
        if address.path == "/mcp" and request.get("method") == "initialize":
            session = uuid.uuid4().hex
            plain.sessions[session] = queue.SimpleQueue()
        if session not in plain.sessions:
            return self.send(*plain.unknown_session)
        if "id" not in request:
            return self.send(202)
        messages = plain.answer(request)
        if plain.trouble and request["method"] == "tools/call":
            return plain.trouble(self, messages[-1])
        if address.path == "/mcp":
            return self.send(200, events(messages), "text/event-stream", Mcp_Session_Id=session)
        self.send(202)
        plain.sessions[session].put(messages)

    def log_message(self, *_):
        pass


class Listener(ThreadingHTTPServer):
    request_queue_size = 64

    def stop(self):
        self.shutdown()
        self.server_close()


@contextmanager
def serving(plain, handler=Handler):
    """Serve streamable HTTP at /mcp and SSE at /sse."""
    listener = Listener(("127.0.0.1", 0), handler)
    listener.plain = plain
    threading.Thread(target=listener.serve_forever, args=(0.005,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{listener.server_port}"
    finally:
        plain.restart()
        listener.stop()


def about_this_process(params):
    if params["name"] == "die":
        os._exit(1)
    facts = {"pid": os.getpid(), "cwd": os.getcwd(), "args": sys.argv[1:], "mode": os.environ.get("MODE")}
    return {"result": {"content": [], "structuredContent": facts}}


if __name__ == "__main__":
    server = Plain()
    server.tools = [listed(name) for name in os.environ.get("TOOLS", "about").split()]
    server.on_call = about_this_process
    for line in sys.stdin:
        if "id" in (message := json.loads(line)):
            print(*map(json.dumps, server.answer(message)), sep="\n", flush=True)
