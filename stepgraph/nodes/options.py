"""The options that several nodes of the tool loop share: their types, their checks, and how they are read."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TypeAlias

import orjson

from stepgraph.errors import GraphError, OutputError, did_you_mean, way_over
from stepgraph.graphs.callbacks import Callback
from stepgraph.hints import adapter, describe_invalid
from stepgraph.models.chat import ChatModel
from stepgraph.runtime.context import Context
from stepgraph.tools.tool import Tool

Tools: TypeAlias = Iterable[object] | Callable[..., object]
"""A list of functions, `Tool`s and objects with `@tool` methods, or one function."""
Model: TypeAlias = ChatModel | Callable[..., ChatModel]
"""A model, or a callback that picks one for each call."""
System: TypeAlias = str | Callable[..., str | None] | None
"""A system prompt, or a callback that writes one for each call."""
Options: TypeAlias = Mapping[str, object] | Callable[..., Mapping[str, object]] | None
"""Model options, or a callback that gives them for each call."""
Offer: TypeAlias = Callable[..., Iterable[object]]
"""A callback that gives the tools to offer now, or their names."""

_THINKING = re.compile(r"\s*<think>.*?</think>", re.DOTALL)
_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


def check_count(option: str, value: object, least: int, *, optional: bool = True) -> None:
    """Raise GraphError unless the option is a whole number of at least `least`, or is `optional` and None."""
    if value is None and optional:
        return
    if type(value) is not int or value < least:
        or_none = ", or None" if optional else ""
        raise GraphError(f"{option} must be a whole number of {least} or more{or_none}; got {value!r}.")


def tool_names(tools: object) -> list[str]:
    """The names of tools that are given by name, as Tools, or as functions."""
    if isinstance(tools, str) or callable(tools) or hasattr(tools, "name"):
        tools = [tools]
    if not isinstance(tools, Iterable):
        raise GraphError(f"List the tools, or their names, in place of {tools!r}. Approval() with none asks for all.")
    return [_name_of(each) for each in tools]


def _name_of(tool: object) -> str:
    if isinstance(tool, str):
        return tool
    return str(getattr(tool, "__name__", None) or getattr(tool, "name", None) or repr(tool))


class ToolOffer:
    """The `offer` option: which of the loop's tools the model may call now."""

    def __init__(self, offer: Offer) -> None:
        self._offer = Callback(offer, "offer", plain=True)

    def among(self, tools: Mapping[str, Tool], ctx: Context) -> dict[str, Tool]:
        """The offered tools by name, in the order of `tools`."""
        names = set(tool_names(self._offer(ctx=ctx)))
        if unknown := names - tools.keys():
            name = min(unknown)
            raise GraphError(f"offer gave {name!r}, which is none of the loop's tools.{did_you_mean(name, tools)}")
        return {name: tool for name, tool in tools.items() if name in names}


class ModelChoice:
    """The `model` option: one model, or a callback that picks one.

    Attributes:
        fixed: The model, or None if a callback picks it.
    """

    def __init__(self, model: Model) -> None:
        self.fixed: ChatModel | None = None
        if isinstance(model, ChatModel):
            self.fixed = model
        elif callable(model) and not isinstance(model, type | Tool) and not way_over(model):
            self._pick = Callback(model, "The function that picks the model", plain=True)
        else:
            raise GraphError(
                f"The model is a ChatModel, such as an OpenAIChat, or a function that gives one, not "
                f"{_described(model)}. It comes first.{way_over(model)}"
            )

    def pick(self, ctx: Context) -> ChatModel:
        """The model for this call."""
        if self.fixed is not None:
            return self.fixed
        model = self._pick(ctx=ctx)
        if not isinstance(model, ChatModel):
            raise GraphError(f"The function that picks the model gave {_described(model)}, not a ChatModel.")
        return model


def _described(value: object) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__}"
    return f"a {type(value).__name__}"


class OutputType:
    """The `output_type` option: the model is asked for JSON of that type, and its answer is validated.

    Attributes:
        kind: The class or annotation.
    """

    def __init__(self, kind: object) -> None:
        if isinstance(kind, dict):
            raise GraphError("output_type is a class or an annotation, such as a pydantic model, not a JSON Schema.")
        self.kind = kind
        self._adapter = adapter(kind)

    @cached_property
    def schema(self) -> dict[str, object]:
        """Its JSON Schema, for a provider with structured output of its own."""
        return self._adapter.json_schema()

    @cached_property
    def instruction(self) -> str:
        """What the system prompt says about it. This works with every provider."""
        schema = orjson.dumps(self.schema).decode()
        return f"When you give your final answer, reply with nothing but JSON that fits this JSON Schema:\n{schema}"

    def read(self, text: str) -> object:
        """The value in a reply, which may be in one code fence. Raises OutputError, written for the model."""
        from pydantic import ValidationError

        if thinking := _THINKING.match(text):
            text = text[thinking.end() :]
        fenced = _FENCED.findall(text)
        try:
            return self._adapter.validate_json(fenced[0] if len(fenced) == 1 else text)
        except ValidationError as error:
            raise OutputError(f"The answer does not fit the schema ({describe_invalid(error)}).") from None
