"""One parameter of a typed function: its schema, its default, and the way from input to object and storable form.

A value that is already of a parameter's plain type (str, int, float, bool) needs no validator, so pydantic is imported
only for other types, for coercion and for schemas.
"""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

from stepgraph.data.kinds import Value
from stepgraph.errors import ArgumentError
from stepgraph.hints import adapter, declared_classes, describe_invalid
from stepgraph.pydantic_internals import config_of
from stepgraph.redaction import describe_error
from stepgraph.tools.faults import taken_at
from stepgraph.tools.json_types import AnyFunction, Json, JsonObject
from stepgraph.tools.schemas.shown import for_models, inlined
from stepgraph.tools.schemas.slips import is_blank, mended
from stepgraph.tools.values import ABSENT, admits_infinity, means, patched, storable

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_PLAIN = tuple(_JSON_TYPES)
_plain_adapter = cache(adapter)


def _plain_types(hint: Value) -> frozenset[type]:
    """The types that pass as they are. Empty unless the annotation is made of plain types and None alone."""
    if hint is Any:
        return frozenset(_PLAIN)
    origin: object = get_origin(hint)
    members = get_args(hint) if origin in (Union, UnionType) else (hint,)
    plain = all(member in _PLAIN or member is NoneType for member in members)
    return frozenset(members) - {NoneType} if plain else frozenset()


