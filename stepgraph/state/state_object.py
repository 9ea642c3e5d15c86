"""The object that user code gets for a dataclass or pydantic state.

It is an instance of a private subclass whose `__dict__` is a StateDict, so each field is copied only when it is read.
The user's class is not altered. The object gives that class as its `__class__`, and a copy of it is of that class.
"""

import copy
from abc import ABCMeta
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from stepgraph.data.kinds import Value
from stepgraph.hints import Hint
from stepgraph.pydantic_internals import build_model, hidden_of, initial_hidden, is_model, set_hidden
from stepgraph.state.changes import Values
from stepgraph.state.schema import Schema
from stepgraph.state.state_dict import StateDict

Viewer: TypeAlias = Callable[[Callable[[str, Value], Value], Values], Value]
"""Makes a state object from the function that copies one of the run's values, and those values."""

_get, _set = object.__getattribute__, object.__setattr__


class _NoHooks:
    """As the first base, it keeps the user's `__init_subclass__` from hearing of the private subclass."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass


def fields_of(view: Value) -> StateDict:
    """The StateDict behind a state object that a Viewer made."""
    fields: StateDict = view if type(view) is StateDict else _get(view, "__dict__")
    return fields


def _methods(schema: Schema) -> dict[str, object]:
    kind, names, has_hidden = schema.kind, frozenset(schema.fields), is_model(schema.kind)

    def get_attribute(self: object, name: str) -> Value:
        fields = _get(self, "__dict__")
        if name in names and name in fields:
            return fields[name]
        if name == "__class__":
            return kind
        if has_hidden and not fields.has_hidden:
            # Most nodes only read fields, so what else a model holds is made when it may be needed.
            fields.has_hidden = True
            set_hidden(self, initial_hidden(kind, set(dict.keys(fields))))
        if name in ("__dict__", "__dataclass_fields__"):  # As `model_dump`, `asdict` and `replace` do.
            fields.items()
        return kind.__getattribute__(self, name)

    def plain(self: object) -> Value:
        fields = dict(fields_of(self).items())
        return build_model(kind, fields, hidden_of(self)) if has_hidden else schema.assemble(fields)

    return {
        "__getattribute__": get_attribute,
        "__new__": lambda _, *arguments, **named: kind(*arguments, **named),
        "__copy__": lambda self: copy.copy(plain(self)),
        "__deepcopy__": lambda self, memo=None: copy.deepcopy(plain(self), memo),
        "__reduce_ex__": lambda self, protocol: plain(self).__reduce_ex__(protocol),
    }


def _subclass(schema: Schema) -> Hint:
    kind = schema.kind
    copied = ("__module__", "__doc__", "__dataclass_fields__")
    namespace = {name: getattr(kind, name) for name in copied if hasattr(kind, name)} | _methods(schema)
    # This hides the slots of a class that has them, so that an assignment goes to the StateDict.
    namespace |= {name: None for name in schema.fields if hasattr(getattr(kind, name, None), "__set__")}
    # The class's own metaclass is passed by, since pydantic's would build every validator again.
    create: Hint = ABCMeta.__new__ if isinstance(kind, ABCMeta) else type.__new__
    return create(type(kind), kind.__name__, (_NoHooks, kind), namespace)


@lru_cache(maxsize=256)
def viewer_for(schema: Schema) -> Viewer:
    """The function that makes the state objects of this schema."""
    if schema.is_dict:
        return StateDict.of
    subclass = _subclass(schema)

    def view(read: Callable[[str, Value], Value], values: Values) -> Value:
        state = object.__new__(subclass)
        _set(state, "__dict__", StateDict.of(read, values))
        return state

    return view
