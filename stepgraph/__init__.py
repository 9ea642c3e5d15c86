"""Run an LLM's tool-calling loop as a graph that you can see, rewire, pause and resume."""

import importlib
import logging
from typing import TYPE_CHECKING

from stepgraph.archive.archive import Archive
from stepgraph.archive.history import Checkpoint
from stepgraph.archive.memory import MemoryHit
from stepgraph.archive.results import Run, ThreadInfo
from stepgraph.errors import (
    AlreadyAnsweredError,
    ApproverError,
    GraphChangedError,
    GraphError,
    MissingRoleError,
    ModelError,
    NodeError,
    OutcomeUnknownError,
    OutputError,
    PauseClosedError,
    PauseError,
    StateError,
    StepgraphError,
    StepLimitError,
    StoreError,
    ThreadBusyError,
    ThreadError,
    ThreadLostError,
    ToolError,
    UnknownThreadError,
)
from stepgraph.event_types import AnyEvent
from stepgraph.graphs.answers import Approve, Edit, GiveUp, Reject, Respond, RunAgain
from stepgraph.graphs.control import END, START, UNDO, Ask, Command, Continue, Enter, Send, Sleep, StillOpen, WaitFor
from stepgraph.graphs.graph import StateGraph
from stepgraph.graphs.node import Node
from stepgraph.graphs.policies import Cache, Retry
from stepgraph.graphs.topology import Drawable
from stepgraph.journal.outcomes import Failure, Pause
from stepgraph.journal.version import Migration
from stepgraph.models.chat import ChatModel, Delta, Request
from stepgraph.models.files import File, Image
from stepgraph.models.messages import (
    AssistantMessage,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from stepgraph.models.prices import Prices
from stepgraph.nodes.agents import TeamState, agent_tool, handoff, team
from stepgraph.nodes.approval import Approval
from stepgraph.nodes.eligibility import Eligibility
from stepgraph.nodes.events import ReplyDiscarded, Steered, Token, ToolFinished, ToolStarted
from stepgraph.nodes.guards import Guard, allow_only, limit_calls
from stepgraph.nodes.loop import tool_loop
from stepgraph.nodes.model import CallModel
from stepgraph.nodes.outcomes import HandleError, ReturnDirect
from stepgraph.nodes.state import AgentState, OpenCall, add_messages
from stepgraph.nodes.tools import RunTools
from stepgraph.pause_types import AnyPause
from stepgraph.runtime.context import Context
from stepgraph.runtime.events import Custom, Event, Finished, NodeFinished, NodeStarted, Paused
from stepgraph.runtime.runtime import Runtime
from stepgraph.state.annotations import PerTurn, Private
from stepgraph.state.updates import Overwrite
from stepgraph.stores import rekey
from stepgraph.stores.base import Store
from stepgraph.stores.encryption.keys import generate_key
from stepgraph.stores.memory import MemoryStore
from stepgraph.tools.tool import Tool, ToolResult, tool

logging.getLogger("stepgraph").addHandler(logging.NullHandler())
Drawable.painter = lambda thing: importlib.import_module("stepgraph.views.picture").draw(thing).svg

_ELSEWHERE = {
    "ScriptedModel": "stepgraph.testing.ScriptedModel",
    "HumanMessage": "UserMessage",
    "AIMessage": "AssistantMessage",
    "MessagesState": "AgentState",
    "create_agent": "tool_loop",
    "create_react_agent": "tool_loop",
    "interrupt": "Ask, which a node returns",
}

_LOADED_ON_USE = {
    "AnthropicChat": "stepgraph.models.anthropic",
    "DashScopeChat": "stepgraph.models.dashscope",
    "OpenAIChat": "stepgraph.models.openai",
    "OpenAIResponses": "stepgraph.models.responses",
    "Summarize": "stepgraph.nodes.summarize",
    "Fallback": "stepgraph.models.fallback",
    "model_named": "stepgraph.models.named",
    "SQLiteStore": "stepgraph.stores.sqlite",
    "Elicitation": "stepgraph.tools.mcp",
    "MCPTools": "stepgraph.tools.mcp",
    "GatedCall": "stepgraph.views.audit",
    "audit": "stepgraph.views.audit",
    "write_audit": "stepgraph.views.audit_files",
    "Picture": "stepgraph.views.picture",
    "draw": "stepgraph.views.picture",
    "Report": "stepgraph.views.reports",
    "report": "stepgraph.views.reports",
}
"""The names whose modules a program pays for only if it uses them."""

if TYPE_CHECKING:
    from stepgraph.models.anthropic import AnthropicChat
    from stepgraph.models.dashscope import DashScopeChat
    from stepgraph.models.fallback import Fallback
    from stepgraph.models.named import model_named
    from stepgraph.models.openai import OpenAIChat
    from stepgraph.models.responses import OpenAIResponses
    from stepgraph.nodes.summarize import Summarize
    from stepgraph.stores.sqlite import SQLiteStore
    from stepgraph.tools.mcp import Elicitation, MCPTools
    from stepgraph.views.audit import GatedCall, audit
    from stepgraph.views.audit_files import write_audit
    from stepgraph.views.picture import Picture, draw
    from stepgraph.views.reports import Report, report
else:

    def __dir__():
        return sorted({*globals(), *_LOADED_ON_USE})

    def __getattr__(name):
        if name in _LOADED_ON_USE:
            return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)
        if name in _ELSEWHERE:
            raise ImportError(f"stepgraph has no {name}. Use {_ELSEWHERE[name]}.")
        raise AttributeError(f"module 'stepgraph' has no attribute {name!r}")


