"""Reaching Temporal."""

import temporalio.client
from temporalio.envconfig import ClientConfig

from stepgraph.errors import StepgraphError

Temporal = str | temporalio.client.Client
"""A server's host:port, or a client of the SDK that is connected to one."""


class WorkerError(StepgraphError):
    """Temporal cannot be reached, or the workers cannot go on with a thread."""


async def connect(temporal: Temporal, namespace: str) -> temporalio.client.Client:
    """TLS and API keys come from the SDK's own settings, such as TEMPORAL_API_KEY."""
    if not isinstance(temporal, str):
        return temporal
    settings = ClientConfig.load_client_connect_config()
    settings.update({"target_host": temporal, "namespace": namespace})
    try:
        return await temporalio.client.Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        raise WorkerError(
            f"Cannot reach Temporal at {temporal!r}. Give the host:port of a running server. ({error})"
        ) from error
