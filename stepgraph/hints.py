"""Reading type annotations, and handing them to pydantic. pydantic is imported only when a type needs it."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from enum import Enum
from functools import lru_cache, partial
from types import SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args, get_origin

from stepgraph.pydantic_internals import build_model, field_infos, initial_hidden, is_model
from stepgraph.typed_dicts import StandIns

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError


Hint: TypeAlias = Any
"""A type annotation, or a class that is read for its annotations."""


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """`inspect.signature`, without failing on an annotation that names something undefined.

    Python 3.14 evaluates annotations when they are first read, and a name imported only for type checkers would then
    raise NameError. Pass each annotation to `resolved` before using it.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _local_classes(owner: Hint) -> dict[str, type]:
    """The classes that are defined in the functions around `owner`, which its postponed annotations may name.

    Python keeps no link to them, so they are found by their qualified names. If such a function has run more than once,
    its latest classes are taken.
    """
    scope = getattr(owner, "__qualname__", "").rpartition("<locals>.")[0]
    found: dict[str, type] = {}
    waiting: list[type] = [object] if scope else []
    for kind in waiting:
        subclasses: list[type] = type.__subclasses__(kind)
        waiting += (subclass for subclass in subclasses if subclass.__base__ is kind)
        place, _, name = kind.__qualname__.rpartition("<locals>.")
        if place and scope.startswith(place) and kind.__module__ == owner.__module__:
            found[name] = kind
    return found


@lru_cache(maxsize=1024)
def _class_hints(kind: Hint) -> dict[str, Hint]:
    try:
        return typing.get_type_hints(kind, include_extras=True)
    except NameError:
        return typing.get_type_hints(kind, None, _local_classes(kind) | {kind.__name__: kind}, include_extras=True)


def type_hints(kind: Hint) -> dict[str, Hint]:
    """The resolved annotations of a class, extras kept. Raises NameError for one that names nothing."""
    return _class_hints(kind).copy()


