"""Nodes: what runs, and the options and hooks through which a node takes part in a run.

A node runs as one task, or as one task per item (`each`) or per `Send`. A plain function is wrapped in a `Node`, and
the built-in nodes are `Node`s that use nothing but what is declared here.
"""

import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, get_args, get_origin

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.answers import Decision, Respond
from stepgraph.graphs.callbacks import Callback, annotation_of, check_takes_only, extras_of, is_async, signature_of
from stepgraph.graphs.control import Command, Enter
from stepgraph.graphs.heaps import uses_heaps, with_own_lists
from stepgraph.graphs.policies import Cache, Retry, as_retry
from stepgraph.hints import resolved

if TYPE_CHECKING:
    from stepgraph.graphs.builder import GraphBuilder

NodeKind = Literal["node", "model", "tools", "gate", "approval", "graph"]


class NodeOptions(TypedDict, total=False):
    """The keyword options of `add_node`, and of the rewiring methods that add a node."""

    retry: Retry | int | None
    timeout: float | None
    on_error: str | None
    cache: Cache | None
    each: Callable[[Any], Iterable[Any]] | None
    concurrency: int | None
    repeatable: bool | Callable[[Any], bool]
    on_doubt: Callable[..., Any] | None
    pure: bool
    goto: Sequence[str]


@dataclass(slots=True, kw_only=True)
class Action:
    """How one task runs: a blocking form, an async form, or both. Each takes the state or item, and a Context.

    Tasks share it, so nothing changes it.
    """

    call: Callable[..., Any] | None = None
    acall: Callable[..., Awaitable[Any]] | None = None
    takes_context: bool = True
    pure: bool = False
    repeatable: bool = True
    retry: Retry | None = None
    timeout: float | None = None
    streams_async: bool = False
    """Whether a blocking stream uses the async form too, so that closing the stream stops the task at once."""
    is_quick: bool = field(init=False)
    """Whether the engine simply calls it, with no commit before and no thread."""

    def __post_init__(self) -> None:
        self.is_quick = self.pure and self.call is not None and not (self.timeout or self.retry)

    def start(self, form: Any, subject: Any, ctx: Any) -> Any:
        """Call one of its forms with the arguments that it takes."""
        return form(subject, ctx) if self.takes_context else form(subject)


