"""The stored threads that features start from. Each function fills a database, in Python and without fsync."""

from contextlib import closing

from benchmarks.features import outside
from benchmarks.features.in_process import Async, Blocking
from benchmarks.features.interface import Setup


def _open(app, size, database, interface=Blocking):
    return closing(interface(Setup(app, size, database), durability="process"))


def first_turn(app, method="run"):
    """A function that stores one turn of this application."""

    def store(size, database):
        with _open(app, size, database) as interface:
            getattr(interface, method)()

    store.__name__ = app
    return store


def long_chat(size, database):
    with _open("chat", size, database) as interface:
        interface.turns(size)


def paused_threads(size, database):
    with _open("pauses", 1, database, Async) as interface:
        interface.many(size, "paused")


def many_threads(size, database):
    with _open("rounds", 1, database, Async) as interface:
        interface.many(size, "completed")


def exported_threads(size, database):
    source = database.with_name("source.db")
    many_threads(size, source)
    with _open("rounds", 1, source) as interface:
        interface.runtime.export_threads(interface.file("export.jsonl"))
    source.unlink()


def schedules(size, database):
    with _open("rounds", 1, database) as interface:
        interface.schedule(size)


def notes(size, database):
    with _open("recall", size, database) as interface:
        interface.remember(size)


def langgraph_threads(size, database):
    graph = outside.langgraph_chat(database.with_name("langgraph.db"))
    with closing(graph.checkpointer.conn):
        for number in range(size):
            graph.invoke({"messages": [("user", "Hi.")]}, {"configurable": {"thread_id": str(number)}})
