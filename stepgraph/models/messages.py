"""Messages and tool calls, the same for every provider.

They are frozen at every depth. Their constructors are written out and keep only the fields that differ from the
class's defaults, because a run builds, stores and loads them by the thousand.
"""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from stepgraph.frozen import Immutable, freeze

_ids: Iterator[int]


def _restart_ids() -> None:
    global _ids
    _ids = itertools.count(int.from_bytes(os.urandom(6)))


_restart_ids()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_ids)


def _not_text(owner: object, content: object) -> TypeError:
    return TypeError(f"The content of a {type(owner).__name__} is text, not {type(content).__name__}.")


@dataclass(frozen=True)
class Usage(Immutable):
    """Tokens used. Usages add up with `+`. `other_tokens` are in a provider's total alone, as xAI's reasoning is."""

    input_tokens: int = 0
    output_tokens: int = 0
    other_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.other_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.other_tokens + other.other_tokens,
        )


@dataclass(frozen=True, init=False)
class ToolCall(Immutable):
    """A model's request to run one tool.

    `id` is ours and keys results and approvals; `provider_id` is what the provider sent, which may repeat or be empty.
    If the arguments were cut off or are no JSON object, `arguments` is empty, `error` says why, and it never runs.
    `extra` holds opaque provider fields that must be sent back.
    """

    name: str
    arguments: Mapping[str, Any]
    id: str
    provider_id: str = ""
    error: str | None = None
    extra: Mapping[str, Any] | None = None

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        provider_id: str = "",
        error: str | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        if arguments is not None and not isinstance(arguments, dict):
            raise TypeError(f"The arguments of a ToolCall are a dict, not {type(arguments).__name__}.")
        fields = self.__dict__
        fields["name"] = name
        fields["arguments"] = freeze(arguments or {})
        fields["id"] = id or f"call_{next(_ids):x}"
        if provider_id:
            fields["provider_id"] = provider_id
        if error:
            fields["error"] = error
        if extra:
            fields["extra"] = freeze(extra)


@dataclass(frozen=True, init=False)
class SystemMessage(Immutable):
    """Instructions for the model."""

    role: ClassVar[str] = "system"
    content: str

    def __init__(self, content: str) -> None:
        if not isinstance(content, str):
            raise _not_text(self, content)
        self.__dict__["content"] = content


@dataclass(frozen=True, init=False)
class UserMessage(Immutable):
    """What the user said. `images` are URLs, `data:` URLs included."""

    role: ClassVar[str] = "user"
    content: str
    images: tuple[str, ...] = ()

    def __init__(self, content: str, *, images: Iterable[str] = ()) -> None:
        if not isinstance(content, str):
            raise _not_text(self, content)
        self.__dict__["content"] = content
        if images:
            self.__dict__["images"] = (images,) if isinstance(images, str) else tuple(images)


@dataclass(frozen=True, init=False)
class AssistantMessage(Immutable):
    """A model's reply. `extra` holds opaque provider fields that must be sent back."""

    role: ClassVar[str] = "assistant"
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    finish_reason: str | None = None
    usage: Usage | None = None
    extra: Mapping[str, Any] | None = None

    def __init__(
        self,
        content: str = "",
        *,
        tool_calls: Iterable[ToolCall] = (),
        reasoning: str = "",
        finish_reason: str | None = None,
        usage: Usage | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(content, str):
            raise _not_text(self, content)
        fields = self.__dict__
        if content:
            fields["content"] = content
        if tool_calls:
            fields["tool_calls"] = tuple(tool_calls)
        if reasoning:
            fields["reasoning"] = reasoning
        if finish_reason:
            fields["finish_reason"] = finish_reason
        if usage:
            fields["usage"] = usage
        if extra:
            fields["extra"] = freeze(extra)


@dataclass(frozen=True, init=False)
class ToolMessage(Immutable):
    """The result of the call whose `ToolCall.id` is `call_id`."""

    role: ClassVar[str] = "tool"
    content: str
    call_id: str
    name: str = ""
    is_error: bool = False

    def __init__(self, content: str, *, call_id: str, name: str = "", is_error: bool = False) -> None:
        if not isinstance(content, str):
            raise _not_text(self, content)
        fields = self.__dict__
        fields["content"] = content
        fields["call_id"] = call_id
        fields["name"] = name
        if is_error:
            fields["is_error"] = True


Message = SystemMessage | UserMessage | AssistantMessage | ToolMessage
