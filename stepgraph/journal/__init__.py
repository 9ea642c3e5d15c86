"""A thread's records, and the fold that turns them into its state. Nothing here does I/O."""
