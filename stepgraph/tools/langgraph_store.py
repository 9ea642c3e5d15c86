"""The memory as a LangGraph store, for LangChain tools that take `InjectedStore` or use `runtime.store`."""

import sys
from collections.abc import Iterable
from datetime import UTC, datetime

from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result, SearchItem, SearchOp

from stepgraph.archive.memory import Memory
from stepgraph.background import in_thread
from stepgraph.errors import ToolError

NO_TIME = datetime.fromtimestamp(0, UTC)
"""An item must have times, and the memory keeps none."""


class MemoryAsStore(BaseStore):
    """Supports `get`, `put`, `delete` and `search`, and their async forms."""

    supports_ttl = True

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [self._apply(operation) for operation in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await in_thread(self.batch, ops)

    def _apply(self, operation: Op) -> Result:
        match operation:
            case GetOp(namespace=namespace, key=key):
                value = self._memory.get(namespace, key)
                if value is not None:
                    return Item(value=value, key=key, namespace=namespace, created_at=NO_TIME, updated_at=NO_TIME)
            case PutOp(namespace=namespace, key=key, value=None):
                self._memory.delete(namespace, key)
            case PutOp(namespace=namespace, key=key, value=value, ttl=minutes):
                self._memory.put(namespace, key, value, ttl=minutes and minutes * 60)
            case SearchOp():
                return self._search(operation)
            case _:
                raise ToolError("This store has no list_namespaces. Use ctx.memory.namespaces in a stepgraph tool.")
        return None

    def _search(self, search: SearchOp) -> list[SearchItem]:
        wanted = search.filter or {}
        if any(isinstance(value, dict) for value in wanted.values()):
            raise ToolError(f"The memory filters by equal values only; got {wanted!r}. Filter the results in the tool.")
        items = self._candidates(search)
        matching = [item for item in items if all(item.value.get(key) == value for key, value in wanted.items())]
        return matching[search.offset : search.offset + search.limit]

    def _candidates(self, search: SearchOp) -> list[SearchItem]:
        """As in LangGraph, a query is ignored if there is no embedding function."""
        namespace = search.namespace_prefix
        if search.query and self._memory.is_searchable:
            limit = sys.maxsize if search.filter else search.offset + search.limit
            hits = self._memory.search(namespace, search.query, limit)
            return [SearchItem(hit.namespace, hit.key, hit.value, NO_TIME, NO_TIME, hit.score) for hit in hits]
        return [
            SearchItem(below, key, value, NO_TIME, NO_TIME)
            for below in self._memory.namespaces(namespace)
            for key, value in self._memory.list(below).items()
        ]
