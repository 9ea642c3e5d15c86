from types import SimpleNamespace

from stepgraph import ToolMessage, UserMessage

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(40))
PDF = b"%PDF-1.7 a document"


def tools(*names):
    schema = {"type": "object", "properties": {"x": {"type": "integer"}}}
    return tuple(SimpleNamespace(name=name, description="Does it.", parameters=schema) for name in names)


def answered(*replies):
    """A question, and then these replies with a result for each call."""
    history = [UserMessage("Hi")]
    for reply in replies:
        history += [reply, *(ToolMessage(f"for {call.id}", call_id=call.id) for call in reply.tool_calls)]
    return history
