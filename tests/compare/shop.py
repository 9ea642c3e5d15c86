"""Stand-in models and stored threads for the tests of `compare`."""

from stepgraph import AssistantMessage, Runtime, ToolCall, Usage, tool_loop
from stepgraph.models.prices import Prices
from stepgraph.testing import ScriptedModel


def model(*replies, tokens=10):
    """Gives the replies of a turn in order, with new call ids each time. A call is a (name, arguments) pair.

    A reply may be a function of the messages.
    """

    def reply(messages):
        count = 0
        for message in messages:
            if message.role == "assistant":
                count = count + 1 if message.tool_calls else 0
        given = replies[count](messages) if callable(replies[count]) else replies[count]
        labels = {"usage": Usage(tokens, 2), "model": f"m{tokens}", "reasoning": f"Thought {tokens}."}
        if isinstance(given, str):
            return AssistantMessage(given, **labels)
        return AssistantMessage(tool_calls=[ToolCall(*call, provider_id=f"p{tokens}") for call in given], **labels)

    return ScriptedModel(reply, prices=Prices(input=100, output=500))


def question(messages):
    return next(message.content for message in reversed(messages) if message.role == "user")


def echo(messages):
    return " ".join(message.content for message in messages if message.role == "tool")


def pay(amount):
    return "pay", {"amount": amount}


class Shop:
    """`ran` lists each time that a tool, a wrapper or an undo ran."""

    def __init__(self):
        self.ran = []

    def pay(self, amount: int) -> str:
        self.ran.append(amount)
        return f"paid {amount} as payment {len(self.ran)}"

    def loop(self, *replies, tokens=10, **options):
        return tool_loop(model(*replies, tokens=tokens), [self.pay], **options)


def record(graph, *inputs, store=None, **options):
    """A runtime with a thread for each input, named t0, t1 and so on."""
    runtime = Runtime(graph, store, **options)
    for number, given in enumerate(inputs):
        runtime.run(given, thread=f"t{number}")
    return runtime
