"""Aids for testing graphs and models without a provider."""

from stepgraph.testing.models import ChatModelSuite
from stepgraph.testing.scripted import ScriptedModel

__all__ = ["ChatModelSuite", "ScriptedModel"]
