"""`import_langgraph`: writing the threads of a LangGraph checkpointer into a Runtime's store.

A thread is written by an ordinary run of an *import graph*: the application's graph with one more edge, from START to
the place where the thread stands. So its state is validated, and a pending call meets the application's own gates.
The application's Runtime moves the thread to its own graph when it first writes to it. A thread that is still on an
import graph has therefore not been touched, and a later import may replace it.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stepgraph.archive.results import Run
from stepgraph.background import in_thread
from stepgraph.errors import GraphError, NodeError, StateError, ThreadError, UnknownThreadError
from stepgraph.graphs.control import END, START
from stepgraph.interop.checkpoints import CannotImport, Checkpointer, Compiled, SourceThread
from stepgraph.interop.plans import ImportPlanner, ThreadPlan
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import ToolCall
from stepgraph.redaction import describe_error
from stepgraph.runtime.runtime import Runtime
from stepgraph.state.updates import Overwrite

if TYPE_CHECKING:
    from langgraph.store.base import BaseStore

VERSION_KEY = "langgraph_checkpoint"
"""The key of a thread's metadata that says which state of the LangGraph thread it came from."""
IMPORT_LABEL = "imported from LangGraph"
NEVER_RUN = ("model", "tools", "graph")
"""The kinds of node before which an import stops."""
PAGE = 1000


@dataclass
class ImportReport:
    """What an import did. Printing it gives a summary, and a line for everything that did not come.

    Attributes:
        imported: The threads that were written.
        unchanged: The threads that an earlier import brought, and that LangGraph has not moved since.
        skipped: The threads that could not come, each with the reason and the fix.
        notes: For threads that came, what was left out or needs attention.
        memories: How many items of the LangGraph store were added to the memory.
        skipped_memories: The items of the LangGraph store that could not come, each with the reason.
    """

    imported: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    memories: int = 0
    skipped_memories: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [
            f"Threads: {len(self.imported)} imported, {len(self.unchanged)} unchanged, {len(self.skipped)} skipped."
        ]
        if self.memories or self.skipped_memories:
            lines.append(f"Memory: {self.memories} imported, {len(self.skipped_memories)} skipped.")
        lines += [f"Skipped {name!r}: {reason}" for name, reason in (self.skipped | self.skipped_memories).items()]
        lines += [f"Note on {name!r}: {note}" for name, notes in self.notes.items() for note in notes]
        return "\n".join(lines)


@suggests_keywords
def import_langgraph(
    compiled: Compiled,
    runtime: Runtime,
    *,
    threads: Iterable[str] | None = None,
    deps: object = None,
    progress: Callable[[int, int], None] | None = None,
) -> ImportReport:
    """Bring the threads of a LangGraph checkpointer into a Runtime's store, under the same names.

    Each thread comes with its latest state and its metadata, and a pending approval arrives as an open approval. No
    model and no tool runs, and the checkpointer is only read. It is safe to call again: nothing is added twice.

    Args:
        compiled: The compiled LangGraph graph that wrote the threads, with its checkpointer.
        runtime: The Runtime of the new graph.
        threads: The ids of the threads to bring. By default all come, and so do the items of the graph's `store`.
        deps: The `ctx.deps` for the guards and other nodes that a pending call passes on its way to the approval.
        progress: Called after each thread with how many are done, and how many there are.

    Returns:
        What came, and what did not and why.

    Raises:
        GraphError: `compiled` is no compiled LangGraph graph or has no checkpointer, or `runtime` is no Runtime.
        StoreError: The Runtime's store cannot be written. The threads that came before it stay.
    """
    checkpointer = Checkpointer(compiled)
    if not isinstance(runtime, Runtime):
        raise GraphError(
            f"The import writes to a Runtime, such as Runtime(graph, 'app.db'); got {type(runtime).__name__}."
        )
    if isinstance(threads, str):
        threads = [threads]
    names = checkpointer.thread_names() if threads is None else list(dict.fromkeys(map(str, threads)))
    importer = _Importer(runtime, deps)
    for done, name in enumerate(names, 1):
        importer.bring(checkpointer, name)
        if progress:
            progress(done, len(names))
    if compiled.store is not None and threads is None:
        _copy_memory(compiled.store, runtime, importer.report)
    return importer.report


@suggests_keywords
async def aimport_langgraph(
    compiled: Compiled,
    runtime: Runtime,
    *,
    threads: Iterable[str] | None = None,
    deps: object = None,
    progress: Callable[[int, int], None] | None = None,
) -> ImportReport:
    """`import_langgraph` for async code, and for async checkpointers.

    Args:
        compiled: The compiled LangGraph graph that wrote the threads, with its checkpointer.
        runtime: The Runtime of the new graph.
        threads: The ids of the threads to bring. By default all come, and so do the items of the graph's `store`.
        deps: The `ctx.deps` for the guards and other nodes that a pending call passes on its way to the approval.
        progress: Called after each thread with how many are done, and how many there are.

    Returns:
        What came, and what did not and why.

    Raises:
        GraphError: `compiled` is no compiled LangGraph graph or has no checkpointer, or `runtime` is no Runtime.
        StoreError: The Runtime's store cannot be written. The threads that came before it stay.
    """
    return await in_thread(import_langgraph, compiled, runtime, threads=threads, deps=deps, progress=progress)


