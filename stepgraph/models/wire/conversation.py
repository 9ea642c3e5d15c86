"""The one place that makes a conversation valid for the provider that gets it, whoever wrote the history.

A history is split into *exchanges*: a reply and everything up to the next one. The first exchange has no reply. Each
is made valid on its own, so its encoding can be kept while the conversation grows. The result keeps these rules:

- There is one system message at most, and it comes first.
- The user speaks first and last, roles alternate, and no message is empty.
- Each call has a usable id that no other call has, and exactly one result, which follows it.
- Reasoning and opaque fields go only to the model that made them.
- A file that the provider cannot take is an error if the user has just sent it, and otherwise a note to the model.
"""

import itertools
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from stepgraph.models.messages import (
    AssistantMessage,
    File,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from stepgraph.models.wire.attachments import sendable

ORIGIN = "origin"
"""The key in a reply's `extra` that names the format, the host and the model that its opaque fields belong to."""

NO_RESULT = "No result was recorded for this call. It may or may not have run."
CONTINUE = "Continue."
ACKNOWLEDGEMENT = "I have the results."
PLAIN_ID = r"[A-Za-z0-9_-]{1,40}"

_SAFE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True)
class Rules:
    """What one provider asks of a conversation, beyond the rules that all share.

    Attributes:
        origin: The mark of the replies that this model made.
        takes_file: Whether a file can be sent as it is.
        file_advice: What to tell the user about a file that cannot.
        call_id: The pattern that the id of a call must fit, unless this model made it.
        reserved_names: Tool names that the provider forbids.
        files_in_results: Whether a tool's result can hold files. If not, they follow in a user message.
        speaker_names: Whether a message has a field for who is speaking. If not, a user's name opens the text.
        user_after_result: Whether the user may speak straight after a tool's result.
        cache_marks: Whether a message can mark the end of a prefix to cache.
    """

    origin: str
    takes_file: Callable[[File], bool] = field(repr=False)
    file_advice: str
    call_id: str = PLAIN_ID
    reserved_names: tuple[str, ...] = ()
    files_in_results: bool = False
    speaker_names: bool = False
    user_after_result: bool = True
    cache_marks: bool = False

    def alias(self, name: str) -> str:
        """Return the name under which a tool travels. It depends on nothing else, so every process agrees."""
        if _SAFE_NAME.fullmatch(name) and name not in self.reserved_names:
            return name
        stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:55] or "tool"
        return f"{stem}_{zlib.crc32(name.encode(errors='replace')):08x}"


def valid_conversation(messages: Sequence[Message], rules: Rules) -> list[Message]:
    """Return a whole conversation as it is to be sent, for a model that does its own encoding."""
    system, exchanges = split(messages)
    valid: list[Message] = [system] if system else []
    taken: set[str] = set()
    for exchange in exchanges:
        valid += valid_exchange(exchange, take_ids(exchange, taken, rules), rules, is_last=exchange is exchanges[-1])
    return valid


def split(messages: Sequence[Message]) -> tuple[SystemMessage | None, list[list[Message]]]:
    """Join the system messages into one, leave out empty replies, and split the rest into exchanges."""
    instructions: list[SystemMessage] = []
    exchange: list[Message] = []
    exchanges = [exchange]
    for message in messages:
        if isinstance(message, AssistantMessage):
            if message.tool_calls or _has_text(message):
                exchange = [message]
                exchanges.append(exchange)
        elif not isinstance(message, SystemMessage):
            exchange.append(message)
        elif _has_text(message):
            instructions.append(message)
    if len(instructions) < 2:
        return next(iter(instructions), None), exchanges
    text = "\n\n".join(message.content for message in instructions)
    return SystemMessage(text, cache=any(message.cache for message in instructions)), exchanges


def take_ids(exchange: Sequence[Message], taken: set[str], rules: Rules) -> list[str]:
    """Choose the ids under which the calls of an exchange travel, and add them to those that are `taken`."""
    reply = exchange[0] if exchange else None
    if not isinstance(reply, AssistantMessage):
        return []
    is_own = (reply.extra or {}).get(ORIGIN) == rules.origin
    ids = []
    for call in reply.tool_calls:
        ids.append(next(each for each in _usable_ids(call, rules, is_own) if each not in taken))
        taken.add(ids[-1])
    return ids


def _usable_ids(call: ToolCall, rules: Rules, is_own: bool) -> Iterator[str]:
    """Give the provider's id if that will do, then our own, and then endless ones that are derived from ours."""
    if is_own and call.provider_id:
        yield call.provider_id
    yield from (each for each in (call.provider_id, call.id) if re.fullmatch(rules.call_id, each))
    for attempt in itertools.count():
        # Nine letters and digits suit every provider, Mistral included.
        yield f"c{zlib.crc32(ascii((attempt, call.id)).encode()):08x}"


