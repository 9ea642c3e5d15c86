"""Looking at a tool's callable: its signature, its annotations, and which parameters take the `Context`."""

import inspect
from functools import partial
from typing import Any

from stepgraph.background import in_thread
from stepgraph.data.kinds import Value
from stepgraph.graphs.callbacks import is_context_type, signature_of
from stepgraph.hints import resolved
from stepgraph.tools.json_types import AnyFunction

EMPTY = inspect.Parameter.empty


def innermost(fn: Value) -> Value:
    """The callable that has the name and the docstring."""
    while isinstance(fn, partial | staticmethod | classmethod):
        fn = fn.func if isinstance(fn, partial) else fn.__func__
    return fn


def _annotated(fn: Value) -> Value:
    """The function that has the annotations."""
    fn = inspect.unwrap(innermost(fn))
    if isinstance(fn, partial):
        return _annotated(fn)
    return fn if inspect.isroutine(fn) or isinstance(fn, type) else type(fn).__call__


def is_awaited(fn: Value) -> bool:
    """Whether a tool made of `fn` is awaited. A plain wrapper round an async function counts as async."""
    return inspect.iscoroutinefunction(innermost(fn)) or inspect.iscoroutinefunction(_annotated(fn))


async def _through_wrapper(wrapper: AnyFunction, /, *args: Value, **keywords: Value) -> Value:
    """A plain wrapper round an async function may hand on its coroutine, or block until it has run."""
    result = await in_thread(wrapper, *args, **keywords)
    return await result if inspect.isawaitable(result) else result


def local_hints(fn: AnyFunction) -> dict[str, Value]:
    """The annotations of a nested function, resolved while the classes defined next to it can still be found."""
    fn = _annotated(fn)
    signature = signature_of(fn) if "<locals>" in getattr(fn, "__qualname__", "") else None
    if signature is None:
        return {}
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    return {name: resolved(hint, fn) for name, hint in annotations.items() if hint is not EMPTY}


def _takes_context(parameter: inspect.Parameter) -> bool:
    """A parameter takes the Context if it is annotated so, or is named `ctx` and has no type."""
    return is_context_type(parameter.annotation) or (parameter.name, parameter.annotation) == ("ctx", Any)


def _fixed_keywords(fn: AnyFunction) -> set[str]:
    return {*fn.keywords, *_fixed_keywords(fn.func)} if isinstance(fn, partial) else set()


def _is_plain_wrapper(fn: AnyFunction) -> bool:
    return is_awaited(fn) and inspect.isroutine(innermost(fn)) and not inspect.iscoroutinefunction(fn)


class Function:
    """A callable, seen as a tool.

    Attributes:
        name: The tool's name.
        fn: The callable.
        source: The function inside it that has the annotations.
        call: Calls it, and takes every argument as a keyword.
        returns: Its return annotation.
        fixed: The keywords that a `partial` has fixed.
        contexts: The names of the parameters that take the `Context`.
        parameters: The other parameters, with resolved annotations, or None if Python cannot tell.
    """

    def __init__(self, name: str, fn: AnyFunction, hints: dict[str, Value]) -> None:
        self.name = name
        self.fn = fn
        self.source = _annotated(fn)
        self._target: AnyFunction = partial(_through_wrapper, fn) if _is_plain_wrapper(fn) else fn
        self._hints = hints
        self.call: AnyFunction = self._target
        self.returns: Value = Any
        self.fixed = _fixed_keywords(fn)
        self.contexts: tuple[str, ...] = ()
        self.parameters: list[inspect.Parameter] | None = None
        if signature := signature_of(fn):
            self._read_signature(signature)

    def _read_signature(self, signature: inspect.Signature) -> None:
        returns = self._resolved("return", signature.return_annotation)
        if not isinstance(returns, str):
            self.returns = returns
        self.parameters = []
        self._positional = []
        for declared in signature.parameters.values():
            if declared.name in self.fixed:
                continue
            parameter = declared.replace(annotation=self._resolved(declared.name, declared.annotation))
            if _takes_context(parameter):
                self.contexts += (parameter.name,)
            else:
                self.parameters.append(parameter)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(parameter)
                self.call = self._call_by_position

    def _resolved(self, name: str, annotation: Value) -> Value:
        return Any if annotation is EMPTY else resolved(self._hints.get(name, annotation), self.source)

    def _call_by_position(self, /, **keywords: object) -> Value:
        args = [keywords.pop(each.name, each.default) for each in self._positional]
        return self._target(*args, **keywords)
