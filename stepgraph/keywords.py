"""A better error for a misspelt keyword than Python's own."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import wraps
from types import FunctionType
from typing import TypeVar, cast

from stepgraph.errors import did_you_mean

Target = TypeVar("Target", bound=Callable[..., object])


def check_keywords(title: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise a TypeError that offers the nearest known keyword, if one of those given to `title` is unknown."""
    for name in given:
        if name not in known:
            raise TypeError(f"{title}() has no option {name!r}.{did_you_mean(name, sorted(known))}") from None


def suggests_keywords(target: Target) -> Target:
    """Make a function answer an unknown keyword with a TypeError that offers the nearest one.

    On a class, it does so for the constructor and for the public methods that the class itself defines. It goes above
    `@dataclass`. A function that takes `**keywords` is left as it is, and must check them itself.
    """
    if not isinstance(target, type):
        return cast(Target, _checked(target))
    for name, member in list(vars(target).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, FunctionType):
            setattr(target, name, _checked(member))
        elif isinstance(member, classmethod | staticmethod):
            setattr(target, name, type(member)(_checked(member.__func__)))
    return cast(Target, target)


def _checked(function: Callable[..., object]) -> Callable[..., object]:
    code = inspect.unwrap(function).__code__
    known = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self", "cls"}
    if code.co_flags & inspect.CO_VARKEYWORDS or not known:
        return function
    title = function.__qualname__.removesuffix(".__init__")

    def checked(*args: object, **keywords: object) -> object:
        try:
            return function(*args, **keywords)
        except TypeError:
            check_keywords(title, keywords, known)
            raise

    async def checked_async(*args: object, **keywords: object) -> object:
        return await cast(Awaitable[object], checked(*args, **keywords))

    # Frameworks and mocks ask whether a function is a coroutine function, so the wrapper must be one too.
    return wraps(function)(checked_async if inspect.iscoroutinefunction(function) else checked)
