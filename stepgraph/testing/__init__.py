"""Aids for testing graphs and models without a provider."""

from stepgraph.testing.scripted import ScriptedModel

__all__ = ["ScriptedModel"]