__all__ = [
    "END",
    "START",
    "UNDO",
    "AgentState",
    "AlreadyAnsweredError",
    "AnthropicChat",
    "AnyEvent",
    "AnyPause",
    "Approval",
    "Approve",
    "ApproverError",
    "Archive",
    "Ask",
    "AssistantMessage",
    "Cache",
    "CallModel",
    "ChatModel",
    "Checkpoint",
    "Command",
    "Context",
    "Continue",
    "Custom",
    "DashScopeChat",
    "Delta",
    "Edit",
    "Elicitation",
    "Eligibility",
    "Enter",
    "Event",
    "Failure",
    "Fallback",
    "File",
    "Finished",
    "GatedCall",
    "GiveUp",
    "GraphChangedError",
    "GraphError",
    "Guard",
    "HandleError",
    "Image",
    "MCPTools",
    "MemoryHit",
    "MemoryStore",
    "Message",
    "Migration",
    "MissingRoleError",
    "ModelError",
    "Node",
    "NodeError",
    "NodeFinished",
    "NodeStarted",
    "OpenAIChat",
    "OpenAIResponses",
    "OpenCall",
    "OutcomeUnknownError",
    "OutputError",
    "Overwrite",
    "Pause",
    "PauseClosedError",
    "PauseError",
    "Paused",
    "PerTurn",
    "Picture",
    "Prices",
    "Private",
    "Reject",
    "ReplyDiscarded",
    "Report",
    "Request",
    "Respond",
    "Retry",
    "ReturnDirect",
    "Run",
    "RunAgain",
    "RunTools",
    "Runtime",
    "SQLiteStore",
    "Send",
    "Sleep",
    "StateError",
    "StateGraph",
    "Steered",
    "StepLimitError",
    "StepgraphError",
    "StillOpen",
    "Store",
    "StoreError",
    "Summarize",
    "SystemMessage",
    "TeamState",
    "ThreadBusyError",
    "ThreadError",
    "ThreadInfo",
    "ThreadLostError",
    "Token",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolFinished",
    "ToolMessage",
    "ToolResult",
    "ToolStarted",
    "UnknownThreadError",
    "Usage",
    "UserMessage",
    "WaitFor",
    "add_messages",
    "agent_tool",
    "allow_only",
    "audit",
    "draw",
    "generate_key",
    "handoff",
    "limit_calls",
    "model_named",
    "rekey",
    "report",
    "team",
    "tool",
    "tool_loop",
    "write_audit",
]
