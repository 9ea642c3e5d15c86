"""Carrying a stored thread over to another version of its graph."""
