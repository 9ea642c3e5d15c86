"""What a contestant is asked to do, and the pieces that are the same for all of them."""

import gc
import os
import sqlite3
import time
from contextlib import contextmanager

ANSWER = "done"
TIMED_TURNS = 10
DURABLE = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;"


class Job:
    """One run of a workload. A contestant sets up, does the work inside `with job.timed()`, and returns its result.

    `size` counts steps, rounds, turns, tasks or nodes. `database` is a SQLite path, a PostgreSQL URL, or None for
    memory. `variant` picks one of a contestant's set-ups. `url` is the loopback provider's, whose answer has `words`
    words. `kind` picks one form of the workload, such as the class of the state.
    """

    def __init__(
        self, size, *, database=None, variant="", conversations=1, words=1, streamed=False, url=None, kind=None
    ):
        self.size, self.database, self.variant = size, database, variant
        self.conversations, self.words, self.streamed, self.url = conversations, words, streamed, url
        self.kind = kind
        self.wall = self.cpu = None

    @property
    def on_postgres(self):
        return isinstance(self.database, str)

    def start_from(self, fill):
        """Make the database a copy of the one that `fill(path)` writes. That is called once for all runs."""
        original = self.database.with_name(f"original-{self.database.name}")
        if not original.exists():
            fill(original)
        self.database.write_bytes(original.read_bytes())
        # Otherwise the first timed commit would wait for this copy to reach the disk.
        with self.database.open("rb+") as copy:
            os.fsync(copy.fileno())

    @property
    def prompt(self):
        return f"Fetch {self.size} pages and answer in {self.words} words."

    @property
    def threads(self):
        return [f"thread-{index}" for index in range(self.conversations)]

    @contextmanager
    def timed(self):
        gc.collect()
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.wall, self.cpu = time.perf_counter() - wall, time.process_time() - cpu

    def connect(self, **options):
        """A connection that syncs each commit to disk, as ours does by default."""
        connection = sqlite3.connect(self.database, **options)
        connection.executescript(DURABLE)
        return connection


def fetch(page: int) -> str:
    """Fetch one page."""
    return f"page {page} ".ljust(1000, "x")


def script(rounds, call, answer):
    """A model's replies in a library's own types: `call(arguments, id)` for each round, and then `answer(text)`."""
    return [*(call({"page": page}, f"call-{page}") for page in range(rounds)), answer(ANSWER)]


def long_answer(words):
    return " ".join(f"word{index}" for index in range(words))


def question(turn):
    return f"Question {turn}: ".ljust(100, "q")


def answer_to(question):
    """What the model of a long chat says."""
    return f"You asked {question}".ljust(400, "a")


def timed_turns(job, take_turn):
    """The answers of the next turns of a stored chat. Only a warm process has had one turn before they are timed."""
    first = job.size + 1
    if job.kind == "cold":
        with job.timed():
            return [take_turn(question(first))]
    take_turn(question(job.size))
    with job.timed():
        return [take_turn(question(turn)) for turn in range(first, first + TIMED_TURNS)]
