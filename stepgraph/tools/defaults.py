"""The arguments of a tool that has a schema, and that fills in defaults by a pydantic model of its own.

LangChain's tools do that. Gates judge everything that a function will get, so the final arguments show those defaults,
at any depth. The tool is still called without them where that comes to the same, since it may ask which fields were
given, and since its model may refuse one of its own defaults as input.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from pydantic_core import to_jsonable_python

from stepgraph.data.comparing import same
from stepgraph.data.copying import freeze, thaw
from stepgraph.data.kinds import Value
from stepgraph.errors import ArgumentError
from stepgraph.pydantic_internals import field_infos, v1_fields
from stepgraph.tools.functions import Function
from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.schema_arguments import SchemaArguments
from stepgraph.tools.schemas.validation import fault, validator_for
from stepgraph.tools.values import ABSENT, patched, storable

if TYPE_CHECKING:
    from jsonschema import ValidationError


class ArgumentsWithDefaults(SchemaArguments):
    """Checks a call against a schema, and shows the defaults that `parse` would add to it."""

    def __init__(self, function: Function, schema: Mapping[str, Json], parse: Callable[[JsonObject], object]) -> None:
        super().__init__(function, schema)
        self._parse = parse
        self._default_finder = validator_for(self.modern_schema, default=_report_default)

    def check(self, arguments: Mapping[str, Json]) -> JsonObject:
        """The final arguments: those that were sent, with their slips mended and with the defaults."""
        final: JsonObject = freeze(self._filled(self._as_input(arguments)))
        return final

    def build(self, final: Mapping[str, Json], given: Mapping[str, Json] | None) -> JsonObject:
        """The keywords from which the tool makes `final`. A default that would now be another is among them."""
        sent = self._as_input(final if given is None else given)
        return super().build(patched(sent, self._filled(sent), thaw(final)), None)

    def complete(self, final: Mapping[str, Json], given: Mapping[str, Json] | None) -> JsonObject:
        """What the tool makes of the keywords that `build` gives it."""
        return self._filled(self.build(final, given))

    def _as_input(self, arguments: Mapping[str, Json]) -> JsonObject:
        """Valid input. A reviewer may send back the defaults that they were shown, even those that are not valid."""
        try:
            checked = super().check(arguments)
        except ArgumentError:
            checked = super().check(self._without_defaults(arguments))
        return dict(thaw(checked))

    def _without_defaults(self, arguments: Mapping[str, Json]) -> JsonObject:
        result: JsonObject = thaw(arguments)
        paths = {tuple(error.absolute_path) for error in _reported_defaults(self._default_finder.iter_errors(result))}
        for *way, name in sorted(filter(None, paths), key=len, reverse=True):
            holder: Json = result
            for step in way:
                holder = holder[step]
            if isinstance(holder, dict):
                del holder[name]
        return result

    def _filled(self, sent: JsonObject) -> JsonObject:
        try:
            parsed = self._parse(thaw(sent))
        except Exception:
            return sent  # The tool refuses this input too, and says why in its own way.
        return dict(_with_defaults(sent, parsed))


def _report_default(validator: Json, default: Json, value: Json, schema: Json) -> Iterator[Exception]:
    if same(value, default):
        yield fault("It is the default.")


def _reported_defaults(errors: "Iterable[ValidationError]") -> "Iterator[ValidationError]":
    for error in errors:
        if error.validator == "default":
            yield error
        yield from _reported_defaults(error.context or ())


def _with_defaults(sent: Json, parsed: Value) -> Json:
    """`sent` with the fields that only `parsed`, the object that was made of it, has."""
    if isinstance(sent, list) and isinstance(parsed, list | tuple) and len(sent) == len(parsed):
        return list(map(_with_defaults, sent, parsed))
    if not isinstance(sent, dict):
        return sent
    result = dict(sent)
    for key, value in _entries(parsed).items():
        shown = _with_defaults(sent[key], value) if key in sent else _as_json(value)
        if shown is not ABSENT:
            result[key] = shown
    return result


def _entries(parsed: Value) -> JsonObject:
    """The parts of a mapping, a model or a dataclass, by the keys under which they are given. Others have none."""
    kind = type(parsed)
    if isinstance(parsed, Mapping):
        return {str(to_jsonable_python(key)): value for key, value in parsed.items()}
    if dataclasses.is_dataclass(kind) and not field_infos(kind):
        return {field.name: getattr(parsed, field.name) for field in dataclasses.fields(kind) if field.init}
    fields = field_infos(kind) or v1_fields(kind)
    return {_key_of(name, field): getattr(parsed, name) for name, field in fields.items() if hasattr(parsed, name)}


def _key_of(name: str, field: Value) -> str:
    alias = getattr(field, "validation_alias", None) or field.alias
    first = getattr(alias, "choices", [alias])[0]
    return first if isinstance(first, str) else name


def _as_json(default: Value) -> Json:
    """A default in the form in which it could be sent. ABSENT for a secret, NaN, or an object with no such form."""
    if _entries(default):
        return _with_defaults({}, default)
    if isinstance(default, list | tuple):
        items = list(map(_as_json, default))
        return ABSENT if ABSENT in items else items
    shown = storable(default, ABSENT, (), finite=False)
    is_nan = isinstance(shown, float) and math.isnan(shown)
    return ABSENT if shown is ABSENT or is_nan else to_jsonable_python(shown)
