"""A ChatModel for a new provider. The provider here is a function, so the example needs no key."""

from collections.abc import Callable
from typing import Any

from stepgraph import AssistantMessage, ChatModel, ModelError, Request, Runtime, Usage, tool_loop
from stepgraph.models.convert import parse_call


def acme_api(turns: list[tuple[str, str]], functions: list[str], heat: float = 1.0) -> dict[str, Any]:
    """Stands in for a vendor's SDK, with a format of its own."""
    speaker, text = turns[-1]
    if functions and speaker == "user":
        return {"status": 200, "say": "", "invoke": [(functions[0], '{"city": "Oslo"}')], "tokens": (12, 6)}
    return {"status": 200, "say": f"I was told: {text}", "invoke": [], "tokens": (20, 5)}


class AcmeChat(ChatModel):
    provider = "acme"
    supported_options = ("temperature",)

    def __init__(self, model: str, *, api: Callable[..., dict[str, Any]] = acme_api, **defaults: Any) -> None:
        super().__init__(model, **defaults)
        self.api = api

    def reply(self, request: Request) -> AssistantMessage:
        turns = [(message.role, message.content) for message in request.messages]
        offered = [] if request.options.get("tool_choice") == "none" else [tool.name for tool in request.tools]
        answer = self.api(turns, offered, heat=request.options.get("temperature", 1.0))
        if (status := answer["status"]) != 200:
            raise ModelError(f"Acme answered with status {status}.", status=status, retryable=status >= 500)
        calls = [parse_call(name, arguments) for name, arguments in answer["invoke"]]
        reason = "tool_calls" if calls else "stop"
        return AssistantMessage(answer["say"], tool_calls=calls, finish_reason=reason, usage=Usage(*answer["tokens"]))


def weather(city: str) -> str:
    """Look up the weather."""
    return f"-3 C in {city}"


if __name__ == "__main__":
    graph = tool_loop(AcmeChat("acme-1", temperature=0.2), [weather])
    print(Runtime(graph).run("Is it cold in Oslo?").output)
