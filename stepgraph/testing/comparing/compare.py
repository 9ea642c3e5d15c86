"""`compare`: replaying many stored threads with the models live and the tools answered from the recording."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import replace
from inspect import isawaitable
from typing import SupportsFloat, TypeAlias, TypedDict, Unpack

from stepgraph.archive.archive import Archive
from stepgraph.archive.exports import Progress
from stepgraph.archive.memory import Embed
from stepgraph.archive.results import Run, S
from stepgraph.background import in_thread, wait_for
from stepgraph.errors import GraphError
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.callbacks import check_takes_only, is_async
from stepgraph.graphs.checks import checked
from stepgraph.graphs.graph import StateGraph
from stepgraph.keywords import check_keywords
from stepgraph.nodes.outcomes import HandleError
from stepgraph.redaction import describe_error
from stepgraph.stores.base import unknown
from stepgraph.stores.encryption.keys import KeysLike
from stepgraph.testing.comparing.results import Comparison
from stepgraph.testing.comparing.threads import ThreadComparison
from stepgraph.testing.comparing.turns import side_by_side
from stepgraph.testing.replaying.nodes import ReplayPlan, has_effects, nodes_by_path
from stepgraph.testing.replaying.replay import ThreadReplay, as_names
from stepgraph.testing.replaying.sources import Source, open_source

Score: TypeAlias = Callable[[Run], float | Awaitable[float | None] | None]
DEFAULT_CONCURRENCY = 4


class CompareOptions(TypedDict, total=False):
    """The keyword options of `compare` and `acompare`.

    Attributes:
        threads: The names of the threads to compare. By default all are, the most recently changed first.
        concurrency: How many threads are replayed at once. By default 4.
        score: A plain or async function that is called with the `Run` of each side, and gives a number or None.
        progress: Is called with the number of threads done and their total, at the start and after each thread.
        live: More nodes to run. One in a child graph is written "outer/inner".
        recorded: Nodes that give their recorded results whatever the state is, such as a model that has not changed.
        renamed: The recording's names of nodes, mapped to the graph's.
        deps: What the nodes that run find as `ctx.deps`.
        embed: The embedding function, if those nodes search the memory.
        key: The key of an encrypted file or store. By default it is taken from STEPGRAPH_KEY.
    """

    threads: Iterable[str] | None
    concurrency: int
    score: Score | None
    progress: Progress | None
    live: Collection[str]
    recorded: Collection[str]
    renamed: Mapping[str, str] | None
    deps: object
    embed: Embed | None
    key: KeysLike | None


def compare(graph: StateGraph[S], source: Source, **options: Unpack[CompareOptions]) -> Comparison:
    """Find out what a new prompt or model would have done, over many stored threads.

    The graph's models are called. No tool runs: a call gets the recorded result of a call with the same arguments,
    and one without such a result stops its thread and is a difference. A thread that fails does not stop the others.

    Args:
        graph: The graph with the new prompt or model.
        source: An export file, a store or its path or URL, a `Runtime` or an `Archive`. It is only read.
        **options: See `CompareOptions`.

    Returns:
        Which threads changed and where, with the tokens, cost and scores of both sides.

    Raises:
        GraphError: If the graph is faulty or has no model to call, if an option is wrong, or if `live` names a node
            that runs tools, must not be repeated or has an undo.
        UnknownThreadError: If `threads` names an unknown thread. No model has then been called.
        StoreError: If the source cannot be opened.
    """
    return wait_for(acompare(graph, source, **options))


async def acompare(graph: StateGraph[S], source: Source, **options: Unpack[CompareOptions]) -> Comparison:
    """`compare` for async code.

    Args:
        graph: The graph with the new prompt or model.
        source: An export file, a store or its path or URL, a `Runtime` or an `Archive`. It is only read.
        **options: See `CompareOptions`.

    Returns:
        Which threads changed and where, with the tokens, cost and scores of both sides.

    Raises:
        GraphError: If the graph is faulty or has no model to call, if an option is wrong, or if `live` names a node
            that runs tools, must not be repeated or has an undo.
        UnknownThreadError: If `threads` names an unknown thread. No model has then been called.
        StoreError: If the source cannot be opened.
    """
    _check_options(options)
    plan = _plan(graph, options)
    async with await in_thread(open_source, graph, source, options.get("key")) as archive:
        names = await in_thread(_thread_names, archive, options.get("threads"))
        return Comparison(await _compare_all(plan, archive, names, options))


def _check_options(options: CompareOptions) -> None:
    check_keywords("compare", options, CompareOptions.__annotations__)
    concurrency = options.get("concurrency", DEFAULT_CONCURRENCY)
    if not isinstance(concurrency, int) or concurrency < 1:
        raise GraphError(f"concurrency must be 1 or more; got {concurrency!r}.")
    for option, function in (("score", options.get("score")), ("progress", options.get("progress"))):
        if not (function is None or callable(function)):
            raise GraphError(f"{option} must be a function or None; got {function!r:.60}.")
    score = options.get("score")
    if score and not is_async(score):
        check_takes_only(score, "score", "run")


def _plan(graph: GraphBuilder, options: CompareOptions) -> ReplayPlan:
    """The models run, and so does the policy for a tool's errors, which writes what the model is told."""
    live, recorded = as_names(options.get("live", ())), as_names(options.get("recorded", ()))
    nodes = dict(nodes_by_path(checked(graph).builder))
    for path in live:
        if path in nodes and has_effects(nodes[path]):
            raise GraphError(
                f"live names {path!r}, which runs tools, must not be repeated or has an undo. compare never runs such "
                "a node, so leave it out."
            )
    usual = [path for path, node in nodes.items() if node.kind == "model" or isinstance(node, HandleError)]
    running = [*live, *(path for path in usual if not has_effects(nodes[path]))]
    plan = ReplayPlan(graph, running, recorded, options.get("deps"), options.get("embed"))
    if not (plan.has_live_model or live):
        raise GraphError(
            "compare has no model to call in this graph. Name the nodes that call one, as in live=['answer']."
        )
    return plan


