"""What a contestant is asked to do, and the pieces that are the same for all of them."""

import gc
import sqlite3
import time
from contextlib import contextmanager

ANSWER = "done"
DURABLE = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;"


class Job:
    """One run of a workload. A contestant sets up, does the work inside `with job.timed()`, and returns its result.

    `size` counts steps, rounds, tasks or nodes. `database` is a SQLite path, or None for memory. `variant` picks one
    of a contestant's set-ups. `url` is the loopback provider's, whose answer has `words` words.
    """

    def __init__(
        self, size, *, database=None, variant="", conversations=1, words=1, streamed=False, url=None, schema=None
    ):
        self.size, self.database, self.variant = size, database, variant
        self.conversations, self.words, self.streamed, self.url = conversations, words, streamed, url
        self.schema = schema
        self.wall = self.cpu = None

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
