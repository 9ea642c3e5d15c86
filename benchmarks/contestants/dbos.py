"""DBOS, with no Conductor and no tracing. Its SQLite file is put in WAL mode, which is quicker than its default."""

from contextlib import closing
from functools import cache

from dbos import DBOS


def address(job):
    """The keywords that name the system database."""
    if job.on_postgres:
        return {"system_database_url": job.database.partition("?")[0], "dbos_system_schema": "dbos"}
    return {"system_database_url": f"sqlite:///{job.database}"}


def launch(job):
    if not job.on_postgres:
        # The mode is kept in the file. SQLite's default in that mode is an fsync at each commit.
        with closing(job.connect()):
            pass
    DBOS(config={"name": "bench", "log_level": "ERROR", "enable_otlp": False, **address(job)})
    DBOS.launch()


@cache
def _count_to():
    @DBOS.step()
    def add_one(count):
        return count + 1

    @DBOS.workflow()
    def count_to(size):
        count = 0
        while count < size:
            count = add_one(count)
        return count

    return count_to


def counter(job):
    count_to = _count_to()
    launch(job)
    try:
        count_to(2)
        with job.timed():
            return count_to(job.size)
    finally:
        DBOS.destroy()
