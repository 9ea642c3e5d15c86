"""The arguments of a tool whose parameters are declared by a JSON Schema."""

from collections.abc import Iterator, Mapping
from types import NoneType
from typing import TYPE_CHECKING, Any

from stepgraph.errors import ArgumentError, ToolError
from stepgraph.frozen import freeze, thaw
from stepgraph.tools.faults import decode_at, invalid, unknown
from stepgraph.tools.functions import Function
from stepgraph.tools.patterns import with_patterns
from stepgraph.tools.schemas import inlined
from stepgraph.tools.values import ABSENT, storable

if TYPE_CHECKING:
    from jsonschema import ValidationError

# With any of these, `properties` is not the whole list of names, and the schema itself decides.
_OPENERS = {"additionalProperties", "patternProperties", "unevaluatedProperties", "dependentSchemas", "dependencies"}
_OPENERS |= {"allOf", "anyOf", "oneOf", "if"}


def _wrong_types(errors: "list[ValidationError]") -> "Iterator[ValidationError]":
    for error in errors:
        if error.validator == "type":
            yield error
        elif error.context:
            # Text that one alternative takes as text, but finds fault with, is still text.
            texts = [each.absolute_path for each in error.context if each.validator != "type"]
            yield from (each for each in _wrong_types(error.context) if each.absolute_path not in texts)


class SchemaArguments:
    """Checks a call against a schema, and builds the keywords to call the function with."""

    def __init__(self, function: Function, schema: Mapping[str, Any]) -> None:
        from jsonschema import Draft202012Validator, SchemaError
        from jsonschema.validators import validator_for
        from referencing import Registry

        self.name = function.name
        schema = thaw(dict(schema))
        kind, formats = with_patterns(validator_for(schema, default=Draft202012Validator))
        try:
            kind.check_schema(schema, format_checker=formats)
            self.shown = {"type": "object", "properties": {}, **inlined(schema)}
        except SchemaError as error:
            raise ToolError(
                f"The schema of tool {self.name!r} is invalid at {error.json_path}: {error.message}."
            ) from None
        except ToolError as error:
            raise ToolError(f"The schema of tool {self.name!r} is invalid: {error}.") from None
        if self.shown["type"] != "object":
            raise ToolError(
                f"The schema of tool {self.name!r} must have the type 'object', with one property a keyword."
            )
        # Without a registry of its own, jsonschema fetches remote references.
        schema.pop("$schema", None)  # A reference to the root would switch back to the stock class.
        self.validator = kind(schema, registry=Registry())
        self.properties: dict[str, Any] = self.shown["properties"]
        self.required = set(self.shown.get("required", ()))
        self.closed = _OPENERS.isdisjoint(self.shown) and ("properties" in schema or bool(self.properties))
        self.reserved = {*function.fixed, *function.contexts}

    def schema(self) -> dict[str, Any]:
        return self.shown

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        values = self._storable(arguments)
        while True:
            values = {name: value for name, value in values.items() if not self._asks_for_default(name, value)}
            errors = list(self.validator.iter_errors(values))
            paths = [error.absolute_path for error in _wrong_types(errors)]
            if not sum(decode_at(values, path, (dict, list, int, float, NoneType)) for path in paths):
                break
            values = self._storable(values)
        self._refuse(values, errors)
        return freeze(values)  # type: ignore[no-any-return]

    def build(self, final: Mapping[str, Any], given: Mapping[str, Any] | None) -> dict[str, Any]:
        values = self._storable(final)
        self._refuse(values, list(self.validator.iter_errors(values)))
        return values

    def _storable(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            values = {name: storable(value, ABSENT, (name,)) for name, value in arguments.items()}
        except ArgumentError as error:
            raise invalid(self.name, [str(error)]) from None
        if faults := [f"{name}: Input should be valid JSON data" for name in values if values[name] is ABSENT]:
            raise invalid(self.name, faults)
        return values

    def _asks_for_default(self, name: str, value: Any) -> bool:
        """Null is a value of its own only where the schema allows it and names no default."""
        if value is not None or name in self.required or not isinstance(schema := self.properties.get(name), dict):
            return False
        return "default" in schema or not self.validator.evolve(schema=schema).is_valid(None)

    def _refuse(self, values: dict[str, Any], errors: "list[ValidationError]") -> None:
        from jsonschema.exceptions import best_match

        strangers = [
            name
            for name in values
            if name in self.reserved or (self.closed and name not in self.properties and name not in self.required)
        ]
        faults = unknown(strangers, self.properties)
        for error in errors:
            error = best_match([error])
            path = ".".join(map(str, error.absolute_path))
            faults.append(f"{path}: {error.message}" if path else error.message)
        if faults:
            raise invalid(self.name, faults)
