"""Graphs that use other people's parts: model providers, an MCP server, LangChain and LangGraph.

The providers and the MCP server are stand-ins on loopback, which `services` runs.
"""

import os
import sqlite3
from contextlib import closing, contextmanager

import uvicorn
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from mcp.server import MCPServer

from benchmarks import provider
from benchmarks.features.apps import rounds
from benchmarks.features.processes import Child
from benchmarks.job import fetch, long_answer
from stepgraph import AnthropicChat, MCPTools, OpenAIChat, OpenAIResponses, tool_loop
from stepgraph.interop import LangChainChat
from stepgraph.server.serving import listen

ADDRESSES = {}
"""Where the stand-ins listen. Forked processes inherit it."""
NO_TRACING = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


def _serve_fetch(listener):
    server = MCPServer("pages", log_level="WARNING")
    server.tool()(fetch)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])


@contextmanager
def services():
    os.environ.update(NO_TRACING)
    with listen(0) as listener, closing(Child(_serve_fetch, listener)), provider.serving() as url:
        ADDRESSES.update(provider=url, mcp=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        yield


def openai(size):
    return tool_loop(OpenAIChat("stand-in", base_url=f"{ADDRESSES['provider']}/v1", api_key="none"), [fetch])


def responses(size):
    return tool_loop(OpenAIResponses("stand-in", base_url=f"{ADDRESSES['provider']}/v1", api_key="none"), [fetch])


def anthropic(size):
    return tool_loop(AnthropicChat("stand-in", base_url=ADDRESSES["provider"], api_key="none"), [fetch])


def openai_history(size):
    """That many rounds as OpenAI writes them. The stand-in answers only if all of them reach it."""
    messages = [{"role": "user", "content": f"Fetch {size} pages and answer in 1 words."}]
    for page in range(size):
        function = {"name": "fetch", "arguments": f'{{"page": {page}}}'}
        call = {"id": f"call-{page}", "type": "function", "function": function}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": fetch(page)})
    return messages


def mcp_tools(size):
    """Its connection lasts as long as the process."""
    return rounds(size, MCPTools(ADDRESSES["mcp"]).__enter__())


def langchain_tools(size):
    return rounds(size, langchain_tool(fetch))


def langchain_model(size):
    return tool_loop(LangChainChat(GenericFakeChatModel(messages=iter([long_answer(size)]))))


def langgraph_chat(path=None):
    """A LangGraph graph on the checkpointer at `path`. For the command line, that is beside its store."""
    path = path or os.path.join(os.path.dirname(os.environ["STEPGRAPH_STORE"]), "langgraph.db")
    graph = StateGraph(MessagesState).add_node("answer", lambda state: {"messages": [("ai", "Hello.")]})
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA synchronous=OFF")
    return graph.add_edge(START, "answer").compile(SqliteSaver(connection))
