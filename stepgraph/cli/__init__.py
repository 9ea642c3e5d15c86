"""The `stepgraph` command. It only parses and prints: whatever it does, the library does.

Results go to standard output, and steps, prompts and errors to standard error. All printing goes through `Screen`,
which keeps text from models, tools and stores from acting on the terminal.
"""

from stepgraph.cli.app import main

__all__ = ["main"]
