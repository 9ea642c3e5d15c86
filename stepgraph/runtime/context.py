"""What a task knows about the run around it."""


class Context:
    """Handed to a node or a tool that asks for it."""
