"""A shop's agent as it is in LangGraph and as it is here, with one ledger for both."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

from stepgraph import Runtime, tool_loop
from stepgraph.interop import LangChainChat


class Clerk(BaseChatModel):
    """Asked to "refund N", it looks the order up and refunds it in one reply. Otherwise it repeats the last message."""

    calls: int = 0
    is_down: bool = False
    _llm_type = "clerk"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.calls += 1
        if self.is_down:
            raise ConnectionError
        last = messages[-1]
        reply = AIMessage(f"Said: {last.text}")
        if last.type == "human" and last.text.startswith("refund "):
            look = {"name": "look_up", "args": {}, "id": "call_0"}
            pay = {"name": "refund", "args": {"amount": int(last.text.split()[1])}, "id": "call_1"}
            reply = AIMessage("", tool_calls=[look, pay])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Shop:
    def __init__(self):
        self.ledger, self.model, self.crashes = [], Clerk(), False

        @tool
        def look_up() -> str:
            """Find the order."""
            self.ledger.append("looked")
            return "One kettle."

        @tool
        def refund(amount: int) -> str:
            """Pay money back."""
            self.ledger.append(amount)
            if self.crashes:
                raise SystemExit
            return f"Paid {amount}."

        self.tools = [look_up, refund]

    def old(self, saver, mode="batched", **options):
        middleware = [HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=mode)] if mode else []
        return create_agent(self.model, self.tools, middleware=middleware, checkpointer=saver, **options)

    def graph(self, approve=("refund",), **options):
        return tool_loop(LangChainChat(self.model), self.tools, approve=approve, **options)

    def new(self, store=None, **options):
        return Runtime(self.graph(**options), store, durability="process")


def say(agent, thread, text, **fields):
    return agent.invoke({"messages": [text], **fields}, config(thread))


def config(thread):
    return {"configurable": {"thread_id": thread, "user": "u-1"}}
