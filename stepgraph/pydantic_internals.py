"""The one module that reads and writes pydantic's double-underscore attributes.

State is copied, compared and loaded without running validators, and pydantic has no public way to do all of that.
Nothing here imports pydantic, so a program that does not use it does not pay for the import.
"""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

Model: TypeAlias = Any
"""A pydantic model, or its class."""

_set_attribute = object.__setattr__


class Hidden(NamedTuple):
    """What a model holds besides its fields.

    Attributes:
        given: The names of the fields that were given rather than defaulted.
        extra: The undeclared fields of a model that allows them.
        private: Its private attributes.
    """

    given: set[str]
    extra: dict[str, object] | None
    private: dict[str, object] | None


def is_model(kind: object) -> bool:
    """Whether `kind` is a pydantic model class. A pydantic dataclass is not one."""
    return isinstance(kind, type) and hasattr(kind, "__pydantic_fields__") and not dataclasses.is_dataclass(kind)


def is_root_model(kind: object) -> bool:
    """Whether `kind` is a `RootModel` class."""
    return bool(getattr(kind, "__pydantic_root_model__", False))


def field_infos(kind: object) -> Mapping[str, "FieldInfo"]:
    """The fields of a pydantic model or pydantic dataclass. Any other class has none."""
    return getattr(kind, "__pydantic_fields__", {})


def v1_fields(kind: type) -> Mapping[str, object]:
    """The fields of a model of pydantic 1, which LangChain still takes. Any other class has none."""
    fields: Mapping[str, object] = vars(kind).get("__fields__", {})
    return fields


def config_of(kind: Model) -> Mapping[str, object]:
    """The pydantic settings of a model, dataclass or TypedDict."""
    config: Mapping[str, object] = kind.model_config if is_model(kind) else getattr(kind, "__pydantic_config__", {})
    return config


def has_model_validators(kind: object) -> bool:
    """Whether the class has a validator that sees all its fields."""
    decorators = getattr(kind, "__pydantic_decorators__", None)
    return bool(decorators and decorators.model_validators)


def validated_fields(kind: object) -> set[str]:
    """The names that the class's field validators list, which may include "*"."""
    decorators = getattr(kind, "__pydantic_decorators__", None)
    if decorators is None:
        return set()
    return {name for validator in decorators.field_validators.values() for name in validator.info.fields}


def hidden_of(model: Model) -> Hidden:
    """What `model` holds besides its fields. The parts are the model's own, not copies."""
    return Hidden(model.__pydantic_fields_set__, model.__pydantic_extra__, model.__pydantic_private__)


def initial_hidden(kind: Model, given: set[str]) -> Hidden:
    """What a new model of this class holds besides its fields."""
    extra: dict[str, object] | None = {} if kind.model_config.get("extra") == "allow" else None
    private = kind.model_construct().__pydantic_private__ if kind.__private_attributes__ else None
    return Hidden(given, extra, private)


def build_model(kind: Model, fields: dict[str, object], hidden: Hidden) -> Model:
    """A model that holds exactly these objects. No validator runs."""
    model = object.__new__(kind)
    _set_attribute(model, "__dict__", fields)
    set_hidden(model, hidden)
    return model


def set_hidden(model: Model, hidden: Hidden) -> None:
    """Give a model what it holds besides its fields."""
    _set_attribute(model, "__pydantic_fields_set__", hidden.given)
    # A root model has None for both as class attributes, and setting them would add them to its fields.
    if not type(model).__pydantic_root_model__ or hidden.private is not None:
        _set_attribute(model, "__pydantic_extra__", hidden.extra)
        _set_attribute(model, "__pydantic_private__", hidden.private)
