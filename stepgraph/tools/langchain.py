"""A LangChain tool as one of ours. Import it only once such a tool is at hand.

The tool runs through its own `invoke`, so its validators, callbacks and error handlers work as they did. Its injected
arguments come from the `Context`, and a model can neither see nor set them.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias, get_args, get_origin

from langchain_core import messages as lc
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool
from langchain_core.tools import Tool as SingleInputTool
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.pydantic import get_fields, model_json_schema
from pydantic import BaseModel

from stepgraph.data.copying import thaw
from stepgraph.errors import ToolError
from stepgraph.hints import resolved, signature_of
from stepgraph.models.langchain import read_result, to_langchain
from stepgraph.models.messages import Json, Message
from stepgraph.runtime.context import Context
from stepgraph.tools.results import ToolResult

if TYPE_CHECKING:
    from langgraph.types import Command

Output: TypeAlias = "lc.ToolMessage | Command[str]"
Source = Callable[[Context], object]
"""Gives the value of one injected argument."""

OMIT = object()
"""What a source gives for an optional argument that has no value."""


class LangChainFunction:
    """What `Tool.from_schema` needs to run a LangChain tool.

    Attributes:
        parameters: The JSON Schema of the arguments that a model gives.
        parse: Makes the tool's pydantic model of those arguments. None if it has no such model.
        function: Takes those arguments and the Context. It is async if the tool has only an async form.
    """

    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool
        self._sources = _injected_sources(tool)
        self.parameters = _parameters(tool)
        self.parse = _parser(tool)
        self.function = self._acall if _is_async_only(tool) else self._call

    def _call(self, stepgraph_context: Context, **arguments: object) -> object:
        ctx = stepgraph_context
        with _outside_langgraph(self._tool):
            return _result(self._tool.invoke(self._tool_call(arguments, ctx), _config(ctx)))

    async def _acall(self, stepgraph_context: Context, **arguments: object) -> object:
        ctx = stepgraph_context
        with _outside_langgraph(self._tool):
            return _result(await self._tool.ainvoke(self._tool_call(arguments, ctx), _config(ctx)))

    def _tool_call(self, arguments: dict[str, object], ctx: Context) -> lc.ToolCall:
        given = {name: value for name, value in arguments.items() if name not in self._sources}
        for name, source in self._sources.items():
            value = source(ctx)
            if value is not OMIT:
                given[name] = value
        return lc.ToolCall(type="tool_call", name=self._tool.name, args=given, id=_call_id(ctx))


@contextmanager
def _outside_langgraph(tool: BaseTool) -> Iterator[None]:
    """LangGraph's functions look for its runtime in the config, under keys of its own."""
    try:
        yield
    except KeyError as error:
        if not str(error).startswith("'__pregel"):
            raise
        raise ToolError(
            f"Tool {tool.name!r} calls a function that works only inside LangGraph. In place of interrupt(), list the "
            "tool in approve=, or write a stepgraph tool that returns Ask. For the others, take a ToolRuntime."
        ) from error


def _is_async_only(tool: BaseTool) -> bool:
    if isinstance(tool, StructuredTool | SingleInputTool):
        return tool.func is None
    # A subclass must define `_run`, and an async one only raises there. So its own `_arun` is the form to trust.
    return any("_arun" in vars(kind) for kind in type(tool).__mro__ if kind is not BaseTool)


def _parameters(tool: BaseTool) -> dict[str, Json]:
    if isinstance(tool, SingleInputTool) and not tool.args_schema:
        return {"type": "object", "properties": tool.args, "required": list(tool.args)}
    schema = tool.tool_call_schema
    schema = schema if isinstance(schema, dict) else model_json_schema(schema)
    return {keyword: value for keyword, value in schema.items() if keyword not in ("title", "description")}


def _parser(tool: BaseTool) -> Callable[[dict[str, Json]], object] | None:
    schema = tool.tool_call_schema
    if isinstance(schema, dict) or (isinstance(tool, SingleInputTool) and not tool.args_schema):
        return None  # LangChain applies neither.
    return schema.model_validate if issubclass(schema, BaseModel) else schema.parse_obj


def _call_id(ctx: Context) -> str:
    """In a tool loop, a task's item is the id of its call."""
    return str(ctx.item)


def _config(ctx: Context) -> RunnableConfig:
    """Tools read the thread's id and the application's values from `configurable`."""
    values = ctx.deps if isinstance(ctx.deps, Mapping) else {}
    return {"configurable": {**thaw(ctx.metadata), **values, "thread_id": ctx.thread}}


