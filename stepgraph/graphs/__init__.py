"""What a graph is: its state schema, nodes, edges, rewiring and checks. Nothing here does I/O."""
