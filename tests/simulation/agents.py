"""Random tool loops, as a block of a plan or as the whole graph."""

from dataclasses import dataclass

from stepgraph import START, AssistantMessage, Context, ToolCall, Usage, agent_tool, tool, tool_loop
from stepgraph.testing import ScriptedModel
from tests.simulation.ledger import UNCERTAIN, PlannedError, label_of
from tests.simulation.plans import Block, State, begin

TOOLS = ("pay", "pay", "send", "look", "delegate")


def tools_of(release):
    """`pay` needs an approval and has an undo, `send` must only not be repeated, and `look` is idempotent."""
    ledger, dropped = release.ledger, {"may_be_dropped": release.may_be_dropped}

    def paid(ctx, **arguments):
        needs = tuple(sorted(arguments.items()))
        ledger.work(ctx, arguments["ref"], repeatable=False, arguments=needs, needs=needs, mishaps=UNCERTAIN, **dropped)
        return f"done {arguments['ref']}"

    def pay(ref: str, ctx: Context, amount: int = 10) -> str:
        return paid(ctx, ref=ref, amount=amount)

    def pay_in_currency(ref: str, ctx: Context, amount: int = 10, currency: str = "EUR") -> str:
        return paid(ctx, ref=ref, amount=amount, currency=currency)

    def refund(ref: str, ctx: Context) -> None:
        ledger.undo(ctx, ref, "tools")

    async def send(ref: str, ctx: Context) -> str:
        ledger.work(ctx, ref, repeatable=False, mishaps=UNCERTAIN, **dropped)
        return f"done {ref}"

    def look(ref: str, ctx: Context) -> str:
        ledger.work(ctx, ref, repeatable=True, **dropped)
        return f"done {ref}"

    paying = tool(pay_in_currency if release.has_currency else pay, name="pay", undo=refund)
    return [paying, tool(send), tool(look, idempotent=True)]


def call_of(name, ref):
    return ToolCall(name, {"request" if name == "delegate" else "ref": ref})


def model_of(rounds, ledger):
    """A model that makes these rounds of calls. Its system prompt says where it is, so any process can go on."""

    def reply(messages):
        calls = sorted(call.id for message in messages if message.role == "assistant" for call in message.tool_calls)
        results = sorted(message.call_id for message in messages if message.role == "tool")
        ledger.expect(calls == results, f"A model was sent the calls {calls} with the results {results}")
        label, number = messages[0].content.split()
        usage = Usage(10 * len(messages), 1)
        if int(number) >= len(rounds):
            return AssistantMessage(f"finished {label}", usage=usage, finish_reason="stop")
        made = [call_of(name, f"{label}/{number}.{place}") for place, name in enumerate(rounds[int(number)])]
        return AssistantMessage(tool_calls=made, usage=usage, finish_reason="tool_calls")

    return ScriptedModel(reply)


@dataclass
class Agent(Block):
    rounds: list = None
    parallel: bool = True

    def loop(self, release):
        ledger, tools = release.ledger, tools_of(release)

        def system(state, ctx: Context):
            label = f"{label_of(state['order'], self.name)} {state['tally'].rounds}"
            if ledger.mishap(ctx, label, ["raise", None]):
                raise PlannedError(label)
            return label

        if any("delegate" in calls for calls in self.rounds):
            helper = tool_loop(
                model_of([["pay"]], ledger),
                tools[:1],
                system=lambda state: f"{state['messages'][0].content} {state['tally'].rounds}",
                approve=["pay"],
            )
            tools.append(agent_tool(helper, "delegate", "Have a helper pay."))
        model = model_of(self.rounds, ledger)
        return tool_loop(model, tools, system=system, approve=["pay"], state=State, parallel=self.parallel)

    def whole_graph(self, release):
        return self.loop(release).insert_between(START, "model", "begin", begin, pure=True)

    def add(self, graph, release):
        name = release.name(self.name)
        graph.add_node(name, self.loop(release))
        return name, [name]

    def missing(self, state, ledger):
        answer = f"finished {label_of(state['order'], self.name)}"
        return [] if any(message.content == answer for message in state["messages"]) else [answer]
