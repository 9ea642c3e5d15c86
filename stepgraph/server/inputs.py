"""What callers may put into a thread: their own messages, and the fields that the application lists."""

from collections.abc import Collection, Iterable

from stepgraph.errors import PauseError, StateError
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.models.convert import as_messages
from stepgraph.models.messages import Json, UserMessage
from stepgraph.nodes.state import add_messages
from stepgraph.server import schemas
from stepgraph.views.plain import JsonObject

_OTHER_SPEAKERS = ("system", "developer", "assistant", "ai", "tool", "function")
_PUBLIC_SCHEMES = ("data:", "http://", "https://")


class InputRules:
    """Checks what a request would write to the state.

    Attributes:
        field: The graph's input field, if it has one.
        takes_messages: Whether that field is a list of messages.
        fields: The other fields that callers may set.
        trusts_callers: Whether the server's only caller is the holder of its token.
        settable: Every field that `of_input` takes.
    """

    def __init__(self, graph: GraphBuilder, fields: Collection[str], *, trusts_callers: bool) -> None:
        state = graph.schema.fields
        self._message_fields = {name for name, field in state.items() if field.reducer is add_messages}
        self._private = {name for name, field in state.items() if field.private}
        self.trusts_callers = trusts_callers
        self.field = graph.input
        self.takes_messages = graph.input in self._message_fields
        self.fields = list(fields)
        trusted = state.keys() - self._private if trusts_callers else ()
        self.settable = [name for name in state if name in (graph.input, *fields, *trusted)]

    def of_run(self, body: schemas.NewRun) -> JsonObject:
        """The update with which a new turn begins. Raises StateError."""
        if body.message is not None and body.input is not None:
            raise StateError("Send message or input, not both.")
        given = body.input if body.message is None else body.message
        if given is None and self.field is not None and not body.fields:
            raise StateError('The request has no input. Send {"message": "..."}.')
        update = {} if given is None else self.of_input(given)
        for name in update.keys() & body.fields.keys():
            raise StateError(f"The input goes to the field {name!r}. Send that or fields, not both.")
        return self.of_fields(body.fields) | update

    def of_fields(self, fields: JsonObject) -> JsonObject:
        """`fields`, if callers may set all of them. Raises StateError."""
        for name, value in fields.items():
            if name not in self.fields:
                raise StateError(f"Callers may not set {name!r:.60}. The server's fields= lists those that they may.")
            self._check_value(name, value)
        return fields

    def check_answers(self, answers: Iterable[Json]) -> None:
        """Raise PauseError if an answer could put words into the mouth of the system, the model or a tool."""
        if any(map(_speaks_for_others, answers)):
            raise PauseError("An answer may hold only user messages.")

    def of_input(self, given: Json) -> JsonObject:
        """A value for the input field, or an object of fields, as an update. Raises StateError."""
        if not isinstance(given, dict):
            if self.field is None:
                raise StateError("This graph takes no message, as it has no input field. Send an object of its fields.")
            given = {self.field: given}
        for name, value in given.items():
            if self.trusts_callers and name not in self._private:
                continue
            if name == self.field:
                self._check_value(name, value)
            else:
                self.of_fields({name: value})
        return dict(given)

    def _check_value(self, name: str, value: Json) -> None:
        refusal = StateError(f"The field {name!r} may be given only user messages.")
        if _speaks_for_others(value):
            raise refusal
        if name not in self._message_fields:
            return
        try:
            messages = as_messages(value)
        except ValueError as error:
            raise StateError(str(error)) from None
        for message in messages:
            if not isinstance(message, UserMessage):
                raise refusal
            for url in (*message.images, *(file.url for file in message.files if file.url)):
                check_url(url)


def check_url(url: str) -> str:
    """Refuse a caller's file that would be read with the application's own rights, such as a path or a bucket."""
    if not url[:8].lower().startswith(_PUBLIC_SCHEMES):
        raise StateError(f"A file must be a data:, http or https URL; got {url[:60]!r}.")
    return url


def _speaks_for_others(value: Json) -> bool:
    """Whether any part of `value` could be read as words of the system, the model or a tool."""
    parts = [value]
    for part in parts:
        if isinstance(part, list):
            parts += part
        elif isinstance(part, dict):
            is_message = "content" in part or "tool_calls" in part
            if is_message and (part.get("role") in _OTHER_SPEAKERS or part.get("type") in _OTHER_SPEAKERS):
                return True
            parts += part.values()
    return False
