"""The life of a step: its tasks are made, their results come in, and when the last is in, the next step opens.

The stepper turns results into records and moves the frames on. It runs no task and waits for nothing: it queues the
tasks that may start, and the engine takes them from there.
"""

from collections import deque
from collections.abc import Sequence
from time import time
from typing import Any

from stepgraph.archive.history import node_names, shown_changes
from stepgraph.archive.results import Failure
from stepgraph.errors import GraphError, NodeError, StateError, StepgraphError, StepLimitError, did_you_mean
from stepgraph.graphs.control import Ask, Enter
from stepgraph.journal.codec import Record
from stepgraph.runtime import pauses, planner
from stepgraph.runtime.cache import cached
from stepgraph.runtime.children import child_opening, handed_back, note_written, updates_to_keep
from stepgraph.runtime.context import Context
from stepgraph.runtime.events import NodeFinished, NodeStarted
from stepgraph.runtime.frame import NOTHING, Frame, Task
from stepgraph.runtime.observer import Watch, observed
from stepgraph.runtime.plan import Move
from stepgraph.runtime.restore import adopt
from stepgraph.runtime.session import Session
from stepgraph.state.schema import Changes, Values


class Stepper:
    """`steps` is how many steps of the root graph may run before a breakpoint."""

    def __init__(self, session: Session, watch: Watch | None, steps: int | None) -> None:
        self.session, self.setup, self.watch = session, session.setup, watch
        self.quick: deque[Task] = deque()
        """Pure tasks, which need no commit and no thread."""
        self.queue: deque[Task] = deque()
        self.unsaved: list[Task] = []
        self.failure: Exception | None = None
        self.failure_text: str | None = None
        self.halted = False
        self.leaving: dict[Task, BaseException] = {}
        """The tasks whose child graphs have failed, and that are to take their error edges."""
        self._last_step = None if steps is None else session.root.taken + steps
        self._has_breakpoints = steps is not None or bool(self.setup.pause_before or self.setup.pause_after)

    def reopen(self, frame: Frame) -> None:
        """Go on from wherever the journal left this frame."""
        if not frame.tasks:
            frame.viewer = frame.plan.schema.viewer(frame.values)
            self.open(frame)
        elif waiting := [task for task in frame.tasks if task.update is None]:
            self._dispatch(frame, waiting)
        else:
            self._close(frame)

    def open(self, frame: Frame) -> None:
        move = frame.move
        if not move.next:
            if frame.parent and not (self._has_breakpoints and self._stops(frame)):
                self._leave(frame.parent, frame)
            return
        if frame.dropped:
            return
        if self.failure or self.session.stopping:
            self.halted = True
            return
        try:
            if frame.taken >= self.setup.max_steps:
                raise StepLimitError(
                    f"The turn has taken {frame.taken} steps, the last in {', '.join(map(repr, frame.ran))}. If that "
                    "is no endless loop, resume it in a Runtime with a higher max_steps."
                )
            if self._has_breakpoints and self._stops(frame):
                return
            if (lone := move.lone) and not lone.each:
                tasks = frame.tasks = [Task(frame, lone, 0)]
            else:
                if items := [planner.items_of(frame, lone)] if lone else planner.items_due(frame):
                    self.session.add(frame.record("tasks", items=items))
                tasks = frame.tasks = planner.tasks_due(frame, items)
        except StepgraphError as error:
            self.fail(frame, error)
        else:
            self._dispatch(frame, tasks)

    def _stops(self, frame: Frame) -> bool:
        due = node_names(frame.move.next)
        stops = [(name, "after") for name in frame.ran if (*frame.where, name) in self.setup.pause_after]
        stops += [(name, "before") for name in due if (*frame.where, name) in self.setup.pause_before]
        if frame.passed == frame.step:
            stops = []
        if not frame.parent and self._last_step is not None and frame.taken >= self._last_step:
            stops.append((due[0], "before"))
        if stops:
            pauses.stop_at(self.session, frame, *stops[0])
        return bool(stops)

    def _dispatch(self, frame: Frame, tasks: list[Task]) -> None:
        frame.left = len(tasks)
        if self.session.streaming:
            names = dict.fromkeys(task.node.name for task in tasks if not task.pause)
            self.session.events += (NodeStarted(node=name, where=frame.where) for name in names)
        self._enqueue(self._within_limits(frame, tasks) if frame.plan.has_limits else tasks)

    def _within_limits(self, frame: Frame, tasks: list[Task]) -> list[Task]:
        """The first tasks of each node, up to its `concurrency`. The rest wait in the frame's backlog."""
        counts: dict[str, int] = {}
        first, frame.backlog = [], {}
        for task in tasks:
            name, limit = task.node.name, task.node.node.concurrency
            counts[name] = counts.get(name, 0) + 1
            if limit and counts[name] > limit:
                frame.backlog.setdefault(name, deque()).append(task)
            else:
                first.append(task)
        return first

    def _enqueue(self, tasks: list[Task]) -> None:
        for task in tasks:
            if task.node.is_special or task.started or task.pause or task.child or self.watch:
                try:
                    if not self._prepare(task):
                        continue
                except StepgraphError as error:
                    self.fail(task.frame, error)
                    continue
            (self.quick if task.action.is_quick else self.queue).append(task)

    def _prepare(self, task: Task) -> bool:
        """Settle how a task runs, and return whether it is to run now."""
        if task.pause or task.child:
            if task.child:
                self.reopen(task.child)
            return False
        station, setup = task.node, self.setup
        if task.action is planner.IDLE:
            return True
        task.action = planner.action_of(task)
        # A pure action is a refusal to run it, which says nothing of its earlier start.
        if task.started and (task.action.pure or not task.action.repeatable):
            self.in_doubt(task)
            return False
        if station.node.cache:
            task.action = cached(task, station.node.cache, setup.results, setup.version.digest, setup.version.codec)
        if self.watch:
            task.action = observed(task.action, station.node, self.watch)
        return True

    def returned(self, task: Task, value: Any) -> None:
        """Take what a task returned."""
        # A dict with a key for every field may be a copy of the state, which `read` looks into.
        if (
            type(value) is dict
            and value is not task.view
            and value is not task.shown
            and not task.node.needs_goto
            and not (len(value) >= len(task.values) and task.frame.plan.schema.reduced)
        ):
            task.update = value
        else:
            try:
                if type(value) is Ask:
                    return pauses.ask(self.session, task, value)
                if type(value) is Enter:
                    return self._enter(task, value)
                task.finish(*task.read(value))
            except StepgraphError as error:
                return self.fail(task.frame, error, task.node.name)
        return self._settled(task)

    def raised(self, task: Task, error: Exception) -> None:
        """Take the error of a task's last try."""
        try:
            value = task.node.node.on_failure(task.subject(), error, Context(task))
        except Exception as final:
            self.abort([task])
            if task.node.on_error:
                self._divert(task, final)
            else:
                self.fail(task.frame, planner.node_error(task.node.name, final))
        else:
            self.returned(task, value)

    def in_doubt(self, task: Task) -> None:
        try:
            pauses.doubt(self.session, task)
        except StepgraphError as error:
            self.fail(task.frame, error)

    def abort(self, tasks: Sequence[Task]) -> None:
        """Record that these tasks are not in doubt after all: they raised, or never began."""
        for task in tasks:
            if task.started:
                self.session.add(task.frame.record("abort", tasks=[task.index]))
                task.started = False

    def leave_failed(self) -> None:
        """A failed child is left only when it is known what became of each task that must not be repeated."""
        for task in list(self.leaving):
            inner = [each for frame in task.child.walk() for each in frame.tasks] if task.child else []
            if not any(each.started and each.update is None for each in inner):
                error = self.leaving.pop(task)
                if not task.frame.dropped:
                    self._divert(task, error)

    def _divert(self, task: Task, error: BaseException) -> None:
        task.finish(NOTHING, failure=Failure.of(task.node.name, error))
        self._settled(task)

    def _settled(self, task: Task) -> None:
        frame = task.frame
        frame.left -= 1
        if len(frame.move.next) > 1:
            frame.ended[task.node.name] = time()
        if not frame.left:
            self._close(frame)
            return
        self.unsaved.append(task)
        if frame.backlog and (backlog := frame.backlog.get(task.node.name)):
            self._enqueue([backlog.popleft()])

    def save(self) -> None:
        """Record the results whose step is still open. What a child hands back, its own steps say already."""
        unsaved, self.unsaved = self.unsaved, []
        for task in unsaved:
            frame = task.frame
            if frame.step != task.step or (frame.dropped and not task.started) or task.update is None or task.saved:
                continue
            try:
                if task.failure or not task.child or task.child.written is None:
                    self.session.add(task.result_record("result"))
                    task.saved = True
            except StateError as error:
                task.discard()
                self.fail(frame, StateError(f"Node {task.node.name!r}: {error}", node=task.node.name))

    def _close(self, frame: Frame) -> None:
        """Merge the step's results, route, record the step, and open the next."""
        tasks, schema, session, due = frame.tasks, frame.plan.schema, self.session, frame.move
        task = tasks[0]
        merged = False
        try:
            if len(tasks) == 1:
                values, changes = schema.merge(frame.values, task.node.name, task.update)  # type: ignore[arg-type]
            else:
                values, changes = planner.merged(frame, tasks)
            merged = True
            viewer = frame.viewer if schema.suspects.isdisjoint(changes) else schema.viewer(values)
            is_plain = len(due.next) == 1 and not (due.wait or frame.steered or task.sent)
            if is_plain:
                node = task.node
                nodes, move = node.alone, planner.route_alone(frame.plan, node, node.router and viewer(values))
            else:
                nodes, move = planner.route(frame, values)
            record: Record = {
                "type": "step",
                "id": session.checkpoint + 1,
                "at": time(),
                "nodes": nodes,
                "changes": changes,
                "next": move.next,
            }
            if move.routes:
                record["routes"] = move.routes
            if not is_plain or move.wait or frame.parent or frame.errors:
                self._add_details(record, frame, move)
            # From here the step is over, and no result of its tasks may follow its record.
            frame.step += 1
            session.add(record)
        except StepgraphError as error:
            frame.step = task.step
            self._fail_step(frame, error, discard=not merged or getattr(error, "field", None) is not None)
            return
        session.checkpoint += 1
        if session.streaming:
            self._announce(frame, nodes, changes, values)
        if frame.written is not None:
            note_written(frame, changes, record.get("wrote", NOTHING))
        frame.advance(record, values, viewer, move)
        self.open(frame)

    def _add_details(self, record: Record, frame: Frame, move: Move) -> None:
        failed = [task for task in frame.tasks if task.failure] if frame.steered else []
        effects = bool(frame.parent) and any(task.has_effects for task in frame.tasks)
        frame.has_effects |= effects
        details = {
            "in": frame.scope,
            "effects": effects,
            "wait": move.wait,
            "ended": frame.ended.copy() if len(frame.ended) > 1 else None,
            "failed": list(dict.fromkeys(task.node.name for task in failed)),
            "errors": planner.carried_errors(frame) | {task.node.on_error: task.failure for task in reversed(failed)},
            "wrote": frame.written is not None
            and updates_to_keep(frame, [task.update or NOTHING for task in frame.tasks], record["changes"]),
        }
        record.update({key: value for key, value in details.items() if value})

    def _announce(self, frame: Frame, nodes: list[str], changes: Changes, values: Values) -> None:
        wrote: dict[str, Changes] = {name: {} for name in nodes}
        for task in frame.tasks:
            wrote[task.node.name].update({field: changes[field] for field in task.update or ()})
        for name, own in wrote.items():
            shown = shown_changes(own, lambda part: part, values.__getitem__)
            self.session.events.append(NodeFinished(self.session.checkpoint, shown, node=name, where=frame.where))

    def _fail_step(self, frame: Frame, error: StepgraphError, *, discard: bool) -> None:
        """Results that cannot be merged are dropped where it is safe to get them again, so that a fix can resume."""
        dropped = []
        for task in frame.tasks if discard else ():
            sound = planner.is_sound(task, lambda changes: self.setup.codec.pack({"changes": changes}))
            if (
                not sound
                and isinstance(error, StateError)
                and error.node is None
                and error.field in (task.update or ())
            ):
                error = StateError(f"Node {task.node.name!r}: {error}", node=task.node.name, field=error.field)
            if not sound or not (task.started or task.answered):
                dropped.append(task)
        for task in dropped:
            task.discard()
        self.unsaved += frame.tasks
        self.fail(frame, error, dropped=[task.index for task in dropped])

    def fail(self, frame: Frame, error: StepgraphError, node: str = "", dropped: Sequence[int] = ()) -> None:
        """Start nothing more, unless a node round this frame has an error edge for it."""
        outer = frame.parent if isinstance(error, NodeError) else None
        while outer and not outer.node.on_error:
            outer = outer.frame.parent
        if outer:
            self.leaving.setdefault(outer, error.__cause__ or error)
            for inner in outer.child.walk() if outer.child else ():
                inner.dropped = True
            return
        node = getattr(error, "node", None) or node
        error.where = error.where or frame.where
        text = str(error).encode(errors="replace").decode().replace("\0", "")
        self.session.add(frame.record("fail", node=node, error=text, at=time(), tasks=list(dropped)))
        self.session.journal.failed_at.append((*frame.where, node))
        error.thread = self.session.thread
        if not self.failure:
            self.failure, self.failure_text = error, text

    def _enter(self, task: Task, enter: Enter) -> None:
        session, name = self.session, task.node.name
        if (plan := task.node.graphs.get(enter.graph)) is None:
            hint = did_you_mean(enter.graph, task.node.graphs)
            raise GraphError(f"Node {name!r} entered {enter.graph!r}, which is none of its graphs.{hint}")
        try:
            inherited, values, changes = child_opening(task.frame, plan, enter.input, enter.share)
        except StateError as error:
            raise StateError(f"Node {name!r} cannot start its graph. {error}", node=name, field=error.field) from error
        try:
            move = planner.first_move(plan, values)
        except StepgraphError as error:
            if task.node.on_error and isinstance(error, NodeError):
                return self._divert(task, error.__cause__ or error)
            error.where = (*task.frame.where, enter.graph or name)
            raise
        child = Frame(session, plan, values)
        child.clear(move)
        details = {"node": name, "graph": enter.graph, "share": enter.share, "inherit": inherited}
        session.add_checkpoint(task.record("enter", scope=task.address + "/", **details, **move.keys()), changes)
        adopt(task, child, enter.graph, enter.share)
        self.reopen(child)

    def _leave(self, task: Task, child: Frame) -> None:
        try:
            if child.written is not None:
                value = handed_back(child)
            else:
                state = child.plan.view(child.values)
                value = planner.consult(
                    task.node.name, "on_leave", task.node.node.on_leave, task.subject(), state, Context(task)
                )
        except StepgraphError as error:
            self.fail(task.frame, error)
        else:
            self.returned(task, value)
