"""A ChatModel for a new provider. The provider here is a function, so the example needs no key."""

from stepgraph.errors import ModelError
from stepgraph.models.chat import ChatModel
from stepgraph.models.convert import parse_call
from stepgraph.models.messages import AssistantMessage, ToolMessage, Usage, UserMessage


def acme_api(turns, functions, heat=1.0):
    """Stands in for a vendor's SDK, with a format of its own."""
    speaker, text = turns[-1]
    if functions and speaker == "user":
        return {"status": 200, "say": "", "invoke": [(functions[0], '{"city": "Oslo"}')], "tokens": (12, 6)}
    return {"status": 200, "say": f"I was told: {text}", "invoke": [], "tokens": (20, 5)}


class AcmeChat(ChatModel):
    provider = "acme"
    supported_options = ("temperature",)

    def __init__(self, model, *, api=acme_api, **defaults):
        super().__init__(model, **defaults)
        self.api = api

    def reply(self, request):
        turns = [(message.role, message.content) for message in request.messages]
        offered = [] if request.options.get("tool_choice") == "none" else [tool.name for tool in request.tools]
        answer = self.api(turns, offered, heat=request.options.get("temperature", 1.0))
        if (status := answer["status"]) != 200:
            raise ModelError(f"Acme answered with status {status}.", status=status, retryable=status >= 500)
        calls = [parse_call(name, arguments) for name, arguments in answer["invoke"]]
        reason = "tool_calls" if calls else "stop"
        return AssistantMessage(answer["say"], tool_calls=calls, finish_reason=reason, usage=Usage(*answer["tokens"]))


if __name__ == "__main__":
    from types import SimpleNamespace

    weather = SimpleNamespace(name="weather", description="Look up the weather.", parameters={"type": "object"})
    model = AcmeChat("acme-1", temperature=0.2)
    question = UserMessage("Is it cold in Oslo?")
    reply = model.call([question], [weather])
    call = reply.tool_calls[0]
    print(call.name, call.arguments)
    for delta in model.stream([question, reply, ToolMessage("-3 C", call_id=call.id)], [weather]):
        print(delta.text, end="")
    print()
