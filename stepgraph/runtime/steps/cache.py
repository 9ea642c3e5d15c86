"""Reusing a node's result. Results are kept in the store, under the graph's version, the node's code and the key."""

import hashlib
from dataclasses import replace

from stepgraph.background import in_thread
from stepgraph.durations import to_seconds
from stepgraph.errors import StateError, StepgraphError
from stepgraph.graphs.control import NO_RESULT_YET, Command
from stepgraph.graphs.node import Action
from stepgraph.graphs.policies import Cache
from stepgraph.journal.state import copy_of
from stepgraph.runtime.context import Context
from stepgraph.runtime.frames import Task


class _CachedCall:
    def __init__(self, task: Task, action: Action, cache: Cache) -> None:
        self._task, self._action, self._cache = task, action, cache
        config = task.frame.session.config
        self._results, self._version = config.cached_results, config.version

    def call(self, subject: object, ctx: Context[object]) -> object:
        key = self._key(subject)
        if hit := self._results.get(key):
            return Command(*hit)
        return self._keep(key, ctx.wait(self._action.start(self._action.call, subject, ctx)))

    async def acall(self, subject: object, ctx: Context[object]) -> object:
        key = self._key(subject)
        if hit := await in_thread(self._results.get, key):
            return Command(*hit)
        return await in_thread(self._keep, key, await self._action.start(self._action.acall, subject, ctx))

    def _key(self, subject: object) -> str:
        node = self._task.node
        parts = [self._task.frame.state.where, node.name, node.code_identity, self._cache.key(subject)]
        return hashlib.sha256(self._version.codec.dumps(parts, "the cache key")).hexdigest()

    def _keep(self, key: str, returned: object) -> object:
        task = self._task
        if isinstance(returned, NO_RESULT_YET):
            return returned
        # A copy of the state shows only what differs from this state, so it is no result for another.
        update = returned.update if isinstance(returned, Command) else returned
        if task.frame.copies.is_relative(update, task.values, task.views):
            return returned
        try:
            result = task.result_of(returned)
            task.frame.graph.schema.changes(task.values, [(task.node.name, result.update.value)])
        except StepgraphError:
            # A wrong result is not kept. The step refuses it, as it does any other node's.
            return returned
        ttl = self._cache.ttl
        seconds = None if ttl is None else to_seconds(ttl, "ttl", StateError)
        kept = (result.update.value, copy_of(result.goto))
        self._results.put(key, kept, thread=task.frame.session.thread, seconds=seconds)
        return returned


def cached(task: Task, action: Action, cache: Cache) -> Action:
    wrapper = _CachedCall(task, action, cache)
    return replace(action, call=action.call and wrapper.call, acall=action.acall and wrapper.acall, takes_context=True)
