"""What all interfaces share. An interface has a feature if it has the feature's method.

Each method gives back a plain value that can be checked.
"""

import os
import resource
import sqlite3
import time
from contextlib import closing
from typing import NamedTuple

from benchmarks.features import apps, outside
from stepgraph import Archive, Runtime
from stepgraph.stores.base import Query

THREAD = "thread"
PROMPT = "Go."
OWNER = {"user": "ann"}
APPROVE = {"decision": "approve"}
IDLE_SECONDS = 0.1
DEADLINE_SECONDS = 600


class Setup(NamedTuple):
    """The graph, by its name in `apps` or `outside`, with its size, its store and its encryption key."""

    app: str
    size: int
    database: os.PathLike
    key: str | None = None

    def graph(self):
        return (getattr(apps, self.app, None) or getattr(outside, self.app))(self.size)

    def runtime(self, **options):
        options |= {"key": self.key, "on_pause": lambda pause: None}
        if self.app == "recall":
            options["embed"] = apps.embed
        return Runtime(self.graph(), self.database, max_steps=100_000, **options)


class Outcome(NamedTuple):
    """A run's output, and the ids of its open pauses."""

    output: object
    pauses: list


def count_threads(database, key=None):
    with Archive(database, key=key) as archive:
        return archive.store.count(Query())


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The work was not done after {DEADLINE_SECONDS} seconds.")
        time.sleep(0.005)


class Interface:
    def __init__(self, setup):
        self.setup = setup

    def close(self):
        pass

    def file(self, name):
        return self.setup.database.with_name(name)

    def cpu_seconds(self):
        """Of this process, and of the commands that have ended."""
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + ended.ru_utime + ended.ru_stime

    def bytes_written(self):
        with closing(sqlite3.connect(self.setup.database)) as db:
            return db.execute("SELECT total(length(data)) FROM entries").fetchone()[0]

    def stored(self, read):
        """What `read` finds in the thread, seen from outside the interface."""
        with Archive(self.setup.database) as archive:
            return read(archive.get(THREAD))

    def user_messages(self):
        return self.stored(lambda run: sum(message.role == "user" for message in run.state["messages"]))

    def wait_for_workers(self):
        """The number of completed threads, once no thread has anything left to do."""
        with Archive(self.setup.database) as archive:
            wait_until(lambda: not archive.threads(["running", "stalled", "paused"], limit=1))
            return archive.store.count(Query(["completed"]))


class Conversing(Interface):
    """Subclasses have `run(prompt)`, which gives the turn's output."""

    def turns(self, count):
        return sum(self.run(str(turn)) == str(turn) for turn in range(count))


class Answering(Conversing):
    """Subclasses have `start(prompt)` and `resume(answers, by=)`, which give an `Outcome`."""

    def run(self, prompt=PROMPT):
        return self.start(prompt).output

    def answer_all(self, prompt=PROMPT, answer=APPROVE):
        """Run a turn, and give this answer to every pause on its way."""
        outcome = self.start(prompt)
        while outcome.pauses:
            outcome = self.resume(dict.fromkeys(outcome.pauses, answer))
        return outcome.output


class Approving(Answering):
    """Its answers can name who gives them, and be remembered."""

    def approve_twice(self):
        answers = dict.fromkeys(self.start(PROMPT).pauses, APPROVE)
        self.resume(answers, by="bo")
        return self.resume(answers, by="cy").output

    def approve_always(self):
        return self.resume(dict.fromkeys(self.start(PROMPT).pauses, APPROVE | {"remember": True})).output

    def run_history(self, messages):
        return self.start({"messages": messages}).output
