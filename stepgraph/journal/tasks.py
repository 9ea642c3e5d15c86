"""A task of an open step: its status, and the records that change it.

    PENDING   --TaskStarted--> STARTED      only for a task that must not be repeated
    PENDING or STARTED   --TaskFinished-->  FINISHED
                         --PauseOpened-->   PAUSED    --PauseAnswered--> PENDING; its result follows, or it runs
                         --ChildEntered-->  IN_CHILD  --TaskFinished-->  FINISHED

A task that is found STARTED when a run resumes is *in doubt*: it may or may not have had its effect.
"""

from enum import StrEnum

from msgspec import Struct

from stepgraph.errors import StoreError
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import (
    AnswerStored,
    ChildEntered,
    PauseAnswered,
    PauseOpened,
    Record,
    TaskDoubted,
    TaskFailed,
    TaskFinished,
    TaskGivenUp,
    TaskReset,
    TaskStarted,
)
from stepgraph.state.schema import Update


class TaskStatus(StrEnum):
    PENDING = "pending"
    STARTED = "started"
    PAUSED = "paused"
    IN_CHILD = "in_child"
    GIVEN_UP = "given_up"
    FINISHED = "finished"


PENDING, STARTED, PAUSED, IN_CHILD, GIVEN_UP, FINISHED = TaskStatus

TRANSITIONS: dict[TaskStatus, dict[type[Record], TaskStatus]] = {
    PENDING: {
        TaskStarted: STARTED,
        TaskFinished: FINISHED,
        TaskFailed: PENDING,
        TaskReset: PENDING,
        TaskGivenUp: GIVEN_UP,
        PauseOpened: PAUSED,
        ChildEntered: IN_CHILD,
    },
    STARTED: {
        TaskStarted: STARTED,
        TaskFinished: FINISHED,
        TaskFailed: PENDING,
        TaskReset: PENDING,
        PauseOpened: PAUSED,
        ChildEntered: IN_CHILD,
    },
    PAUSED: {AnswerStored: PAUSED, PauseAnswered: PENDING},
    IN_CHILD: {TaskFinished: FINISHED, TaskReset: PENDING, PauseOpened: PAUSED, ChildEntered: IN_CHILD},
    GIVEN_UP: {TaskFinished: FINISHED, TaskDoubted: STARTED},
    FINISHED: {TaskReset: PENDING, TaskDoubted: STARTED},
}


class TaskState(Struct, eq=False, gc=False):
    """One run of a node in one step, as the records leave it."""

    index: int
    node: str
    item: Payload[object] | None = None
    """What the node gets in place of the state: an item of its `each`, or the payload of a `Send`."""
    is_sent: bool = False
    is_idle: bool = False
    """Whether it stands for a node whose `each` gave no items. It runs nothing, but the node's edges are followed."""
    status: TaskStatus = PENDING
    was_started: bool = False
    """Whether it may have had an effect that must not be repeated."""
    was_answered: bool = False
    may_run_again: bool = False
    """Whether somebody has seen that it ran before, and has answered for that."""
    pause: PauseOpened | None = None
    answers: tuple[AnswerStored, ...] = ()
    """The answers that its open pause has had so far."""
    continuation: Payload[object] | None = None
    finished: TaskFinished | None = None
    partial: Payload[Update] | None = None

    @property
    def waits_in_doubt(self) -> bool:
        """Whether it may have had its effect, and a pause asks what became of it."""
        return self.was_started and self.pause is not None and self.pause.kind == "in_doubt"

    def move(self, record: Record) -> None:
        """Take the status that this record leads to. Raises StoreError if the table has no such transition."""
        status = TRANSITIONS[self.status].get(type(record))
        if status is None:
            raise StoreError(
                f"The store is damaged: a task of {self.node!r} is {self.status.value}, "
                f"and cannot take the record {type(record).__name__}."
            )
        self.status = status