class Node:
    """Base of node objects. Define `call`, `acall` or both, and set or override what else you need.

    The hooks other than those two run on the engine's own thread, so they must be quick and do no I/O.
    """

    kind: NodeKind = "node"
    """Its shape in a picture."""
    retry: Retry | int | None = None
    timeout: float | None = None
    on_error: str | None = None
    cache: Cache | None = None
    each: Callable[[Any], Iterable[Any]] | None = None
    concurrency: int | None = None
    repeatable: bool | Callable[[Any], bool] = True
    on_doubt: Callable[..., Any] | None = None
    pure = False
    goto: Sequence[str] = ()
    routes: Mapping[str, str | None] = {}
    """The labels that `route` returns and their targets. One with None is bound by `add_edge` or `insert_before`."""
    graphs: Mapping[str, "GraphBuilder"] = {}
    """The graphs that its tasks may `Enter`."""
    forwards = False
    """Whether it hands a `Send`'s payload on to the node after it."""

    def call(self, state: Any, ctx: Any) -> Any:
        raise NotImplementedError

    async def acall(self, state: Any, ctx: Any) -> Any:
        raise NotImplementedError

    def route(self, state: Any) -> Any:
        raise NotImplementedError

    def code(self) -> object:
        """What tells it from a node that does something else."""
        return type(self)

    def overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Node, hook)

    def bind(self, name: str, graph: "GraphBuilder") -> "Node":
        """Look at the finished graph when a Runtime is built. Return the node to run, or raise GraphError."""
        return self

    def types(self) -> Iterable[Any]:
        """Annotations whose classes its results, questions and items may hold, so that a store can take them."""
        return ()

    def action(self) -> Action:
        """How its tasks run."""
        return self.with_options(
            call=self.call if self.overrides("call") else None, acall=self.acall if self.overrides("acall") else None
        )

    def with_options(self, **forms: Any) -> Action:
        return Action(
            pure=self.pure,
            repeatable=self.repeatable is True,
            retry=as_retry(self.retry),
            timeout=self.timeout,
            **forms,
        )

    def choose(self, item: Any, usual: Action, ctx: Any) -> Action:
        """How the task for one item runs, where tasks differ."""
        return replace(usual, repeatable=True) if callable(self.repeatable) and self.repeatable(item) else usual

    def on_answer(self, item: Any, question: Any, answer: Any, ctx: Any) -> Any:
        """The task's result, given the answer to an `Ask` without `into`. Raise PauseError to refuse the answer."""
        raise NotImplementedError

    def on_failure(self, item: Any, error: Exception, ctx: Any) -> Any:
        """The task's result after its last try raised. By default the error stands."""
        raise error

    def on_leave(self, item: Any, state: Any, ctx: Any) -> Any:
        """The task's result, given the last state of the graph that it entered."""
        return None

    def doubt(self, item: Any, ctx: Any) -> Any:
        """What the pause shows when the task is in doubt."""
        return item

    def settle(self, item: Any, answer: Decision, ctx: Any) -> Any:
        """The result of a task in doubt, given `Respond` or `GiveUp`."""
        if self.on_doubt:
            return Callback(self.on_doubt, "on_doubt", ("item", "answer"))(item, answer, ctx=ctx)
        return answer.result if isinstance(answer, Respond) else None

    def on_cancel(self, state: Any, unfinished: Sequence[Any]) -> Mapping[str, Any] | None:
        """Changes that tidy up a cancelled turn. `unfinished` holds the items whose tasks may have been under way."""
        return None

    def check_update(self, before: Any, after: Any) -> None:
        """Raise StateError if a caller's update, from the one state to the other, leaves it unable to go on."""

    def on_fork(self, state: Any) -> Command | None:
        """What must not carry over to a fork: an update, and one of its own labels at which the fork starts."""
        return None

    def configured(self, name: str, options: NodeOptions) -> Self:
        """A copy with the options that were given to `add_node`."""
        for option in options.keys() - NodeOptions.__annotations__.keys():
            raise GraphError(
                f"Node {name!r}: {option!r} is no option.{did_you_mean(option, NodeOptions.__annotations__)}"
            )
        node = copy.copy(self)
        vars(node).update(options)
        if problem := node._option_problem():
            raise GraphError(f"Node {name!r}: {problem}")
        node._check_callbacks(name)
        return node

    def _check_callbacks(self, name: str) -> None:
        if self.each is not None:
            check_takes_only(self.each, f"Node {name!r}: each", "state")
        if callable(self.repeatable):
            check_takes_only(self.repeatable, f"Node {name!r}: repeatable", "item")
        if self.on_doubt is not None:
            Callback(self.on_doubt, f"Node {name!r}: on_doubt", ("item", "answer"), plain=True)

    def _option_problem(self) -> str | None:
        if not (self.overrides("call") or self.overrides("acall") or self.overrides("action")):
            return "a Node defines call or acall."
        if not isinstance(self.retry, Retry | int | None):
            return "retry is a number of further tries, or a Retry."
        if not isinstance(self.on_error, str | None):
            return "on_error is the name of the node that takes its errors."
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            return "timeout is a number of seconds above 0."
        if self.concurrency is not None and self.concurrency < 1:
            return "concurrency is 1 or more."
        if self.each is not None and (not callable(self.each) or is_async(self.each)):
            return "each is a plain function of the state that gives the items."
        if self.cache is not None and not isinstance(self.cache, Cache):
            return "cache is a Cache(key, ttl)."
        if isinstance(self.goto, str):
            return f"goto is a list of names, such as [{self.goto!r}]."
        if self.pure and (self.repeatable is not True or self.cache):
            return "a pure node has no effects, so it cannot be unrepeatable or cached."
        return None


def literal_values(hint: Any) -> list[Any]:
    """The values of every Literal within an annotation."""
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [value for part in get_args(hint) for value in literal_values(part)]


def _goto_targets(hint: Any) -> list[str]:
    if get_origin(hint) is Command:
        return literal_values(hint)
    return [target for part in get_args(hint) for target in _goto_targets(part)]


class FunctionNode(Node):
    """A plain or async function of the state, and of a Context if it has a second parameter."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.function = function
        self._extras = extras_of(function, f"Node {name!r}")
        signature = signature_of(function)
        parameters = list(signature.parameters.values()) if signature else []
        self._hints = [
            annotation_of(parameter, function)
            for parameter, extra in zip(parameters, self._extras.by_position, strict=False)
            if extra == "state" and parameter.annotation is not parameter.empty
        ]
        if signature and signature.return_annotation is not signature.empty:
            self._hints.append(resolved(signature.return_annotation, function))
            self.goto = _goto_targets(self._hints[-1])

    def code(self) -> object:
        return getattr(self.function, "__code__", self.function)

    def types(self) -> Iterable[Any]:
        return self._hints

    def action(self) -> Action:
        form = "acall" if is_async(self.function) else "call"
        function = with_own_lists(self.function) if uses_heaps(self.function) else self.function
        if self._extras.by_name or self._extras.by_position[0] == "ctx":
            return self.with_options(**{form: partial(self._extras.call, function, ())})
        return self.with_options(takes_context="ctx" in self._extras, **{form: function})


class GraphNode(Node):
    """A graph as a node. It starts from the fields that it shares with its parent, and hands back what it wrote."""

    kind: NodeKind = "graph"
    pure = True

    def __init__(self, graph: "GraphBuilder") -> None:
        self.graphs = {"": graph}

    def call(self, state: Any, ctx: Any) -> Enter:
        return Enter("", state if ctx.has_item else None, share=True)

    def _option_problem(self) -> str | None:
        if self.retry or self.timeout or self.cache or self.repeatable is not True:
            return "a graph takes no retry, timeout, cache or repeatable. Give them to the nodes inside it."
        return super()._option_problem()
