"""Reaching Temporal."""

import temporalio.client
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from stepgraph.background import wait_for
from stepgraph.errors import WorkerError
from stepgraph.workers.settings import Temporal
from stepgraph.workers.workflow import wake


async def connect(temporal: Temporal, namespace: str | None) -> temporalio.client.Client:
    """TLS, API keys and the default namespace come from the SDK's own settings, such as TEMPORAL_API_KEY."""
    if not isinstance(temporal, str):
        return temporal
    settings = ClientConfig.load_client_connect_config()
    namespace = namespace or settings.get("namespace") or "default"
    settings.update({"target_host": temporal, "namespace": namespace})
    try:
        client = await temporalio.client.Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        raise WorkerError(
            f"Cannot reach Temporal at {temporal!r}. Give the host:port of a running server. ({error})"
        ) from error
    try:
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
    except RPCError as error:
        # A client may be allowed to start workflows and not to ask this.
        if error.status == RPCStatusCode.NOT_FOUND:
            raise WorkerError(
                f"Temporal at {temporal!r} has no namespace {namespace!r}. Create it, or name another."
            ) from error
    return client


class Waker:
    """Wakes the threads of one queue through Temporal, from blocking code."""

    def __init__(self, temporal: Temporal, namespace: str | None, queue: str) -> None:
        self._temporal, self._namespace, self._queue = temporal, namespace, queue

    def connect(self) -> temporalio.client.Client:
        if isinstance(self._temporal, str):
            self._temporal = wait_for(connect(self._temporal, self._namespace))
        return self._temporal

    def wake(self, thread: str) -> None:
        try:
            wait_for(wake(self.connect(), self._queue, thread))
        except RPCError as cause:
            error = WorkerError(
                f"Thread {thread!r} is stored, but Temporal did not take the call ({cause}). A worker that is "
                f"running finds it by itself, so do not submit it again. You may call wake({thread!r}) at any time."
            )
            error.thread = thread
            raise error from cause
