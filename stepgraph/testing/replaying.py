"""Running a stored thread against a changed graph, with the model replies and tool results that it recorded.

The source is only read. The replay is an ordinary run, in a memory store of its own, of a copy of the graph whose
nodes are stand-ins, and it is given the inputs, answers, updates, forks and cancels that the recorded thread got.
"""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from stepgraph.archive.archive import Archive
from stepgraph.archive.results import Run
from stepgraph.errors import StepgraphError, ThreadError
from stepgraph.frozen import same, thaw
from stepgraph.graphs.graph import StateGraph
from stepgraph.journal.records import Record
from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.runtime import Runtime
from stepgraph.state.fields import MISSING
from stepgraph.state.updates import Overwrite
from stepgraph.stores.base import Store
from stepgraph.stores.memory import MemoryStore
from stepgraph.testing.replay_differences import Comparison, Difference
from stepgraph.testing.replay_nodes import Cast, as_update
from stepgraph.testing.replay_recording import Intervention, Recording, Turn

Source = Archive[Any] | Store | str | os.PathLike[str]


class Replay(NamedTuple):
    """The result of `replay`.

    Attributes:
        difference: The first difference from the recording, or None.
        played: The nodes whose results came from the recording.
        run: The replayed thread. It is None only if the graph refused its first input.
    """

    difference: Difference | None
    played: list[str]
    run: Run | None

    def assert_same(self) -> None:
        """Raise AssertionError with the first difference, if there is one."""
        if self.difference:
            raise AssertionError(str(self.difference))


@suggests_keywords
def replay(
    graph: StateGraph[Any],
    source: Source,
    thread: str | None = None,
    *,
    live: Collection[str] = (),
    recorded: Collection[str] = (),
    renamed: Mapping[str, str] | None = None,
    deps: Any = None,
) -> Replay:
    """Run a stored thread again on a graph, and find the first difference.

    Routers, reducers, gates and pure nodes run. Models, tools and all other nodes do not: they give their recorded
    results.

    Args:
        graph: The graph to try.
        source: Where the thread is: a `Runtime`, an `Archive`, a store, its path or URL, or an export file.
        thread: The thread's name. It may be left out if the source has only one.
        live: More nodes to run. One in a child graph is written "outer/inner".
        recorded: More nodes that are to give their recorded results.
        renamed: A dict from the recording's names of nodes to the graph's.
        deps: What the nodes that run find as `ctx.deps`.

    Raises:
        GraphError: If the graph is wrong, or `live` or `recorded` names no node.
        UnknownThreadError: If the source has no such thread.
    """
    cast = Cast(graph, *([names] if isinstance(names, str) else names for names in (live, recorded)))
    thread, metadata, records = _read(graph, source, thread)
    turns = Recording(records, renamed or {}).turns
    director = _Director(cast, thread, metadata, deps, max_steps=max(10_000, 10 * len(records)))
    refusal = None
    try:
        for turn in turns:
            if not director.follow(turn):
                break
    except StepgraphError as error:
        refusal = f"The graph refused what the recording was given: {error}"
    replayed = Recording(director.runtime.reader.records(director.thread), {}).turns
    difference = next(_differences(graph, turns, replayed, refusal), None)
    return Replay(difference, list(cast.played), director.runtime.get(director.thread) if replayed else None)


def _differences(
    graph: StateGraph[Any], turns: list[Turn], replayed: list[Turn], refusal: str | None
) -> Iterator[Difference]:
    for number, (old, new) in enumerate(zip(turns, replayed, strict=False), 1):
        yield from Comparison(number, graph, old.root, new.root, refusal).differences()
    if refusal:
        number = min(len(replayed) + 1, len(turns))
        yield Difference(number, turns[number - 1].root.steps[0].id, (), turns[number - 1].root.steps[0].nodes, refusal)


def _is_export(source: Source) -> bool:
    if isinstance(source, str | os.PathLike):
        with suppress(OSError, ValueError), open(source, "rb") as file:
            return file.read(16).removeprefix(b"\xef\xbb\xbf").startswith(b"{")
    return False


