"""A thread as the report and the inspector show it: JSON, with the keys of what to light in the picture.

Everything here is read from the thread's records. Nothing is worked out from node names or from the state.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

import orjson

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import InboxItem, Run
from stepgraph.archive.steps import StepInfo, TaskInfo
from stepgraph.graphs.control import UNDO
from stepgraph.graphs.topology import Topology
from stepgraph.journal.outcomes import Answered, Pause
from stepgraph.journal.records import EntryRefused, StepFinished
from stepgraph.models.messages import Json
from stepgraph.usage import Usage
from stepgraph.views.page_values import MAX_CHARS, PageValues, replies_in, without_empty
from stepgraph.views.picture import Picture
from stepgraph.views.plain import JsonObject, plain
from stepgraph.views.run_overlay import Footprint, GraphIndex, abandoned_steps, around, stops, unfinished_footprint
from stepgraph.views.scene import COMFORTABLE, Marks, Scene, Where, open_within

MAX_UNFOLDED = 400
"""The most nodes to which a page can unfold a graph. Each view is laid out ahead, and that takes time."""


def pictures(topology: Topology) -> JsonObject:
    """The `views` of a graph from folded to open, and which of them to show `first`."""
    return _pictures(orjson.dumps(topology.json))


@lru_cache(maxsize=16)
def _pictures(shape: bytes) -> JsonObject:
    topology = Topology.from_json(orjson.loads(shape))
    views: list[set[Where]] = [set()]
    for most in (COMFORTABLE, MAX_UNFOLDED):
        if (opened := open_within(topology, most)) != views[-1]:
            views.append(opened)
    return {
        "views": [Picture(Scene(topology, Marks(), opened)).svg for opened in views],
        "first": views.index(open_within(topology, COMFORTABLE)),
    }


def _parts_of(thing: object, *names: str) -> JsonObject:
    """Those of the named attributes that are not empty."""
    return {name: plain(part) for name in names if (part := getattr(thing, name))}


def _spent(usage: Usage, cost: float | None) -> JsonObject:
    return {"tokens": usage.total_tokens or None, "cost": cost or None}


def _lights(footprint: Footprint, where: Where) -> JsonObject:
    ran = {key: round(seconds, 6) for key, seconds in footprint.ran.items()}
    return footprint._asdict() | {"ran": ran, "around": around(where)}


def _rounded(moment: float | None) -> float | None:
    return None if moment is None else round(moment, 6)


class ThreadWriter:
    """Writes one thread for one page. The pictures of each version of the graph come with the first step to use it.

    `pause` writes an open pause. It is never cut, since whoever approves a call must see all of it.
    """

    def __init__(self, max_chars: int | None = MAX_CHARS, pause: Callable[[Pause], JsonObject] = plain) -> None:
        self._values, self._pause = PageValues(max_chars), pause
        self._indexes: dict[str, GraphIndex] = {}
        self._written_prompts: set[str] = set()

    def _version(self, digest: str, source: Checkpoint | Run) -> JsonObject:
        if digest in self._indexes:
            return {"graph": digest}
        self._indexes[digest] = GraphIndex(source.topology)
        return {"graph": digest, "pictures": pictures(source.topology)}

    def step(self, checkpoint: Checkpoint) -> JsonObject:
        """A checkpoint. `abandoned` holds the steps that child graphs had not finished when it left them."""
        shown = self._version(checkpoint.graph, checkpoint)
        index = self._indexes[checkpoint.graph]
        shown |= {"id": checkpoint.id, "kind": checkpoint.kind, "at": checkpoint.at}
        shown |= _parts_of(checkpoint, "nodes", "where", "labels", "routes", "next", "migrations")
        shown |= _lights(index.footprint(checkpoint), checkpoint.where)
        shown |= _spent(checkpoint.usage, checkpoint.cost)
        shown |= self._happenings(checkpoint.tasks, checkpoint.answers, checkpoint.errors, checkpoint.kind == "step")
        shown |= self._values.writes(checkpoint)
        shown |= self._prompts(checkpoint) | self._inbox_use(checkpoint)
        shown["seconds"] = round(checkpoint.seconds, 6)
        shown["kinds"] = [index.kind(checkpoint.where, node) for node in checkpoint.nodes]
        shown["source"] = _source(checkpoint.forked_from)
        abandoned = filter(_has_begun, abandoned_steps(checkpoint.tasks))
        shown["abandoned"] = [self._open_step(step, checkpoint.graph) for step in abandoned]
        return without_empty(shown)

    def _inbox_use(self, checkpoint: Checkpoint) -> JsonObject:
        """Whether the step took steering input, and the queued input and signals that were refused."""
        logged = checkpoint.step.log.records if checkpoint.step else ()
        refused = [record for record in logged if isinstance(record, EntryRefused)]
        return {
            "steered": (isinstance(checkpoint.record, StepFinished) and bool(checkpoint.record.took)) or None,
            "refused": [
                {"reason": plain(each.reason), "value": self._values.value(each.value.value)} for each in refused
            ],
        }

    def _prompts(self, checkpoint: Checkpoint) -> JsonObject:
        """The keys of what the step's own model calls were told, and the `new_prompts` that the page lacks."""
        if checkpoint.kind != "step" or all(task.child for task in checkpoint.tasks):
            return {}
        keys = list(dict.fromkeys(reply.prompt for reply in replies_in(checkpoint) if reply.prompt))
        new_prompts = {}
        for key in set(keys) - self._written_prompts:
            # A reply that was copied from another thread has left its prompt there.
            with suppress(KeyError):
                new_prompts[key] = self._values.value(checkpoint.attachment(key))
        self._written_prompts.update(keys)
        return {"prompts": keys, "new_prompts": new_prompts}

    def standing(self, run: Run) -> JsonObject:
        """How the thread stands, with its totals and the steps that have not finished."""
        shown = self._version(run.head.graph, run)
        names = ("thread", "status", "created", "updated", "metadata", "error", "next", "checkpoint", "grants")
        shown |= {name: plain(getattr(run, name)) for name in names}
        begun = [step for step in reversed(run.open_steps) if _has_begun(step)]
        return shown | {
            **_spent(run.usage, run.cost),
            "output": self._values.value(run.output),
            "pauses": [self._pause(pause) for pause in run.pauses],
            "inbox": [self._arrival(item) for item in run.inbox],
            "waiting": run.head.waiting,
            "source": _source(run.forked_from),
            "traceback": plain(_tracebacks(run.open_steps)),
            "stops": {key: mark.tone for key, mark in stops(run).items()},
            "open_steps": [self._open_step(step, run.head.graph) for step in begun],
        }

    def _open_step(self, step: StepInfo, graph: str) -> JsonObject:
        shown: JsonObject = {"kind": "open", "graph": graph, "at": step.began}
        shown |= _parts_of(step, "nodes", "where", "labels")
        shown |= _lights(unfinished_footprint(step), step.where)
        shown |= _spent(step.usage, step.cost)
        return without_empty(shown | self._happenings(step.tasks, step.answers, step.errors, is_finished=False))

    def _happenings(
        self, tasks: Sequence[TaskInfo], answers: Iterable[Answered], errors: Iterable[str], is_finished: bool
    ) -> JsonObject:
        # The changes of a finished step with one task say all that the task returned.
        with_results = len(tasks) > 1 or not is_finished
        shown = [self._task(task, with_results) for task in tasks]
        told = {task["error"] for task in shown if "error" in task}
        return {
            "tasks": shown,
            "answers": [self.answer(answer) for answer in answers],
            "errors": [plain(error) for error in errors if not any(each in error for each in told)],
        }

    def _task(self, task: TaskInfo, with_result: bool) -> JsonObject:
        shown = _parts_of(task, "node", "label", "status", "error", "traceback")
        shown |= {"began": _rounded(task.began), "ended": _rounded(task.ended), **_spent(task.usage, task.cost)}
        if task.status == "failed" and task.error is None:
            shown["error"] = plain(_cause(task))
        if task.node == UNDO:
            shown["label"] = plain(task.item["undo"])
        elif _says_more_than_its_label(task):
            shown["item"] = self._values.value(task.item)
        shown["child"] = task.child
        shown["notes"] = [[note.name, self._values.value(note.value)] for note in task.notes]
        if with_result and task.update:
            shown |= self._values.returned(task.update)
        return without_empty(shown)

    def answer(self, answered: Answered) -> JsonObject:
        """An answer, with the pause that it was given to."""
        pause = answered.pause
        asked = {"id": pause.id, "kind": pause.kind, "created": pause.created, "value": self._values.value(pause.value)}
        shown = {name: plain(getattr(answered, name)) for name in ("by", "at", "roles", "closed")}
        return shown | {"pause": asked, "answer": self._values.value(answered.answer)}

    def _arrival(self, item: InboxItem) -> JsonObject:
        shown = {name: plain(getattr(item, name)) for name in ("kind", "name", "not_before")}
        if item.kind == "signal":
            return shown | {"value": self._values.value(item.value)}
        return shown | self._values.returned(item.value)


def _says_more_than_its_label(task: TaskInfo) -> bool:
    """Whether the task's item is worth showing beside its label."""
    return task.item != task.label if isinstance(task.item, str) else task.item is not None


def _tracebacks(steps: Iterable[StepInfo]) -> str:
    """The distinct tracebacks of the failed tasks of these steps."""
    failures = (task for step in steps for task in step.tasks if task.status == "failed")
    return "\n".join(dict.fromkeys(task.traceback for task in failures)).strip()


def _cause(task: TaskInfo) -> str:
    """Why a task failed that raised nothing itself."""
    for step in abandoned_steps([task]):
        for error in filter(None, [*(each.error for each in step.tasks if each.status == "failed"), *step.errors]):
            return error
    return "It left no result."


def _has_begun(step: StepInfo) -> bool:
    """Whether an unfinished step has more to tell than that it is due, or waits."""
    has_worked = any(task.status in ("finished", "failed", "started", "given_up") for task in step.tasks)
    return has_worked or bool(step.answers or step.errors or step.passed_without_items or step.usage.total_tokens)


def _source(forked_from: tuple[str, int] | None) -> Json:
    return forked_from and {"thread": plain(forked_from[0]), "checkpoint": forked_from[1]}
