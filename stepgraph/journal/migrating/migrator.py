"""Carrying a stored thread over to another version of its graph, or saying exactly why that is not safe.

The outcome is a `Migrated` record for each graph that the thread is in, which the fold applies like any other.
"""

import time
from collections.abc import Callable, Iterator, Sequence

from stepgraph.errors import GraphChangedError, did_you_mean
from stepgraph.graphs.builder import shown
from stepgraph.graphs.compiled import CompiledGraph
from stepgraph.graphs.control import END
from stepgraph.graphs.topology import GraphDiff, Topology
from stepgraph.journal.earlier_runs import earlier_runs
from stepgraph.journal.migrating.restarts import restarted
from stepgraph.journal.migrating.values import ValueChecker, composed, is_rewritten
from stepgraph.journal.past_tasks import PastTasks
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import (
    Due,
    EarlierRunsFound,
    GraphChosen,
    Migrated,
    NextTasks,
    NodesRenamed,
    Record,
    Sent,
    node_names,
)
from stepgraph.journal.state import GraphState, OpenStep, ThreadState
from stepgraph.journal.tasks import IN_CHILD, PAUSED, PENDING, TaskState
from stepgraph.journal.version import Description, GraphVersion, Migration
from stepgraph.state.schema import Values
from stepgraph.state.updates import Entries, Overwrite, Writes, flattened


def renamings(migrations: Sequence[Migration]) -> Iterator[NodesRenamed]:
    """What these migrations rename in each graph. The outermost comes first, since `inside` uses today's names."""
    for where in sorted({tuple(each.inside) for each in migrations if each.nodes}, key=lambda path: (len(path), path)):
        yield NodesRenamed(where, composed([each.nodes for each in migrations if each.inside == where]))


