"""Messages and tool calls, the same for every provider.

They are frozen at every depth. Their constructors are written out and keep only the fields that differ from the
class's defaults, because a run builds, stores and loads them by the thousand.
"""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self, TypeAlias

from stepgraph.data.copying import freeze
from stepgraph.data.kinds import Immutable
from stepgraph.keywords import suggests_keywords
from stepgraph.models.files import File, Image
from stepgraph.usage import Usage

__all__ = [
    "AssistantMessage",
    "File",
    "Image",
    "Json",
    "Message",
    "SystemMessage",
    "ToolCall",
    "ToolMessage",
    "Usage",
    "UserMessage",
]

Json: TypeAlias = Any
"""A value that came from JSON or goes into it, whose shape only the provider or the tool knows."""

_ids: Iterator[int]


def _restart_ids() -> None:
    global _ids
    _ids = itertools.count(int.from_bytes(os.urandom(6)))


_restart_ids()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_ids)


def _not_text(owner: object, content: object) -> TypeError:
    advice = " Pass images and files in files=." if hasattr(owner, "files") else ""
    return TypeError(f"The content of a {type(owner).__name__} is text, not {type(content).__name__}.{advice}")


def _as_files(files: Iterable[File] | File) -> tuple[File, ...]:
    given = (files,) if isinstance(files, File | str | bytes | os.PathLike) else tuple(files)
    for file in given:
        if not isinstance(file, File):
            raise TypeError(f"files takes Image and File objects; got {type(file).__name__}. Wrap it: Image(source).")
    return given


def _repr(message: object, *optional: str) -> str:
    """Show every field, but the `optional` ones only when they are set."""
    names = message.__dataclass_fields__  # type: ignore[attr-defined]
    shown = [name for name in names if name != "role" and names[name].repr]
    parts = [f"{name}={getattr(message, name)!r}" for name in shown if name not in optional or getattr(message, name)]
    return f"{type(message).__name__}({', '.join(parts)})"


