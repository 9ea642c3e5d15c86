"""What only Temporal has: its address, its namespaces, its workflows and their histories."""

import pytest
from temporalio.service import RPCError, RPCStatusCode

from stepgraph.background import wait_for
from stepgraph.workers import Client, WorkerError, run_worker
from stepgraph.workers.workflow import EVENTS_PER_HISTORY, wake
from tests.support.servers import until
from tests.workers.fleet import IDLE_ON_TEMPORAL, ON_TEMPORAL


@ON_TEMPORAL
def test_a_turn_that_temporal_did_not_hear_of_runs_all_the_same(fleet, monkeypatch):
    async def refuse(*_, **__):
        raise RPCError("It is down.", RPCStatusCode.UNAVAILABLE, b"")

    with monkeypatch.context() as patch, pytest.raises(WorkerError, match=r"is stored.*call wake") as caught:
        patch.setattr(fleet.sdk, "start_workflow", refuse)
        Client(fleet.runtime, fleet.sdk, queue=fleet.queue).submit("a")
    assert fleet.wait(caught.value.thread).output == "Did a."


@ON_TEMPORAL
def test_a_workflow_takes_on_a_thread_that_has_no_queue_yet(fleet):
    thread = fleet.runtime.accept("a").thread
    wait_for(wake(fleet.sdk, fleet.queue, thread))
    assert (fleet.wait(thread).output, fleet.runtime.info(thread).queue) == ("Did a.", fleet.queue)


@ON_TEMPORAL
def test_a_running_thread_is_not_woken_and_sends_temporal_few_heartbeats(fleet):
    thread = fleet.held("hold")
    for _ in range(50):
        fleet.client.wake(thread)
    fleet.let_go(thread)
    events = fleet.ended(thread).events
    assert sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events) == 1
    assert max(event.activity_task_scheduled_event_attributes.heartbeat_timeout.seconds for event in events) == 60


@ON_TEMPORAL
def test_a_history_that_wakes_have_filled_is_begun_anew(fleet):
    thread = fleet.held("hold")
    first = wait_for(fleet.workflow(thread).describe()).run_id
    while wait_for(fleet.workflow(thread).describe()).history_length <= EVENTS_PER_HISTORY:
        for _ in range(50):
            wait_for(wake(fleet.sdk, fleet.queue, thread))
    fleet.let_go(thread)
    until(lambda: wait_for(fleet.workflow(thread).describe()).run_id != first)
    assert fleet.wait(thread).status == "completed"


@IDLE_ON_TEMPORAL
def test_a_namespace_that_does_not_exist_is_named(idle):
    with pytest.raises(WorkerError, match="absent"):
        Client(idle.runtime, idle.address, namespace="absent").submit("a")
    with pytest.raises(WorkerError, match="absent"):
        run_worker(idle.runtime, idle.address, namespace="absent")
    assert idle.runtime.threads() == []


@IDLE_ON_TEMPORAL
def test_the_namespace_comes_from_the_sdk_s_settings_unless_one_is_given(idle, monkeypatch):
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "absent")
    with pytest.raises(WorkerError, match="no namespace 'absent'"):
        Client(idle.runtime, idle.address).submit("a")
    assert Client(idle.runtime, idle.address, namespace="default").submit("a", thread="t") == "t"
