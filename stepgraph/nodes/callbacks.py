"""Calling the functions that users hand to the loop's nodes."""

from collections.abc import Callable
from typing import Any

from stepgraph.errors import GraphError
from stepgraph.graphs.node import accepts, is_async, is_context, signature_of


def with_extra(function: Callable[..., Any], role: str, *, takes: int = 1, plain: bool = False) -> Callable[..., Any]:
    """`function`, to be called with its `takes` arguments and then a Context.

    If it has one more parameter, that gets the Context when it is named `ctx` or annotated so, and else the state.
    """
    if not callable(function) or (plain and is_async(function)):
        raise GraphError(f"{role} must be a {'plain ' if plain else ''}function, not {function!r}.")
    signature = signature_of(function)
    slots = [each for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL] if signature else []
    if not (accepts(function, takes) or accepts(function, takes + 1)):
        given = "(call, run)" if takes == 2 else "one argument"
        raise GraphError(f"{role} must take {given}, and may take the state or ctx too, but takes {signature}.")
    extra = slots[takes] if len(slots) > takes else None
    if extra and is_context(extra):
        return function
    if extra and (extra.default is extra.empty or extra.name == "state"):
        return lambda *given: function(*given[:-1], given[-1].state)
    return lambda *given: function(*given[:-1])
