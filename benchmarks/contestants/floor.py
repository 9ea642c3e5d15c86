"""Plain Python with no library: about the least that each job can cost."""

import asyncio
import json
from contextlib import closing, contextmanager

from pydantic import TypeAdapter

from benchmarks import shapes
from benchmarks.job import fetch, script


@contextmanager
def _journal(job):
    """Gives a function that keeps a record: in a list, or as a row in a commit of its own."""
    if job.database is None:
        yield [].append
        return
    if job.on_postgres:
        import psycopg

        with psycopg.connect(job.database, autocommit=True, prepare_threshold=0) as connection:
            connection.execute("CREATE TABLE records (id serial PRIMARY KEY, body text)")
            yield lambda record: connection.execute("INSERT INTO records (body) VALUES (%s)", [json.dumps(record)])
        return
    with closing(job.connect(isolation_level=None)) as connection:
        # As in our store: a short log is soon overwritten, which syncs faster than growing it.
        connection.execute("PRAGMA wal_autocheckpoint = 128")
        connection.execute("CREATE TABLE records (id INTEGER PRIMARY KEY, body TEXT)")
        yield lambda record: connection.execute("INSERT INTO records (body) VALUES (?)", (json.dumps(record),))


def counter(job):
    validators, state = {"count": TypeAdapter(int).validate_python}, {"count": 0}
    with _journal(job) as keep, job.timed():
        while state["count"] < job.size:
            changes = {name: validators[name](value) for name, value in shapes.add_one(state).items()}
            state = state | changes
            keep(changes)
    return state["count"]


def rounds(job):
    *calls, answer = script(job.size, lambda arguments, id: {"id": id, "name": "fetch", "arguments": arguments}, str)
    results = []
    with _journal(job) as keep, job.timed():
        for call in calls:
            keep({"role": "assistant", "call": call})
            results.append(fetch(**call["arguments"]))
            keep({"role": "tool", "id": call["id"], "content": results[-1]})
        keep({"role": "assistant", "content": answer})
    return [*results, answer]


async def fan_out(job):
    with job.timed():
        updates = await asyncio.gather(*map(shapes.double, range(job.size)))
        return [result for update in updates for result in update["results"]]
