"""Doing to a replayed thread what the recorded thread's callers did: inputs, answers, signals, updates and cancels."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import cast

from stepgraph.archive.results import FINISHED, Run
from stepgraph.errors import StepgraphError
from stepgraph.graphs.graph import StateGraph
from stepgraph.journal.state import ThreadState, copy_of
from stepgraph.runtime.runtime import Runtime
from stepgraph.state.updates import Overwrite
from stepgraph.stores.base import Store
from stepgraph.testing.replaying.nodes import Player, ReplayPlan
from stepgraph.testing.replaying.recording import Intervention, Step, Turn
from stepgraph.testing.replaying.steps import as_update
from stepgraph.testing.replaying.values import SPENDING_FIELDS


class Callers:
    """Stands in for the callers of one thread.

    Attributes:
        player: Decides how each task runs.
        runtime: Runs the replay, in a store of its own.
    """

    def __init__(self, plan: ReplayPlan, store: Store, original: Run, max_steps: int) -> None:
        self.player = Player(plan, self._steer)
        graph = cast("StateGraph[object]", self.player.graph)
        self.runtime = Runtime(graph, store, max_steps, embed=plan.embed)
        self._thread, self._metadata, self._deps = original.thread, original.metadata, plan.deps
        self._schema = self.player.graph.schema
        self._failed_node = ""
        self._grants: set[str] = set()

    def follow(self, turn: Turn) -> bool:
        """Replay one turn, and return whether the thread can take another."""
        self.player.root = turn.root
        pending = deque(turn.interventions)
        run = self._go_on(self._begin(turn), turn, pending)
        for intervention in pending:
            self._intervene(intervention)
        if turn.cancelled:
            self._cancel(turn)
        self._grants = set(self.runtime.get(self._thread).grants)
        return turn.cancelled or run.status in FINISHED

    def _begin(self, turn: Turn) -> Run:
        for revoked in self._grants - turn.grants:
            self.runtime.revoke(self._thread, revoked)
        given = as_update(self._schema, turn.root.opening.changes.value, turn.root.first_values)
        start = partial(self.runtime.run, given, thread=self._thread, metadata=self._metadata, by=turn.started_by)
        # While an intervention is to come, the run goes one step at a time.
        return self._call(start, steps=0 if turn.interventions else None)

    def _go_on(self, run: Run, turn: Turn, pending: deque[Intervention]) -> Run:
        """Resume the turn for as long as the recording says how."""
        failures = turn.failures()
        while run.status not in FINISHED:
            while pending and self._is_due(pending[0], run):
                run = self._intervene(pending.popleft())
            if run.status == "failed":
                failures[self._failed_node] -= 1
                if failures[self._failed_node] < 0:
                    break
            resume = self._way_on(run)
            if resume is None:
                break
            run = self._call(resume, steps=1 if pending else None)
        return run

    def _call(self, method: Callable[..., Run], steps: int | None) -> Run:
        try:
            return method(deps=self._deps, steps=steps)
        except StepgraphError as error:
            if not error.thread or self.runtime.get(self._thread).status != "failed":
                raise
            self._failed_node = getattr(error, "node", None) or ""
            return self.runtime.get(self._thread)

    def _way_on(self, run: Run) -> Callable[..., Run] | None:
        """The call that resumes the run, or None if the recording has no answer to any open pause."""
        resume = partial(self.runtime.resume, self._thread)
        if run.status == "failed" or all(pause.kind == "breakpoint" for pause in run.pauses):
            return resume
        _, addresses = self.runtime.reader.inspect(self._thread, _addresses_of_pauses)
        for pause in run.pauses:
            if pause.deadline is not None and pause.deadline <= pause.created:
                return resume
            answers = self.player.waits.answers.get(addresses.get(pause.id, ""))
            # An answer of a type that cannot be stored is not in the recording.
            if not answers or answers[0].answer is None:
                continue
            recorded = answers.popleft()
            if pause.kind == "signal":
                self.runtime.signal(self._thread, pause.value, copy_of(recorded.answer))
                return resume
            return partial(resume, {pause.id: copy_of(recorded.answer)}, by=recorded.by, roles=recorded.roles)
        return None

    def _steer(self, step: Step) -> None:
        """Send the input that a model's step took, which is all that the step wrote but its reply and its usage."""
        assert step.record
        changes = {name: each for name, each in step.record.changes.value.items() if name not in SPENDING_FIELDS}
        update = as_update(self._schema, changes, step.after)
        update["messages"] = step.after["messages"][len(step.before["messages"]) : -1]
        self.runtime.accept(
            update, thread=self._thread, if_busy="steer", request_id=f"steering {step.id}", by=step.requester
        )

    def _cancel(self, turn: Turn) -> None:
        """What a cancel keeps depends on the moment, and no undo runs, so the state is taken from the recording."""
        self.runtime.cancel(self._thread, drop_queued=True)
        if turn.undone:
            self.runtime.undo(self._thread)
        kept = {name: Overwrite(value) for name, value in turn.last.items() if name in self._schema.fields}
        self.runtime.update(self._thread, kept)

    def _is_due(self, intervention: Intervention, run: Run) -> bool:
        if any(run.path.count(node) > count for node, count in intervention.due.items()):
            return True
        if not any(node in run.next and run.path.count(node) == count for node, count in intervention.due.items()):
            return False
        has_begun = all(pause.kind != "breakpoint" for pause in run.pauses)
        return has_begun or not intervention.is_midstep or self.player.plays_whole(self.player.graph, intervention.due)

    def _intervene(self, intervention: Intervention) -> Run:
        if not intervention.is_fork:
            update = as_update(self._schema, intervention.changes, intervention.values)
            return self.runtime.update(self._thread, update, by=intervention.by)
        # There and back, so that the thread keeps its name.
        fork = self.runtime.fork(self._thread).thread
        self.runtime.delete(self._thread)
        return self.runtime.fork(fork, to=self._thread)


def _addresses_of_pauses(thread: ThreadState) -> dict[str, str]:
    """The address of the task that waits, by the id of its pause."""
    return {task.pause.id: graph.address(task.index) for graph, task in thread.root.open_tasks() if task.pause}
