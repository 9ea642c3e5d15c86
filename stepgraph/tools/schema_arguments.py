"""The arguments of a tool whose parameters are declared by a JSON Schema."""

from collections.abc import Mapping

from stepgraph.data.copying import freeze
from stepgraph.errors import ArgumentError, ToolError
from stepgraph.tools.faults import invalid, unknown
from stepgraph.tools.functions import Function
from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.schemas.dialects import modernize
from stepgraph.tools.schemas.keywords import as_list
from stepgraph.tools.schemas.shown import inlined, parameters_for_models
from stepgraph.tools.schemas.slips import mended
from stepgraph.tools.schemas.validation import check_schema, validator_for
from stepgraph.tools.values import ABSENT, storable

# With any of these, `properties` is not the whole list of names, and the schema itself decides.
_OPENERS = {"additionalProperties", "patternProperties", "unevaluatedProperties", "dependentSchemas"}
_OPENERS |= {"dependentRequired", "allOf", "anyOf", "oneOf", "if"}


def _read_schema(tool: str, schema: Mapping[str, Json]) -> JsonObject:
    try:
        modern = modernize(schema)
    except ToolError as error:
        raise ToolError(f"The schema of tool {tool!r} is invalid: {error}.") from None
    except RecursionError:
        raise ToolError(f"The schema of tool {tool!r} contains itself. Use a $ref in that place.") from None
    try:
        check_schema(modern)
    except ToolError as error:
        raise ToolError(f"The schema of tool {tool!r} is invalid at {error}.") from None
    return modern


class SchemaArguments:
    """Checks a call against a schema, and builds the keywords to call the function with.

    Attributes:
        modern_schema: The schema, rewritten as JSON Schema 2020-12.
    """

    def __init__(self, function: Function, schema: Mapping[str, Json]) -> None:
        self._name = function.name
        self.modern_schema = _read_schema(self._name, schema)
        whole = inlined(self.modern_schema)
        if "object" not in as_list(whole.get("type", "object")):
            raise ToolError(
                f"The schema of tool {self._name!r} must have the type 'object', with one property for each parameter."
            )
        self._shown = parameters_for_models(whole)
        self._validator = validator_for(self.modern_schema)
        self._takes_other_names = "properties" not in whole or not _OPENERS.isdisjoint(whole)
        self._reserved = {*function.fixed, *function.contexts}

    def schema(self) -> JsonObject:
        """The schema that a model is shown."""
        return self._shown

    def check(self, arguments: Mapping[str, Json]) -> JsonObject:
        """The final arguments: those that were sent, with their slips mended."""
        values = self._storable(arguments)
        if self._faults(values):
            values = self._storable(mended(values, self.modern_schema))
            self._refuse_faults(values)
        final: JsonObject = freeze(values)
        return final

    def build(self, final: Mapping[str, Json], given: Mapping[str, Json] | None) -> JsonObject:
        """The keywords for the function, which are a copy of the final arguments."""
        values = self._storable(final)
        self._refuse_faults(values)
        return values

    def complete(self, final: Mapping[str, Json], given: Mapping[str, Json] | None) -> Mapping[str, Json]:
        """Everything that the function gets. A schema's defaults are not filled in."""
        return final

    def _storable(self, arguments: Mapping[str, Json]) -> JsonObject:
        try:
            values = {name: storable(value, ABSENT, (name,)) for name, value in arguments.items()}
        except ArgumentError as error:
            raise invalid(self._name, [str(error)]) from None
        if faults := [f"{name}: Input should be valid JSON data" for name in values if values[name] is ABSENT]:
            raise invalid(self._name, faults)
        return values

    def _is_unknown(self, name: str) -> bool:
        return name in self._reserved or not (self._takes_other_names or name in self._shown["properties"])

    def _faults(self, values: JsonObject) -> list[str]:
        from jsonschema.exceptions import best_match

        faults = unknown(filter(self._is_unknown, values), self._shown["properties"])
        for error in self._validator.iter_errors(values):
            error = best_match([error])
            path = ".".join(map(str, error.absolute_path))
            faults.append(f"{path}: {error.message}" if path else error.message)
        return faults

    def _refuse_faults(self, values: JsonObject) -> None:
        if faults := self._faults(values):
            raise invalid(self._name, faults)
