"""Nodes: what runs, and the options and hooks through which a node takes part in a run.

A node runs as one task, or as one task per item (`each`) or per `Send`. A plain function is wrapped in a `Node`, and
the built-in nodes are `Node`s that use nothing but what is declared here.
"""

import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self, TypeAlias

from stepgraph.data.kinds import Value
from stepgraph.durations import to_seconds
from stepgraph.errors import GraphError
from stepgraph.graphs.answers import Decision, Respond
from stepgraph.graphs.callbacks import Callback, extras_of
from stepgraph.graphs.control import Command
from stepgraph.graphs.node_options import HasOptions, NodeOptions, check_callbacks, check_option_names, wrong_options
from stepgraph.graphs.policies import Retry, as_retry
from stepgraph.state.reading import is_marked

Graph: TypeAlias = Any
"""A `StateGraph`. Graphs are made of nodes, so this module cannot import that class."""
NodeKind = Literal["node", "model", "tools", "gate", "approval", "graph"]
Undoer = Callable[[Value, Value], object]
"""Undoes one finished task. It gets the task's item or else the state, and a Context, and may be async."""


@dataclass(slots=True, kw_only=True)
class Action:
    """How one task runs: a blocking form, an async form, or both. Each takes the state or item, and a Context.

    Tasks share it, so nothing changes it.

    Attributes:
        call: The blocking form, or None.
        acall: The async form, or None.
        takes_context: Whether the forms take the Context as their second argument.
        pure: Whether the task has no effects and does not block.
        repeatable: Whether it may run again after a crash.
        retry: How it is tried again after an error, or None.
        timeout: The seconds that one try may take, or None.
        streams_async: Whether a blocking stream uses the async form too, so that closing the stream stops the task at
            once.
    """

    call: Callable[..., Value] | None = None
    acall: Callable[..., Awaitable[Value]] | None = None
    takes_context: bool = True
    pure: bool = False
    repeatable: bool = True
    retry: Retry | None = None
    timeout: float | None = None
    streams_async: bool = False
    runs_inline: bool = field(init=False)
    """Whether the engine simply calls it, with no commit before and no OS thread."""
    only_reads: bool = field(init=False)
    """Whether its forms are shown the run's own values in place of a copy."""

    def __post_init__(self) -> None:
        self.runs_inline = self.pure and self.call is not None and not (self.timeout or self.retry)
        self.only_reads = is_marked(self.call) and (self.acall is None or is_marked(self.acall))

    def start(self, form: Value, subject: object, ctx: object) -> Value:
        """Call one of its forms with the arguments that it takes.

        Args:
            form: Its `call` or its `acall`.
            subject: The state, or the task's item.
            ctx: The task's `Context`.
        """
        return form(subject, ctx) if self.takes_context else form(subject)


