"""The records of a thread. A thread is nothing but these, in the order in which they were written.

A *checkpoint record* changes the state of one graph, and ends or begins a step. A *task record* says what became of
one task of the step that is open. The rest concern the thread as a whole. `fold.py` says what each record does.

`scope` names a record's graph: "" for the root, or one visit to a child graph. Times are Unix seconds.
"""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from stepgraph.graphs.control import PauseKind
from stepgraph.journal.outcomes import Failure
from stepgraph.journal.payload import Payload
from stepgraph.state.changes import Changes
from stepgraph.state.schema import Update

CheckpointKind = Literal["turn", "enter", "step", "update", "cancel", "fork", "migrate", "undo"]


class Part(Struct, frozen=True, omit_defaults=True):
    """The base of the structures that records are made of."""


class Sent(Part, frozen=True):
    """A node that is due with the payload of a `Send`."""

    node: str
    payload: Payload[object]


Due = str | Sent


def node_of(due: Due) -> str:
    return due if isinstance(due, str) else due.node


def node_names(entries: tuple[Due, ...]) -> list[str]:
    """The nodes of these entries, each once."""
    return list(dict.fromkeys(map(node_of, entries)))


class NextTasks(Part, frozen=True, dict=True, array_like=True):
    """What a graph does next. It has ended if nothing is `ready`. Every step has one, so it is stored without keys."""

    ready: tuple[Due, ...] = ()
    waiting: tuple[Due, ...] = ()
    """Joins that wait for a branch which can still reach them."""
    routes: dict[str, list[str]] = {}
    """The labels that each node's router or `goto` chose on the way here."""
    errors: dict[str, Failure] = {}
    """The failure that each error handler among these nodes is to get."""

    @cached_property
    def nodes(self) -> list[str]:
        """The nodes that are ready, each once."""
        return node_names(self.ready)


NOTHING_NEXT = NextTasks()


class TaskResult(Part, frozen=True, gc=False):
    """How a task ended. With a `failure` it leaves by its node's error edge."""

    update: Payload[Update]
    goto: Payload[object] | None = None
    failure: Failure | None = None
    took: tuple[str, ...] = ()
    """The keys of the inbox entries that the update contains."""


class EarlierRun(Part, frozen=True):
    """An unrepeatable task that has already run, in the thread `source` or before a restart of this one."""

    where: tuple[str, ...]
    node: str
    identity: str | None
    """A digest of what the task did. None matches every task of the node."""
    source: str | None = None
    result: Payload[object] | None = None


class UndoWork(Part, frozen=True):
    """A finished task that is to be undone."""

    address: str
    where: tuple[str, ...]
    node: str


# A record is never part of a cycle, and a thread keeps very many, so the garbage collector is spared them.
class Record(Struct, frozen=True, omit_defaults=True, kw_only=True, tag_field="type", gc=False):
    scope: str = ""


# Checkpoint records


class CheckpointRecord(Record, frozen=True):
    id: int
    at: float
    changes: Payload[Changes]


class TurnStarted(CheckpointRecord, frozen=True, tag="turn"):
    """A caller's input. `request` is its inbox key, by which a repeated request is known."""

    next: NextTasks
    request: str | None = None
    by: str | None = None


class ChildEntered(CheckpointRecord, frozen=True, tag="enter"):
    """A task of the graph `scope` began a child graph. The child starts from the fields `inherit` and `changes`."""

    next: NextTasks
    task: int
    graph: str = ""
    share: bool = False
    inherit: tuple[str, ...] = ()


class StepFinished(CheckpointRecord, frozen=True, tag="step"):
    """All tasks of the open step have ended, and `changes` are their merged results."""

    next: NextTasks
    times: tuple[int, ...] = ()
    """If there were several tasks: for each, how many microseconds before `at` it began and ended."""
    failed: tuple[int, ...] = ()
    """The tasks that left by an error edge."""
    took: tuple[str, ...] = ()
    wrote: Payload[dict[str, list[object]]] | None = None
    """In a child: the shared fields that it wrote, with the updates that its parent's reducers will need."""


class StateUpdated(CheckpointRecord, frozen=True, tag="update"):
    """A caller changed the state. The open step stays as it is."""


class TurnCancelled(CheckpointRecord, frozen=True, tag="cancel"):
    """The turn ended early. `changes` keep what had finished."""

    took: tuple[str, ...] = ()


