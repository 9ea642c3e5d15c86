"""A payments desk whose tools record what they did."""

from stepgraph import ToolCall, agent_tool, tool_loop
from stepgraph.testing import ScriptedModel


class Desk:
    def __init__(self, *replies):
        self.model = ScriptedModel([*replies, "Done."])
        self.done = []

    def pay(self, amount: int, currency: str = "CNY") -> str:
        self.done.append(amount)
        return f"paid {amount}"

    def read(self) -> str:
        self.done.append("read")
        return "balance 9"

    def loop(self, gates=None, **options):
        """The loop with these gates before `tools`, in order."""
        graph = tool_loop(self.model, [self.pay, self.read], **options)
        for name, gate in (gates or {}).items():
            graph.insert_before("tools", name, gate)
        return graph


def pay(amount):
    return ToolCall("pay", {"amount": amount})


def read():
    return ToolCall("read")


def over_500(call):
    return "Over 500." if call.arguments.get("amount", 0) > 500 else None


def results(run):
    """The text of each result, with "!" before an error."""
    return ["!" * message.is_error + message.content for message in run.state["messages"] if message.role == "tool"]


def asked(run):
    return [(pause.node, pause.value.arguments.get("amount", pause.value.name)) for pause in run.pauses]


def answered(run):
    return [answer for checkpoint in run.history(children=True) for answer in checkpoint.answers]


def say(runtime, answer, by, *roles, thread="t"):
    """Give one person's answer to the thread's only pause."""
    (pause,) = runtime.get(thread).pauses
    return runtime.resume(thread, {pause.id: answer}, by=by, roles=roles)


def inside(desk, outer, inner, *replies, **options):
    """A loop that has `pay` behind `outer`, and a sub-agent "helper" that is the desk's loop behind `inner`."""
    helper = agent_tool(desk.loop(approve=inner, **options), name="helper", description="Pays.")
    return tool_loop(ScriptedModel([*replies, "Done."]), [desk.pay, helper], approve=outer)
