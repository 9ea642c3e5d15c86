"""Reusing a node's result. Results are kept in the store, under the graph's version, the node and the user's key."""

import hashlib
from dataclasses import replace
from typing import Any

from stepgraph.graphs.control import Ask, Command, Enter
from stepgraph.graphs.node import Action
from stepgraph.graphs.policies import Cache
from stepgraph.runtime.codec import Codec
from stepgraph.runtime.context import Context
from stepgraph.runtime.frame import Task
from stepgraph.runtime.memory import Memory
from stepgraph.threads import in_thread


def cached(task: Task, cache: Cache, results: Memory, graph: str, codec: Codec) -> Action:
    action, name = task.action, task.node.name

    def key_of(subject: Any) -> str:
        return hashlib.sha256(codec.dumps([task.frame.where, name, cache.key(subject)], "the cache key")).hexdigest()

    def keep(key: str, value: Any) -> Any:
        if isinstance(value, Ask | Enter):
            return value
        update, goto = task.read(value)
        # A wrong result must not outlast the fix of its node.
        task.frame.plan.schema.merge(task.values, name, update)
        results.put(graph, key, (update, goto), ttl=cache.ttl)
        return Command(update, goto)

    def call(subject: Any, ctx: Context) -> Any:
        hit = results.get(graph, key := key_of(subject))
        return Command(*hit) if hit else keep(key, action.start(action.call, subject, ctx))

    async def acall(subject: Any, ctx: Context) -> Any:
        hit = await results.aget(graph, key := key_of(subject))
        return Command(*hit) if hit else await in_thread(keep, key, await action.start(action.acall, subject, ctx))

    return replace(action, call=action.call and call, acall=action.acall and acall, takes_context=True)
