"""Structured output: the model is asked for JSON of a type, and its answer is validated."""

import re
from functools import cached_property

import orjson

from stepgraph.errors import GraphError, OutputError
from stepgraph.hints import adapter, describe_invalid

_THINKING = re.compile(r"\s*<think>.*?</think>", re.DOTALL)
_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


class OutputType:
    """The type of a loop's final answer.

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
