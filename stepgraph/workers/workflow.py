"""The one workflow: an alarm clock for a thread.

It has a worker look at the thread, sleeps for as long as that worker says or until it is woken, and looks again. It
ends when nothing is due, and the next wake starts it anew. What there is to do is never its business but the store's,
so waking a thread too often is harmless.

Running workflows replay this code after an upgrade: change the order of its commands only behind `workflow.patched`.
"""

import asyncio
import hashlib
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, is_cancelled_exception

ADVANCE, CANCEL = "stepgraph.advance", "stepgraph.cancel"
SILENCE = timedelta(seconds=60)
"""When Temporal gives up on a silent activity. Its thread is taken over much sooner, by another worker's sweep."""
TASK_TIMEOUT = timedelta(seconds=5)
LOOKS_PER_HISTORY = 20
EVENTS_PER_HISTORY = 300


async def _on_a_worker(activity: str, thread: str) -> float | None:
    # The pause is short and does not grow, since each retry may be a take-over. The activity limits its own attempts.
    return await workflow.execute_activity(  # type: ignore[no-any-return]
        activity,
        thread,
        start_to_close_timeout=timedelta(days=365),
        heartbeat_timeout=SILENCE,
        retry_policy=RetryPolicy(timedelta(seconds=0.2), backoff_coefficient=1),
    )


# The sandbox would import all of stepgraph again for each replay.
@workflow.defn(name="stepgraph.thread", sandboxed=False)
class ThreadWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, thread: str) -> None:
        try:
            await self._attend(thread)
        except (asyncio.CancelledError, ActivityError) as error:
            if is_cancelled_exception(error):
                await _on_a_worker(CANCEL, thread)
            raise

    async def _attend(self, thread: str) -> None:
        for _ in range(LOOKS_PER_HISTORY):
            self._woken = False
            seconds = await _on_a_worker(ADVANCE, thread)
            if seconds is None and not self._woken:
                return
            if workflow.info().get_current_history_length() > EVENTS_PER_HISTORY and workflow.patched("short-history"):
                break
            if seconds:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=seconds)
        workflow.continue_as_new(thread)


def workflow_id(queue: str, thread: str) -> str:
    """Some of Temporal's databases have room for 255 characters only."""
    return f"{queue}/{thread if len(thread) <= 128 else hashlib.sha256(thread.encode()).hexdigest()}"


async def wake(client: Client, queue: str, thread: str) -> None:
    """Have a worker look at the thread soon."""
    await client.start_workflow(
        ThreadWorkflow.run,
        thread,
        id=workflow_id(queue, thread),
        task_queue=queue,
        task_timeout=TASK_TIMEOUT,
        start_signal="wake",
        rpc_timeout=timedelta(seconds=30),
    )
