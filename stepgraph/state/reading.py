"""The mark of a function that is shown the run's own values, and so needs no copy of the state."""

from collections.abc import Callable
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., object])

_MARKED: dict[int, object] = {}
"""The marked functions by id, since a user's callable need not be hashable."""


def only_reads(function: F) -> F:
    """Promise that a built-in node, router or `each` never changes the state, and hands no part of it to user code.

    Nor does it keep any part of what it returns, so that needs no copy either.
    The mark is on the function itself, so a subclass that overrides the method gets a copy as usual.
    """
    _MARKED[id(function)] = function
    return function


def is_marked(function: object) -> bool:
    """Whether this is a method or a plain function that has the mark `only_reads`."""
    return id(getattr(function, "__func__", function)) in _MARKED
