"""A tool's `undo`. It gets those arguments of the call that it names, and may ask for `result` and `ctx`."""

import inspect
from collections.abc import Mapping

from stepgraph.errors import ToolError, did_you_mean
from stepgraph.graphs.callbacks import signature_of
from stepgraph.tools.functions import Function
from stepgraph.tools.json_types import AnyFunction


def needs_instance(undo: AnyFunction) -> bool:
    """Whether it is a method that still needs the tool's instance."""
    signature = signature_of(undo) if inspect.isfunction(undo) else None
    return signature is not None and next(iter(signature.parameters), None) == "self"


def check_undo(name: str, undo: AnyFunction, tool: Function, *, is_typed: bool) -> None:
    """Raise ToolError if `undo` needs an argument that a call of the tool cannot give it."""
    if not callable(undo):
        raise ToolError(f"The undo of tool {name!r} must be a function; got {undo!r}.")
    known = [*(each.name for each in tool.parameters or ()), "result"]
    for each in Function(name, undo, {}).parameters or () if is_typed else ():
        if each.default is each.empty and each.kind is not each.VAR_KEYWORD and each.name not in known:
            raise ToolError(
                f"The undo of tool {name!r} has the parameter {each.name!r}. It can take the tool's own parameters, "
                f"result and ctx.{did_you_mean(each.name, known)}"
            )


def call_undo(undo: AnyFunction, arguments: Mapping[str, object], result: object, ctx: object) -> object:
    """Call `undo` with what it asks for."""
    function = Function("undo", undo, {})
    parameters = function.parameters or []
    available = {"result": result, **arguments}
    keywords = {each.name: available[each.name] for each in parameters if each.name in available}
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        keywords.update(arguments)
    return function.call(**keywords, **dict.fromkeys(function.contexts, ctx))
