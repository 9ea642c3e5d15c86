"""The one rule by which nodes, and all other functions that are handed to a graph, take their parameters.

A callback first takes its own arguments, such as a guard's `call`. After them it may take the state, the Context, or
both. A parameter that is annotated `Context`, or named `ctx`, gets the Context. The others get the state and then the
Context, in that order. A parameter with a default keeps it, unless it asks for one of the two by name or annotation.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from types import FunctionType, UnionType
from typing import Annotated, Any, ForwardRef, Generic, Literal, TypeVar, Union, get_args, get_origin

from stepgraph.errors import GraphError
from stepgraph.hints import resolved
from stepgraph.hints import signature_of as unevaluated_signature

R = TypeVar("R")
Extra = Literal["state", "ctx"]

_CONTEXT_AS_TEXT = re.compile(r"(None \| |(typing\.)?Optional\[)?(stepgraph\.)?Context(\[.*\])?(\]| \| None)?")
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class ContextBase:
    """The base class of `Context`. Graphs do not import the runtime, so they recognise a Context by this class."""

    __slots__ = ()

    @property
    def state(self) -> Any:
        """The state as this step found it."""
        raise NotImplementedError


def is_async(function: object) -> bool:
    """Whether calling it gives a coroutine. An object counts if its `__call__` is async."""
    if inspect.iscoroutinefunction(function):
        return True
    kind = type(function)
    return kind is not FunctionType and inspect.iscoroutinefunction(kind.__call__)


def signature_of(function: Callable[..., object]) -> inspect.Signature | None:
    """The function's signature, or None for the built-in functions that have none."""
    try:
        return unevaluated_signature(function)
    except ValueError:
        return None


def is_context_type(hint: object) -> bool:
    """Whether a resolved annotation is `Context`, also as `Context[Deps]`, optional or in `Annotated`."""
    if isinstance(hint, ForwardRef):
        hint = hint.__forward_arg__
    if isinstance(hint, str):
        # It could not be resolved, since Context or its argument is imported only for type checkers.
        return _CONTEXT_AS_TEXT.fullmatch(hint.strip("'\"")) is not None
    origin = get_origin(hint)
    if origin is Annotated:
        return is_context_type(get_args(hint)[0])
    if origin in (Union, UnionType):
        return any(map(is_context_type, get_args(hint)))
    kind = origin or hint
    return isinstance(kind, type) and issubclass(kind, ContextBase)


def annotation_of(parameter: Parameter, function: Callable[..., object]) -> object:
    """A parameter's annotation, resolved where its function was written."""
    while isinstance(function, partial):
        function = function.func
    return resolved(parameter.annotation, function)


def _other_class(hint: object) -> type | None:
    """The class that an annotation names, if a Context is certainly no instance of it."""
    kind = get_origin(hint) or hint
    if not isinstance(kind, type) or kind in (Parameter.empty, Any, object, UnionType, Union, Annotated):
        return None
    if getattr(kind, "_is_protocol", False) or is_context_type(kind):
        return None
    return kind


def _asks_for_context(parameter: Parameter, hint: object, *, is_first: bool) -> bool:
    """An annotation outranks a name. A first parameter named `context` is an ordinary name for a state."""
    if is_context_type(hint):
        return True
    has_the_name = parameter.name == "ctx" or (parameter.name == "context" and not is_first)
    return has_the_name and _other_class(hint) is None


@dataclass(frozen=True)
class Extras:
    """What a function takes after its own arguments.

    Attributes:
        by_position: What follows those arguments, in order.
        by_name: What it takes as keywords, by the parameter's name.
    """

    by_position: tuple[Extra, ...]
    by_name: Mapping[str, Extra]

    def __contains__(self, extra: Extra) -> bool:
        return extra in self.by_position or extra in self.by_name.values()

    def call(self, function: Callable[..., R], own: Sequence[object], state: object, ctx: object) -> R:
        """Call the function with its own arguments and the extras that it takes."""
        values = {"state": state, "ctx": ctx}
        keywords = {name: values[extra] for name, extra in self.by_name.items()}
        return function(*own, *[values[extra] for extra in self.by_position], **keywords)


class _MisfitError(Exception):
    """A signature breaks the rule. The message, if there is one, says how."""


def _assign(function: Callable[..., object], rest: Sequence[Parameter], *, has_own: bool) -> dict[str, Extra]:
    """What each of the parameters after a function's own gets, by name. Those that keep their default are left out."""
    hints = {each.name: annotation_of(each, function) for each in rest}
    first = rest[0] if rest and not has_own and rest[0].kind in _BY_POSITION else None
    contexts = [each for each in rest if _asks_for_context(each, hints[each.name], is_first=each is first)]
    assigned: dict[str, Extra] = {each.name: "ctx" for each in contexts}
    unclaimed: list[Extra] = ["state"] if contexts else ["state", "ctx"]
    for each in rest:
        is_wanted = each.default is each.empty or each.name == "state" or each is first
        if each.name in assigned or not is_wanted:
            continue
        if not unclaimed or (each.kind is each.KEYWORD_ONLY and each.name != "state"):
            raise _MisfitError
        assigned[each.name] = unclaimed.pop(0)
        _check_meaning(each, hints[each.name], assigned[each.name], is_first=each is first)
    return assigned


