"""Where the server's runs are carried out: in this process, or by workers. Nothing else starts one or waits for one."""

from stepgraph.server.runs.runs import Runs, Turn
from stepgraph.server.runs.workers import Workers

__all__ = ["Runs", "Turn", "Workers"]
