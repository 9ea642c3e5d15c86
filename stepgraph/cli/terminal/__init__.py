"""Showing text, tables and running threads at a terminal."""
