"""A DBOS queue. For many runs it polls every 50 ms, and otherwise it has its defaults. An answer is a message too."""

from contextlib import contextmanager

from dbos import DBOS, DBOSClient

from benchmarks import background
from benchmarks.contestants.dbos import address, launch

QUEUE = "bench"


def work(job):
    step = DBOS.step()(background.step)

    @DBOS.workflow(name="run")
    def run(kind):
        if kind != "submission":
            background.announce("waiting")
            DBOS.recv("go")
        count = 0
        while count < background.STEPS:
            count = step(count)
        return count

    launch(job)
    DBOS.register_queue(QUEUE, **({"polling_interval_sec": 0.05} if job.kind == "many" else {}))
    background.announce("ready")


class Caller:
    def __init__(self, client):
        self._client = client

    def submit(self, name, kind):
        self._client.enqueue({"workflow_name": "run", "queue_name": QUEUE, "workflow_id": name}, kind)

    def reply(self, name, kind):
        self._client.send(name, "yes", "go")

    def result(self, name):
        return self._client.retrieve_workflow(name).get_result(polling_interval_sec=0.005)


@contextmanager
def client(job):
    own = DBOSClient(**address(job))
    try:
        yield Caller(own)
    finally:
        own.destroy()
