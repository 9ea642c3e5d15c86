"""What each call of a Runtime does to a thread. Each is a generator of instructions, so it is written once."""