def _injected_sources(tool: BaseTool) -> dict[str, Source]:
    hints: dict[str, object] = {}
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    for parameter in signature_of(function).parameters.values() if function else ():
        if parameter.annotation is not parameter.empty:
            hints[parameter.name] = resolved(parameter.annotation, function)
    optional: set[str] = set()
    if not isinstance(tool.args_schema, dict):
        schema = tool.get_input_schema()
        hints |= get_all_basemodel_annotations(schema)
        optional = {name for name, field in get_fields(schema).items() if not _is_required(field)}
    sources = {name: _source(tool, name, hint, optional=name in optional) for name, hint in hints.items()}
    return {name: source for name, source in sources.items() if source}


def _is_required(field: Json) -> bool:
    """pydantic 1 and 2 say it differently."""
    return bool(field.is_required() if hasattr(field, "is_required") else field.required)


def _source(tool: BaseTool, name: str, hint: object, *, optional: bool) -> Source | None:
    """Where an injected argument comes from. None for an argument that the model gives."""
    markers = [get_origin(hint) or hint, *get_args(hint)]
    if _find(markers, InjectedToolCallId):
        return _call_id
    # LangGraph is slow to import, and a tool that uses its markers has done that already.
    if "langgraph.prebuilt" in sys.modules and (source := _langgraph_source(tool, markers, optional=optional)):
        return source
    if _find(markers, InjectedToolArg):
        return lambda ctx: _from_deps(tool, name, ctx, optional=optional)
    return None


def _find(markers: list[object], kind: type) -> object | None:
    """The marker of this kind, which may be written as the class or as an instance."""
    for marker in markers:
        if isinstance(marker, kind) or (isinstance(marker, type) and issubclass(marker, kind)):
            return marker
    return None


def _langgraph_source(tool: BaseTool, markers: list[object], *, optional: bool) -> Source | None:
    from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime

    from stepgraph.tools.langgraph_store import MemoryAsStore

    if _find(markers, InjectedStore):
        return lambda ctx: MemoryAsStore(ctx.memory)
    if _find(markers, ToolRuntime):
        return lambda ctx: ToolRuntime(
            state=_state(ctx),
            context=ctx.deps,
            config=_config(ctx),
            stream_writer=ctx.emit,
            tool_call_id=_call_id(ctx),
            store=MemoryAsStore(ctx.memory),
        )
    if marker := _find(markers, InjectedState):
        field = getattr(marker, "field", None)
        return _state if field is None else lambda ctx: _field(tool, field, ctx, optional=optional)
    return None


def _as_langchain(value: object) -> object:
    if isinstance(value, list) and value and all(isinstance(item, Message) for item in value):
        return to_langchain(value)
    return thaw(value)


def _state(ctx: Context) -> dict[str, object]:
    return {name: _as_langchain(value) for name, value in ctx.state.items()}


def _field(tool: BaseTool, field: str, ctx: Context, *, optional: bool) -> object:
    if field in ctx.state:
        return _as_langchain(ctx.state[field])
    if optional:
        return OMIT
    raise ToolError(f"Tool {tool.name!r} takes the state's field {field!r}, which has no value.")


def _from_deps(tool: BaseTool, name: str, ctx: Context, *, optional: bool) -> object:
    value = ctx.deps.get(name, OMIT) if isinstance(ctx.deps, Mapping) else getattr(ctx.deps, name, OMIT)
    if value is OMIT and not optional:
        raise ToolError(f"Tool {tool.name!r} has the injected argument {name!r}. Give it with deps={{{name!r}: ...}}.")
    return value


def _result(output: "Output | list[Output]") -> object:
    """A tool gives a ToolMessage, a Command whose update holds one, or a list of these."""
    messages, update = _messages_and_update(output if isinstance(output, list) else [output])
    if len(messages) != 1 or not isinstance(messages[0], lc.ToolMessage):
        raise ToolError("The tool ran, but its Command must update 'messages' with one ToolMessage and nothing else.")
    result = read_result(messages[0], call_id="")
    value = [result.content, *result.files] if result.files else result.content
    return ToolResult(value, update=update or None, artifact=result.artifact, is_error=result.is_error)


def _messages_and_update(parts: "list[Output]") -> tuple[list[lc.BaseMessage], dict[str, object]]:
    messages: list[lc.BaseMessage] = []
    update: dict[str, object] = {}
    for part in parts:
        changes = {"messages": [part]} if isinstance(part, lc.ToolMessage) else _changes_of(part)
        written = changes.pop("messages", [])
        messages += lc.convert_to_messages(written if isinstance(written, list) else [written])
        if twice := changes.keys() & update.keys():
            raise ToolError(f"The tool ran, and returned two Commands that both write {min(twice)!r}. Return one.")
        update |= changes
    return messages, update


def _changes_of(command: "Command[str]") -> dict[str, Json]:
    if command.goto or command.graph or not isinstance(command.update, Mapping):
        raise ToolError(
            "The tool ran, but returned a Command that is more than a dict of updates. To hand over to another agent, "
            "use handoff(). For any other jump, write a field and route on it."
        )
    return dict(command.update)
