"""The dict that user code gets for a TypedDict state, and that holds the fields of any other state object."""

import copy
from collections.abc import Callable, Iterator
from typing import Literal

from stepgraph.data.frozen import PassesForBase
from stepgraph.data.kinds import ATOMS, Value
from stepgraph.state.changes import Values

_get_item = dict.__getitem__
_NO_VALUES: Values = {}


class StateDict(dict[str, Value], metaclass=PassesForBase):
    """A dict that swaps a field's value for a copy when it is first read, so a node pays only for what it uses.

    It also notes when all of it is read, since only then can a dict that the node returns be a copy of it.

    Attributes:
        read_whole: "keys" after `{**state}` or `state.copy()`, and "items" after a loop over it, as in `json.dumps`.
        copied: The fields for which it has asked for a copy.
        has_hidden: Whether the pydantic model that holds it has got its other contents yet.
        deep_copies: The results of `copy.deepcopy(state)`, as they were made.
    """

    __slots__ = ("__dict__", "_read", "_values")
    _values: Values
    _read: Callable[[str, Value], Value]
    copied: tuple[str, ...] = ()
    has_hidden = False
    deep_copies: tuple[Values, ...] = ()
    read_whole: Literal["keys", "items"] | None = None

    @staticmethod
    def of(read: Callable[[str, Value], Value], values: Values) -> "StateDict":
        """A state that shows `values`, and calls `read(name, value)` for the copy of a mutable one."""
        state = StateDict(values)
        state._values, state._read = values, read
        return state

    def __getitem__(self, name: str) -> Value:
        value = _get_item(self, name)
        # One that a library builds as `type(state)(entries)` has no `_values`, and behaves as a plain dict.
        if type(value) not in ATOMS and value is getattr(self, "_values", _NO_VALUES).get(name):
            value = self[name] = self._read(name, value)
            self.copied += (name,)
        return value

    def get(self, name: str, default: Value = None) -> Value:
        return self[name] if name in self else default  # noqa: SIM401 - this is `get`

    def pop(self, name: str, *default: Value) -> Value:
        self.get(name)
        return dict.pop(self, name, *default)

    def popitem(self) -> tuple[str, Value]:
        self._read_all()
        return dict.popitem(self)

    def setdefault(self, name: str, default: Value = None) -> Value:
        dict.setdefault(self, name, default)
        return self[name]

    def _read_all(self) -> Values:
        return {name: self[name] for name in dict.keys(self)}

    def __iter__(self) -> Iterator[str]:
        # Having one of its own also makes dict(state) and {**state} go through `keys` and `__getitem__`.
        self.read_whole = "items"
        return dict.__iter__(self)

    def keys(self) -> Value:
        self.read_whole = self.read_whole or "keys"
        return dict.keys(self)

    def items(self) -> Value:
        self.read_whole = "items"
        self._read_all()
        return dict.items(self)

    def values(self) -> Value:
        self._read_all()
        return dict.values(self)

    def copy(self) -> Values:
        self.read_whole = self.read_whole or "keys"
        return self._read_all()

    def __deepcopy__(self, memo: dict[int, object]) -> Values:
        result = copy.deepcopy(self.copy(), memo)
        self.deep_copies += (result.copy(),)
        return result

    def __reduce_ex__(self, _: object) -> tuple[object, ...]:
        return dict, (self.copy(),)
