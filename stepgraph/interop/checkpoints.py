"""Reading how the threads of a LangGraph checkpointer stand. Nothing here writes to it, or runs a node.

Values come from the compiled graph's `get_state`, because raw checkpoints lack those of a delta channel.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

from stepgraph.errors import GraphError, StepgraphError
from stepgraph.models.messages import Json, ToolCall

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.base import CheckpointTuple
    from langgraph.pregel import Pregel
    from langgraph.types import PregelTask

Compiled: TypeAlias = "Pregel[Any, Any, Any, Any]"

# The names under which LangGraph stores a task's question, a person's answer, and the node that is due.
INTERRUPT, RESUME, DUE_NODE = "__interrupt__", "__resume__", "branch:to:"
SENT_TASK = "__pregel_push"

INSIDE_A_SUB_AGENT = "Its pending approval is inside a sub-agent. Answer it in LangGraph, and import again."
OWN_METADATA = ("source", "step", "parents", "writes", "thread_id", "run_id")
OWN_METADATA_PREFIXES = ("ls_", "lc_", "langgraph_", "checkpoint_", "counters_")


class CannotImport(StepgraphError):
    """One thread cannot come over. The message says why, and the import goes on with the next thread."""


@dataclass(frozen=True)
class SourceThread:
    """A LangGraph thread at its latest checkpoint.

    Attributes:
        name: Its `thread_id`.
        version: Text that changes whenever LangGraph moves the thread, even within one step.
        values: Its state, with the results of the open step's finished tasks.
        unread_fields: Stored fields that the compiled graph does not declare, and that `values` therefore lacks.
        metadata: The application's own pairs from the checkpoint's metadata.
        tasks: The tasks of the open step that have not finished. A finished thread has none.
        step_has_results: Whether other tasks of the open step have finished.
        was_answered: Whether an unfinished task was given an answer, and so may have gone on past its interrupt.
        at_breakpoint: Whether every unfinished task waits at an `interrupt_before`.
    """

    name: str
    version: str
    values: Mapping[str, object]
    unread_fields: list[str]
    metadata: Mapping[str, object]
    tasks: "tuple[PregelTask, ...]"
    step_has_results: bool
    was_answered: bool
    at_breakpoint: bool

    @property
    def waits_for_a_person(self) -> bool:
        """Whether each unfinished task stopped on purpose, rather than by a failure or a crash."""
        if self.was_answered or any(task.error for task in self.tasks):
            return False
        return self.at_breakpoint or all(task.interrupts for task in self.tasks)

    @property
    def has_sent_tasks(self) -> bool:
        """Whether a `Send` made one of the unfinished tasks."""
        return any(task.path[0] == SENT_TASK for task in self.tasks)

    def calls_to_approve(self, open_calls: Sequence[ToolCall]) -> list[str]:
        """The tool of each open call that a person was asked about. Raises CannotImport if a sub-agent is asking."""
        questions = [_approval_requests(task, each.value) for task in self.tasks for each in task.interrupts]
        if not questions or None in questions:
            # A breakpoint or the application's own question does not say which call it is about, so it covers them all.
            return [call.name for call in open_calls]
        own_calls = [(call.name, call.arguments) for call in open_calls]
        requests = list(chain.from_iterable(filter(None, questions)))
        if any((request["name"], request["args"]) not in own_calls for request in requests):
            raise CannotImport(INSIDE_A_SUB_AGENT)
        return [request["name"] for request in requests]


def _approval_requests(task: "PregelTask", question: object) -> list[Json] | None:
    """The calls in a question of `HumanInTheLoopMiddleware`, in either of its modes. None for any other question."""
    match question:
        case {"action_requests": list(requests), "review_configs": _}:
            # The middleware asks this before any tool starts, so from a tool's task it is another agent's.
            if task.path[0] == SENT_TASK:
                raise CannotImport(INSIDE_A_SUB_AGENT)
            return requests
        case {"type": "tool_approval"}:
            return [question]
    return None


class Checkpointer:
    """The checkpointer of a compiled graph.

    Raises:
        GraphError: `compiled` is no compiled LangGraph graph, or has no checkpointer.
    """

    def __init__(self, compiled: Compiled) -> None:
        from langgraph.checkpoint.base import BaseCheckpointSaver
        from langgraph.pregel import Pregel

        if not isinstance(compiled, Pregel):
            raise GraphError(
                "The import reads a compiled LangGraph graph, such as create_agent(..., checkpointer=saver) or "
                f"builder.compile(checkpointer=saver); got {type(compiled).__name__}."
            )
        if not isinstance(compiled.checkpointer, BaseCheckpointSaver):
            raise GraphError("This LangGraph graph has no threads to import. Compile it with its checkpointer=.")
        self._compiled = compiled
        self._saver: BaseCheckpointSaver[str] = compiled.checkpointer

    def thread_names(self) -> list[str]:
        """Every thread's id, the least recently changed first."""
        latest: dict[str, str] = {}
        for saved in self._saver.list(None):
            name = str(saved.config["configurable"]["thread_id"])
            latest[name] = max(latest.get(name, ""), saved.checkpoint["id"])
        return sorted(latest, key=latest.__getitem__)

    def read(self, name: str) -> SourceThread:
        """Read one thread. Raises CannotImport if it is missing, or if another graph wrote it."""
        config: RunnableConfig = {"configurable": {"thread_id": name}}
        saved = self._saver.get_tuple(config)
        if saved is None:
            raise CannotImport("The checkpointer has no such thread.")
        snapshot = self._compiled.get_state(config)
        self._check_it_is_this_graphs(saved, [task.id for task in snapshot.tasks])
        if not isinstance(snapshot.values, Mapping):
            raise CannotImport(f"Its state is a {type(snapshot.values).__name__}, which has no fields.")
        finished, unfinished = _split_tasks(snapshot.tasks)
        writes = saved.pending_writes or []
        return SourceThread(
            name=name,
            version=f"{saved.checkpoint['id']}+{len(writes)}",
            values=snapshot.values,
            unread_fields=self._unread_fields(saved),
            metadata=_application_metadata(snapshot.metadata or {}),
            tasks=unfinished,
            step_has_results=bool(finished),
            was_answered=any(channel == RESUME and task not in finished for task, channel, _ in writes),
            at_breakpoint=self._at_breakpoint(unfinished),
        )

    def _at_breakpoint(self, tasks: "Iterable[PregelTask]") -> bool:
        breakpoints = self._compiled.interrupt_before_nodes
        return breakpoints == "*" or all(task.name in breakpoints for task in tasks)

    def _unread_fields(self, saved: "CheckpointTuple") -> list[str]:
        # The channels with a colon are LangGraph's own, for edges and joins.
        stored = saved.checkpoint["channel_values"]
        return [channel for channel in stored if channel not in self._compiled.channels and ":" not in channel]

    def _check_it_is_this_graphs(self, saved: "CheckpointTuple", task_ids: Iterable[str]) -> None:
        """LangGraph ignores a node that the graph lacks, so a thread that waits there would pass for a finished one."""
        for channel in saved.checkpoint["channel_values"]:
            if channel.startswith(DUE_NODE) and channel not in self._compiled.channels:
                raise CannotImport(
                    f"It waits at the node {channel.removeprefix(DUE_NODE)!r}, which this LangGraph graph lacks. "
                    "Import it with the graph that wrote it, middleware included."
                )
        asking = {task for task, channel, _ in saved.pending_writes or () if channel == INTERRUPT}
        if not asking.issubset(task_ids):
            raise CannotImport(
                "It waits in a task that this LangGraph graph lacks. Import it with the graph that wrote it."
            )


def _split_tasks(tasks: "tuple[PregelTask, ...]") -> "tuple[set[str], tuple[PregelTask, ...]]":
    """The ids of the open step's finished tasks, and its other tasks."""
    finished = {task.id for task in tasks if task.result is not None and not task.error}
    unfinished = tuple(task for task in tasks if task.id not in finished)
    if finished and not unfinished:
        raise CannotImport("It stopped between two steps. Resume it in LangGraph, and import again.")
    return finished, unfinished


def _application_metadata(metadata: Mapping[str, object]) -> dict[str, object]:
    return {
        key: value
        for key, value in metadata.items()
        if key not in OWN_METADATA and not key.startswith(OWN_METADATA_PREFIXES)
    }
