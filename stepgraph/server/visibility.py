"""What a caller sees of the threads that they reach. Every reply about a thread is made by a `View`.

A caller with a scope sees their conversation, which is the graph's input field, and its output. A `View` lists what it
lets through, so whatever is added to runs, checkpoints or events later stays hidden until it is listed here.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import InboxItem, Run, ThreadInfo
from stepgraph.data.structures import attributes
from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.topology import Topology
from stepgraph.journal.outcomes import Pause
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import Json, ToolCall, ToolMessage
from stepgraph.nodes.approvers import approvals_in
from stepgraph.nodes.events import ReplyDiscarded, Steered, Token, ToolFinished, ToolStarted
from stepgraph.runtime.events import Event, NodeFinished, NodeStarted
from stepgraph.server.callers import Caller, role_needed
from stepgraph.views.plain import JsonObject, plain

HIDDEN_FAILURE = "The run failed."
HIDDEN_RESULT = "This call did not succeed."
_CHECKPOINT_KEYS = ("id", "kind", "nodes", "where", "scope", "at", "seconds", "routes", "next")
_MESSAGE_KEYS = (
    "role",
    "id",
    "name",
    "content",
    "reasoning",
    "finish_reason",
    "images",
    "files",
    "call_id",
    "is_error",
)
_CALL_KEYS = ("id", "name", "arguments")


@suggests_keywords
@dataclass(frozen=True, kw_only=True)
class Show:
    """What a caller with a scope sees besides their conversation and its output.

    Attributes:
        fields: More fields of the state.
        errors: The text of errors, and of the results of calls that failed or were refused or rejected.
        answers: Who answered each pause, and what they answered, notes included.
        events: What nodes and tools pass to `ctx.emit`.
        usage: Token counts and cost.
        everything: All that a caller with no scope sees, which includes the full report and the inspector.
    """

    fields: Collection[str] = ()
    errors: bool = False
    answers: bool = False
    events: bool = False
    usage: bool = False
    everything: bool = False

    def __post_init__(self) -> None:
        names = [self.fields] if isinstance(self.fields, str) else self.fields
        object.__setattr__(self, "fields", tuple(names))


ShowOption = Show | Callable[[Caller], Show]
_ALL = Show(errors=True, answers=True, events=True, usage=True, everything=True)


def check_fields(option: str, names: Collection[str], topology: Topology) -> None:
    """Raise GraphError if an option names a field that the state lacks."""
    known = topology.fields
    problems = [
        f"{option} names {name!r}, which the state lacks.{did_you_mean(name, known)}"
        for name in names
        if name not in known
    ]
    if problems:
        raise GraphError(*problems)


class Visibility:
    """Gives each caller their `View`.

    Attributes:
        input: The field that holds the conversation, if the graph has an input field.
        places: The graphs that share that field: the root, and child graphs that are nodes, such as the members of a
            team. An agent that is a tool has a conversation of its own, so it is not among them.
    """

    def __init__(self, topology: Topology, input: str | None, show: ShowOption) -> None:
        if isinstance(show, Show):
            check_fields("show", show.fields, topology)
        elif not callable(show):
            raise TypeError(f"show must be a Show, or a function of the caller that returns one; got {show!r}.")
        self.input = input
        self.places = frozenset(_places_with(input, topology, ()))
        self._topology = topology
        self._show = show

    def view(self, caller: Caller) -> "View":
        """Return what this caller sees."""
        show = self._show_for(caller) if caller.scope else _ALL
        return View(self, caller, _ALL if show.everything else show)

    def _show_for(self, caller: Caller) -> Show:
        if isinstance(self._show, Show):
            return self._show
        show = self._show(caller)
        if not isinstance(show, Show):
            raise TypeError(f"show must return a Show, but it gave a {type(show).__name__}.")
        check_fields("show", show.fields, self._topology)
        return show

    @property
    def output(self) -> str | None:
        """The graph's output field."""
        return self._topology.output


def _places_with(field: str | None, topology: Topology, where: tuple[str, ...]) -> list[tuple[str, ...]]:
    places = [where]
    for name, node in topology.nodes.items():
        child = node.graphs.get("")
        if child and field in child.fields:
            places += _places_with(field, child, (*where, name))
    return places


