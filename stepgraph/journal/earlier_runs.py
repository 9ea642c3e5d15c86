"""Unrepeatable work that has run before. A fork or a restart that comes to it again must ask first."""

import hashlib
from collections.abc import Iterable

from stepgraph.data.copying import freeze, thaw
from stepgraph.errors import StateError
from stepgraph.graphs.compiled import CompiledGraph
from stepgraph.graphs.node import Node
from stepgraph.journal.codec import Codec
from stepgraph.journal.past_tasks import PastTask
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import EarlierRun
from stepgraph.journal.state import copy_of
from stepgraph.journal.version import GraphVersion
from stepgraph.state.changes import apply_changes
from stepgraph.state.copies import Copies
from stepgraph.state.schema import Values


def identity_of(node: Node, item: object, state: object, codec: Codec) -> str | None:
    """A digest of what a task does. It is None, which matches any task of the node, if that cannot be told."""
    try:
        identity = codec.dumps(node.identify(item, state), "identity")
    except Exception:
        return None
    return hashlib.sha256(identity).hexdigest()[:32]


def values_after(task: PastTask, graph: CompiledGraph) -> Values:
    """The state that a task left: that of its finished step, or else what its own result would make of it."""
    if task.after:
        return task.after.get()
    before = task.before.get()
    if not task.result:
        return before
    try:
        return apply_changes(before, [graph.schema.changes(before, [(task.node, task.result.update.value)])])
    except StateError:
        # A result is checked only when its step ends. A wrong one must not keep its task from being undone.
        return before


def earlier_runs(version: GraphVersion, tasks: Iterable[PastTask], source: str | None) -> tuple[EarlierRun, ...]:
    """Describe these tasks. One whose node is gone cannot run again, and is left out."""
    found = []
    copies: dict[CompiledGraph, Copies] = {}
    for task in tasks:
        graph = version.graph.find(task.where)
        if graph is None or task.node not in graph.nodes:
            continue
        if graph not in copies:
            copies[graph] = Copies(graph.schema)
        node = graph.nodes[task.node].node
        identity = identity_of(node, copy_of(task.item), copies[graph].view(task.before.get()), version.codec)
        found.append(EarlierRun(task.where, task.node, identity, source, _result(task, graph, copies[graph])))
    return tuple(found)


def _result(task: PastTask, graph: CompiledGraph, copies: Copies) -> Payload[object] | None:
    """What to offer in place of running the task again, in the form that `Respond` takes."""
    node = graph.nodes[task.node].node
    if not node.overrides("result_in"):
        return Payload(thaw(task.result.update.value)) if task.result else None
    if not (task.result or task.after):
        return None
    try:
        return Payload(freeze(node.result_in(copy_of(task.item), copies.view(values_after(task, graph)))))
    except Exception:
        # The state may be of an older version of the graph. The question is then asked without an offer.
        return None