def _check_meaning(parameter: Parameter, hint: object, extra: Extra, *, is_first: bool) -> None:
    """Refuse a parameter whose name or annotation says that it expects something else than it would get."""
    kind = _other_class(hint)
    if extra == "ctx" and (kind or parameter.name == "state"):
        raise _MisfitError(
            f" Its parameter {parameter.name!r} would get the Context. Write `ctx: Context`, and read ctx.state or "
            "ctx.deps."
        )
    if parameter.name == "ctx" and kind and not (is_first or issubclass(kind, Mapping)):
        raise _MisfitError(f" Its parameter 'ctx' is annotated {kind.__name__}. Annotate it Context, or rename it.")


def _read_extras(function: Callable[..., object], signature: inspect.Signature, own_count: int) -> Extras:
    declared = list(signature.parameters.values())
    own = [each for each in declared if each.kind in _BY_POSITION][:own_count]
    takes_any_number = any(each.kind is each.VAR_POSITIONAL for each in declared)
    if len(own) < own_count and not takes_any_number:
        raise _MisfitError
    for each in own:
        if each.name == "ctx" or is_context_type(annotation_of(each, function)):
            raise _MisfitError(f" Its parameter {each.name!r} would not get the Context. Move it to the end.")
    rest = [each for each in declared[len(own) :] if each.kind not in _VARIADIC]
    assigned = _assign(function, rest, has_own=own_count > 0)
    if not (own_count or assigned):
        if not takes_any_number:
            raise _MisfitError
        return Extras(("state",), {})
    by_position: list[Extra] = []
    for each in rest:
        if each.kind not in _BY_POSITION or each.name not in assigned:
            break
        by_position.append(assigned.pop(each.name))
    return Extras(tuple(by_position), assigned)


def extras_of(
    function: Callable[..., object], role: str, own: Sequence[str] = (), *, signature: inspect.Signature | None = None
) -> Extras:
    """Read what a function takes after its own arguments.

    Args:
        function: The user's function.
        role: What an error calls it, such as "A Guard's check".
        own: The names of the arguments that it always gets.
        signature: Its signature, if the caller has read that already.

    Raises:
        GraphError: If its signature does not follow the rule.
    """
    signature = signature or signature_of(function)
    if signature is None:
        return Extras(() if own else ("state",), {})
    try:
        return _read_extras(function, signature, len(own))
    except _MisfitError as misfit:
        usual = "(state) or (state, ctx)"
        if own:
            count = "one argument" if len(own) == 1 else "the arguments"
            usual = f"{count} ({', '.join(own)}), and may take the state or ctx too"
        raise GraphError(f"{role} must take {usual}, but takes {signature}.{misfit}") from None


class Callback(Generic[R]):
    """A user's function, which is called with its own arguments and gets the state and the Context if it asks.

    Args:
        function: The user's function.
        role: What an error calls it, such as "A Guard's check".
        own: The names of the arguments that it always gets.
        plain: Whether an async function is refused.

    Attributes:
        function: The user's function.
        is_async: Whether calling it gives a coroutine.

    Raises:
        GraphError: If it is no function, or its signature does not follow the rule.
    """

    def __init__(self, function: Callable[..., R], role: str, own: Sequence[str] = (), *, plain: bool = False) -> None:
        self.function = function
        self.is_async = is_async(function)
        if not callable(function) or (plain and self.is_async):
            raise GraphError(f"{role} must be a {'plain ' if plain else ''}function, not {function!r}.")
        self._extras = extras_of(function, role, own)
        self._takes_state = "state" in self._extras

    def __call__(self, *own: object, ctx: ContextBase) -> R:
        state = ctx.state if self._takes_state else None
        return self._extras.call(self.function, own, state, ctx)


def check_takes_only(function: object, role: str, argument: str) -> None:
    """Check a function that runs outside any task, such as a router. There is no Context to give it.

    Raises:
        GraphError: Unless it is a plain function of that one argument.
    """
    problem = f"{role} must be a plain function of ({argument})."
    if not callable(function) or is_async(function):
        raise GraphError(f"{problem} Await things in a node.")
    signature = signature_of(function)
    if signature is None:
        return
    try:
        given = signature.bind(None).arguments
    except TypeError:
        raise GraphError(f"{problem} It takes {signature}. Only nodes and tools have a Context.") from None
    for name in given:
        if name == "ctx" or is_context_type(annotation_of(signature.parameters[name], function)):
            raise GraphError(f"{problem} It asks for a Context, which only nodes and tools have.")
