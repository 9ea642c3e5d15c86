"""LlamaIndex Workflows. The count travels in the event, which is faster than its state store."""

from workflows import Workflow, step
from workflows.events import Event, StartEvent, StopEvent


class Counted(Event):
    count: int


async def counter(job):
    class Counter(Workflow):
        @step
        async def add(self, event: StartEvent | Counted) -> Counted | StopEvent:
            count = event.count + 1
            return Counted(count=count) if count < job.size else StopEvent(result=count)

    workflow = Counter(timeout=None)
    with job.timed():
        return await workflow.run(count=0)