class UndoStarted(CheckpointRecord, frozen=True, tag="undo"):
    """The turn is cancelled, and its finished `work` is undone in this order."""

    next: NextTasks
    work: tuple[UndoWork, ...] = ()
    took: tuple[str, ...] = ()


class Forked(CheckpointRecord, frozen=True, tag="fork"):
    """The records before this one were copied from the thread `source`, up to its checkpoint `source_checkpoint`."""

    next: NextTasks
    uid: str
    source: str
    source_checkpoint: int


class Rewound(CheckpointRecord, frozen=True, tag="rewind"):
    """A fork went back to ask for an approval again."""

    next: NextTasks


class Migrated(CheckpointRecord, frozen=True, tag="migrate"):
    """One graph of the thread moved to another version. `nodes` and `fields` map old names to new ones."""

    next: NextTasks
    nodes: dict[str, str] = {}
    fields: dict[str, str] = {}
    restart: bool = False


# Task records


class TaskRecord(Record, frozen=True):
    task: int
    """The task's place among those of the open step."""


class TaskStarted(TaskRecord, frozen=True, tag="start"):
    """A task that must not be repeated may have begun."""


class TaskReset(TaskRecord, frozen=True, tag="reset"):
    """The task is to run afresh: it never began, or it is safe to run again, or somebody said so."""


class TaskFailed(TaskRecord, frozen=True, tag="error"):
    """The task's last try raised, so it is not in doubt. It is `handled` if its node made a result of the error."""

    at: float
    error: str
    traceback: str = ""
    handled: bool = False


class TaskFinished(TaskRecord, frozen=True, tag="result"):
    """The task ended while its step was still open."""

    result: TaskResult
    began: float | None = None
    ended: float | None = None


class TaskGivenUp(TaskRecord, frozen=True, tag="give_up"):
    """Nobody knows whether the task had its effect, and the run is to treat it as failed."""


class TaskDoubted(TaskRecord, frozen=True, tag="doubt"):
    """An unrepeatable task has lost its result, so it is in doubt again."""


class TaskInterrupted(TaskRecord, frozen=True, tag="interrupt"):
    """The task was cut off while it streamed. `update` is what a cancel keeps of it."""

    update: Payload[Update]


class PauseOpened(TaskRecord, frozen=True, tag="pause"):
    """The task waits. The answer is written to the field `into`, under `key` if there is one."""

    id: str
    at: float
    kind: PauseKind
    value: Payload[object]
    deadline: float | None = None
    into: str | None = None
    key: Payload[object] | None = None
    default: Payload[object] | None = None
    details: Payload[dict[str, object]] | None = None
    memo: Payload[object] | None = None
    earlier_run: int | None = None
    """The place among the thread's earlier runs of the one that this pause asks about."""


class AnswerRecord(TaskRecord, frozen=True):
    id: str
    at: float
    answer: Payload[object] | None = None
    """None if the answer is of a type that cannot be stored. The run needs only what the node made of it."""
    by: str | None = None
    roles: tuple[str, ...] = ()
    took: str | None = None
    """The inbox key of the signal that was the answer."""


class AnswerStored(AnswerRecord, frozen=True, tag="part_answer"):
    """An answer counted, and the pause stays open for more."""

    details: Payload[dict[str, object]] | None = None


class PauseAnswered(AnswerRecord, frozen=True, tag="answer"):
    """The pause is closed. With a `continuation` the task runs again and gets that; else its result follows."""

    continuation: Payload[object] | None = None


class UsageRecorded(TaskRecord, frozen=True, tag="usage"):
    """The task called a model. `tokens` are the fields of a `Usage`, and `cost` is None if its price is unknown."""

    tokens: tuple[int, ...]
    cost: float | None = None


class NoteAdded(TaskRecord, frozen=True, tag="note"):
    """A remark of the task's, for whoever reads the history."""

    name: str
    value: Payload[object]


# Records of a graph or of the whole thread


class GraphChosen(Record, frozen=True, tag="graph"):
    """The version of the graph that writes the records from here on. The first one also names the thread's `uid`."""

    digest: str
    migrations: tuple[str, ...] = ()
    uid: str | None = None