class Parameter:
    """One parameter that a model may fill.

    Attributes:
        name: The function's name for it, which is also its key in the final arguments.
        alias: The name that the model is shown.
        hint: The annotation to validate with.
        default: Its default, or ABSENT.
        factory: Its default factory, if it has one.
        required: Whether it has neither.
        description: The description in its annotation, if there is one.
        finite: Whether NaN and infinity are refused.
        plain: The types whose values pass without a validator.
    """

    def __init__(self, declared: inspect.Parameter) -> None:
        self.name = self.alias = declared.name
        self.default = ABSENT if declared.default is declared.empty else declared.default
        self.factory: AnyFunction | None = None
        self.description: str | None = None
        self.finite = True
        self.hint = declared.annotation
        self._read_description()
        if get_origin(self.hint) is Iterable:  # pydantic would check its items only as the function reads them.
            self.hint = list[get_args(self.hint) or Any]  # type: ignore[misc]
        if get_origin(self.hint) is Annotated or type(self.default).__module__ == "pydantic.fields":
            self._read_field()
        self.plain = _plain_types(self.hint)
        self._is_plain_or_none = bool(self.plain) and (self.hint is Any or NoneType in get_args(self.hint))
        self.required = self.default is ABSENT and self.factory is None

    def _read_description(self) -> None:
        """Take the description from a string in `Annotated`, which may be a member of a union."""
        members = get_args(self.hint) if get_origin(self.hint) is Union else (self.hint,)
        for member in members:
            if get_origin(member) is not Annotated:
                continue
            bare, *marks = get_args(member)
            texts = [mark for mark in marks if isinstance(mark, str)]
            self.description = texts[-1] if texts else None
            if member is self.hint and len(texts) == len(marks):
                self.hint = bare

    def _read_field(self) -> None:
        from pydantic import Field
        from pydantic.fields import FieldInfo
        from pydantic_core import PydanticUndefined

        if self.default is ABSENT:
            field = FieldInfo.from_annotation(self.hint)
        else:
            field = FieldInfo.from_annotated_attribute(self.hint, self.default)
        self.default = ABSENT if field.default is PydanticUndefined else field.default
        self.factory = field.default_factory
        self.description = field.description or self.description
        self.finite = not admits_infinity(field)
        if isinstance(field.validation_alias, str):
            self.alias = field.validation_alias
        rest = {key: getattr(field, key) for key in ("discriminator", "examples", "json_schema_extra")}
        marks = [*field.metadata, Field(**rest)] if any(rest.values()) else field.metadata
        self.hint = Annotated[field.annotation, *marks] if marks else field.annotation

    @cached_property
    def _adapter(self) -> "TypeAdapter[Value]":
        return _plain_adapter(self.hint) if self.plain else adapter(self.hint)

    @cached_property
    def _extra(self) -> Literal["forbid"] | None:
        """A misspelt field of a nested type is refused, unless one of the types has a rule of its own."""
        kinds = declared_classes([self.hint])
        configs = map(config_of, kinds)
        return None if any(config.get("extra") in ("allow", "ignore") for config in configs) else "forbid"

    @cached_property
    def _full_schema(self) -> JsonObject:
        return self._adapter.json_schema()

    @cached_property
    def _type_schema(self) -> JsonObject:
        if self.hint in _PLAIN:  # These need no import of pydantic, which is slow.
            return {"type": _JSON_TYPES[self.hint]}
        return dict(for_models(inlined(self._full_schema)))

    def why_unfillable(self) -> str | None:
        """Why a model cannot fill this parameter, if it cannot."""
        if isinstance(self.hint, str):
            return f"its annotation {self.hint!r} names something that is not defined when the program runs"
        if self.plain or get_origin(self.hint) is Literal:
            return None
        from pydantic import PydanticUserError

        try:
            self._type_schema  # noqa: B018
        except (PydanticUserError, NameError) as error:
            return f"its type {inspect.formatannotation(self.hint)} has no JSON form ({str(error).splitlines()[0]})"
        return None

    def schema(self, documented: str | None) -> JsonObject:
        """The schema that a model is shown. `documented` is the parameter's description in the docstring."""
        schema = dict(self._type_schema)
        if description := self.description or documented:
            schema["description"] = description
        with suppress(ArgumentError):  # JSON cannot say infinity.
            if (default := storable(self.default, ABSENT, ())) is not ABSENT and default is not None:
                from pydantic_core import to_jsonable_python

                schema["default"] = to_jsonable_python(default, bytes_mode="base64")
        return schema

    def default_value(self) -> Value:
        """The default, which a factory makes anew."""
        return self.factory() if self.factory else self.default

    def check(self, sent: Value) -> Value:
        """The storable form of what the model sent, or ABSENT for a default that has none."""
        if sent is ABSENT and self.required:
            raise ArgumentError(f"{self.alias}: This argument is required")
        if type(sent) is int and self.plain == {float} and abs(sent) < 1e300:
            return float(sent)
        if sent is None and self._is_plain_or_none:
            return None
        return self._validated_or_default(sent)

    def _validated_or_default(self, sent: Value) -> Value:
        if not self._asks_for_default(sent):
            try:
                return self._validate(sent)[1]
            except ArgumentError:
                # A null or an empty text that the type does not admit stands for an argument that was left out.
                if self.required or not is_blank(sent):
                    raise
        return self._shown_default(self.default_value())

    def _asks_for_default(self, sent: Value) -> bool:
        if sent is ABSENT:
            return True
        if sent is None:
            return bool(self.plain) and not self._is_plain_or_none and not self.required
        # Final arguments may be checked again, and hold an infinite default.
        return type(sent) is float and abs(sent) == float("inf") and sent == self.default

    def _shown_default(self, default: Value) -> Value:
        if type(default) is float and default != default:
            return ABSENT
        return storable(default, ABSENT, (self.alias,), finite=False)

    def build(self, seen: Value, sent: Value) -> Value:
        """The object whose storable form is `seen`. `sent` is the input that `seen` first came from, or ABSENT.

        Validating `seen` itself comes last, since that would apply the user's validators a second time.
        """
        if seen is ABSENT:
            return self.check(seen) if self.required else self.default_value()
        if seen is None and self._is_plain_or_none:
            return None
        value = self._build_from_input(seen, sent)
        if value is ABSENT:
            value = self._build_from_default(seen)
        if value is ABSENT:
            value = self._build_from_seen(seen)
        return value

    def _build_from_input(self, seen: Value, sent: Value) -> Value:
        if self._asks_for_default(sent):
            return ABSENT
        with suppress(ArgumentError):
            value, shown, sent = self._validate(sent)
            if shown != seen:
                value, shown, _ = self._validate(patched(sent, shown, seen))
            if shown == seen:
                return value
        return ABSENT

    def _build_from_default(self, seen: Value) -> Value:
        if self.required:
            return ABSENT
        default = self.default_value()
        shown = self._shown_default(default)
        return default if shown == seen and isinstance(seen, type(shown)) else ABSENT

    def _build_from_seen(self, seen: Value) -> Value:
        value, shown, _ = self._validate(seen)
        if shown != seen and not means(storable(seen, ABSENT, (self.alias,), self.finite), shown):
            raise ArgumentError(f"{self.alias}: Validation would change the value that was checked")
        return value

    def _validate(self, sent: Json) -> tuple[object, Json, Json]:
        """The object, its storable form, and the input with its slips mended."""
        from pydantic import ValidationError

        try:
            try:
                value = self._validate_as_it_is(sent)
            except ValidationError as error:
                sent = self._mend(sent, error)
                value = self._validate_as_it_is(sent)
        except ValidationError as error:
            raise ArgumentError(describe_invalid(error, self.alias)) from None
        return value, storable(value, sent, (self.alias,), self.finite), sent

    def _validate_as_it_is(self, sent: Json) -> object:
        from pydantic import ValidationError
        from pydantic_core import to_json

        try:
            # As JSON, so that a strict model takes a date as text, which is all that a model can send.
            text = to_json(sent, by_alias=False)
        except ValueError:
            raise ArgumentError(f"{self.alias}: Input should be valid JSON data") from None
        try:
            return self._adapter.validate_json(text, by_name=True, extra=self._extra)
        except ValidationError:
            raise
        except Exception as error:  # One of the user's validators met input that it did not expect.
            raise ArgumentError(f"{self.alias}: {describe_error(error)}") from error

    def _mend(self, sent: Json, error: "ValidationError") -> Json:
        """Pydantic takes more than its schema says, so only the parts that it refused are changed."""
        if sent is None:
            raise error
        result = mended(sent, self._full_schema, formats=True)
        return taken_at([fault["loc"] for fault in error.errors()], result, sent)
