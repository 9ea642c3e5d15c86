"""The tests' loopback provider, in a process of its own so that its CPU time is not the client's."""

import json
import re
import subprocess
import sys
from collections import deque
from contextlib import contextmanager

from benchmarks import ROOT
from benchmarks.job import fetch, long_answer
from tests.support.provider import Call, Fail, Provider, Raw


@contextmanager
def serving():
    """Gives the provider's address. It stops when its input is closed, and so also if this process dies."""
    command = [sys.executable, "-m", "benchmarks.provider"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        url = process.stdout.readline().strip()
        if not url.startswith("http://127.0.0.1:"):
            raise RuntimeError("The loopback provider did not start.")
        yield url


def _completion(step):
    """A whole chat completion. The provider's own has no total of tokens, without which pydantic-ai refuses it."""
    message = {"role": "assistant", "content": step}
    if isinstance(step, Call):
        function = {"name": step.name, "arguments": json.dumps(step.arguments)}
        message |= {"content": "", "tool_calls": [{"id": step.id, "type": "function", "function": function}]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    body = {"id": "chat-1", "object": "chat.completion", "created": 1, "model": "stand-in"}
    return Raw(json.dumps(body | {"choices": [choice], "usage": usage}).encode(), content_type="application/json")


def _text(content):
    return content if isinstance(content, str) else content[0]["text"]


def _results(request):
    if request.protocol == "anthropic":
        return [_text(message["content"][0]["content"]) for message in request.messages[2::2]]
    if request.protocol == "responses":
        return [item["output"] for item in request.messages if "output" in item]
    return [message["content"] for message in request.messages if message["role"] == "tool"]


def _reply(request):
    """Calls for pages and then answers, as the first message asks, if the request holds every page so far."""
    rounds, words = map(int, re.findall(r"\d+", str(request.messages[0]["content"])))
    results = _results(request)
    page = len(results)
    if results != [*map(fetch, range(page))] or request.tool_names != ["fetch"]:
        return Fail(400, "InvalidParameter", "The request lacks the tool or one of its results.")
    step = Call("fetch", {"page": page}, f"call-{page}") if page < rounds else long_answer(words)
    return step if request.stream or request.protocol != "openai" else _completion(step)


if __name__ == "__main__":
    with Provider(_reply) as provider:
        provider.requests = deque(maxlen=0)
        print(provider.url().removesuffix("/v1"), flush=True)
        sys.stdin.read()
