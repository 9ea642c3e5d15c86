"""What a field's annotation says, and whether a value fits it.

A value must have the field's type, or be that type's JSON form: a dict for a model, or text for a date. Nothing else
is coerced, so "5" is no int.
"""

import json
from contextlib import suppress
from functools import cached_property, lru_cache
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import ReadOnly

from stepgraph.data.comparing import same
from stepgraph.data.copying import detach, thaw
from stepgraph.data.frozen import plain_type
from stepgraph.data.kinds import ATOMS, Value
from stepgraph.errors import StateError
from stepgraph.hints import Hint, adapter, describe_invalid, type_text
from stepgraph.state.diffing import keys_that_differ
from stepgraph.state.validators import check_settled

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FEW_ITEMS = 8
"""A container up to this size is always checked whole."""


def unwrap(hint: Hint) -> tuple[Hint, list[object]]:
    """An annotation without its wrappers, and the notes that `Annotated` attached to it."""
    origin: Hint = get_origin(hint)
    arguments = get_args(hint)
    if origin in (Required, NotRequired, ReadOnly):
        return unwrap(arguments[0])
    if origin is Annotated:
        bare, notes = unwrap(arguments[0])
        return bare, [*notes, *arguments[1:]]
    if origin is None and hasattr(hint, "__value__"):  # A type alias.
        bare, notes = unwrap(hint.__value__)
        if notes:
            return bare, notes
    if type(None) in options(hint) and len(arguments) == 2:
        return _unwrap_optional(hint)
    return hint, []


def _unwrap_optional(hint: Hint) -> tuple[Hint, list[object]]:
    bare, notes = unwrap(next(option for option in get_args(hint) if option is not type(None)))
    if notes:
        return Union[bare, None], notes  # noqa: UP007 - not every annotation has `|`
    return hint, []


def options(hint: Hint) -> tuple[Hint, ...]:
    """The members of a union, or else the annotation alone."""
    origin: Hint = get_origin(hint)
    return get_args(hint) if origin in (Union, UnionType) else (hint,)


def is_anything(hint: Hint) -> bool:
    """Whether every value fits `hint`."""
    return hint is Any or hint is object


def _atoms(hint: Hint) -> frozenset[type]:
    """The immutable types of which every instance fits `hint`."""
    if is_anything(hint):
        return frozenset(ATOMS)
    return frozenset(kind for kind in options(hint) if isinstance(kind, type) and kind in ATOMS)


def holds_only_atoms(hint: Hint) -> bool:
    """Whether every value that fits `hint` is immutable."""
    return all(isinstance(kind, type) and kind in ATOMS for kind in options(hint))


def _is_json(value: object) -> bool:
    if isinstance(value, dict):
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


@lru_cache(maxsize=256)
def _shared_adapter(hint: Hint, text: str) -> "TypeAdapter[object]":
    """Many fields have the same annotation. `text` tells apart those that are equal but for their order."""
    return adapter(hint)


class FieldType:
    """The type of one field. Simple values are checked here, and all others by pydantic.

    Attributes:
        atoms: The immutable types of which every instance fits.
        container: `list`, `dict` or `set`, if the field holds that and has no limit on the whole, such as a length.
        parameters: The annotations of that container's items, or of its keys and values.
        part_atoms: For each of those annotations, the immutable types of which every instance fits.
        checks_parts: Whether a container fits as soon as each of its parts does.
    """

    def __init__(self, name: str, hint: Hint) -> None:
        self._name = name
        self._hint = hint
        self._takes_anything = is_anything(hint)
        self._has_validator = "Validator(" in repr(hint)
        self.atoms = _atoms(hint)
        self.container: Hint = None
        self.parameters: tuple[Hint, ...] = ()
        kinds = [kind for kind in options(hint) if kind is not type(None)]
        if len(kinds) == 1 and (get_origin(kinds[0]) or kinds[0]) in (list, dict, set):
            self.container = get_origin(kinds[0]) or kinds[0]
            self.parameters = get_args(kinds[0]) or (object, object)
        self.checks_parts = self._takes_anything or self.container is not None
        self.part_atoms = [_atoms(parameter) for parameter in self.parameters]

    @cached_property
    def _adapter(self) -> "TypeAdapter[object]":
        try:
            hash(self._hint)
        except TypeError:
            return adapter(self._hint)
        return _shared_adapter(self._hint, repr(self._hint))

    def holds_fitting_atoms(self, value: Value) -> bool:
        """Whether `value` is the declared container, and all its parts are immutable and of their declared types."""
        kind = type(value)
        if kind is not self.container or not self.part_atoms[0].issuperset(map(type, value)):
            return False
        return kind is not dict or self.part_atoms[1].issuperset(map(type, value.values()))

    def fit(self, value: Value) -> Value:
        """`value` as this type, which may share parts with it. Raises StateError if it does not fit."""
        if self._takes_anything or type(value) in self.atoms or self.holds_fitting_atoms(value):
            return value
        if not self._has_validator:
            return self._validated(value)
        validated = self._validated(thaw(value))
        check_settled(value, validated, self._validated)
        return validated

    def fit_changed(self, value: Value, old: Value) -> Value:
        """`fit`, without checking again the items that `value` shares with the field's `old` value."""
        if type(value) is type(old) is self.container and len(old) > FEW_ITEMS and not self.holds_fitting_atoms(value):
            # A refusal is left to the check of the whole, which names the place.
            with suppress(StateError):
                if self.container is dict:
                    return self._fit_changed_entries(value, old)
                if self.container is list:
                    return self._fit_changed_items(value, old)
        return self.fit(value)

    def _fit_changed_entries(self, value: dict[Value, Value], old: dict[Value, Value]) -> Value:
        changed = {key: value[key] for key in keys_that_differ(old, value)}
        fitted = self.fit(changed)
        if not same(list(fitted), list(changed)):
            # Keys that came in their JSON form have been converted, and must keep their places.
            return self.fit(value)
        return value | fitted

    def _fit_changed_items(self, value: list[Value], old: list[Value]) -> Value:
        known = set(map(id, old))
        fitted = iter(self.fit([item for item in value if id(item) not in known]))
        return [item if id(item) in known else next(fitted) for item in value]

    def _validated(self, value: Value) -> Value:
        from pydantic import ValidationError

        try:
            return self._adapter.validate_python(value, strict=True)
        except ValidationError as error:
            refusal = error
        plain = detach(value)
        try:
            if _is_json(plain):
                return self._adapter.validate_json(json.dumps(plain), strict=True)
            if type(plain) is self.container and len(plain) > 1:
                return self._validated_by_part(plain)
        except ValidationError as error:
            refusal = error
        except StateError:
            pass  # The refusal of the whole says which part it was.
        given = "None" if value is None else f"this {plain_type(value).__name__}"
        faults = describe_invalid(refusal, self._name)
        raise StateError(f"It takes {type_text(self._hint)}, and {given} does not fit ({faults}).") from refusal

    def _validated_by_part(self, value: Value) -> Value:
        """For a container in which some parts have their type and others are in its JSON form."""
        if type(value) is dict:
            return dict(entry for key, item in value.items() for entry in self._validated({key: item}).items())
        kind = type(value)
        return kind(part for item in value for part in self._validated(kind([item])))
