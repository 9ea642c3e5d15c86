"""Rounds a second on PostgreSQL, beside LangGraph's PostgreSQL saver, for 1 thread and for 100 at once.

    .venv-bench/bin/python -m benchmarks.postgres [--quick]

It starts a server of its own, with fsync on. The work, the contestants and the checks are the other benchmarks'.
"""

import argparse
import asyncio
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from multiprocessing import get_context

import psycopg
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks import entry
from benchmarks.figures import Figure, rounded, verdicts
from benchmarks.job import ANSWER, Job, fetch
from benchmarks.measure import ALLOWANCE_SECONDS, Sample, WrongResultError
from benchmarks.workloads import FLOOR, LANGGRAPH, OURS, Ahead, Workload, is_right
from tests.support.servers import Postgres

TURNS = 9
POOL_SIZE = 10
SCHEMA = "contest"


def _set_ups(*links):
    return [LANGGRAPH._replace(variant=f"{link}{channel}") for link in links for channel in ("", ", delta")]


WORKLOADS = {
    "one": Workload(
        "one",
        "1 thread of 100 rounds",
        "rounds",
        (*_set_ups("connection", "pipeline"), FLOOR),
        (Ahead(4),),
        {"size": 100},
    ),
    "many": Workload(
        "many",
        "100 threads of 10 rounds at once",
        "concurrent",
        tuple(_set_ups("connection", "pipeline", "pool")),
        (Ahead(4),),
        {"size": 10, "conversations": 100},
        {"size": 2, "conversations": 5},
        lambda settings: settings["size"] * settings["conversations"],
    ),
}


def _langgraph_rounds(job, link):
    from langgraph.checkpoint.postgres import PostgresSaver

    from benchmarks.contestants import langgraph

    with PostgresSaver.from_conn_string(job.database, pipeline=link == "pipeline") as saver:
        agent = langgraph._agent(job, saver)
        with job.timed():
            return langgraph._transcript(agent.invoke(langgraph._question(job), **langgraph._options(job)))


@asynccontextmanager
async def _async_saver(url, link):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    if link == "pool":
        settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        async with AsyncConnectionPool(url, min_size=POOL_SIZE, kwargs=settings, open=False) as pool:
            await pool.wait()
            yield AsyncPostgresSaver(pool)
    else:
        async with AsyncPostgresSaver.from_conn_string(url, pipeline=link == "pipeline") as saver:
            yield saver


async def _langgraph_concurrent(job, link):
    from benchmarks.contestants import langgraph

    async with _async_saver(job.database, link) as saver:
        return await langgraph._all_at_once(job, langgraph._agent(job, saver))


def _langgraph(job, function):
    from langgraph.checkpoint.postgres import PostgresSaver

    # Its set-up builds indexes concurrently, which a pipeline does not allow.
    with PostgresSaver.from_conn_string(job.database) as saver:
        saver.setup()
    link, _, job.variant = job.variant.partition(", ")
    return _langgraph_rounds(job, link) if function == "rounds" else asyncio.run(_langgraph_concurrent(job, link))


def _floor(job):
    """Two prepared inserts a round, each its own commit."""
    with psycopg.connect(job.database, autocommit=True, prepare_threshold=0) as connection:
        connection.execute("CREATE TABLE records (id serial PRIMARY KEY, body text)")
        with job.timed():
            for page in range(job.size):
                for body in (f"call-{page}", fetch(page)):
                    connection.execute("INSERT INTO records (body) VALUES (%s)", [body])
        results = connection.execute("SELECT body FROM records WHERE id % 2 = 0 ORDER BY id")
        return [*(body for (body,) in results), ANSWER]


def sample(name, contestant, url, *, small):
    """One checked run, on empty tables."""
    workload = WORKLOADS[name]
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {SCHEMA} CASCADE; CREATE SCHEMA {SCHEMA}")
    option = f"schema={SCHEMA}" if contestant == OURS else f"options=-csearch_path%3D{SCHEMA}"
    settings = workload.sized(small)
    job = Job(**settings, database=f"{url}?{option}", variant=contestant.variant)
    if contestant == OURS:
        result = entry.call(contestant.module, workload.function, job)
    else:
        result = _floor(job) if contestant == FLOOR else _langgraph(job, workload.function)
    if not is_right(workload, job, result):
        raise WrongResultError(f"{contestant} got {workload.title} wrong: {result!r:.300}")
    return Sample(job.wall / workload.count(settings), 0)


def contest(workload, url, *, small):
    """Each contestant's figure. Each has a process, they work one at a time, and the order rotates."""
    order = list(workload.contestants)
    samples, spent = {each: [] for each in order}, dict.fromkeys(order, 0)
    with ExitStack() as stack:
        pools = {each: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for each in order}

        def turn(contestant, small):
            return pools[contestant].submit(sample, workload.name, contestant, url, small=small).result()

        for contestant in order:
            turn(contestant, small=True)
        for _ in range(1 if small else TURNS):
            for contestant in (each for each in order if spent[each] < ALLOWANCE_SECONDS):
                start = time.perf_counter()
                samples[contestant].append(turn(contestant, small))
                spent[contestant] += time.perf_counter() - start
            order.append(order.pop(0))
    return {contestant: Figure.of(taken) for contestant, taken in samples.items()}


def _cell(figures, contestant):
    if not (figure := figures.get(contestant)):
        return ""
    return rounded(1 / figure.seconds) + (" (one run)" if figure.spread is None else f" ±{figure.spread:.0%}")


def table(results):
    """In Markdown, as docs/deploying.md has it."""
    contestants = sorted({each for figures in results.values() for each in figures}, key=lambda c: (c != OURS, c))
    goals = [verdict for name in results for _, verdict in verdicts(WORKLOADS[name], results)]
    rows = [
        ["Rounds a second", *(WORKLOADS[name].title for name in results)],
        *([str(each), *(_cell(figures, each) for figures in results.values())] for each in contestants),
        [f"Goal: {goals[0].goal}", *(f"**{goal.outcome}**: {goal.measured}" for goal in goals)],
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.postgres", description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=WORKLOADS)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    options = parser.parse_args()
    with Postgres(fsync=True) as server:
        chosen = [options.only] if options.only else WORKLOADS
        print(table({name: contest(WORKLOADS[name], server.url(), small=options.quick) for name in chosen}))


if __name__ == "__main__":
    main()