def _read(graph: StateGraph[Any], source: Source, thread: str | None) -> tuple[str, Mapping[str, Any], list[Record]]:
    runtime = Runtime(graph, MemoryStore())
    if isinstance(source, Archive):
        source = source.store
    elif not isinstance(source, Store) and _is_export(source):
        runtime.import_threads(source)
        source = runtime.store
    with Archive[Any](source, version=runtime.reader.version) as archive:
        if thread is None:
            if len(found := archive.threads(limit=2)) != 1:
                raise ThreadError(
                    f"The source holds {'several threads' if found else 'no thread'}. Name one to replay."
                )
            thread = found[0].thread
        return thread, archive.get(thread).metadata, list(archive.reader.records(thread))


class _Director:
    """Plays the part of the recorded thread's callers."""

    def __init__(self, cast: Cast, thread: str, metadata: Mapping[str, Any], deps: Any, max_steps: int) -> None:
        graph: Any = cast.graph
        self.runtime, self.thread = Runtime(graph, MemoryStore(), max_steps), thread
        self._cast, self._schema, self._metadata, self._deps = cast, cast.graph.schema, metadata, deps
        self._failed_node = ""

    def follow(self, turn: Turn) -> bool:
        """Replay one turn, and return whether the thread can take another."""
        self._cast.root = turn.root
        pending, failures = deque(turn.interventions), turn.failures()
        given = as_update(self._schema, turn.changes, turn.first)
        # While an intervention is to come, the run goes one step at a time.
        run = self._call(
            self.runtime.run, given, thread=self.thread, metadata=self._metadata, steps=0 if pending else None
        )
        while run.status != "completed":
            while pending and self._is_due(pending[0], run):
                run = self._intervene(pending.popleft())
            if run.status == "failed":
                failures[self._failed_node] -= 1
                if failures[self._failed_node] < 0:
                    break
            if (options := self._way_on(run, turn)) is None:
                break
            run = self._call(self.runtime.resume, self.thread, steps=1 if pending else None, **options)
        for intervention in pending:
            self._intervene(intervention)
        if turn.cancelled:
            # What a cancel keeps depends on which tasks had finished at that moment.
            self.runtime.cancel(self.thread)
            kept = {name: Overwrite(value) for name, value in turn.last.items() if name in self._schema.fields}
            self.runtime.update(self.thread, kept)
        return turn.cancelled or run.status == "completed"

    def _call(self, method: Callable[..., Run], *arguments: Any, **options: Any) -> Run:
        try:
            return method(*arguments, deps=self._deps, **options)
        except StepgraphError as error:
            if not error.thread or (run := self.runtime.get(self.thread)).status != "failed":
                raise
            self._failed_node = getattr(error, "node", None) or ""
            return run

    def _way_on(self, run: Run, turn: Turn) -> dict[str, Any] | None:
        """The options with which to resume, or None if the recording has no answer to any open pause."""
        if run.status == "failed" or all(pause.kind == "breakpoint" for pause in run.pauses):
            return {}
        questions = [each for step in turn.root.walk() if not step.played for each in step.questions.values()]
        for pause in run.pauses:
            for question in questions:
                is_there = (question.where, question.node) == (pause.where, pause.node) and not question.repeated
                if is_there and same(question.pause.value, pause.value):
                    question.repeated = True
                    if question.answer is not MISSING:
                        return {"answers": {pause.id: thaw(question.answer)}, "by": question.by}
                    break
        return None

    def _is_due(self, intervention: Intervention, run: Run) -> bool:
        if any(run.path.count(node) > count for node, count in intervention.due.items()):
            return True
        if not any(node in run.next and run.path.count(node) == count for node, count in intervention.due.items()):
            return False
        has_begun = all(pause.kind != "breakpoint" for pause in run.pauses)
        return has_begun or not intervention.is_midstep or self._cast.plays_whole(self._cast.graph, intervention.due)

    def _intervene(self, intervention: Intervention) -> Run:
        if not intervention.is_fork:
            return self.runtime.update(self.thread, as_update(self._schema, intervention.changes, intervention.values))
        # There and back, so that the thread keeps its name.
        fork = self.runtime.fork(self.thread).thread
        self.runtime.delete(self.thread)
        return self.runtime.fork(fork, to=self.thread)
