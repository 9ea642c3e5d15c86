"""A thread as the report and the inspector show it: plain JSON, with the keys of what to light in the picture."""

from typing import Any

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run
from stepgraph.graphs.topology import Topology
from stepgraph.models.messages import AssistantMessage
from stepgraph.views.clipping import clipped
from stepgraph.views.picture import Picture
from stepgraph.views.plain import plain
from stepgraph.views.run_overlay import Trail, around, stops
from stepgraph.views.scene import COMFORTABLE, Marks, Scene, Where, key_of, open_within

MAX_CHARS = 20_000
BEARABLE = 400
"""The most nodes to which a page can unfold a graph. Each view is laid out ahead, and that takes time."""


def pictures(topology: Topology) -> dict[str, Any]:
    """The graph from folded to open, and which of those views to show first."""
    views: list[set[Where]] = [set()]
    for most in (COMFORTABLE, BEARABLE):
        if (opened := open_within(topology, most)) != views[-1]:
            views.append(opened)
    return {
        "views": [Picture(Scene(topology, Marks(), opened)).svg for opened in views],
        "first": views.index(open_within(topology, COMFORTABLE)),
    }


def step(checkpoint: Checkpoint, trail: Trail, max_chars: int | None = MAX_CHARS) -> dict[str, Any]:
    """A checkpoint, without the keys that are empty."""
    where = checkpoint.where
    kinds = [trail.kind(where, node) for node in checkpoint.nodes]
    shown = plain(checkpoint)
    shown["changes"] = {name: clipped(value, max_chars) for name, value in shown["changes"].items()}
    shown["answers"] = [clipped(answer, max_chars) for answer in shown["answers"]]
    shown |= {
        "kinds": kinds,
        "ran": {key_of(where, node): round(seconds, 6) for node, seconds in checkpoint.node_seconds.items()},
        "passed": trail.passed(checkpoint),
        "around": around(where),
        "failed": [key_of(where, node) for node in checkpoint.failed_nodes],
        "tokens": _tokens(checkpoint) if "model" in kinds else 0,
    }
    return {name: value for name, value in shown.items() if value not in ([], {}, "")}


def _tokens(checkpoint: Checkpoint) -> int:
    added = (value for value in checkpoint.changes.values() if isinstance(value, list))
    replies = (message for messages in added for message in messages if isinstance(message, AssistantMessage))
    return sum(reply.usage.total_tokens for reply in replies if reply.usage)


def standing(run: Run, max_chars: int | None = MAX_CHARS) -> dict[str, Any]:
    """How the thread stands. Its pauses are never clipped: who approves a call must see all of it."""
    shown: dict[str, Any] = plain(run)
    del shown["path"]
    marks = {key: mark.tone for key, mark in stops(run).items()}
    return shown | {"output": clipped(shown["output"], max_chars), "stops": marks}
