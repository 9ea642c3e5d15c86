"""Turning a journal's positions back into frames that can run."""

from stepgraph.journal.codec import LiveCodec, Record
from stepgraph.runtime.children import note_written
from stepgraph.runtime.frame import Call, Frame, Task
from stepgraph.runtime.journal import Journal, Position, values_of
from stepgraph.runtime.plan import Move, Plan
from stepgraph.runtime.planner import tasks_due


def adopt(parent: Task, child: Frame, graph: str, share: bool) -> None:
    """Make `child` the graph that `parent` has entered."""
    parent.child, child.parent = child, parent
    child.scope = parent.address + "/"
    child.where = (*parent.frame.where, graph or parent.node.name)
    child.written = {} if share else None


class Restorer:
    def __init__(self, call: Call, journal: Journal, codec: LiveCodec) -> None:
        self._call, self._journal, self._codec = call, journal, codec

    def frame(self, position: Position, plan: Plan, parent: Task | None = None) -> Frame:
        value, last = self._codec.value, position.last
        frame = Frame(self._call, plan, values_of(position.chains, self._codec))
        frame.move = Move(list(value(last["next"])), list(value(last.get("wait", []))), {})
        frame.errors, frame.ran = value(last.get("errors", {})), last.get("nodes", ())
        frame.step, frame.taken, frame.path = position.step, position.taken, position.path
        if parent and position.entered:
            adopt(parent, frame, position.entered["graph"], position.entered["share"])
            frame.entry = values_of(position.entry, self._codec) if position.entered["share"] else {}
            frame.has_effects = any("effects" in step for step in position.steps)
        for step in position.steps if frame.written is not None else ():
            changes = {
                name: (op, value(part) if op == "append" else None) for name, (op, part) in step["changes"].items()
            }
            note_written(frame, changes, value(step.get("wrote", {})))
        for record in position.open:
            self._apply(frame, record)
        return frame

    def _apply(self, frame: Frame, record: Record) -> None:
        kind, value = record["type"], self._codec.value
        if kind == "tasks" or (not frame.tasks and ("task" in record or record.get("tasks"))):
            frame.tasks = tasks_due(frame, value(record.get("items")))
        if "task" in record:
            self._apply_to_task(frame.tasks[record["task"]], kind, record)
        elif kind == "pause":
            frame.breakpoint = value(record["pause"])
        elif kind == "answer":
            frame.breakpoint, frame.passed = None, frame.step
        elif kind == "fail":
            frame.failures = [*frame.failures, record["node"]]
            for index in record["tasks"]:
                frame.tasks[index].discard()
        elif kind in ("start", "abort"):
            for index in record["tasks"]:
                frame.tasks[index].started = kind == "start"

    def _apply_to_task(self, task: Task, kind: str, record: Record) -> None:
        value = self._codec.value
        if kind == "enter":
            self.frame(self._journal.positions[record["scope"]], task.node.graphs[record["graph"]], task)
        elif kind == "pause":
            task.wait_for(value(record["pause"]), record.get("into"), value(record.get("ask")))
        else:
            task.pause, task.saved, task.answered = None, True, kind == "answer"
            if "update" in record:
                task.finish(value(record["update"]), value(record.get("goto")), value(record.get("errors")))
                if not task.has_way_out:
                    task.discard()
            else:
                task.started = task.saved = task.answered = False
