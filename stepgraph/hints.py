"""Reading type annotations, and handing them to pydantic. pydantic is imported only when a type needs it."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterable
from copy import copy
from enum import Enum
from functools import partial
from types import SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError


def _caller_names() -> dict[str, Any]:
    """The local names of the calling functions, where postponed annotations find classes defined in a function."""
    names: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame:
        if frame.f_locals is not frame.f_globals and not frame.f_globals.get("__name__", "").startswith("stepgraph."):
            names = {name: value for name, value in frame.f_locals.items() if isinstance(value, type)} | names
        frame = frame.f_back
    return names


def type_hints(owner: Any, names: dict[str, Any] | None = None) -> dict[str, Any]:
    """The resolved annotations of a class or function, extras kept. Raises NameError for one that names nothing."""
    try:
        return typing.get_type_hints(owner, names, include_extras=True)
    except NameError:
        return typing.get_type_hints(owner, names, _caller_names(), include_extras=True)


def resolved(annotation: Any, function: Any) -> Any:
    """One annotation of `function`, resolved. One that cannot be resolved is returned as it is."""
    if not isinstance(annotation, str) and not get_args(annotation):
        return annotation
    names = getattr(inspect.unwrap(function), "__globals__", None) or vars(sys.modules[function.__module__])
    try:
        return type_hints(SimpleNamespace(__annotations__={"it": annotation}), names)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return annotation


def is_typed_dict(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__required_keys__")


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_fields__") and not dataclasses.is_dataclass(kind)


def field_types(kind: type) -> dict[str, Any]:
    """The field annotations of a TypedDict, dataclass or pydantic model."""
    if infos := getattr(kind, "__pydantic_fields__", None):
        return {name: info.rebuild_annotation() for name, info in infos.items() if not info.init_var}
    hints = {} if is_model(kind) else type_hints(kind)
    if dataclasses.is_dataclass(kind):
        return {field.name: hints[field.name] for field in dataclasses.fields(kind)}
    return hints


def field_defaults(kind: Any) -> dict[str, Callable[[], Any]]:
    """For each field that has a default, a function that gives it."""
    if hasattr(kind, "__pydantic_fields__"):
        return {
            name: partial(info.get_default, call_default_factory=True, validated_data={})
            for name, info in kind.__pydantic_fields__.items()
            if not (info.is_required() or info.default_factory_takes_validated_data)
        }
    if not dataclasses.is_dataclass(kind):
        return {name: partial(copy, vars(kind)[name]) for name in kind.__annotations__ if name in vars(kind)}
    missing = dataclasses.MISSING
    return {
        field.name: partial(copy, field.default) if field.default_factory is missing else field.default_factory
        for field in dataclasses.fields(kind)
        if field.default is not missing or field.default_factory is not missing
    }


def assembler(kind: Any) -> Callable[[dict[str, Any]], Any]:
    """A function that makes a dataclass or model from its fields as they are, running no validator or `__init__`."""
    new, put = object.__new__, object.__setattr__
    if is_model(kind):

        def model(fields: dict[str, Any]) -> Any:
            made = new(kind)
            put(made, "__dict__", fields)
            put(made, "__pydantic_fields_set__", set(fields))
            put(made, "__pydantic_extra__", {} if kind.model_config.get("extra") == "allow" else None)
            put(made, "__pydantic_private__", None)
            if kind.__private_attributes__:
                put(made, "__pydantic_private__", kind.model_construct().__pydantic_private__)
            return made

        return model

    def with_slots(fields: dict[str, Any]) -> Any:
        made = new(kind)
        for name, value in fields.items():
            put(made, name, value)
        return made

    def with_dict(fields: dict[str, Any]) -> Any:
        made = new(kind)
        put(made, "__dict__", fields)
        return made

    return with_slots if any(getattr(base, "__slots__", None) for base in kind.__mro__) else with_dict


def type_text(hint: Any) -> str:
    """An annotation as short text that is the same in every process: no module names and no addresses."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Annotated, typing.Required, typing.NotRequired):
        return type_text(arguments[0])
    if origin in (typing.Union, UnionType):
        return " | ".join(map(type_text, arguments))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if arguments:
        return f"{type_text(origin)}[{', '.join(map(type_text, arguments))}]"
    return "None" if hint is type(None) else "..." if hint is ... else getattr(hint, "__name__", type(hint).__name__)


def declared_classes(annotations: Iterable[Any]) -> list[type]:
    """The enums, TypedDicts, dataclasses and pydantic models that these annotations name, at any depth."""
    found: dict[type, None] = {}
    waiting = list(annotations)
    while waiting:
        hint = waiting.pop()
        origin = get_origin(hint)
        if origin is Literal:
            waiting += map(type, get_args(hint))
        elif origin is Annotated:
            waiting.append(get_args(hint)[0])
        elif origin is not None:
            waiting += (origin, *get_args(hint))
        elif not isinstance(hint, type):
            # Aliases and NewTypes.
            waiting += (getattr(hint, name) for name in ("__value__", "__supertype__") if hasattr(hint, name))
        elif hint in found:
            continue
        elif issubclass(hint, Enum):
            found[hint] = None
        elif is_typed_dict(hint) or is_model(hint) or dataclasses.is_dataclass(hint):
            found[hint] = None
            waiting += field_types(hint).values()
    return list(found)


def admit_typed_dicts(annotations: Iterable[Any]) -> None:
    """Make pydantic accept the `typing.TypedDict`s in these annotations, which it refuses on Python 3.11."""
    import typing_extensions

    kind: Any
    for kind in declared_classes(annotations) if sys.version_info < (3, 12) else ():
        if typing.is_typeddict(kind) and "__get_pydantic_core_schema__" not in vars(kind):
            fields = {
                name: hint
                if name in kind.__required_keys__ or get_origin(hint) in (typing.Required, typing.NotRequired)
                else typing.NotRequired[hint]
                for name, hint in type_hints(kind).items()
            }
            twin = typing.cast(Any, typing_extensions.TypedDict)(kind.__name__, fields)
            twin.__doc__ = kind.__doc__
            kind.__get_pydantic_core_schema__ = staticmethod(lambda _, handler, it=twin: handler.generate_schema(it))


def adapter(annotation: Any) -> "TypeAdapter[Any]":
    """A pydantic validator for `annotation`. A class that pydantic does not know is checked with isinstance."""
    from pydantic import ConfigDict, TypeAdapter

    admit_typed_dicts([annotation])
    bare = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    own_config = is_typed_dict(bare) or is_model(bare) or dataclasses.is_dataclass(bare)
    return TypeAdapter(annotation, config=None if own_config else ConfigDict(arbitrary_types_allowed=True))


def describe_invalid(error: "ValidationError", root: str = "") -> str:
    """What pydantic refused, on one line, with the path of each fault and none of the data."""
    faults = [
        f"{'.'.join(map(str, filter(lambda part: part != '', (root, *fault['loc'])))) or 'value'}: {fault['msg']}"
        for fault in error.errors(include_url=False, include_input=False)
    ]
    return "; ".join(faults[:5]) + (f"; and {len(faults) - 5} more" if len(faults) > 5 else "")