def valid_exchange(exchange: Sequence[Message], ids: Sequence[str], rules: Rules, *, is_last: bool) -> list[Message]:
    """Return an exchange as it is to be sent: its reply, one result for each call, and one user message at most.

    The calls of the result have the ids and the names that go on the wire.

    Raises:
        ModelError: The user's newest message has a file that the provider cannot take.
    """
    said = _what_the_user_said(exchange, rules, is_last=is_last)
    reply = exchange[0] if exchange else None
    if not isinstance(reply, AssistantMessage):
        return [_joined(said, keeps_mark=True) or UserMessage(CONTINUE)]

    results, with_files = _valid_results(reply.tool_calls, ids, exchange, rules)
    valid: list[Message] = [_valid_reply(reply, ids, rules), *results]
    user = _joined(with_files + said, keeps_mark=is_last)
    if user is None:
        return valid if results else [*valid, UserMessage(CONTINUE)]
    if results and not rules.user_after_result:
        valid.append(AssistantMessage(ACKNOWLEDGEMENT))
    return [*valid, user]


def _what_the_user_said(exchange: Sequence[Message], rules: Rules, *, is_last: bool) -> list[UserMessage]:
    spoken = [message for message in exchange if isinstance(message, UserMessage)]
    return [_valid_user(message, rules, is_newest=is_last and message is spoken[-1]) for message in spoken]


def _has_text(message: Message) -> bool:
    return bool(message.content) and not message.content.isspace()


def _valid_reply(reply: AssistantMessage, ids: Sequence[str], rules: Rules) -> AssistantMessage:
    origin = (reply.extra or {}).get(ORIGIN)
    # A reply that names no model at all was imported or written by hand, for whichever model is given it.
    is_own = origin == rules.origin or (origin is None and reply.model is None)
    calls = [
        ToolCall(rules.alias(call.name), call.arguments, id=wire_id, extra=call.extra if is_own else None)
        for call, wire_id in zip(reply.tool_calls, ids, strict=True)
    ]
    text = reply.content if _has_text(reply) else ""
    name = reply.name if _fits_name_field(reply.name, rules) else ""
    if not is_own:
        return AssistantMessage(text, tool_calls=calls, name=name)
    return AssistantMessage(text, tool_calls=calls, name=name, reasoning=reply.reasoning, extra=reply.extra)


def _valid_results(
    calls: Sequence[ToolCall], ids: Sequence[str], exchange: Sequence[Message], rules: Rules
) -> tuple[list[ToolMessage], list[UserMessage]]:
    """Return the results in the order of their calls, and user messages for the files that results cannot hold."""
    waiting: dict[str, list[ToolMessage]] = {}
    for message in reversed(exchange):
        if isinstance(message, ToolMessage):
            waiting.setdefault(message.call_id, []).append(message)
    results, with_files = [], []
    for call, wire_id in zip(calls, ids, strict=True):
        found = waiting.get(call.id) or waiting.get(call.provider_id)
        result = found.pop() if found else ToolMessage(NO_RESULT, call_id=call.id, is_error=True)
        text, files = sendable(result, rules.takes_file)
        if files and not rules.files_in_results:
            with_files.append(UserMessage(f"These files are from the call {wire_id} of {call.name}.", files=files))
            text, files = text or "The result is in the files of the next user message.", []
        results.append(ToolMessage(text, call_id=wire_id, is_error=result.is_error, files=files))
    return results, with_files


def _valid_user(message: UserMessage, rules: Rules, *, is_newest: bool) -> UserMessage:
    text, files = sendable(message, rules.takes_file, refuse_with=rules.file_advice if is_newest else None)
    valid = UserMessage(text, files=files, name=message.name, cache=message.cache and rules.cache_marks)
    return valid if not message.name or _fits_name_field(message.name, rules) else _name_in_text(valid)


def _name_in_text(message: UserMessage) -> UserMessage:
    if not message.name:
        return message
    return replace(message, content=f"{message.name}: {message.content}", name="")


def _fits_name_field(name: str, rules: Rules) -> bool:
    return rules.speaker_names and bool(_SAFE_NAME.fullmatch(name))


def _joined(messages: list[UserMessage], *, keeps_mark: bool) -> UserMessage | None:
    """Join user messages into one. Providers take four cache marks, so only the outer exchanges keep theirs."""
    if len({message.name for message in messages}) > 1:
        messages = list(map(_name_in_text, messages))
    text = "\n\n".join(message.content for message in filter(_has_text, messages))
    files = [file for message in messages for file in message.files]
    if not text and not files:
        return None
    is_marked = keeps_mark and any(message.cache for message in messages)
    return UserMessage(text, files=files, name=messages[0].name, cache=is_marked)
