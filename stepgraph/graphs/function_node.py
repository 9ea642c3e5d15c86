"""The nodes that `add_node` makes of a plain function and of a graph."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, get_args, get_origin

from stepgraph.data.kinds import Value
from stepgraph.graphs.callbacks import annotation_of, extras_of, is_async, signature_of
from stepgraph.graphs.control import Command, Enter
from stepgraph.graphs.node import Action, Graph, Node, NodeKind
from stepgraph.hints import resolved


def literal_values(hint: object) -> list[Value]:
    """The values of every Literal within an annotation."""
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [value for part in get_args(hint) for value in literal_values(part)]


def _goto_targets(hint: object) -> list[str]:
    if get_origin(hint) is Command:
        return literal_values(hint)
    return [target for part in get_args(hint) for target in _goto_targets(part)]


class FunctionNode(Node):
    """A plain or async function of the state, and of a Context if it has a second parameter."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self.function = function
        signature = signature_of(function)
        self._extras = extras_of(function, f"Node {name!r}", signature=signature)
        parameters = list(signature.parameters.values()) if signature else []
        self._hints = [
            annotation_of(parameter, function)
            for parameter, extra in zip(parameters, self._extras.by_position, strict=False)
            if extra == "state" and parameter.annotation is not parameter.empty
        ]
        if signature and signature.return_annotation is not signature.empty:
            self._hints.append(resolved(signature.return_annotation, function))
            self.goto = _goto_targets(self._hints[-1])

    def types(self) -> Iterable[object]:
        return self._hints

    def action(self) -> Action:
        form = "acall" if is_async(self.function) else "call"
        function = self.function
        if self._extras.by_name or self._extras.by_position[0] == "ctx":
            return self.with_options(**{form: partial(self._extras.call, function, ())})
        return self.with_options(takes_context="ctx" in self._extras, **{form: function})


class GraphNode(Node):
    """A graph as a node. It starts from the fields that it shares with its parent, and hands back what it wrote."""

    kind: NodeKind = "graph"
    pure = True

    def __init__(self, graph: Graph) -> None:
        self.graphs = {"": graph}

    def call(self, state: Value, ctx: Value) -> Enter:
        return Enter("", state if ctx.has_item else None, share=True)

    def _option_problem(self) -> str | None:
        if self.retry or self.timeout or self.cache or self.undo or self.repeatable is not True:
            return "a graph takes no retry, timeout, cache, undo or repeatable. Give them to the nodes inside it."
        return super()._option_problem()
