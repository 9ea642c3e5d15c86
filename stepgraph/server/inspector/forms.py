"""The JSON Schemas from which the page builds its forms: of answers, of arguments, and of the state's fields."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, get_args, get_origin

from pydantic import PydanticUserError

from stepgraph.graphs.builder import GraphBuilder
from stepgraph.hints import adapter
from stepgraph.journal.outcomes import Pause
from stepgraph.models.messages import Json, ToolCall
from stepgraph.views.plain import JsonObject, plain


def _schema_of(hint: object, definitions_of: str = "") -> JsonObject:
    """The schema of a type. It is empty, which allows anything, for a type that JSON cannot describe."""
    try:
        return adapter(hint).json_schema(ref_template=f"#/$defs/{definitions_of}{{model}}")
    except PydanticUserError:
        return {}


def _entry_type(hint: object) -> object:
    """The type of the values of a dict, which may be wrapped in `Annotated` or be optional."""
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(origin, type) and issubclass(origin, Mapping):
        return arguments[1] if len(arguments) == 2 else object
    return _entry_type(arguments[0]) if arguments else object


class FormSchemas:
    """The schemas of one graph. Each is made once."""

    def __init__(self, graph: GraphBuilder) -> None:
        self._graph = graph
        self._answer = lru_cache(maxsize=256)(self._answer_schema)

    def fields(self, names: Collection[str]) -> JsonObject:
        """An object whose optional properties are these fields of the state."""
        properties: JsonObject = {}
        definitions: JsonObject = {}
        for name in names:
            # Two fields may use different classes of one name.
            prefix = f"{len(properties)}."
            schema = properties[name] = _schema_of(self._graph.schema.fields[name].hint, prefix)
            own = schema.pop("$defs", {})
            assert isinstance(own, dict)
            definitions |= {prefix + key: value for key, value in own.items()}
        return {"type": "object", "properties": properties, "$defs": definitions}

    def takes_text(self, name: str) -> bool:
        """Whether any text is a value for this field."""
        return self._graph.schema.fields[name].hint in (str, str | None, Any, object)

    def pause(self, pause: Pause) -> JsonObject:
        """The pause as JSON, with the `schema` of its answer or the `parameters` of its tool, where it has one."""
        shown: JsonObject = plain(pause)
        if pause.into is not None:
            shown["schema"] = self._answer(tuple(pause.where), pause.into, pause.keyed)
        elif pause.kind == "approval" and isinstance(pause.value, ToolCall):
            shown["parameters"] = self._parameters(tuple(pause.where), pause.value.name)
        return shown

    def _child(self, where: tuple[str, ...]) -> GraphBuilder | None:
        """The child graph at `where`. A deploy may have removed it since the thread paused."""
        graph = self._graph
        for name in where:
            children = {key or node: child for node, each in graph.nodes.items() for key, child in each.graphs.items()}
            if name not in children:
                return None
            graph = children[name]
        return graph

    def _answer_schema(self, where: tuple[str, ...], into: str, keyed: bool) -> JsonObject:
        graph = self._child(where)
        if graph is None or into not in graph.schema.fields:
            return {}
        hint = graph.schema.fields[into].hint
        return _schema_of(_entry_type(hint) if keyed else hint)

    def _parameters(self, where: tuple[str, ...], name: str) -> Json:
        graph = self._child(where)
        for node in graph.nodes.values() if graph else ():
            if tool := getattr(node, "tools", {}).get(name):
                return plain(tool.parameters)
        return None