def _thread_names(archive: Archive[object], threads: Iterable[str] | None) -> list[str]:
    if threads is None:
        return [info.thread for info in archive.threads()]
    names = list(dict.fromkeys(as_names(threads)))
    for name in names:
        if archive.info(name) is None:
            raise unknown(name)
    return names


async def _compare_all(
    plan: ReplayPlan, archive: Archive[object], names: list[str], options: CompareOptions
) -> list[ThreadComparison]:
    done: dict[str, ThreadComparison] = {}
    waiting = iter(names)
    score, progress = options.get("score"), options.get("progress")

    async def report() -> None:
        if progress and isawaitable(reported := progress(len(done), len(names))):
            await reported

    async def work() -> None:
        for name in waiting:
            compared = await in_thread(_compare_one, plan, archive, name, options)
            done[name] = await _scored(compared, score) if score else compared
            await report()

    await report()
    count = min(options.get("concurrency", DEFAULT_CONCURRENCY), len(names))
    workers = [asyncio.create_task(work()) for _ in range(count)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [done[name] for name in names]


def _compare_one(plan: ReplayPlan, archive: Archive[object], thread: str, options: CompareOptions) -> ThreadComparison:
    try:
        replay = ThreadReplay(plan, archive, thread, options.get("renamed") or {})
        difference, played, run = replay.result
        turns = side_by_side(replay.recorded, replay.replayed) if difference else []
    except Exception as error:
        return ThreadComparison(thread, error=describe_error(error))
    failure = run.error if difference and run and run.status == "failed" else None
    return ThreadComparison(
        thread, replay.original, run, difference, replay.why_stopped(), failure, played, turns=turns
    )


async def _scored(compared: ThreadComparison, score: Score) -> ThreadComparison:
    if compared.recorded is None or compared.error:
        return compared
    try:
        compared = replace(compared, recorded_score=await _score_of(compared.recorded, score))
        if compared.replayed and not compared.stopped:
            compared = replace(compared, replayed_score=await _score_of(compared.replayed, score))
    except Exception as error:
        return replace(compared, error=f"score failed. {describe_error(error)}")
    return compared


async def _score_of(run: Run, score: Score) -> float | None:
    # A plain function may block, for example on a model that judges.
    value: object = await in_thread(score, run)
    if isawaitable(value):
        value = await value
    if value is None:
        return None
    if not (isinstance(value, SupportsFloat) and math.isfinite(value)):
        raise ValueError(f"A score is a finite number or None; got {value!r:.60}.")
    return float(value)
