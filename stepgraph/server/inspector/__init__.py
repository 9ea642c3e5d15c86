"""The inspector: a page for operators, and the routes that only it calls. Its scripts are in server/static."""

from stepgraph.server.inspector.routes import inspector
from stepgraph.server.inspector.state import InspectorState

__all__ = ["InspectorState", "inspector"]