class Migrator:
    """Moves the thread `name` to `version`. It last ran on `chosen`, which `old` describes."""

    def __init__(self, name: str, version: GraphVersion, chosen: GraphChosen, old: Description) -> None:
        self._name = name
        self._version = version
        self._applied = chosen.migrations
        self._old = old
        self._due = [migration for migration in version.migrations if migration.name not in chosen.migrations]
        self._problems: list[str] = []
        self._checker = ValueChecker(version, old, self._problems)

    def values(self, stored: Values) -> Values:
        """The root graph's state alone, as this version sees it. Raises GraphChangedError."""
        values = self._checker.fitted(stored, self._version.graph.schema, self._due_inside(()))
        self._raise_problems()
        return values

    def migrate(self, thread: ThreadState, record: Callable[[Record], None], past: Callable[[], PastTasks]) -> None:
        """Hand `record`, which applies them, the records that move the thread. Raises GraphChangedError."""
        for name in self._applied:
            # Older code may find the right types in a migrated state, and take them for what they no longer mean.
            if name not in self._version.migration_names:
                self._problems.append(
                    f"It was written after the migration {name!r}, which this Runtime lacks. "
                    f"If this is the newer code, keep Migration({name!r}) in its list."
                )
        self._raise_problems()
        self._thread, self._record, self._past = thread, record, past
        record(GraphChosen(self._version.digest, (*self._applied, *(each.name for each in self._due))))
        for renamed in renamings(self._due):
            record(renamed)
        self._move(thread.root, self._version.graph)
        self._raise_problems()

    def _raise_problems(self) -> None:
        if not self._problems:
            return
        message = (
            f"Thread {self._name!r} cannot go on with this graph. {' '.join(self._problems)} "
            "Declare a Migration, or use the graph that it ran on."
        )
        changes = list(GraphDiff(Topology.from_json(self._old["topology"]), self._version.topology).lines())
        if changes:
            shown_changes = changes if len(changes) <= 20 else [*changes[:20], "..."]
            message += " What changed:" + "".join(f"\n  {line}" for line in shown_changes)
        error = GraphChangedError(message)
        error.thread = self._name
        raise error

    def _due_inside(self, where: tuple[str, ...]) -> list[Migration]:
        return [migration for migration in self._due if migration.inside == where]

    def _move(self, state: GraphState, graph: CompiledGraph) -> None:
        """Move one graph of the thread, and then the child graphs that it is in."""
        known = len(self._problems)
        self._move_alone(state, graph)
        if len(self._problems) > known:
            if state.where:
                self._problems[known:] = [f"In {'/'.join(state.where)}: {each}" for each in self._problems[known:]]
            return
        for task, child in _open_children(state):
            assert child.entered
            self._move(child, graph.nodes[task.node].graphs[child.entered.graph])

    def _move_alone(self, state: GraphState, graph: CompiledGraph) -> None:
        known = len(self._problems)
        migrations = self._due_inside(state.where)
        migrated = self._migrated(state, graph, migrations)
        converts_values = any(migration.state for migration in migrations)
        if len(self._problems) == known and converts_values and not migrated.restart:
            self._problems += list(self._out_of_reach(state, graph, migrations))[:1]
        if len(self._problems) > known:
            return
        if migrated.next.ready or migrated.changes.value or self._due:
            self._record(migrated)
        if migrated.restart:
            past = self._past()
            self._remember_effects(state, past)
            self._problems += _lacking_payloads(state, graph, past)
        self._problems += _skipped_requirements(state, graph)
        if state.open_step and state.open_step.has_begun:
            self._problems += self._open_step_problems(state, state.open_step, graph)

    def _migrated(self, state: GraphState, graph: CompiledGraph, migrations: list[Migration]) -> Migrated:
        nodes = composed([migration.nodes for migration in migrations])
        stored = state.values.get()
        changes = self._checker.changes(stored, self._checker.fitted(stored, graph.schema, migrations))
        due = _renamed(state.next, nodes)
        moved = _after_restarts(graph, due, migrations, [nodes.get(name, name) for name in state.path])
        if moved and state.open_step and _has_work(state.open_step):
            self._problems.append("It cannot be restarted, since its open step may already have had an effect.")
        self._check_due(moved or due, graph)
        return Migrated(
            id=self._thread.checkpoint + 1,
            at=time.time(),
            changes=Payload(changes),
            next=moved or due,
            nodes=nodes,
            fields=composed([migration.fields for migration in migrations]),
            restart=moved is not None,
            scope=state.scope,
        )

    def _check_due(self, due: NextTasks, graph: CompiledGraph) -> None:
        entries = (*due.ready, *due.waiting)
        for name in node_names(entries):
            if name not in graph.nodes:
                hint = did_you_mean(name, graph.builder.nodes)
                self._problems.append(f"It waits at the node {name!r}, which is gone.{hint}")
        payloads = [entry.payload.value for entry in entries if isinstance(entry, Sent)]
        self._problems += self._checker.misfits(payloads, "A Send's payload")

    def _remember_effects(self, state: GraphState, past: PastTasks) -> None:
        """A restart goes back over finished work. What of that must not be repeated will ask first."""
        tasks = [task for task in past.started_since(past.turn_began) if task.address.startswith(state.scope)]
        if runs := earlier_runs(self._version, tasks, source=None):
            self._record(EarlierRunsFound(runs))

    def _out_of_reach(self, state: GraphState, graph: CompiledGraph, migrations: list[Migration]) -> Iterator[str]:
        """A `state` function sees only the state. An old value that waits elsewhere would join it unconverted."""
        stored = state.values.get()
        for field, part in _unmerged_values(state, graph):
            if is_rewritten(stored | {field: part}, field, migrations):
                yield f"A finished task has a value for {field!r} that is not merged yet, and so cannot be migrated."
        nodes = composed([migration.nodes for migration in migrations])
        for task, child in _open_children(state):
            assert child.entered
            where = (*state.where, child.entered.graph or nodes.get(task.node, task.node))
            if not child.entered.share or any(migration.state for migration in self._due_inside(where)):
                continue
            for field in sorted(child.values.get().keys() & stored.keys()):
                if is_rewritten(stored, field, migrations):
                    yield f"It is in a child graph with its own copy of {field!r}, which needs inside={list(where)!r}."

    def _open_step_problems(self, state: GraphState, step: OpenStep, graph: CompiledGraph) -> Iterator[str]:
        tasks = [task for task in step.tasks if not task.is_sent]
        had_each = {task.node: task.item is not None or task.is_idle for task in tasks}
        for name, has_items in had_each.items():
            if has_items != bool(graph.nodes[name].node.each):
                yield f"The node {name!r} is under way, and has gained or lost its `each`."
        yield from self._checker.misfits([task.item.value for task in tasks if task.item], "An item of the open step")
        for task, child in _open_children(state):
            assert child.entered
            if child.entered.graph not in graph.nodes[task.node].graphs:
                yield f"It is inside the graph {child.entered.graph or task.node!r}, which is gone."
        for task in step.tasks:
            yield from _pause_problems(task, graph)


