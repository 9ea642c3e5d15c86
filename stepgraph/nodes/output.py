"""Structured output: the model is asked for JSON, and its answer is validated. This works with every provider."""

import re
from typing import Any

import orjson

from stepgraph.errors import GraphError, OutputError
from stepgraph.hints import adapter, describe_invalid

_THINKING = re.compile(r"\s*<think>.*?</think>", re.DOTALL)
_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


def output_instruction(kind: Any) -> str:
    if isinstance(kind, dict):
        raise GraphError("output_type is a class or an annotation, such as a pydantic model, not a JSON Schema.")
    schema = orjson.dumps(adapter(kind).json_schema()).decode()
    return f"When you give your final answer, reply with nothing but JSON that fits this JSON Schema:\n{schema}"


class OutputReader:
    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self._adapter = adapter(kind)

    def read(self, text: str) -> Any:
        """The value in a reply, which may be in one code fence. Raises OutputError, written for the model."""
        from pydantic import ValidationError

        if thinking := _THINKING.match(text):
            text = text[thinking.end() :]
        fenced = _FENCED.findall(text)
        try:
            return self._adapter.validate_json(fenced[0] if len(fenced) == 1 else text)
        except ValidationError as error:
            raise OutputError(f"The answer does not fit the schema ({describe_invalid(error)}).") from None
