"""Microsoft Agent Framework's workflows, with no checkpoint storage."""

import logging

from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler

# It warns of each loop that is built.
logging.getLogger("agent_framework").setLevel(logging.ERROR)


async def counter(job):
    class Add(Executor):
        @handler
        async def add(self, count: int, ctx: WorkflowContext[int, int]) -> None:
            await (ctx.send_message if count + 1 < job.size else ctx.yield_output)(count + 1)

    add = Add(id="add")
    workflow = WorkflowBuilder(job.size + 1, start_executor=add, output_from=[add]).add_edge(add, add).build()
    with job.timed():
        (count,) = (await workflow.run(0)).get_outputs()
    return count
