"""Stand-ins for `typing.TypedDict` classes, which pydantic refuses on Python 3.11.

pydantic is given an annotation in which each is replaced by an equal `typing_extensions.TypedDict`. The user's classes
are not altered. This module can go when Python 3.11 does.
"""

import copy
import dataclasses
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from types import UnionType, new_class
from typing import Annotated, Any, Generic, Literal, TypeAlias, get_args, get_origin

import typing_extensions

Hint: TypeAlias = Any


class StandIns:
    """Rewrites one annotation.

    Args:
        needs_one: Tells whether an annotation names a `typing.TypedDict` at any depth.
        hints_of: Gives the resolved annotations of a class.
    """

    def __init__(self, needs_one: Callable[[Hint], bool], hints_of: Callable[[Hint], dict[str, Hint]]) -> None:
        self._needs_one = needs_one
        self._hints_of = hints_of
        self._made: dict[Hint, Hint] = {}

    def rewritten(self, hint: Hint) -> Hint:
        """`hint`, with a stand-in for each TypedDict and for each dataclass that holds one."""
        origin: Hint = get_origin(hint)
        arguments = get_args(hint)
        if origin is Literal or not self._needs_one(hint):
            return hint
        if origin is Annotated:
            return Annotated[self.rewritten(arguments[0]), *arguments[1:]]
        if origin is UnionType:
            return reduce(operator.or_, map(self.rewritten, arguments))
        if origin is not None:
            parts = tuple(map(self.rewritten, arguments))
            return self.rewritten(origin)[parts if len(parts) > 1 else parts[0]]
        if hint not in self._made:
            self._make(hint)
        return self._made[hint]

    def _make(self, hint: Hint) -> None:
        """A stand-in is noted before its fields are rewritten, since they may name it again."""
        if typing_extensions.is_typeddict(hint):
            self._make_typed_dict(hint)
        elif dataclasses.is_dataclass(hint):
            self._make_dataclass(hint)
        elif isinstance(hint, type):  # A pydantic model has its validator already.
            self._made[hint] = hint
        else:  # An alias or a NewType.
            self._made[hint] = object
            self._made[hint] = self.rewritten(getattr(hint, "__value__", None) or hint.__supertype__)

    def _new_class(self, kind: Hint, bases: tuple[Hint, ...], copied: tuple[str, ...]) -> Hint:
        parameters = getattr(kind, "__parameters__", ())
        generic: Hint = Generic
        stand_in = self._made[kind] = new_class(kind.__name__, (*bases, generic[parameters]) if parameters else bases)
        for name in ("__module__", "__doc__", "__pydantic_config__", *copied):
            if hasattr(kind, name):
                setattr(stand_in, name, getattr(kind, name))
        stand_in.__annotations__ = {name: self.rewritten(hint) for name, hint in self._hints_of(kind).items()}
        return stand_in

    def _make_typed_dict(self, kind: Hint) -> None:
        self._new_class(kind, (typing_extensions.TypedDict,), ("__required_keys__", "__optional_keys__"))

    def _make_dataclass(self, kind: Hint) -> None:
        stand_in = self._new_class(kind, (), ("__dataclass_params__", "__post_init__"))
        stand_in.__dataclass_fields__ = {name: copy.copy(field) for name, field in kind.__dataclass_fields__.items()}
        for name, field in stand_in.__dataclass_fields__.items():
            field.type = stand_in.__annotations__[name]

        def core_schema(source: Hint, handler: Hint) -> Hint:
            """The stand-in's schema, made to accept and build the real class."""
            schema = handler(source)
            with suppress(LookupError):  # Inside its own fields, the schema is not finished yet.
                handler.resolve_ref_schema(schema).update(cls=kind, slots=hasattr(kind, "__slots__"))
            return schema

        stand_in.__get_pydantic_core_schema__ = staticmethod(core_schema)
