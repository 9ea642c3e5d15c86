"""`Migration(restart_at=)`: which threads it moves. It only ever moves one back, so no work is skipped."""

from collections.abc import Collection, Sequence

from stepgraph.graphs.compiled import CompiledGraph
from stepgraph.graphs.control import START, UNDO
from stepgraph.journal.records import Due, NextTasks, Sent, node_of


def is_beyond(graph: CompiledGraph, node: str, restart: str, path: Collection[str]) -> bool:
    """Whether a thread that waits at `node`, and has run the nodes of `path`, has come at least as far as `restart`."""
    if node == UNDO:
        return False
    if node not in graph.nodes:
        # The graph no longer says where that node stood, so what the thread has run must show it.
        return any(before == START or before in path for before in graph.paths.just_before(restart))
    if _lies_behind(graph, node, restart):
        return True
    if node not in graph.paths.after(restart) or restart in graph.paths.after(node):
        return False
    # The node can also be reached another way. Work that a router or an error edge led round must not run now.
    ran = [graph.nodes[name] for name in (START, *path) if name in graph.nodes]
    return any(
        _lies_behind(graph, each.name, restart) or (restart in each.plain_targets and not each.error_target)
        for each in ran
    )


def _lies_behind(graph: CompiledGraph, node: str, restart: str) -> bool:
    """Whether there is no way to `node` but through `restart`."""
    return node == restart or graph.paths.around(restart, [START], node) is None


def restarted(graph: CompiledGraph, due: NextTasks, restart: str, path: Collection[str]) -> NextTasks | None:
    """What is due after the restart, or None if the thread stays where it is."""
    if restart not in graph.nodes:
        return NextTasks((restart,))

    def stays(entry: Due) -> bool:
        return not is_beyond(graph, node_of(entry), restart, path)

    ready, waiting = tuple(filter(stays, due.ready)), tuple(filter(stays, due.waiting))
    if len(ready) == len(due.ready):
        return None
    sent = [entry for entry in (*due.ready, *due.waiting) if isinstance(entry, Sent) and entry.node == restart]
    again: Sequence[Due] = sent or [restart]
    if any(node_of(entry) in graph.paths.before(restart) for entry in ready):
        # A branch that stays can still reach the node, so the node waits for it, as a join does.
        return NextTasks(ready, (*again, *waiting), errors=due.errors)
    return NextTasks((*again, *ready), waiting, errors=due.errors)
