"""Upgrading threads of format version 1. Nothing but this module and `upgrade_changes` knows that format's records.

Values have the same JSON form in both versions, so they are passed on as they are, and no user's class is needed.
"""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from typing import NamedTuple

import msgspec

from stepgraph.errors import StoreError
from stepgraph.journal import records
from stepgraph.journal.codec import Codec, Json
from stepgraph.journal.entries import JsonFormat, SeenBytes
from stepgraph.journal.fold import apply
from stepgraph.journal.inbox import QueuedInput, input_key
from stepgraph.journal.outcomes import Failure
from stepgraph.journal.payload import StoredPayload
from stepgraph.journal.records import Due, NextTasks, Record, Sent, TaskResult
from stepgraph.journal.state import GraphState, ThreadState
from stepgraph.journal.tasks import FINISHED, IN_CHILD, PAUSED, PENDING, STARTED, TaskState
from stepgraph.journal.titles import title_of
from stepgraph.journal.upgrade_changes import upgraded_effect
from stepgraph.usage import Usage

OldRecord = dict[str, Json]
Stored = StoredPayload[Json]

_codec = Codec()
_format = JsonFormat(_codec)


class UpgradedThread(NamedTuple):
    """A thread's new entries, and the parts of its head that change."""

    entries: list[bytes]
    pauses: bytes | None
    paused_since: float | None
    due: float | None
    title: bytes | None


def upgraded_thread(entries: Sequence[bytes], pauses: bytes | None) -> UpgradedThread:
    """Upgrade all of a thread's entries, one for one. Raises StoreError if they are damaged."""
    upgrade, seen = Upgrade(), SeenBytes()
    try:
        old = [msgspec.json.decode(entry) for entry in entries]
    except msgspec.DecodeError as error:
        raise StoreError(f"The store is damaged: an entry is not JSON ({error}).") from None
    new = [_format.join(list(map(_format.pack, upgrade.records(entry))), seen) for entry in old]
    return UpgradedThread(new, *upgrade.head_fields(pauses))


def upgraded_submission(key: str, value: bytes) -> tuple[str, bytes, float]:
    """The inbox key, the inbox entry and the due time of an input that version 1's workers kept beside its thread."""
    due, request_id, metadata, update = msgspec.json.decode(value)["v"]
    entry = QueuedInput(time.time(), _stored(update), not_before=due, metadata=_stored(metadata) if metadata else None)
    return input_key(request_id), _format.pack_inbox_entry(entry), due


def thread_for_submission(thread: str, value: bytes) -> tuple[dict[str, object], list[bytes]]:
    """The head's fields and the entries of a thread that had only a delayed first input, and so did not yet exist."""
    due, _, metadata, _ = msgspec.json.decode(value)["v"]
    now = time.time()
    head = {"thread": thread, "status": "running", "created": now, "updated": now, "metadata": metadata, "graph": ""}
    first = records.GraphChosen("", uid=os.urandom(8).hex())
    return head | {"error": None, "pauses": None, "due": due}, [_format.join([_format.pack(first)], SeenBytes())]


def _stored(data: Json) -> Stored:
    return StoredPayload(data, _codec.decode)


def _optional(data: Json) -> Stored | None:
    return None if data is None else _stored(data)


def _changes(old: OldRecord) -> Stored:
    changes = {name: upgraded_effect(effect) for name, effect in old["changes"].items()}
    return StoredPayload(changes, _format.changes_from_json)


def _due(entries: Iterable[Json]) -> tuple[Due, ...]:
    return tuple(each if isinstance(each, str) else Sent(each["node"], _stored(each["payload"])) for each in entries)


def _next(old: OldRecord) -> NextTasks:
    errors: dict[str, Failure] = _codec.decode(old.get("errors", {}))
    handlers = {node: failure for node, failure in errors.items() if node is not None}
    return NextTasks(_due(old["next"]), _due(old.get("wait", ())), old.get("routes", {}), handlers)


def _wrote(old: OldRecord) -> Stored:
    """In version 1, None stood for an overwritten field, [] for one not written, and nothing for a plain append."""
    kept, wrote = old.get("wrote", {}), {}
    for name, (op, part) in old["changes"].items():
        if name not in kept:
            wrote[name] = [part] if op == "append" else []
        elif kept[name] is None:
            wrote[name] = [{"$": ".Overwrite", "value": None}]
        elif kept[name]:
            wrote[name] = kept[name]
    return _stored(wrote)


