"""The life of a step: opening it, choosing how its tasks run, taking their outcomes, and merging their results."""