def _open_children(state: GraphState) -> list[tuple[TaskState, GraphState]]:
    step = state.open_step
    if step is None:
        return []
    children = [(step.tasks[index], child) for index, child in step.children.items()]
    return [(task, child) for task, child in children if task.status is IN_CHILD]


def _has_work(step: OpenStep) -> bool:
    """Whether dropping the step would drop a start, a child graph or a result."""
    return any(task.was_started or task.status not in (PENDING, PAUSED) for task in step.tasks if not task.was_answered)


def _renamed(due: NextTasks, nodes: dict[str, str]) -> NextTasks:
    def rename(entry: Due) -> Due:
        if isinstance(entry, Sent):
            return Sent(nodes.get(entry.node, entry.node), entry.payload)
        return nodes.get(entry, entry)

    errors = {nodes.get(name, name): failure for name, failure in due.errors.items()}
    return NextTasks(tuple(map(rename, due.ready)), tuple(map(rename, due.waiting)), errors=errors)


def _after_restarts(
    graph: CompiledGraph, due: NextTasks, migrations: Sequence[Migration], path: list[str]
) -> NextTasks | None:
    moved = None
    for place, migration in enumerate(migrations):
        if migration.restart_at and due.ready:
            later_names = composed([each.nodes for each in migrations[place + 1 :]])
            restart = later_names.get(migration.restart_at, migration.restart_at)
            moved = restarted(graph, moved or due, restart, path) or moved
    return moved


def _lacking_payloads(state: GraphState, graph: CompiledGraph, past: PastTasks) -> Iterator[str]:
    """A restart hands its node the state, which one that is reached by `Send` cannot use."""
    given_items = {task.node for task in past.tasks.values() if task.where == state.where and task.item}
    for due in (*state.next.ready, *state.next.waiting):
        if isinstance(due, str) and due in given_items and not graph.nodes[due].node.each:
            yield f"It cannot be restarted at {due!r}, which gets a Send's payload. Restart at the node that sends."


def _skipped_requirements(state: GraphState, graph: CompiledGraph) -> Iterator[str]:
    due = node_names((*state.next.ready, *state.next.waiting))
    for gate, target in graph.builder.requirements:
        recent = state.path[::-1]
        if target in recent and target != END:
            recent = recent[: recent.index(target)]
        if gate not in recent and graph.paths.around(gate, due, target):
            yield f"It waits beyond {gate!r}, which is now required before {shown(target)}, and has not passed it."


def _pause_problems(task: TaskState, graph: CompiledGraph) -> Iterator[str]:
    if task.pause is None:
        return
    if task.pause.into is not None:
        if task.pause.into not in graph.schema.fields:
            yield f"An open question is for the field {task.pause.into!r}, which is gone."
    elif task.pause.kind in ("question", "approval") and not graph.nodes[task.node].node.overrides("on_answer"):
        yield f"The node {task.node!r} has asked a question, and can no longer take the answer."


def _unmerged_values(state: GraphState, graph: CompiledGraph) -> Iterator[tuple[str, object]]:
    """The results of the open step, and what a child has yet to hand back to its parent's reducers."""
    updates: list[tuple[str, object]] = []
    for task in state.open_step.tasks if state.open_step else ():
        if task.finished:
            updates += task.finished.result.update.value.items()
    for wrote in state.wrote:
        for name, parts in wrote.value.items():
            is_appended = name in graph.schema.fields and graph.schema.fields[name].appends
            updates.append((name, state.values.get()[name] if is_appended else Writes(parts)))
    for name, update in updates:
        for part in flattened([update]):
            yield name, part.value if isinstance(part, Overwrite | Entries) else part
