"""What needs no graph: listing, history, export, deletion and memory."""
