"""Reaching Temporal."""

from typing import Any

import temporalio.client
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from stepgraph.errors import WorkerError
from stepgraph.runtime.runtime import Runtime

Temporal = str | temporalio.client.Client
"""A server's host:port, or a client of the SDK that is connected to one."""
MAX_QUEUE = 100


def check_setting(runtime: Runtime[Any], queue: str) -> None:
    if not runtime.store.encoded:
        raise WorkerError("Workers cannot share a store in memory. Give the Runtime a postgresql:// URL or a file.")
    if not isinstance(queue, str) or not 0 < len(queue) <= MAX_QUEUE or not queue.isprintable():
        raise WorkerError(f"A queue's name is printable text of 1 to {MAX_QUEUE} characters, not {queue!r:.40}.")


async def connect(temporal: Temporal, namespace: str) -> temporalio.client.Client:
    """TLS and API keys come from the SDK's own settings, such as TEMPORAL_API_KEY."""
    if not isinstance(temporal, str):
        return temporal
    settings = ClientConfig.load_client_connect_config()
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
