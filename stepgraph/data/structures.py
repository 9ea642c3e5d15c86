"""Looking into *structures*, which here means the instances of dataclasses and of pydantic models."""

import dataclasses
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TypeVar

from stepgraph.data.kinds import Immutable, Value
from stepgraph.pydantic_internals import config_of, field_infos, hidden_of, is_model

T = TypeVar("T")


def per_class(function: Callable[[Value], T]) -> Callable[[Value], T]:
    """Remember the function's result for each class."""
    return lru_cache(maxsize=1024)(function)


@per_class
def is_structure(kind: type) -> bool:
    """Whether `kind` is a dataclass or a pydantic model."""
    return dataclasses.is_dataclass(kind) or is_model(kind)


@per_class
def is_frozen_structure(kind: Value) -> bool:
    """Whether `kind` is a dataclass or a pydantic model whose fields cannot be assigned."""
    if dataclasses.is_dataclass(kind):
        return bool(kind.__dataclass_params__.frozen)  # type: ignore[union-attr]
    return is_model(kind) and bool(config_of(kind).get("frozen"))


@per_class
def _field_names(kind: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return tuple(field_infos(kind))


def attributes(value: Value) -> dict[str, Value]:
    """The fields of a dataclass instance or a pydantic model."""
    if dataclasses.is_dataclass(value):
        return {name: getattr(value, name) for name in _field_names(type(value))}
    return {name: value.__dict__[name] for name in _field_names(type(value))}


def extra_attributes(structure: object) -> dict[str, Value]:
    """The attributes of a dataclass instance that are no fields or caches, such as those that `__post_init__` sets."""
    kind, own = type(structure), getattr(structure, "__dict__", {})
    known = {*_field_names(kind), "__orig_class__"}
    return {
        name: item
        for name, item in own.items()
        if name not in known and not isinstance(getattr(kind, name, None), cached_property)
    }


def other_contents(structure: object) -> list[object]:
    """What a structure holds besides its fields, in a form that can be compared."""
    if isinstance(structure, Immutable):
        return []
    if is_model(type(structure)):
        return list(hidden_of(structure))
    return [*sorted(extra_attributes(structure).items())]
