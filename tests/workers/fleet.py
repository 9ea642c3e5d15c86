"""A store, a queue and a ledger of its own, with a client, and the workers that a test starts."""

import uuid
from contextlib import ExitStack

from temporalio.client import WorkflowExecutionStatus

from benchmarks.crashes import Ledger
from stepgraph import Runtime
from stepgraph.background import wait_for
from stepgraph.workers import Client
from stepgraph.workers.connection import connect
from stepgraph.workers.workflow import workflow_id
from tests.support.servers import Command, until, worker
from tests.workers import app

PATIENCE = 90


class Fleet(ExitStack):
    def __init__(self, store, temporal, folder):
        super().__init__()
        self.store, self.temporal, self.folder, self.queue = str(store), temporal, folder, uuid.uuid4().hex
        self.runtime = self.enter_context(Runtime(app.graph, store))
        self.client = Client(self.runtime, temporal.address, queue=self.queue)
        self.sdk = wait_for(connect(temporal.address, "default"))

    def start(self):
        return self.enter_context(worker(app.__file__, self.store, self.temporal, self.queue, LEDGER=str(self.folder)))

    def start_small(self):
        settings = {"STORE": self.store, "TEMPORAL": self.temporal.address, "QUEUE": self.queue}
        return self.enter_context(Command(app.__file__, ready="Ready.", LEDGER=str(self.folder), **settings))

    def wait(self, thread):
        return self.client.wait(thread, PATIENCE)

    def did(self, thread):
        return [word for word, _ in Ledger(self.folder, thread).read("did")]

    def doers(self, thread):
        return [int(pid) for _, pid in Ledger(self.folder, thread).read("did")]

    def held(self, text):
        """Submit to a new thread, and wait until a worker is inside its `hold`."""
        thread = self.client.submit(text)
        until(lambda: "hold" in self.did(thread))
        return thread

    def let_go(self, name):
        (self.folder / f"{name}.go").touch()

    def workflow(self, thread):
        return self.sdk.get_workflow_handle(workflow_id(self.queue, thread))

    def ended(self, thread):
        """The history of the thread's latest workflow, once that has ended."""
        until(lambda: wait_for(self.workflow(thread).describe()).status != WorkflowExecutionStatus.RUNNING)
        return wait_for(self.workflow(thread).fetch_history())
