"""stepgraph's benchmarks. docs/speed.md gives the method and the figures."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Set here, so that it comes before any peer is imported, in every process. Nothing may report home.
os.environ.update(
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
    BURR_TELEMETRY_ENABLED="false",
    DO_NOT_TRACK="1",
    ENABLE_INSTRUMENTATION="false",
    LANGCHAIN_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    no_proxy="127.0.0.1",
)
# Without cached bytecode, a new process would be timed compiling whichever library was installed without it.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
