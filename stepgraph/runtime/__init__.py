"""Stepping through a graph and keeping its journal. Nothing here knows of language models."""
