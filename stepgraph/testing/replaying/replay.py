"""Running a stored thread against a changed graph, with the model replies and tool results that it recorded.

The source is only read. The replay is an ordinary run, in a memory store of its own, of a copy of the graph whose
nodes are stand-ins, and it is given the inputs, answers, updates, forks and cancels that the recorded thread got.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from stepgraph.archive.archive import Archive
from stepgraph.archive.memory import Embed
from stepgraph.archive.results import Run, S
from stepgraph.errors import StepgraphError, ThreadError
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.graph import StateGraph
from stepgraph.keywords import suggests_keywords
from stepgraph.stores.encryption.keys import KeysLike
from stepgraph.testing.replaying.callers import Callers
from stepgraph.testing.replaying.differences import Difference, VisitComparison, why_stuck
from stepgraph.testing.replaying.nodes import ReplayPlan
from stepgraph.testing.replaying.recording import Recording, Turn
from stepgraph.testing.replaying.sources import ScratchStore, Source, open_source
from stepgraph.testing.replaying.values import StateComparer


class Replay(NamedTuple):
    """What `replay` found.

    Attributes:
        difference: The first difference, or None.
        played: The nodes whose results came from the recording. One in a child graph is "outer/inner".
        run: The replayed thread. It is None if the graph refused the first input, or if the thread has had no turn.
    """

    difference: Difference | None
    played: list[str]
    run: Run | None

    def assert_same(self) -> None:
        """Check that the replay did what the recording did.

        Raises:
            AssertionError: With the first difference.
        """
        if self.difference:
            raise AssertionError(str(self.difference))


@suggests_keywords
def replay(
    graph: StateGraph[S],
    source: Source,
    thread: str | None = None,
    *,
    live: Collection[str] = (),
    recorded: Collection[str] = (),
    renamed: Mapping[str, str] | None = None,
    deps: object = None,
    embed: Embed | None = None,
    key: KeysLike | None = None,
) -> Replay:
    """Run a stored thread against a changed graph, and find the first difference.

    Routers, reducers, gates and pure nodes run. Models, tools and all other nodes give their recorded results.

    Args:
        graph: The changed graph.
        source: An export file, a store or its path or URL, a `Runtime` or an `Archive`. It is only read.
        thread: The thread's name. It may be left out if the source holds only one.
        live: More nodes to run. One in a child graph is written "outer/inner".
        recorded: More nodes to hold back, such as a guard that calls a service.
        renamed: The recording's names of nodes, mapped to the graph's.
        deps: What the nodes that run find as `ctx.deps`.
        embed: The embedding function, if those nodes search the memory.
        key: The key of an encrypted file or store. By default it is taken from STEPGRAPH_KEY.

    Returns:
        The first difference, if any, and the replayed thread.

    Raises:
        GraphError: If the graph is faulty, or `live` or `recorded` names an unknown node.
        ThreadError: If the thread is unknown, or none is named and the source does not hold exactly one.
        StoreError: If the source cannot be read.
    """
    plan = ReplayPlan(graph, as_names(live), as_names(recorded), deps, embed)
    with open_source(graph, source, key) as archive:
        name = _only_thread(archive) if thread is None else thread
        return ThreadReplay(plan, archive, name, renamed or {}).result


def as_names(names: Iterable[str]) -> list[str]:
    """One name, or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def _only_thread(archive: Archive[object]) -> str:
    found = archive.threads(limit=2)
    if len(found) != 1:
        raise ThreadError(f"The source holds {'several threads' if found else 'no thread'}. Name one to replay.")
    return found[0].thread


class ThreadReplay:
    """Replays one thread.

    Attributes:
        original: The recorded thread.
        recorded: Its turns.
        replayed: The turns of the replay, as far as it got.
        result: What `replay` returns.
    """

    def __init__(self, plan: ReplayPlan, archive: Archive[object], thread: str, renamed: Mapping[str, str]) -> None:
        self.original = archive.get(thread)
        records = list(archive.reader.records(thread))
        self.recorded = Recording(records, renamed).turns
        max_steps = max(10_000, 10 * len(records))
        callers = Callers(plan, ScratchStore(archive), self.original, max_steps)
        self._refusal = _follow(callers, self.recorded)
        self.replayed = Recording(callers.runtime.reader.records(thread), {}).turns
        difference = next(self._differences(plan.graph.builder), None)
        run = callers.runtime.get(thread) if self.replayed else None
        self.result = Replay(difference, list(callers.player.played), run)

    def _differences(self, graph: GraphBuilder) -> Iterator[Difference]:
        states = StateComparer()
        for number, (old, new) in enumerate(zip(self.recorded, self.replayed, strict=False), 1):
            yield from VisitComparison(number, graph, old.root, new.root, self._refusal, states).differences()
        if self._refusal:
            number = min(len(self.replayed) + 1, len(self.recorded))
            first = self.recorded[number - 1].root.steps[0]
            yield Difference(number, first.id, (), first.nodes, self._refusal)

    def why_stopped(self) -> str | None:
        """Why a replay that differs did not get to the end of its last turn, or None if it did."""
        if self._refusal or not self.result.difference or self.replayed[-1].cancelled:
            return self._refusal
        return next(why_stuck(self.replayed[-1].root.steps[-1]), None)


def _follow(callers: Callers, turns: list[Turn]) -> str | None:
    """Replay the turns as far as they go. If the graph refuses an input or an answer, say so."""
    try:
        for turn in turns:
            if not callers.follow(turn):
                break
    except StepgraphError as error:
        return f"The graph refused what the recording was given: {error}"
    return None
