"""A module for each library, with a function for each workload that it enters.

A module imports at its top only what one scripted round needs, since a new process is timed importing it.
"""
