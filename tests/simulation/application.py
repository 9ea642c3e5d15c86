"""The application under test: its code, its store and its current process."""

from dataclasses import replace

from stepgraph import Archive, Migration, Runtime, generate_key
from stepgraph.stores import open_store
from tests.simulation.plans import Release
from tests.simulation.processes import MortalStore


class Application:
    """`kind` is "memory", "sqlite" or "postgres"."""

    def __init__(self, plan, ledger, machine, kind, *, is_encrypted, max_concurrency):
        self.kind, self.key = kind, generate_key() if is_encrypted else None
        self.release, self.migrations = Release(ledger), []
        self._plan, self._ledger, self._machine, self._max_concurrency = plan, ledger, machine, max_concurrency
        self._graph = plan.graph(self.release)
        self._opened = []
        self.move_to_new_store()

    def move_to_new_store(self):
        self.close()
        self.place = self._machine.new_place(self.kind)
        self.store = open_store(self.place, durability="process", key=self.key)
        self._opened.append(self.store)
        self.restart()

    def restart(self):
        """Begin a new process, which shares nothing with the last but the store."""
        self.mortal = MortalStore(self.place, self._ledger.lock)
        self._opened.append(self.mortal)
        self.runtime = self.runtime_on(self.mortal)
        self._other = None

    def runtime_on(self, store):
        migrations = [
            Migration(f"deploy{number}", **options | {"inside": list(map(self.release.name, options["inside"]))})
            for number, options in enumerate(self.migrations)
        ]
        options = {"migrations": migrations, "max_concurrency": self._max_concurrency, "key": self.key}
        return Runtime(self._graph, store, on_pause=lambda pause: self._ledger.announced.add(pause.id), **options)

    @property
    def other(self):
        """A second process, which never dies."""
        self._other = self._other or self.runtime_on(self.store)
        return self._other

    def new_reader(self):
        """An archive that has read nothing yet."""
        return Archive(self.store, version=self.runtime.reader.version)

    def deploy(self, migration=None, **changes):
        self.release = replace(self.release, **changes)
        if migration:
            self.migrations = [*self.migrations, migration]
        self._graph = self._plan.graph(self.release)
        self.restart()

    def close(self):
        while self._opened:
            self._opened.pop().close()
