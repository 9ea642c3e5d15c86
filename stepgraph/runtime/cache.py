"""Reusing a node's result. Results are kept in the store, under the graph's version, the node's code and the key."""

import hashlib
from dataclasses import replace
from typing import Any

from stepgraph.archive.memory import Memory
from stepgraph.background import in_thread
from stepgraph.errors import StepgraphError
from stepgraph.graphs.control import Ask, Command, Enter
from stepgraph.graphs.node import Action
from stepgraph.graphs.policies import Cache
from stepgraph.journal.codec import Codec
from stepgraph.runtime.context import Context
from stepgraph.runtime.frame import Task


def cached(task: Task, cache: Cache, results: Memory, graph: str, codec: Codec) -> Action:
    action, name = task.action, task.node.name

    def key_of(subject: Any) -> str:
        parts = [task.frame.where, name, task.node.identity, cache.key(subject)]
        return hashlib.sha256(codec.dumps(parts, "the cache key")).hexdigest()

    def keep(key: str, value: Any) -> Any:
        # A returned state shows only the assignments that changed something this time.
        if isinstance(value, Ask | Enter) or task.is_state(value.update if type(value) is Command else value):
            return value
        try:
            update, goto = task.read(value)
            task.frame.plan.schema.merge(task.values, name, update)
        except StepgraphError:
            # A wrong result is not kept. The step refuses it, as it does any other node's.
            return value
        results.put(graph, key, (update, goto), ttl=cache.ttl)
        return Command(update, goto)

    def call(subject: Any, ctx: Context) -> Any:
        hit = results.get(graph, key := key_of(subject))
        return Command(*hit) if hit else keep(key, ctx.wait(action.start(action.call, subject, ctx)))

    async def acall(subject: Any, ctx: Context) -> Any:
        hit = await results.aget(graph, key := key_of(subject))
        return Command(*hit) if hit else await in_thread(keep, key, await action.start(action.acall, subject, ctx))

    return replace(action, call=action.call and call, acall=action.acall and acall, takes_context=True)
