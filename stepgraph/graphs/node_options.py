"""The options of a node, and the checks of their values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TypedDict

from stepgraph.data.kinds import Value
from stepgraph.durations import Duration
from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.callbacks import Callback, check_takes_only, is_async
from stepgraph.graphs.policies import Cache, Retry


class NodeOptions(TypedDict, total=False):
    """The keyword options of `add_node`, and of the rewiring methods that add a node.

    Attributes:
        retry: How many more times to try a task that raises, or a `Retry`.
        timeout: How long one try may take, in seconds or as a `timedelta`.
        on_error: The node to go to when the last try has raised, or `UNDO`.
        cache: A `Cache`, to reuse results across threads.
        each: A function of the state that gives items. The node then runs once for each, and gets that item.
        concurrency: The most tasks of this node that run at once.
        repeatable: False if a task must not run again after a crash unless somebody says so. It may be a function of
            the item.
        on_doubt: A function of the item and a `Respond` or `GiveUp`, which gives the result of a task in doubt.
        undo: A function that undoes a finished task. It is called like the node, with the state that the task left.
        pure: True if the node has no effects and does not block. It then needs no commit before it.
        goto: The targets that it may name in `Command(goto=...)`.
    """

    retry: Retry | int | None
    timeout: Duration | None
    on_error: str | None
    cache: Cache | None
    each: Callable[[Value], Iterable[object]] | None
    concurrency: int | None
    repeatable: bool | Callable[[Value], bool]
    on_doubt: Callable[..., object] | None
    undo: Callable[..., object] | None
    pure: bool
    goto: Sequence[str]


class HasOptions:
    """The base of `Node` that holds each of the `NodeOptions` as an attribute, with its default."""

    retry: Retry | int | None = None
    timeout: Duration | None = None
    on_error: str | None = None
    cache: Cache | None = None
    each: Callable[[Value], Iterable[object]] | None = None
    concurrency: int | None = None
    repeatable: bool | Callable[[Value], bool] = True
    on_doubt: Callable[..., object] | None = None
    undo: Callable[..., object] | None = None
    pure = False
    goto: Sequence[str] = ()


def check_option_names(name: str, options: NodeOptions) -> None:
    known = NodeOptions.__annotations__
    for option in options:
        if option not in known:
            raise GraphError(f"Node {name!r}: {option!r} is no option.{did_you_mean(option, known)}")


def wrong_options(node: HasOptions) -> Iterator[tuple[str, str]]:
    """Each option with a wrong value, and what it should be."""
    seconds = node.timeout.total_seconds() if isinstance(node.timeout, timedelta) else node.timeout
    if not isinstance(node.retry, Retry | int | None):
        yield "retry", "a number of further tries, or a Retry"
    if not isinstance(node.on_error, str | None):
        yield "on_error", "the name of the node that takes its errors"
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        yield "timeout", "a number of seconds above 0, or a timedelta"
    if node.concurrency is not None and not (isinstance(node.concurrency, int) and node.concurrency >= 1):
        yield "concurrency", "1 or more"
    if node.each is not None and (not callable(node.each) or is_async(node.each)):
        yield "each", "a plain function of the state that gives the items"
    if not isinstance(node.cache, Cache | None):
        yield "cache", "a Cache(key, ttl)"
    if isinstance(node.goto, str):
        yield "goto", f"a list of names, such as [{node.goto!r}]"


def check_callbacks(name: str, node: HasOptions) -> None:
    if node.each is not None:
        check_takes_only(node.each, f"Node {name!r}: each", "state")
    if callable(node.repeatable):
        check_takes_only(node.repeatable, f"Node {name!r}: repeatable", "item")
    if node.on_doubt is not None:
        Callback(node.on_doubt, f"Node {name!r}: on_doubt", ("item", "answer"), plain=True)
    if node.undo is not None:
        Callback(node.undo, f"Node {name!r}: undo")
