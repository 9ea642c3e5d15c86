"""The pauses of the nodes that run in a replay. Each is matched with a recorded one, and none waits for a real time."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from stepgraph.graphs.control import Ask, Sleep, WaitFor
from stepgraph.graphs.node import Action
from stepgraph.journal.records import AnswerRecord
from stepgraph.runtime.frames import Task
from stepgraph.testing.replaying.recording import Question, Step, Visit
from stepgraph.testing.replaying.steps import task_key
from stepgraph.testing.replaying.values import alike

Waiting = Ask | WaitFor | Sleep
_A_YEAR = 365 * 86_400


class RecordedWaits:
    """Finds the recorded answers for each pause that the replay opens.

    Attributes:
        answers: The answers that are still to be given, by the address of the task that waits.
    """

    def __init__(self) -> None:
        self.answers: dict[str, deque[AnswerRecord]] = {}

    def around(self, action: Action, task: Task, visit: Visit | None, step: Step | None) -> Action:
        """The same action, except that a pause which it returns ends as the recorded one did."""

        def adjust(value: object) -> object:
            if isinstance(value, Waiting):
                return self._follow(value, task, _find(value, task, visit, step))
            return value

        return _then(action, adjust)

    def _follow(self, waiting: Waiting, task: Task, question: Question | None) -> Waiting:
        self.answers[task.address] = deque()
        if question:
            question.repeated = True
        timed_out = question is not None and question.timed_out
        if isinstance(waiting, Sleep):
            return Sleep(0 if timed_out else _A_YEAR)
        if timed_out and waiting.timeout is not None:
            return replace(waiting, timeout=0)
        if question and not timed_out:
            self.answers[task.address].extend(question.answers)
        return replace(waiting, timeout=None)


def _find(waiting: Waiting, task: Task, visit: Visit | None, step: Step | None) -> Question | None:
    """The recorded pause of this node that waited for the same, and that the replay has not come to yet."""
    node, place = task_key(task)
    for candidate in visit.nearest_first(step) if visit else ():
        unused = [each for each in candidate.questions.values() if each.node == node and not each.repeated]
        matches = [each for each in unused if _is_same_wait(each, waiting)]
        if matches:
            return min(matches, key=lambda each: each.place != place)
    return None


def _is_same_wait(question: Question, waiting: Waiting) -> bool:
    pause = question.pause
    if isinstance(waiting, Sleep):
        return pause.kind == "timer"
    if isinstance(waiting, WaitFor):
        return pause.kind == "signal" and pause.value == waiting.signal
    return pause.kind == waiting.kind and alike(pause.value, waiting.question)


def _then(action: Action, adjust: Callable[[object], object]) -> Action:
    def call(*arguments: object) -> object:
        assert action.call
        return adjust(action.call(*arguments))

    async def acall(*arguments: object) -> object:
        assert action.acall
        return adjust(await action.acall(*arguments))

    adjusted = replace(action, call=call if action.call else None, acall=acall if action.acall else None)
    adjusted.only_reads = action.only_reads
    return adjusted
