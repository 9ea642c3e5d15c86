"""`Reply`: finds the answer to one user message in the thread's event stream."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run
from stepgraph.graphs.answers import Reject
from stepgraph.journal.outcomes import Pause
from stepgraph.models.messages import Message, ToolCall, UserMessage
from stepgraph.nodes.events import ReplyDiscarded, Steered, Token
from stepgraph.nodes.state import add_messages
from stepgraph.runtime.events import Custom, Event, Finished, NodeStarted
from stepgraph.server.callers import answer_counts, role_needed
from stepgraph.server.chat import pieces
from stepgraph.server.chat.writer import MessageWriter, Received, call_piece
from stepgraph.server.visibility import View
from stepgraph.views.plain import plain

Where = tuple[str, ...]
INTERRUPTED = "The reply was interrupted. Send the request again to go on."


@dataclass
class ConversationChange:
    """What a reply needs of a checkpoint. `messages` is what was appended, or else the whole conversation."""

    id: int
    kind: str
    where: Where
    messages: Sequence[Message] = ()
    rejected: Sequence[str] = ()


def index_of(question: UserMessage, messages: Sequence[Message]) -> int | None:
    """The position of a user message: by its id, or if it has none the last that is equal."""
    # Most ids are new, which the reducer can tell without a search.
    if question.id and isinstance(messages, list) and add_messages.unseen(messages, [question]):
        return None
    for position in reversed(range(len(messages))):
        each = messages[position]
        if isinstance(each, UserMessage) and (each.id == question.id if question.id else each == question):
            return position
    return None


def calls_asking(run: Run) -> dict[str, str]:
    """The id of the call that asks each open question, by the pause's id.

    A call's later questions are left out. They go by their own ids, or a repeated request would answer them too.
    """
    if not any(pause.kind == "question" and isinstance(pause.item, str) for pause in run.pauses):
        return {}
    tasks = [task for step in run.open_steps for task in step.tasks if not task.answers]
    return {task.pause.id: task.item for task in tasks if task.pause and isinstance(task.item, str)}


class Reply:
    """Turns checkpoints and events into pieces. Feed it with `add`, and collect them with `take`.

    Args:
        view: What the caller sees.
        field: The field that holds the conversation, or None if the graph has only an input and an output.
        places: The graphs that share that field.
        question: The message that is answered.
        received: What the client has already.
        user_ids: The ids of the user messages that the client has. The reply ends at any other, since the request
            that posted that one streams the rest. With None it goes on to the end.

    Attributes:
        has_ended: Whether `End` has been given.
        run: The thread at rest, if the reply was followed that far.
    """

    def __init__(
        self,
        view: View,
        field: str | None,
        places: Collection[Where],
        question: UserMessage | None,
        received: Received,
        user_ids: Collection[str] | None,
    ) -> None:
        self._view, self._field, self._places = view, field, places
        self._question, self._user_ids = question, user_ids
        self._writer = MessageWriter(view, received)
        self._turn: int | None = None
        self._conversations: dict[Where, list[Message]] = {}
        self._has_begun = False
        self._latest = -1
        self._started: dict[tuple[Where, str], int] = {}
        self.has_ended = False
        self.run: Run | None = None

    def begin_with(self, messages: Sequence[Message], turn: int, checkpoint: int) -> None:
        """Start from the conversation as of a checkpoint. A reply that is not begun so waits for a new turn."""
        self._turn, self._latest = turn, checkpoint
        self._store((), messages)

    def read(self, checkpoint: Checkpoint) -> ConversationChange:
        """Decode what is needed of a checkpoint. It changes nothing, so it may run on another thread."""
        change = ConversationChange(checkpoint.id, checkpoint.kind, checkpoint.where)
        if self._field and checkpoint.where in self._places:
            change.messages = checkpoint.changes.get(self._field, ())
            calls = [each.pause.value for each in checkpoint.answers if _is_rejection(each.answer)]
            change.rejected = [call.id for call in calls if isinstance(call, ToolCall)]
        return change

    def add(self, batch: Iterable[ConversationChange | Event]) -> None:
        """Take the next items of the thread's stream."""
        for item in batch:
            if self.has_ended:
                return
            if isinstance(item, Token):
                if self._has_begun and self._is_current(item):
                    self._writer.stream(item)
            elif isinstance(item, ConversationChange):
                self._apply(item)
            elif isinstance(item, Finished):
                self._finish(item.run)
            else:
                self._note(item)

    def _is_current(self, event: Event) -> bool:
        """A step's events may come after the store has shown its result, or shown that it was cancelled."""
        started_after = self._started.get((event.where, event.node), self._latest)
        return event.where in self._places and started_after >= self._latest

    def _note(self, event: Event) -> None:
        if isinstance(event, NodeStarted):
            self._started[event.where, event.node] = event.after
        elif isinstance(event, Custom) and self._view.show.events:
            self._writer.pieces.append(pieces.Data("custom", plain(event.value)))
        elif isinstance(event, ReplyDiscarded):
            self._writer.discard(event)
        elif isinstance(event, Steered) and self._is_current(event) and self._turn is not None:
            # They are stored with the model's reply, which is too late to tell whom its tokens answer.
            self._store(event.where, event.messages, is_stored=False)

    def take(self) -> list[pieces.Piece]:
        """Return the pieces that are ready."""
        ready, self._writer.pieces = self._writer.pieces, []
        return ready

    def break_off(self) -> None:
        """End the reply before its turn ends, as when the server stops."""
        self._end(pieces.End("failed", error=INTERRUPTED))

    def _apply(self, change: ConversationChange) -> None:
        if change.kind == "turn":
            self._turn = change.id
        if self._turn is None or change.where not in self._places:
            return
        if change.kind == "enter" and change.where[:-1] in self._conversations:
            self._conversations[change.where] = self._conversations[change.where[:-1]]
        self._writer.rejected.update(change.rejected)
        if change.messages:
            self._store(change.where, change.messages)
        if change.messages or change.kind in ("cancel", "turn"):
            self._latest = change.id

    def _store(self, where: Where, messages: Sequence[Message], *, is_stored: bool = True) -> None:
        """Show what is new in a graph's conversation from the question on."""
        position = index_of(self._question, messages) if self._question else None
        if position is not None:
            conversation = list(messages[position:])
        elif where in self._conversations:
            conversation = [*self._conversations[where], *messages]
        else:
            return
        if not self._has_begun:
            self._has_begun = True
            self._writer.pieces.append(pieces.Begun(conversation[0].id or "start", self._turn or 0))
        if is_stored:
            self._conversations[where] = conversation
        end = self._end_of(conversation, start=max(1, len(conversation) - len(messages)))
        self._writer.show(conversation[:end], is_root=not where)
        if end is not None:
            self._end(pieces.End("completed"))

    def _end_of(self, conversation: Sequence[Message], start: int) -> int | None:
        """The position of the first message from `start` on that another request posted, and whose reply it streams."""
        if self._user_ids is None:
            return None
        for position, message in enumerate(conversation[start:], start):
            if isinstance(message, UserMessage) and message.id and message.id not in self._user_ids:
                return position
        return None

    def _finish(self, run: Run) -> None:
        self.run = run
        if self._field is None:
            self._writer.begin_without_messages(self._question, run.turn)
        is_waiting = self._field is not None and not self._has_begun
        if run.status == "completed" and not is_waiting:
            self._writer.show_output(run.output)
        if run.status in ("failed", "stalled"):
            self._end(pieces.End("failed", error=self._view.error(run.error) or INTERRUPTED))
            return
        asking = calls_asking(run)
        pauses = tuple(self._open_pause(run, pause, asking.get(pause.id, "")) for pause in run.pauses)
        writer = self._writer
        self._end(pieces.End(run.status, pauses, "", writer.finish_reason, is_waiting, writer.unfinished_calls))

    def _open_pause(self, run: Run, pause: Pause, call_id: str) -> pieces.OpenPause:
        shown = self._view.pause(pause)
        call = self._writer.calls.get(call_id)
        if isinstance(pause.value, ToolCall) and shown["value"]:
            call = call_piece(pause.value)
        is_call_shown = call is not None and (call.id in self._writer.calls or pause.where in self._places)
        may_answer = answer_counts(self._view.caller, pause, run)
        return pieces.OpenPause(shown, call, is_call_shown, role_needed(pause), may_answer)

    def _end(self, end: pieces.End) -> None:
        self._writer.close_draft()
        self._writer.pieces.append(end)
        self.has_ended = True


def _is_rejection(answer: object) -> bool:
    return isinstance(answer, Reject) or (isinstance(answer, dict) and answer.get("decision") == "reject")
