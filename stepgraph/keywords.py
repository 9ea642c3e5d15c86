"""A better error for a misspelt keyword than Python's own."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from stepgraph.errors import did_you_mean

P = ParamSpec("P")
R = TypeVar("R")


def suggests_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function, or an `__init__`, answer an unknown keyword with a TypeError that offers the nearest one."""
    code = inspect.unwrap(function).__code__
    known = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self"}
    title = function.__qualname__.removesuffix(".__init__")

    @wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> R:
        for name in keywords:
            if name not in known:
                raise TypeError(f"{title}() has no option {name!r}.{did_you_mean(name, sorted(known))}")
        return function(*args, **keywords)

    return checked
