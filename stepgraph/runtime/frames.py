"""A run in progress. A `Frame` joins the state of one graph to its code, and a `Task` does so for one task.

What must outlast a crash is in their `state`, which only the fold changes. They add what lasts only for this call.
"""

from collections import deque
from collections.abc import Iterator, Sequence

from msgspec import Struct

from stepgraph.data.copying import detach, thaw
from stepgraph.data.kinds import Value
from stepgraph.errors import GraphError
from stepgraph.graphs.compiled import CompiledGraph, CompiledNode
from stepgraph.graphs.control import Command
from stepgraph.graphs.node import Action
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import Record, TaskResult
from stepgraph.journal.state import GraphState, address_of
from stepgraph.journal.tasks import IN_CHILD, TaskState
from stepgraph.runtime.session import Session
from stepgraph.state.copies import Copies
from stepgraph.state.schema import Values


class Frame:
    def __init__(self, session: Session, graph: CompiledGraph, state: GraphState, parent: "Task | None" = None) -> None:
        self.session = session
        self.graph = graph
        self.state = state
        self.parent = parent
        self.router = session.config.router(graph)
        self.copies = Copies(graph.schema)
        self.scratch: dict[object, Value] = {}
        self.tasks: Sequence[Task] = ()
        self.values: Values = {}
        """The state as those tasks' step found it."""
        self.unfinished = 0
        """How many of its tasks have no result yet."""
        self.is_dropped = False
        """Whether it is inside a child graph that has failed, and that its parent leaves by an error edge."""
        self.backlog: dict[str, deque[Task]] = {}
        """The tasks that wait because of their node's `concurrency`."""

    @classmethod
    def root_of(cls, session: Session) -> "Frame":
        return cls(session, session.config.version.graph, session.state.root)

    def view(self) -> Value:
        """The state as user code gets it."""
        return self.copies.view(self.state.values.get())

    def make_tasks(self) -> list["Task"]:
        """Make a Task for each task of the open step."""
        graph = self.state
        self.values = values = graph.values.get()
        self.tasks = tasks = []
        for state in graph.current_step().tasks:
            node = self.graph.nodes[state.node]
            tasks.append(Task(self, node, state, values, graph.step, node.action))
        return tasks

    def load_tasks(self) -> Sequence["Task"]:
        """`make_tasks` for a step that has begun: each gets its stored result, or the frame of its child graph."""
        tasks = self.make_tasks()
        for task in tasks:
            if task.state.finished:
                task.result = task.state.finished.result
            if task.state.status is IN_CHILD:
                task.load_child()
        return tasks

    def load_all(self) -> Iterator["Frame"]:
        """Load the tasks of this frame and of the child graphs below it, and give each frame."""
        self.load_tasks()
        yield self
        for task in self.tasks:
            if task.child:
                yield from task.child.load_all()

    def walk(self) -> Iterator["Frame"]:
        """This frame, and the loaded frames below it that have not been left."""
        yield self
        for task in self.tasks:
            if task.child and task.result is None:
                yield from task.child.walk()


class Task(Struct, eq=False):
    frame: Frame
    node: CompiledNode
    state: TaskState
    values: Values
    """The state as its step found it."""
    step: int
    action: Action
    results_seen: int | None = None
    """How many results of earlier tasks are in `values`, if its node sees those."""
    result: TaskResult | None = None
    attempts: int = 0
    """How many tries have ended. A report from an earlier try is known by this number, and ignored."""
    late_starts: int = 0
    """How many of those tries did not begin, because their commit was too long ago."""
    begin_by: float = 0.0
    is_running: bool = False
    began: float = 0.0
    ended: float = 0.0
    child: Frame | None = None
    views: tuple[object, ...] = ()
    """The state objects that its code was handed."""
    remarks: tuple[Record, ...] = ()
    """What its code has recorded through its Context. The engine writes them when the try ends."""
    took: tuple[str, ...] = ()
    """The keys of the steering input that this try has taken."""

    @property
    def address(self) -> str:
        return address_of(self.frame.state.scope, self.step, self.state.index)

    def item(self) -> Value:
        """A copy of its item or payload, or None."""
        return thaw(self.state.item.value) if self.state.item else None

    def view(self) -> Value:
        view = self.frame.copies.view(self.values)
        self.views += (view,)
        return view

    def subject(self) -> Value:
        """What its node gets: its item, or else the state."""
        item = self.state.item
        return self.view() if item is None else thaw(item.value)

    def load_child(self) -> Frame:
        """Make the frame of the child graph that the fold says it is in."""
        state = self.frame.state.current_step().children[self.state.index]
        assert state.entered
        self.child = Frame(self.frame.session, self.node.graphs[state.entered.graph], state, self)
        return self.child

    def result_of(self, returned: object) -> TaskResult:
        """What a node's return value means. Raises StateError or GraphError if it is no result."""
        if type(returned) is dict and not self.node.needs_goto:
            if self.views or not self.action.only_reads:
                returned = self.frame.copies.update_of(returned, self.values, self.views, self.node.name)
            return TaskResult(Payload(returned), None, None, self.took)
        if isinstance(returned, TaskResult):
            # A replay gives results as they were recorded.
            return returned
        goto, is_command = None, type(returned) is Command
        if isinstance(returned, Command):
            goto = returned.goto
            returned = returned.update
        if goto is not None or self.node.needs_goto:
            self.check_goto(goto)
        update = self.frame.copies.update_of(returned, self.values, self.views, self.node.name, is_command)
        return TaskResult(Payload(update), None if goto is None else Payload(detach(goto)), None, self.took)

    def check_goto(self, goto: object) -> None:
        if goto is None or not self.node.follow("goto", goto):
            raise GraphError(
                f"The run is stuck: node {self.node.name!r} chose no way on. It returns Command(goto=...) with "
                "at least one target, which may be END."
            )

    def write_remarks(self) -> None:
        remarks, self.remarks = self.remarks, ()
        for record in remarks:
            self.frame.session.record(record)