class NodesRenamed(Record, frozen=True, tag="rename"):
    """The graph at `where` has new names for these nodes, so work that they have done goes by those from here on."""

    where: tuple[str, ...]
    nodes: dict[str, str]

    def path_of(self, where: tuple[str, ...], node: str) -> tuple[tuple[str, ...], str]:
        """Today's names for a node and the child graphs around it."""
        path, depth = [*where, node], len(self.where)
        if where[:depth] == self.where:
            path[depth] = self.nodes.get(path[depth], path[depth])
        return tuple(path[:-1]), path[-1]


class ItemsPlanned(Record, frozen=True, tag="items"):
    """For each node that is due, the items that its `each` gave, or None if it has no `each`."""

    items: Payload[list[list[object] | None]]


class BreakpointReached(Record, frozen=True, tag="break"):
    id: str
    at: float
    node: str
    when: str


class BreakpointPassed(Record, frozen=True, tag="pass"):
    at: float
    by: str | None = None


class RunFailed(Record, frozen=True, tag="fail"):
    """The run stopped with an error. `node` is "" if no one node is to blame."""

    at: float
    node: str
    error: str
    in_merge: bool = False
    """Whether results that were each sound could not be merged."""


class RunResumed(Record, frozen=True, tag="resume"):
    at: float
    by_worker: bool = False


class StreamOpened(Record, frozen=True, tag="stream"):
    """The call that writes the records from here on is streamed, so its tasks may have shown part of a result."""


class UndoRequested(Record, frozen=True, tag="want_undo"):
    """No task starts any more. The undo begins once no task is in doubt."""


class RequesterAdded(Record, frozen=True, tag="requester"):
    """Somebody has given the turn input after it began: they steered it, or changed its state."""

    by: str


class EarlierRunsFound(Record, frozen=True, tag="earlier"):
    runs: tuple[EarlierRun, ...]


class GrantChanged(Record, frozen=True, tag="grant"):
    """A grant was given, or taken back if `value` is None."""

    key: str
    at: float
    value: Payload[object] | None = None


class ValueAttached(Record, frozen=True, tag="attach"):
    """A value that is stored once. If `value` is None, the store keeps it for all threads, under the same key."""

    key: str
    value: Payload[object] | None = None


class EntryRefused(Record, frozen=True, tag="refuse"):
    """Queued input or a signal no longer fitted when its time came. It is kept here, and the thread goes on."""

    key: str
    at: float
    reason: str
    value: Payload[object]


class Snapshot(Record, frozen=True, tag="snapshot"):
    """Everything that the records before it add up to, for a thread between turns. It is in no history or export."""

    changes: Payload[Changes]
    checkpoint: int
    turn: int
    step: int
    path: tuple[str, ...]
    graph: GraphChosen
    cancelled: bool
    requests: dict[str, int]
    tokens: tuple[int, ...]
    cost: float | None
    started_by: str | None = None
    requesters: tuple[str, ...] = ()
    forked_from: tuple[str, int] | None = None
    earlier_runs: tuple[EarlierRun | None, ...] = ()
    grants: dict[str, Payload[object]] = {}
    attachments: dict[str, Payload[object] | None] = {}


AnyRecord = (
    TurnStarted
    | ChildEntered
    | StepFinished
    | StateUpdated
    | TurnCancelled
    | UndoStarted
    | Forked
    | Rewound
    | Migrated
    | TaskStarted
    | TaskReset
    | TaskFailed
    | TaskFinished
    | TaskGivenUp
    | TaskDoubted
    | TaskInterrupted
    | PauseOpened
    | AnswerStored
    | PauseAnswered
    | UsageRecorded
    | NoteAdded
    | GraphChosen
    | NodesRenamed
    | ItemsPlanned
    | BreakpointReached
    | BreakpointPassed
    | RunFailed
    | RunResumed
    | StreamOpened
    | UndoRequested
    | RequesterAdded
    | EarlierRunsFound
    | GrantChanged
    | ValueAttached
    | EntryRefused
    | Snapshot
)

CHECKPOINT_KINDS: dict[type[CheckpointRecord], CheckpointKind] = {
    TurnStarted: "turn",
    ChildEntered: "enter",
    StepFinished: "step",
    StateUpdated: "update",
    TurnCancelled: "cancel",
    UndoStarted: "undo",
    Forked: "fork",
    Rewound: "fork",
    Migrated: "migrate",
}
