"""Read-only lists, dicts and sets, for the inside of messages and of our other immutable classes."""

from typing import NoReturn

from stepgraph.data.kinds import Value
from stepgraph.errors import ReadOnlyError


class PassesForBase(type):
    """The metaclass of a subclass of list, dict or set that other libraries should write as the plain type.

    PyYAML picks a representation by the first entry of `__mro__`, and writes Python tags for a class that it does not
    know. Python itself looks methods up in the real order, which this does not change.
    """

    __mro__ = property(lambda cls: cls.__bases__[0].__mro__)  # type: ignore[misc]


def read_only_advice(kind: type) -> str:
    """The words that tell a user not to change a list, dict or set in place, and what to do instead."""
    fix = {"dict": "{**old, key: value}", "set": "old | {item}"}.get(kind.__name__, "[*old, item]")
    return (
        "belongs to the state and cannot be changed in place. Return the change instead: "
        f"{{'field': {fix}}}, or only the new part if the field has a reducer. To work on it, take a .copy()."
    )


def _refuse(self: object, *_: object, **__: object) -> NoReturn:
    kind = plain_type(self)
    raise ReadOnlyError(f"This {kind.__name__} {read_only_advice(kind)}")


class FrozenList(list[Value], metaclass=PassesForBase):
    """A list that refuses changes. Its copies are plain lists."""

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce_ex__(self, _: object) -> tuple[object, ...]:
        return list, (list(self),)


class FrozenDict(dict[Value, Value], metaclass=PassesForBase):
    """A dict that refuses changes. Its copies are plain dicts."""

    update = setdefault = pop = popitem = clear = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce_ex__(self, _: object) -> tuple[object, ...]:
        return dict, (dict(self),)


class FrozenSet(set[Value], metaclass=PassesForBase):
    """A set that refuses changes. Its copies are plain sets."""

    add = discard = remove = pop = clear = update = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse
    __ior__ = __iand__ = __isub__ = __ixor__ = _refuse

    def __reduce_ex__(self, _: object) -> tuple[object, ...]:
        return set, (set(self),)

    def __repr__(self) -> str:
        return repr(set(self))


PLAIN_TYPES: dict[type, type] = {FrozenList: list, FrozenDict: dict, FrozenSet: set}


def plain_type(value: object) -> type:
    """The class of a value, where a read-only list counts as a list, and so for dicts and sets."""
    return PLAIN_TYPES.get(type(value), type(value))
