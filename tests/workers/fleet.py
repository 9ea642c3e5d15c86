"""A store, a queue and a ledger of its own, with a client, and the workers that a test starts."""

import uuid
from contextlib import ExitStack

import pytest
from temporalio.client import WorkflowExecutionStatus

from benchmarks.crashes import Ledger
from stepgraph import Runtime
from stepgraph.background import wait_for
from stepgraph.workers import Client
from stepgraph.workers.connection import connect
from stepgraph.workers.workflow import workflow_id
from tests.support.servers import until, worker
from tests.workers import app
from tests.workers.forked import ForkedWorker

PATIENCE = 90
ON_TEMPORAL = pytest.mark.parametrize("fleet", ["temporal-postgres"], indirect=True, scope="session")
IDLE_ON_TEMPORAL = pytest.mark.parametrize("idle", ["temporal-sqlite"], indirect=True)


class Fleet(ExitStack):
    def __init__(self, store, temporal, folder):
        super().__init__()
        self.store, self.temporal, self.folder, self.queue = str(store), temporal, folder, uuid.uuid4().hex
        self.runtime = self.enter_context(Runtime(app.graph, store))
        self.address = temporal.address if temporal else None
        self.client = Client(self.runtime, self.address, queue=self.queue)
        self.sdk = wait_for(connect(self.address, "default")) if temporal else None

    def start_command(self):
        """Start `stepgraph worker`."""
        return self.enter_context(worker(app.__file__, self.store, self.temporal, self.queue, LEDGER=str(self.folder)))

    def start(self, **options):
        """Start `run_worker` with these options."""
        return self.enter_context(ForkedWorker(self.folder, self.store, self.address, queue=self.queue, **options))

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

    def left_alone(self, thread):
        """Wait until the workers have nothing more to do with the thread."""
        until(lambda: self.runtime.info(thread).due is None)
        if self.temporal:
            self.ended(thread)

    def ended(self, thread):
        """The history of the thread's latest workflow, once that has ended."""
        until(lambda: wait_for(self.workflow(thread).describe()).status != WorkflowExecutionStatus.RUNNING)
        return wait_for(self.workflow(thread).fetch_history())
