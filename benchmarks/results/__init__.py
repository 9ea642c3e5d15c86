"""Keeping the figures of a run, and writing them into the manual."""