class Upgrade:
    """Upgrades one thread's records in order. It folds the new ones as it goes, to know each task's status."""

    def __init__(self) -> None:
        self._thread = ThreadState()
        self._title = ""

    def records(self, old_records: Iterable[OldRecord]) -> list[Record]:
        """The new records for these old ones. Raises StoreError if they are damaged."""
        new = []
        try:
            for old in old_records:
                graph = self._thread.graphs[old.get("in", "")]
                for record in getattr(self, f"_{old['type']}")(old, graph):
                    scoped = record if isinstance(record, records.GraphChosen) else _in_scope(record, graph)
                    apply(self._thread, scoped)
                    new.append(scoped)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise StoreError(f"The store is damaged: a record is not whole ({error!r}).") from error
        return new

    def head_fields(self, pauses: bytes | None) -> tuple[bytes | None, float | None, float | None, bytes | None]:
        """The head's `pauses`, `paused_since`, `due` and `title`, after all records."""
        title = _codec.dumps(self._title, "title") if self._title else None
        if pauses is None:
            return None, None, None, title
        listed = msgspec.json.decode(pauses)
        tasks = {task.pause.id: task for _, task in self._thread.root.open_tasks() if task.pause}
        for pause in listed:
            task = tasks.get(pause["id"])
            opened = task.pause if task else None
            pause["into"], pause["keyed"] = opened.into if opened else None, bool(opened and opened.key)
            pause["details"], pause["item"] = {}, _plain_item(task)
        deadlines = [pause["deadline"] for pause in listed if pause["deadline"] is not None]
        oldest = min((pause["created"] for pause in listed), default=None)
        return msgspec.json.encode(listed), oldest, min(deadlines, default=None), title

    # One method for each type of record, under that type's name

    def _turn(self, old: OldRecord, root: GraphState) -> Iterator[Record]:
        chosen = self._thread.graph
        if "uid" in old or old["graph"] != chosen.digest:
            yield records.GraphChosen(old["graph"], tuple(old.get("migrations", chosen.migrations)), old.get("uid"))
        request = input_key(old["request"]) if "request" in old else None
        yield records.TurnStarted(old["id"], old["at"], _changes(old), _next(old), request)
        if old["id"] == 0:
            self._title = title_of(root.values.get().values())

    def _step(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        step = graph.current_step()
        if not step.children:
            yield from _usage_in(old)
        failed = tuple(task.index for task in step.tasks if _took_error_edge(task, old, step.tasks))
        ended = old.get("ended", {})
        offsets = [int((old["at"] - ended.get(task.node, old["at"])) * 1e6) for task in step.tasks]
        times = tuple(moment for offset in offsets for moment in (-1, offset)) if ended else ()
        wrote = _wrote(old) if graph.entered and graph.entered.share else None
        yield records.StepFinished(old["id"], old["at"], _changes(old), _next(old), times, failed, wrote=wrote)

    def _enter(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        yield from _make_pending(graph, old["task"])
        yield records.ChildEntered(
            old["id"], old["at"], _changes(old), _next(old), old["task"], old["graph"], old["share"], (*old["inherit"],)
        )

    def _update(self, old: OldRecord, root: GraphState) -> Iterator[Record]:
        yield records.StateUpdated(old["id"], old["at"], _changes(old))

    def _cancel(self, old: OldRecord, root: GraphState) -> Iterator[Record]:
        yield records.TurnCancelled(old["id"], old["at"], _changes(old))

    def _fork(self, old: OldRecord, root: GraphState) -> Iterator[Record]:
        if "uid" in old:
            yield records.Forked(old["id"], old["at"], _changes(old), _next(old), old["uid"], *old["from"])
        else:
            yield records.Rewound(old["id"], old["at"], _changes(old), _next(old))

    def _migrate(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        if "graph" in old:
            yield records.GraphChosen(old["graph"], tuple(old["migrations"]))
        if old["nodes"]:
            yield records.NodesRenamed(graph.where, old["nodes"])
        restart = bool(old.get("restart"))
        yield records.Migrated(old["id"], old["at"], _changes(old), _next(old), old["nodes"], old["fields"], restart)

    def _tasks(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        yield records.ItemsPlanned(_stored(old["items"]))

    def _start(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        for index in old["tasks"]:
            yield from _make_pending(graph, index)
            yield records.TaskStarted(index)

    def _abort(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        for index in old["tasks"]:
            if graph.current_step().tasks[index].status is STARTED:
                yield records.TaskReset(index)

    def _result(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        if graph.current_step().tasks[old["task"]].status is FINISHED:
            yield from _discard(graph, old["task"])
        result = TaskResult(_stored(old["update"]), _optional(old.get("goto")), _codec.decode(old.get("errors")))
        yield records.TaskFinished(old["task"], result)

    def _pause(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        pause = old["pause"]
        if "task" not in old:
            yield records.BreakpointReached(pause["id"], pause["created"], pause["node"], pause["value"])
            return
        if graph.current_step().tasks[old["task"]].status is FINISHED:
            yield from _discard(graph, old["task"])
        key, default = old["ask"]["v"] if "ask" in old else (None, None)
        yield records.PauseOpened(
            task=old["task"],
            id=pause["id"],
            at=pause["created"],
            kind=pause["kind"],
            value=_stored(pause["value"]),
            deadline=pause["deadline"],
            into=old.get("into"),
            key=_optional(key),
            default=_optional(default),
        )

    def _answer(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        by = old["by"] if isinstance(old["by"], str) else None
        if "task" not in old:
            yield records.BreakpointPassed(old["at"], by)
            return
        answer = _stored(old["answer"]) if "answer" in old else None
        yield records.PauseAnswered(old["task"], old["id"], old["at"], answer, by)
        if "update" in old:
            yield from self._result(old, graph)
        else:
            yield records.TaskReset(old["task"])

    def _fail(self, old: OldRecord, graph: GraphState) -> Iterator[Record]:
        for index in old["tasks"]:
            yield from _discard(graph, index)
        yield records.RunFailed(old["at"], old["node"], old["error"])

    def _resume(self, old: OldRecord, root: GraphState) -> Iterator[Record]:
        yield records.RunResumed(old["at"])


def _in_scope(record: Record, graph: GraphState) -> Record:
    return msgspec.structs.replace(record, scope=graph.scope) if graph.scope else record


def _plain_item(task: TaskState | None) -> Json:
    """An item of a user's class cannot be written again without that class. The pause shows it after a resume."""
    item = task.item.value if task and task.item else None
    return _codec.encode(item) if isinstance(item, str | int) else None


def _discard(graph: GraphState, index: int) -> Iterator[Record]:
    """Version 1 dropped this task's result. It kept a child graph that had had effects."""
    step = graph.current_step()
    task, child = step.tasks[index], step.children.get(index)
    if task.status is FINISHED and task.was_started:
        yield records.TaskDoubted(index)
    elif task.status is FINISHED or (task.status is IN_CHILD and not (child and child.has_effects)):
        yield records.TaskReset(index)


def _make_pending(graph: GraphState, index: int) -> Iterator[Record]:
    """Version 1 left no record when it dropped a result whose way out a deploy had removed."""
    status = graph.current_step().tasks[index].status
    if status not in (PENDING, STARTED, PAUSED):
        yield records.TaskReset(index)


def _took_error_edge(task: TaskState, old: OldRecord, tasks: Sequence[TaskState]) -> bool:
    """Version 1 named only the nodes. Their tasks' own results tell the rest, but for the task that ended last."""
    if task.node not in old.get("failed", ()):
        return False
    if task.finished:
        return task.finished.result.failure is not None
    return not any(other.node == task.node and other.finished and other.finished.result.failure for other in tasks)


def _usage_in(old: OldRecord) -> Iterator[Record]:
    """Version 1 recorded no usage apart from the replies themselves, and no cost."""
    op, added = old["changes"].get("messages", ("", None))
    for message in added if op == "append" and isinstance(added, list) else ():
        if isinstance(message, dict) and message.get("$") == ".AssistantMessage" and message.get("usage"):
            usage: Usage = _codec.decode(message["usage"])
            yield records.UsageRecorded(0, astuple(usage))
