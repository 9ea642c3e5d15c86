"""The commands. Each is a function, named in the table in `stepgraph.cli.app`."""
