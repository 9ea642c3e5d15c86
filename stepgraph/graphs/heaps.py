"""`heapq` writes straight into a list, read-only or not. A node that may use it gets lists of its own."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from stepgraph.frozen import FrozenDict, FrozenList

_NAMES = frozenset({"heapq", "heapify", "heappop", "heappush", "heappushpop", "heapreplace"})


def uses_heaps(function: Any) -> bool:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    function = function if inspect.isroutine(function) else type(function).__call__
    code = getattr(function, "__code__", None)
    return bool(code) and not (_NAMES.isdisjoint(code.co_names) and function.__globals__.keys().isdisjoint(_NAMES))  # type: ignore[union-attr]


def with_own_lists(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(state: Any, *rest: Any) -> Any:
        fields = state if isinstance(state, dict) else getattr(state, "__dict__", {})
        if type(fields) is FrozenDict:  # An item, not a state.
            return function(state, *rest)
        lists = {name: value for name, value in dict.items(fields) if type(value) is FrozenList and not value.loose}
        dict.update(fields, {name: FrozenList(value) for name, value in lists.items()})
        return function(state, *rest)

    return call
