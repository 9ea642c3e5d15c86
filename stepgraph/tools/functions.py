"""Looking at a tool's callable: its signature, its annotations, and which parameters take the `Context`."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from stepgraph.background import in_thread
from stepgraph.hints import resolved
from stepgraph.runtime.context import Context

EMPTY = inspect.Parameter.empty


def innermost(fn: Any) -> Any:
    """The callable that has the name and the docstring."""
    while isinstance(fn, partial | staticmethod | classmethod):
        fn = fn.func if isinstance(fn, partial) else fn.__func__
    return fn


def _annotated(fn: Any) -> Any:
    """The function that has the annotations."""
    fn = inspect.unwrap(innermost(fn))
    if isinstance(fn, partial):
        return _annotated(fn)
    return fn if inspect.isroutine(fn) or isinstance(fn, type) else type(fn).__call__


def is_async(fn: Any) -> bool:
    """Whether a tool made of `fn` is awaited. A plain wrapper round an async function counts as async."""
    return inspect.iscoroutinefunction(innermost(fn)) or inspect.iscoroutinefunction(_annotated(fn))


async def _through_wrapper(wrapper: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """A plain wrapper round an async function may hand on its coroutine, or block until it has run."""
    result = await in_thread(wrapper, *args, **keywords)
    return await result if inspect.isawaitable(result) else result


def local_hints(fn: Any) -> dict[str, Any]:
    """The annotations of a nested function, resolved while the classes defined next to it can still be found."""
    fn = _annotated(fn)
    if "<locals>" not in getattr(fn, "__qualname__", ""):
        return {}
    return {name: resolved(hint, fn) for name, hint in inspect.get_annotations(fn).items()}


def _is_context(hint: Any) -> bool:
    if isinstance(hint, str):  # It was imported only for type checkers.
        return bool(re.fullmatch(r"(Optional\[)?(stepgraph\.)?Context(\[.*\])?(\]| \| None)?", hint))
    origin = get_origin(hint)
    if origin in (Annotated, Union, UnionType):
        return any(map(_is_context, get_args(hint)))
    return (origin or hint) is Context


def _fixed_keywords(fn: Any) -> set[str]:
    return {*fn.keywords, *_fixed_keywords(fn.func)} if isinstance(fn, partial) else set()


class Function:
    """A callable, seen as a tool.

    `parameters` are those that a model may fill, with resolved annotations, or None if Python cannot tell. They leave
    out the `contexts`, and keywords that a `partial` has fixed. `call` takes every argument as a keyword.
    """

    def __init__(self, name: str, fn: Callable[..., Any], hints: dict[str, Any]) -> None:
        self.name = name
        self.fn = fn
        plainly_wrapped = is_async(fn) and inspect.isroutine(innermost(fn)) and not inspect.iscoroutinefunction(fn)
        self._target: Callable[..., Any] = partial(_through_wrapper, fn) if plainly_wrapped else fn
        self.call: Callable[..., Any] = self._target
        self.returns: Any = Any
        self.contexts: tuple[str, ...] = ()
        self.parameters: list[inspect.Parameter] | None = None
        self.fixed = _fixed_keywords(fn)
        self.source = _annotated(fn)
        try:
            signature = inspect.signature(fn)
        except ValueError:
            return

        def hint(key: str, annotation: Any) -> Any:
            return Any if annotation is EMPTY else resolved(hints.get(key, annotation), self.source)

        returns = hint("return", signature.return_annotation)
        self.returns = Any if isinstance(returns, str) else returns
        free = [
            each.replace(annotation=hint(each.name, each.annotation))
            for each in signature.parameters.values()
            if each.name not in self.fixed
        ]
        self.contexts = tuple(
            each.name for each in free if _is_context(each.annotation) or (each.name, each.annotation) == ("ctx", Any)
        )
        self.parameters = [each for each in free if each.name not in self.contexts]
        self._positional = [each for each in free if each.kind is each.POSITIONAL_ONLY]
        if self._positional:
            self.call = self._call_by_position

    def _call_by_position(self, /, **keywords: Any) -> Any:
        args = [keywords.pop(each.name, each.default) for each in self._positional]
        return self._target(*args, **keywords)