class _Importer:
    def __init__(self, runtime: Runtime, deps: object) -> None:
        self.report = ImportReport()
        self._runtime = runtime
        self._deps = deps
        self._planner = ImportPlanner(runtime.graph)
        self._writers: dict[tuple[str, ...], Runtime] = {}

    def bring(self, checkpointer: Checkpointer, name: str) -> None:
        """Import one thread, and report the outcome."""
        try:
            source = _read(checkpointer, name)
            if not self._make_room_for(source):
                self.report.unchanged.append(name)
                return
            plan = self._planner.plan(source)
            self._write(source, plan)
        except (CannotImport, GraphError, NodeError, StateError, ThreadError, ValueError) as error:
            self.report.skipped[name] = str(error)
            return
        self.report.imported.append(name)
        if plan.notes:
            self.report.notes[name] = plan.notes

    def _make_room_for(self, source: SourceThread) -> bool:
        """Remove an earlier import that is out of date. Return False if the thread is here already."""
        try:
            existing = self._runtime.get(source.name)
        except UnknownThreadError:
            return True
        version = existing.metadata.get(VERSION_KEY)
        if version is None:
            raise CannotImport("The store has another thread of that name. Delete it, or import into another store.")
        untouched = not existing.inbox and any(edge.label == IMPORT_LABEL for edge in existing.topology.edges)
        import_was_killed = untouched and existing.status in ("stalled", "failed")
        if version == source.version and not import_was_killed:
            return False
        if not untouched:
            raise CannotImport(
                "Since the last import it has gone on both in LangGraph and here. It stays as it is here. "
                "To take LangGraph's, delete it and import again."
            )
        # It goes even if the new one cannot come: its approval may have been answered in LangGraph.
        self._runtime.delete(source.name)
        return True

    def _write(self, source: SourceThread, plan: ThreadPlan) -> None:
        writer = self._writer(plan.nodes)
        state = {name: Overwrite(value) for name, value in plan.state.items()}
        metadata = {**source.metadata, VERSION_KEY: source.version}
        if plan.form in ("finished", "cancelled"):
            writer.accept(state, thread=source.name, metadata=metadata)
            if plan.form == "cancelled":
                writer.cancel(source.name)
        elif plan.form == "paused":
            writer.run(state, thread=source.name, metadata=metadata, steps=0)
        else:
            try:
                _check_approvals(writer.run(state, thread=source.name, metadata=metadata, deps=self._deps), plan)
            except (CannotImport, NodeError):
                writer.delete(source.name)
                raise

    def _writer(self, nodes: tuple[str, ...]) -> Runtime:
        """A Runtime on the same store whose turns start at these nodes, and stop before any model or tool."""
        if nodes not in self._writers:
            graph = self._runtime.graph
            usual_start = dict.fromkeys(edge.target for edge in graph.edges_from(START))
            for target in usual_start:
                graph.remove_edge(START, target)
            if nodes == (END,):
                graph.requirements.clear()  # Nothing is going to run.
            labels = [IMPORT_LABEL, *(f"{IMPORT_LABEL} to {node}" for node in nodes[1:])]
            # The usual edges are never taken. They stay so that every node can be reached.
            targets = {target: target for target in usual_start} | dict(zip(labels, nodes, strict=True))
            graph.add_conditional_edges(START, lambda state: labels, targets)
            stops = [name for name, node in graph.nodes.items() if node.kind in NEVER_RUN]
            self._writers[nodes] = self._runtime.replace(graph=graph, pause_before=stops, pause_after=())
        return self._writers[nodes]


def _read(checkpointer: Checkpointer, name: str) -> SourceThread:
    try:
        return checkpointer.read(name)
    except CannotImport:
        raise
    except Exception as error:
        # Reading runs the application's reducers and loads its classes, so anything may be raised.
        raise CannotImport(f"LangGraph cannot read it. {describe_error(error)}") from error


def _check_approvals(run: Run, plan: ThreadPlan) -> None:
    calls = [pause.value for pause in run.pauses if pause.kind == "approval"]
    asked = Counter(call.name for call in calls if isinstance(call, ToolCall))
    for name in plan.to_approve - asked:
        refusals = [
            each.closing.text for each in run.state["calls"].values() if each.call.name == name and each.closing
        ]
        if refusals:
            raise CannotImport(f"Its call to {name!r} waits for a person, but the new graph refuses it: {refusals[0]}")
        raise CannotImport(
            f"Its call to {name!r} waits for a person, but the new graph does not ask about it. "
            f"Add approve=[{name!r}] to tool_loop, and import again."
        )


def _copy_memory(store: "BaseStore", runtime: Runtime, report: ImportReport) -> None:
    """Add the items of a LangGraph store to the memory. A key that the memory has already keeps its value."""
    offset = 0
    while items := store.search((), limit=PAGE, offset=offset, refresh_ttl=False):
        offset += len(items)
        for item in items:
            try:
                if runtime.memory.get(item.namespace, item.key) is None:
                    runtime.memory.put(item.namespace, item.key, item.value)
                    report.memories += 1
            except StateError as error:
                report.skipped_memories["/".join((*item.namespace, item.key))] = str(error)