def resolved(annotation: Hint, function: Hint) -> Hint:
    """One annotation of `function`, resolved. One that cannot be resolved is returned as it was written."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if not isinstance(annotation, str) and not get_args(annotation):
        return annotation
    function = inspect.unwrap(function)
    names = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
    resolve = partial(typing.get_type_hints, SimpleNamespace(__annotations__={"it": annotation}), include_extras=True)
    with suppress(NameError, AttributeError, SyntaxError, TypeError):
        try:
            return resolve(names)["it"]
        except NameError:
            return resolve(names, _local_classes(function))["it"]
    return annotation


def is_typed_dict(kind: object) -> bool:
    """Whether `kind` is a TypedDict class, from `typing` or from `typing_extensions`."""
    return isinstance(kind, type) and hasattr(kind, "__required_keys__")


def field_types(kind: type) -> dict[str, Hint]:
    """The field annotations of a TypedDict, dataclass or pydantic model."""
    if infos := field_infos(kind):
        return {name: info.rebuild_annotation() for name, info in infos.items() if not info.init_var}
    hints = {} if is_model(kind) else type_hints(kind)
    if dataclasses.is_dataclass(kind):
        return {field.name: hints[field.name] for field in dataclasses.fields(kind)}
    return hints


def field_defaults(kind: Hint) -> dict[str, Callable[[], Hint]]:
    """For each field that has a default, a function that gives it."""
    if field_infos(kind) or is_model(kind):
        return {
            name: partial(info.get_default, call_default_factory=True, validated_data={})
            for name, info in field_infos(kind).items()
            if not (info.is_required() or info.default_factory_takes_validated_data)
        }
    if not dataclasses.is_dataclass(kind):
        return {name: partial(copy, vars(kind)[name]) for name in type_hints(kind) if name in vars(kind)}
    return _dataclass_defaults(kind)


def _dataclass_defaults(kind: Hint) -> dict[str, Callable[[], object]]:
    missing = dataclasses.MISSING
    return {
        field.name: partial(copy, field.default) if field.default_factory is missing else field.default_factory
        for field in dataclasses.fields(kind)
        if field.default is not missing or field.default_factory is not missing
    }


def assembler(kind: Hint) -> Callable[[dict[str, Hint]], Hint]:
    """A function that makes a dataclass or model from its fields as they are, running no validator or `__init__`."""
    new, put = object.__new__, object.__setattr__
    if is_model(kind):
        return lambda fields: build_model(kind, fields, initial_hidden(kind, set(fields)))

    def with_slots(fields: dict[str, Hint]) -> Hint:
        made = new(kind)
        for name, value in fields.items():
            put(made, name, value)
        return made

    def with_dict(fields: dict[str, Hint]) -> Hint:
        made = new(kind)
        put(made, "__dict__", fields)
        return made

    return with_slots if any(getattr(base, "__slots__", None) for base in kind.__mro__) else with_dict


def type_text(hint: Hint) -> str:
    """An annotation as short text that is the same in every process: no module names and no addresses."""
    origin: Hint = get_origin(hint)
    arguments = get_args(hint)
    if origin in (Annotated, typing.Required, typing.NotRequired):
        return type_text(arguments[0])
    if origin in (typing.Union, UnionType):
        return " | ".join(map(type_text, arguments))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if arguments:
        return f"{type_text(origin)}[{', '.join(map(type_text, arguments))}]"
    return "None" if hint is type(None) else "..." if hint is ... else getattr(hint, "__name__", type(hint).__name__)


def _has_fields(kind: type) -> bool:
    return is_typed_dict(kind) or is_model(kind) or dataclasses.is_dataclass(kind)


def _parts(hint: Hint) -> Iterable[Hint]:
    """The annotations that this one is made of."""
    origin: Hint = get_origin(hint)
    if origin is Literal:
        return map(type, get_args(hint))
    if origin is Annotated:
        return get_args(hint)[:1]
    if origin is not None:
        return origin, *get_args(hint)
    if isinstance(hint, type):
        return field_types(hint).values() if _has_fields(hint) else ()
    # Aliases and NewTypes.
    return [getattr(hint, name) for name in ("__value__", "__supertype__") if hasattr(hint, name)]


def named_classes(annotations: Iterable[Hint]) -> list[type]:
    """Every class that these annotations name, at any depth."""
    seen: dict[int, Hint] = {}
    waiting = list(annotations)
    while waiting:
        hint = waiting.pop()
        if id(hint) not in seen:
            seen[id(hint)] = hint
            waiting += _parts(hint)
    return [hint for hint in seen.values() if isinstance(hint, type) and get_origin(hint) is None]


def declared_classes(annotations: Iterable[Hint]) -> list[type]:
    """The enums, TypedDicts, dataclasses and pydantic models that these annotations name, at any depth."""
    return [kind for kind in named_classes(annotations) if issubclass(kind, Enum) or _has_fields(kind)]


def _names_typed_dict(hint: Hint) -> bool:
    return any(map(typing.is_typeddict, named_classes([hint])))


def adapter(annotation: Hint) -> "TypeAdapter[Hint]":
    """A pydantic validator for `annotation`. A class that pydantic does not know is checked with isinstance."""
    from pydantic import ConfigDict, TypeAdapter

    if sys.version_info < (3, 12):
        annotation = StandIns(_names_typed_dict, type_hints).rewritten(annotation)
    origin: Hint = get_origin(annotation)
    bare = get_args(annotation)[0] if origin is Annotated else annotation
    has_own_config = isinstance(bare, type) and _has_fields(bare)
    return TypeAdapter(annotation, config=None if has_own_config else ConfigDict(arbitrary_types_allowed=True))


def describe_invalid(error: "ValidationError", root: str = "") -> str:
    """What pydantic refused, on one line, with the path of each fault and none of the data."""
    faults = [
        f"{'.'.join(map(str, filter(lambda part: part != '', (root, *fault['loc'])))) or 'value'}: {fault['msg']}"
        for fault in error.errors(include_url=False, include_input=False)
    ]
    return "; ".join(faults[:5]) + (f"; and {len(faults) - 5} more" if len(faults) > 5 else "")