class Node(HasOptions):
    """The base of node objects. Define `call`, `acall` or both, and set or override what else you need.

    The hooks other than those two run on the engine's own OS thread, so they must be quick and do no I/O. One object
    serves all runs at once, so keep what belongs to a run in the state. The options of `NodeOptions` are attributes
    too, and those given to `add_node` outrank them.

    Attributes:
        kind: Its shape in a picture.
        routes: The labels that `route` returns, and their targets. One with None is bound by `add_edge` or
            `insert_before`.
        graphs: The graphs that its tasks may `Enter`, by name.
        forwards: Whether it hands a `Send`'s payload on to the node after it.
        sees_earlier_results: With `concurrency=1`: whether each of its tasks finds in the state the updates of those
            before it in the step.
        takes_every_answer: Whether `on_answer` also gets the answers to pauses with `into`.
        catches: The names of those `graphs` whose failure goes to `on_failure`, and does not fail the run.
        retry: How many more times to try a task that raises, or a `Retry`.
        timeout: How long one try may take.
        on_error: The node to go to when the last try has raised, or `UNDO`.
        cache: A `Cache`, to reuse results across threads.
        each: A function of the state that gives an item for each task.
        concurrency: The most of its tasks that run at once.
        repeatable: Whether a task may run again after a crash.
        on_doubt: A function that gives the result of a task in doubt.
        undo: A function that undoes a finished task.
        pure: Whether it has no effects and does not block.
        goto: The targets that it may name in a `Command`.
    """

    kind: NodeKind = "node"
    routes: Mapping[str, str | None] = {}
    graphs: Mapping[str, Graph] = {}
    forwards = False
    sees_earlier_results = False
    takes_every_answer = False
    catches: frozenset[str] = frozenset()

    def call(self, state: Value, ctx: Value) -> object:
        """Run one task. `run` uses this form if the node has both.

        Args:
            state: The state, or the task's item.
            ctx: The task's `Context`.

        Returns:
            A dict of changes, None, a `Command`, an `Ask`, a `WaitFor`, a `Sleep` or an `Enter`.
        """
        raise NotImplementedError

    async def acall(self, state: Value, ctx: Value) -> object:
        """`call` as a coroutine. `arun` uses this form if the node has both.

        Args:
            state: The state, or the task's item.
            ctx: The task's `Context`.

        Returns:
            A dict of changes, None, a `Command`, an `Ask`, a `WaitFor`, a `Sleep` or an `Enter`.
        """
        raise NotImplementedError

    def route(self, state: Value) -> object:
        """Choose one or more of the labels in `routes`.

        Args:
            state: The state after the node's step.
        """
        raise NotImplementedError

    def overrides(self, hook: str) -> bool:
        """Whether its class has its own version of a hook.

        Args:
            hook: The method's name.
        """
        return getattr(type(self), hook) is not getattr(Node, hook)

    def bind(self, name: str, graph: Graph) -> "Node":
        """Look at the finished graph when a Runtime is built, and return the node to run.

        Args:
            name: The node's name there.
            graph: The graph.

        Raises:
            GraphError: If the node cannot work in it.
        """
        return self

    def types(self) -> Iterable[object]:
        """The annotations whose classes its results, questions and items may hold, so that a store can take them."""
        return ()

    def action(self) -> Action:
        """How its tasks run."""
        return self.with_options(
            call=self.call if self.overrides("call") else None, acall=self.acall if self.overrides("acall") else None
        )

    def with_options(self, **forms: Value) -> Action:
        """An action with the node's options.

        Args:
            **forms: The action's `call`, `acall` or both, and any other of its fields.
        """
        return Action(
            pure=self.pure,
            repeatable=self.repeatable is True,
            retry=as_retry(self.retry),
            timeout=None if self.timeout is None else to_seconds(self.timeout, "timeout"),
            **forms,
        )

    def choose(self, item: Value, usual: Action, ctx: Value) -> Action:
        """Choose how one task runs, where tasks differ.

        Args:
            item: The task's item, or the state.
            usual: What `action` gave.
            ctx: The task's `Context`.
        """
        if callable(self.repeatable) and self.repeatable(item):
            return replace(usual, repeatable=True)
        return usual

    def on_answer(self, item: Value, question: Value, answer: Value, ctx: Value) -> object:
        """Take the answer to an `Ask` or `WaitFor` without `into`, or the end of a `Sleep`.

        Args:
            item: The task's item, or None.
            question: The pause's value.
            answer: The answer, the signal's value, or None after a `Sleep`.
            ctx: The task's `Context`. Its `answering` says who answers, and which kind of pause this is.

        Returns:
            The task's result, or a `StillOpen` or a `Continue`.

        Raises:
            PauseError: To refuse the answer.
        """
        raise NotImplementedError

    def on_failure(self, item: Value, error: Exception, ctx: Value) -> object:
        """Make a result of the error of a task's last try. By default it raises the error again.

        Args:
            item: The task's item, or the state.
            error: What the try raised.
            ctx: The task's `Context`.
        """
        raise error

    def on_leave(self, item: Value, state: Value, ctx: Value) -> object:
        """Give the result of a task that entered a graph, once that graph has ended.

        Args:
            item: The task's item, or the state.
            state: The last state of the graph that it entered.
            ctx: The task's `Context`.
        """
        return None

    def combine(self, updates: Sequence[Mapping[str, Value]]) -> Sequence[Mapping[str, Value]]:
        """Reconcile the updates of several of its tasks before they are merged. It must not alter those it gets.

        Args:
            updates: The updates, in the order of the tasks.

        Returns:
            One update in place of each.
        """
        return updates

    def doubt(self, item: Value, ctx: Value) -> object:
        """Say what the pause shows when a task is in doubt.

        Args:
            item: The task's item, or None.
            ctx: The task's `Context`.
        """
        return item

    def settle(self, item: Value, answer: Decision, ctx: Value) -> object:
        """Give the result of a task in doubt.

        Args:
            item: The task's item, or None.
            answer: A `Respond` or a `GiveUp`.
            ctx: The task's `Context`.

        Returns:
            The result. Returning the `GiveUp` itself makes the task fail, which is what happens by default.
        """
        if self.on_doubt:
            return Callback(self.on_doubt, "on_doubt", ("item", "answer"))(item, answer, ctx=ctx)
        return answer.result if isinstance(answer, Respond) else answer

    def identify(self, item: Value, state: Value) -> object:
        """Say what an unrepeatable task does, so that a fork knows when it is about to do the same as its source.

        Args:
            item: The task's item, or None.
            state: The state that the task's step found.

        Returns:
            A storable value that is equal for tasks that do the same. By default it is the item.
        """
        return item

    def result_in(self, item: Value, state: Value) -> object:
        """Find a finished task's result in the state, for a fork to offer in place of running the task again.

        Without this hook, the update of each unrepeatable task is stored for that purpose.

        Args:
            item: The task's item, or None.
            state: The state that the task left.

        Returns:
            What `settle` would take in a `Respond`.
        """
        raise NotImplementedError

    def can_undo(self) -> bool:
        """Whether any of its tasks may have something to undo."""
        return self.undo is not None

    def undoer(self, item: Value, state: Value) -> Undoer | None:
        """Give the function that undoes one finished task, or None if there is nothing to undo.

        Args:
            item: The task's item, or None.
            state: The state that the task left.
        """
        if self.undo is None:
            return None
        return partial(extras_of(self.undo, "undo").call, self.undo, ())

    def on_interrupt(self, item: Value, events: Sequence[Value]) -> Mapping[str, object] | None:
        """Say what to keep of a streamed task whose turn is cancelled before it ends.

        Args:
            item: The task's item, or None.
            events: The events that it emitted and that reached the caller, in order.

        Returns:
            An update, or None.
        """
        return None

    def on_cancel(self, state: Value, unfinished: Sequence[Value]) -> Mapping[str, object] | None:
        """Tidy up a cancelled turn.

        Args:
            state: The state, with the results that are kept.
            unfinished: The items of this node's tasks that may have been under way.

        Returns:
            An update, or None.
        """
        return None

    def check_update(self, before: Value, after: Value) -> None:
        """Check a caller's `update`.

        Args:
            before: The state before it.
            after: The state after it.

        Raises:
            StateError: If the node could not go on from there.
        """

    def on_fork(self, state: Value) -> Command[str] | None:
        """Take back what must not carry over to a fork. A node with this hook sees to its own approvals.

        Args:
            state: The fork's state.

        Returns:
            An update, with one of the node's own labels at which the fork starts, or None.
        """
        return None

    def configured(self, name: str, options: NodeOptions) -> Self:
        """Make a copy with the options that were given to `add_node`.

        Args:
            name: The node's name, for errors.
            options: The options.

        Raises:
            GraphError: If one is unknown or wrong.
        """
        check_option_names(name, options)
        node = copy.copy(self)
        vars(node).update(options)
        if problem := node._option_problem():
            raise GraphError(f"Node {name!r}: {problem}")
        check_callbacks(name, node)
        return node

    def _option_problem(self) -> str | None:
        if not (self.overrides("call") or self.overrides("acall") or self.overrides("action")):
            return "a Node defines call or acall."
        if wrong := next(wrong_options(self), None):
            option, meaning = wrong
            return f"{option} is {meaning}; got {getattr(self, option)!r:.60}."
        if self.pure and (self.repeatable is not True or self.cache or self.undo):
            return "a pure node has no effects, so it cannot be unrepeatable, cached or undone."
        return None