@dataclass(frozen=True, init=False)
class ToolCall(Immutable):
    """A model's request to run one tool.

    Attributes:
        name: The tool's name.
        arguments: The arguments by name. They are empty if `error` is set.
        id: Our own id, which keys results and approvals. One is made if none is given.
        provider_id: The id that the provider sent, which may repeat or be empty.
        error: Why the call must not run: its arguments were cut off, or are no JSON object.
        extra: Opaque fields that go back to the provider that made them.

    Raises:
        TypeError: `arguments` is no dict.
    """

    name: str
    arguments: Mapping[str, Json]
    id: str
    provider_id: str = ""
    error: str | None = None
    extra: Mapping[str, Json] | None = None

    @suggests_keywords
    def __init__(
        self,
        name: str,
        arguments: Mapping[str, Json] | None = None,
        *,
        id: str | None = None,
        provider_id: str = "",
        error: str | None = None,
        extra: Mapping[str, Json] | None = None,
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


@dataclass(frozen=True, init=False, repr=False)
class SystemMessage(Immutable):
    """Instructions for the model.

    Attributes:
        content: The instructions.
        id: An id of your choice. An input message whose id the thread holds is not added again.
        cache: Whether to mark the end of this message as the end of a prefix to cache, where providers take marks.
        role: Always "system".
    """

    role: ClassVar[Literal["system"]] = "system"
    content: str
    id: str | None = None
    cache: bool = False

    @suggests_keywords
    def __init__(self, content: str, *, id: str | None = None, cache: bool = False) -> None:
        if not isinstance(content, str):
            raise _not_text(self, content)
        self.__dict__["content"] = content
        if id:
            self.__dict__["id"] = id
        if cache:
            self.__dict__["cache"] = True

    def __repr__(self) -> str:
        return _repr(self, "id", "cache")


@dataclass(frozen=True, init=False, repr=False)
class UserMessage(Immutable):
    """What the user said.

    Attributes:
        content: The text.
        images: The URLs of images, `data:` URLs included. `files` is the more general way to send them.
        files: The `Image` and `File` objects that go with the text.
        name: Who is speaking, in a conversation among several people.
        id: An id of your choice. An input message whose id the thread holds is not added again.
        cache: Whether to mark the end of this message as the end of a prefix to cache, where providers take marks.
        role: Always "user".

    Raises:
        TypeError: `content` is not text, or an image or a file has the wrong type.
    """

    role: ClassVar[Literal["user"]] = "user"
    content: str
    images: tuple[str, ...] = ()
    files: tuple[File, ...] = ()
    name: str = ""
    id: str | None = None
    cache: bool = False

    @suggests_keywords
    def __init__(
        self,
        content: str = "",
        *,
        images: Iterable[str] = (),
        files: Iterable[File] | File = (),
        name: str = "",
        id: str | None = None,
        cache: bool = False,
    ) -> None:
        if not isinstance(content, str):
            raise _not_text(self, content)
        fields = self.__dict__
        fields["content"] = content
        if images:
            fields["images"] = (images,) if isinstance(images, str | File) else tuple(images)
            if not all(isinstance(url, str) for url in self.images):
                raise TypeError("images takes URLs. Pass Image and File objects in files=.")
        if files:
            fields["files"] = _as_files(files)
        if name:
            fields["name"] = name
        if id:
            fields["id"] = id
        if cache:
            fields["cache"] = True

    def __repr__(self) -> str:
        return _repr(self, "files", "name", "id", "cache")


@dataclass(frozen=True, init=False, repr=False)
class AssistantMessage(Immutable):
    """A model's reply. `model` and `prompt` say where it came from, and take no part in `==`.

    Attributes:
        content: The text.
        tool_calls: The tools that the model asks to run.
        reasoning: What the model thought first, if the provider shows it.
        finish_reason: Why it ended: "stop", "tool_calls", "length", "content_filter", "refusal", or the provider's own
            word for anything else.
        usage: The tokens of the call, if the provider counted them.
        extra: Opaque fields, such as signatures, that go back to the provider that made them and to no other.
        name: Who is speaking, in an imported conversation among several assistants.
        id: An id of your choice. An input message whose id the thread holds is not added again.
        model: The model that answered, as its provider names it.
        prompt: The key under which the tool loop stored the system prompt, tools and options of the request.
        role: Always "assistant".
    """

    role: ClassVar[Literal["assistant"]] = "assistant"
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    finish_reason: str | None = None
    usage: Usage | None = None
    extra: Mapping[str, Json] | None = None
    name: str = ""
    id: str | None = None
    model: str | None = field(default=None, compare=False, repr=False)
    prompt: str | None = field(default=None, compare=False, repr=False)

    @suggests_keywords
    def __init__(
        self,
        content: str = "",
        *,
        tool_calls: Iterable[ToolCall] = (),
        reasoning: str = "",
        finish_reason: str | None = None,
        usage: Usage | None = None,
        extra: Mapping[str, Json] | None = None,
        name: str = "",
        id: str | None = None,
        model: str | None = None,
        prompt: str | None = None,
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
        self._label(name, id, model, prompt)

    def labelled(self, *, id: str | None = None, model: str | None = None, prompt: str | None = None) -> Self:
        """Return a copy with the given labels set. It is several times quicker than `dataclasses.replace`.

        Args:
            id: The message's id.
            model: The model that answered.
            prompt: The key of the stored prompt.
        """
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        copy._label(None, id, model, prompt)
        return copy

    def _label(self, name: str | None, id: str | None, model: str | None, prompt: str | None) -> None:
        fields = self.__dict__
        if name:
            fields["name"] = name
        if id:
            fields["id"] = id
        if model:
            fields["model"] = model
        if prompt:
            fields["prompt"] = prompt

    def __repr__(self) -> str:
        return _repr(self, "name", "id")


@dataclass(frozen=True, init=False, repr=False)
class ToolMessage(Immutable):
    """The result of a tool call.

    Attributes:
        content: The result as text.
        call_id: The `ToolCall.id` of the call that it answers.
        name: The tool's name.
        is_error: Whether the text describes a failure.
        files: The `Image` and `File` objects that the tool returned.
        artifact: Data that the tool gave for the application alone. It is stored, and never sent to a model.
        id: An id of your choice. An input message whose id the thread holds is not added again.
        role: Always "tool".
    """

    role: ClassVar[Literal["tool"]] = "tool"
    content: str
    call_id: str
    name: str = ""
    is_error: bool = False
    files: tuple[File, ...] = ()
    id: str | None = None
    artifact: Json = None

    @suggests_keywords
    def __init__(
        self,
        content: str,
        *,
        call_id: str,
        name: str = "",
        is_error: bool = False,
        files: Iterable[File] | File = (),
        id: str | None = None,
        artifact: Json = None,
    ) -> None:
        if not isinstance(content, str):
            raise _not_text(self, content)
        fields = self.__dict__
        fields["content"] = content
        fields["call_id"] = call_id
        fields["name"] = name
        if is_error:
            fields["is_error"] = True
        if files:
            fields["files"] = _as_files(files)
        if id:
            fields["id"] = id
        if artifact is not None:
            fields["artifact"] = freeze(artifact)

    def __repr__(self) -> str:
        return _repr(self, "files", "id")


Message = SystemMessage | UserMessage | AssistantMessage | ToolMessage
"""A message of any role. After `if message.role == "tool"`, a type checker knows that it is a `ToolMessage`."""