class View:
    """Turns runs, pauses, checkpoints and events into the JSON that one caller may see.

    Attributes:
        caller: Whose view it is.
        show: What they see besides their conversation.
    """

    def __init__(self, visibility: Visibility, caller: Caller, show: Show) -> None:
        self.caller = caller
        self.show = show
        self._input, self._places = visibility.input, visibility.places
        self._output = visibility.output

    def thread(self, info: ThreadInfo) -> JsonObject:
        """A thread's line in a listing, or a whole run."""
        shown: JsonObject = plain(info) if self.show.everything else self._own_part(info)
        if isinstance(info, Run):
            shown["inbox"] = [self._waiting(item) for item in info.inbox if self.show.everything or not item.name]
            shown["usage"] = plain(info.usage) if self.show.usage else None
            shown["cost"] = info.cost if self.show.usage else None
        return shown

    def _waiting(self, item: InboxItem) -> Json:
        return plain(item if self.show.everything else replace(item, value=self._values(item.value, ())))

    def _own_part(self, info: ThreadInfo) -> JsonObject:
        shown = {
            "thread": info.thread,
            "status": info.status,
            "created": info.created,
            "updated": info.updated,
            "metadata": plain(self.caller.scope),
            "error": self.error(info.error),
            "pauses": [self.pause(pause) for pause in info.pauses],
        }
        if isinstance(info, Run):
            shown |= {name: plain(getattr(info, name)) for name in ("path", "next", "turn", "checkpoint")}
            shown["output"] = self.output(info.output)
        return shown

    def output(self, value: object) -> Json:
        """A turn's output. A graph whose output is its conversation shows no more that way."""
        is_conversation = self._output == self._input and not self.show.everything
        return self._conversation(plain(value)) if is_conversation else plain(value)

    def error(self, text: str | None) -> str | None:
        """Why a run failed, or only that it did."""
        return HIDDEN_FAILURE if text and not self.show.errors else plain(text)

    def pause(self, pause: Pause) -> JsonObject:
        """A pause. What it asks is for those who may answer it, unless it is a call in the caller's conversation."""
        is_reviewer = role_needed(pause) is not None and self.caller.may_answer(pause)
        if self.show.everything or is_reviewer:
            return dict(plain(pause))
        is_their_call = isinstance(pause.value, ToolCall) and pause.where in self._places
        value = None
        if is_their_call:
            value = _call(plain(pause.value))
        elif role_needed(pause) is None:
            value = pause.value
        bare = Pause(pause.id, pause.node, value, pause.kind, pause.thread, pause.where, pause.created, pause.deadline)
        details = pause.details if self.show.answers else {}
        return dict(plain(replace(bare, into=pause.into, keyed=pause.keyed, details=details)))

    def grants(self, granted: Mapping[str, object]) -> JsonObject:
        """The tools whose approval is remembered, and if answers are shown, who gave it. Other grants stay hidden."""
        if self.show.everything:
            return dict(plain(granted))
        approvals = {key: approvals_in(value) for key, value in granted.items()}
        return {key: plain(given) if self.show.answers else [] for key, given in approvals.items() if given}

    def state(self, state: object) -> Json:
        """A thread's state."""
        if self.show.everything:
            return plain(state)
        return self._values(state if isinstance(state, Mapping) else attributes(state), ())

    def checkpoint(self, checkpoint: Checkpoint) -> JsonObject:
        """A checkpoint."""
        if self.show.everything:
            return dict(plain(checkpoint))
        shown = {name: plain(getattr(checkpoint, name)) for name in _CHECKPOINT_KEYS}
        shown["changes"] = self._values(checkpoint.changes, checkpoint.where)
        shown["answers"] = plain(checkpoint.answers) if self.show.answers else []
        shown["errors"] = plain(checkpoint.errors) if self.show.errors else []
        return shown

    def event(self, event: Event) -> JsonObject | None:
        """A live event, or None if it is not for this caller."""
        if self.show.everything or isinstance(event, NodeStarted):
            return dict(plain(event))
        if isinstance(event, NodeFinished):
            return dict(plain(replace(event, changes=self._values(event.changes, event.where))))
        if not isinstance(event, Token | ReplyDiscarded | Steered | ToolStarted | ToolFinished):
            return plain(event) if self.show.events else None
        if event.where not in self._places or self._input != "messages":
            return None
        return self._loop_event(event)

    def _loop_event(self, event: Event) -> JsonObject:
        shown: JsonObject = plain(event)
        if "call" in shown:
            shown["call"] = _call(shown["call"])
        if "messages" in shown:
            shown["messages"] = self._conversation(shown["messages"])
        if "result" in shown:
            shown["result"] = self._message(shown["result"])
        return shown

    def result(self, message: ToolMessage) -> str:
        """The text of a tool's result."""
        return HIDDEN_RESULT if message.is_error and not self.show.errors else str(plain(message.content))

    def _values(self, values: Mapping[str, object], where: tuple[str, ...]) -> JsonObject:
        shown = {}
        for name, value in values.items():
            if name in self.show.fields and where in self._places:
                shown[name] = plain(value)
            elif name == self._input and where in self._places:
                shown[name] = self._conversation(plain(value))
            elif name == self._output and not where:
                shown[name] = plain(value)
        return shown

    def _conversation(self, value: Json) -> Json:
        if _role(value) is not None:
            value = [value]
        if not isinstance(value, list):
            return value
        return [self._message(each) for each in value if _role(each) not in ("system", "developer")]

    def _message(self, message: Json) -> Json:
        if _role(message) is None:
            return message
        shown = {key: message[key] for key in _MESSAGE_KEYS if key in message}
        shown["role"] = _role(message)
        if "tool_calls" in message:
            shown["tool_calls"] = [_call(call) for call in message["tool_calls"]]
        if "usage" in message and self.show.usage:
            shown["usage"] = message["usage"]
        if _has_failed(message) and not self.show.errors:
            shown |= {"content": HIDDEN_RESULT, "files": []}
        return shown


def _role(message: Json) -> Json:
    """Who speaks in a message's JSON, or None if it is no message. LangChain's messages call it their type."""
    if not isinstance(message, dict) or "content" not in message:
        return None
    return message.get("role") or message.get("type")


def _has_failed(message: JsonObject) -> bool:
    return bool(message.get("is_error")) or message.get("status") == "error"


def _call(call: JsonObject) -> JsonObject:
    return {key: call[key] for key in _CALL_KEYS if key in call}
