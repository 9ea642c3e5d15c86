"""Making messages shorter: a long result, or a whole request that the model has no room for.

Sizes are in characters, since only the provider can count tokens. Nothing here changes the stored thread.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from stepgraph.models.messages import AssistantMessage, Message, SystemMessage, ToolMessage, UserMessage

CHARS_PER_TOKEN = 4
_FILE_SIZE = 6000
"""About as much of the context as an image takes."""
_MESSAGE_SIZE = 16
"""What a message takes besides its content."""
_REMARK_SIZE = 40
_LEAST_KEPT = 600


def cut(text: str, limit: int) -> str:
    """The first and last characters of a text, `limit` in all, around a remark on how many are missing."""
    if len(text) <= limit:
        return text
    tail = limit // 2
    return f"{text[: limit - tail]}\n[Cut: {len(text) - limit:,} characters.]\n{text[len(text) - tail :]}"


def _file_count(message: Message) -> int:
    return len(getattr(message, "files", ())) + len(getattr(message, "images", ()))


def size_of(message: Message) -> int:
    """About how many characters a message takes in a request."""
    size = _MESSAGE_SIZE + len(message.content) + _FILE_SIZE * _file_count(message)
    if isinstance(message, AssistantMessage):
        size += len(message.reasoning) + sum(len(call.name) + len(str(call.arguments)) for call in message.tool_calls)
    return size


def total_size(messages: Iterable[Message]) -> int:
    """About how many characters these messages take in a request."""
    return sum(map(size_of, messages))


def estimated_tokens(message: Message) -> int:
    """About how many tokens a message has. A character outside ASCII, as in Chinese, counts as a whole token."""
    text = message.content
    wide = 0 if text.isascii() else len(text) - len(text.encode("ascii", "ignore"))
    return wide + (size_of(message) - wide) // CHARS_PER_TOKEN


def _reduced(message: Message, size: int) -> Message:
    """The message at about that size. Its files are left out if there is no room for them."""
    room = max(_LEAST_KEPT, size - _MESSAGE_SIZE - _REMARK_SIZE - _FILE_SIZE * _file_count(message))
    text = cut(message.content, room)
    shorter = replace(message, content=text)
    if _file_count(message) * _FILE_SIZE > max(0, size - _LEAST_KEPT):
        text += f"\n[Left out for lack of room: {_file_count(message)} attached files.]"
        if isinstance(message, UserMessage):
            shorter = replace(message, content=text, files=(), images=())
        elif isinstance(message, ToolMessage):
            shorter = replace(message, content=text, files=())
    return min(message, shorter, key=size_of)


class _Draft:
    """A request that is being shortened. `excess` is how much still has to go."""

    def __init__(self, messages: Sequence[Message], target: int) -> None:
        self.messages = dict(enumerate(messages))
        self.excess = total_size(messages) - target
        self._originals = messages

    def _reduce(self, position: int, size: int) -> None:
        before = size_of(self.messages[position])
        if before > max(size, _LEAST_KEPT):
            self.messages[position] = _reduced(self._originals[position], size)
            self.excess -= before - size_of(self.messages[position])

    def cut_in_turn(self, positions: Iterable[int]) -> None:
        """Cut one message after another, each by as much as is still needed."""
        for position in positions:
            if self.excess > 0:
                self._reduce(position, size_of(self.messages[position]) - self.excess)

    def cut_evenly(self, positions: Sequence[int], least: int) -> None:
        """Cut the largest of these messages to one size, but leave them `least` together."""
        sizes = {position: size_of(self.messages[position]) for position in positions}
        room = max(least, sum(sizes.values()) - self.excess)
        for done, position in enumerate(sorted(positions, key=sizes.__getitem__)):
            self._reduce(position, room // (len(positions) - done))
            room -= size_of(self.messages[position])

    def drop_oldest(self, positions: Iterable[int]) -> None:
        """Leave out messages from the start. A reply's results go with it."""
        dropping = False
        for position in positions:
            is_result = type(self.messages[position]) is ToolMessage
            dropping = dropping if is_result else self.excess > 0
            if dropping:
                self.excess -= size_of(self.messages.pop(position))


def shortened(messages: Sequence[Message], target: int, protected: Collection[Message]) -> list[Message]:
    """A request of about `target` characters, or as near to that as it can be made.

    Large old results are cut first. Then come the latest results, down to half of the room, then other large
    messages, and then the oldest messages are left out. System messages and the `protected` ones stay whole.
    """
    kept_whole = {id(message) for message in protected}
    free = [at for at, each in enumerate(messages) if type(each) is not SystemMessage and id(each) not in kept_whole]
    latest = _start_of_open_round(messages)
    old = [at for at in free if at < latest]
    new = [at for at in free if at > latest]

    draft = _Draft(messages, target)
    draft.cut_in_turn(at for at in old if type(messages[at]) is ToolMessage)
    draft.cut_evenly(new, least=target // 2)
    draft.cut_in_turn(at for at in old if type(messages[at]) is not ToolMessage)
    draft.drop_oldest(old)
    draft.cut_evenly(new, least=0)
    return list(draft.messages.values())


def _start_of_open_round(messages: Sequence[Message]) -> int:
    """The position of the reply whose results the request ends with, or the request's length if it ends otherwise."""
    if messages and type(messages[-1]) is ToolMessage:
        for position in reversed(range(len(messages))):
            if type(messages[position]) is AssistantMessage:
                return position
    return len(messages)
