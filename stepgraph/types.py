"""The classes that stepgraph hands to you or takes from you, and that you import only to annotate or implement them."""

from stepgraph.archive.history import Tail
from stepgraph.archive.memory import Memory
from stepgraph.archive.results import InboxItem
from stepgraph.archive.steps import Note, StepInfo, TaskInfo
from stepgraph.durations import Duration
from stepgraph.graphs.builder import Edge, NodeResult, Runnable
from stepgraph.graphs.node import Action
from stepgraph.graphs.node_options import NodeOptions
from stepgraph.graphs.topology import EdgeShape, GraphDiff, NodeShape, Topology
from stepgraph.journal.outcomes import Answered
from stepgraph.models.settings import ModelSettings
from stepgraph.nodes.state import Summary, TurnCounters, Verdict
from stepgraph.runtime.context import Answering
from stepgraph.runtime.observer import Observer, Watch
from stepgraph.runtime.options import AcceptOptions, InputOptions, ResumeOptions, RunOptions
from stepgraph.tools.definition import ToolOptions

__all__ = [
    "AcceptOptions",
    "Action",
    "Answered",
    "Answering",
    "Duration",
    "Edge",
    "EdgeShape",
    "GraphDiff",
    "InboxItem",
    "InputOptions",
    "Memory",
    "ModelSettings",
    "NodeOptions",
    "NodeResult",
    "NodeShape",
    "Note",
    "Observer",
    "ResumeOptions",
    "RunOptions",
    "Runnable",
    "StepInfo",
    "Summary",
    "Tail",
    "TaskInfo",
    "ToolOptions",
    "Topology",
    "TurnCounters",
    "Verdict",
    "Watch",
]
