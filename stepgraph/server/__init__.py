"""A Runtime over HTTP, with an inspector page. It needs the extra `server`."""

try:
    import fastapi  # noqa: F401
    import uvicorn  # noqa: F401
except ImportError as error:
    raise ImportError(f"The server needs {error.name}. Install the extra: pip install 'stepgraph[server]'.") from error

from stepgraph.server.app import create_app
from stepgraph.server.callers import Caller
from stepgraph.server.runs.workers import Workers
from stepgraph.server.serving import serve
from stepgraph.server.visibility import Show

__all__ = ["Caller", "Show", "Workers", "create_app", "serve"]
