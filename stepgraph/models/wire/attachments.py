"""Which of a message's files are sent as they are, which as text, and what is said about the others."""

import codecs
import re
from collections.abc import Callable
from dataclasses import replace

from stepgraph.errors import ModelError
from stepgraph.models.attempts import log
from stepgraph.models.messages import File, Image, Message, ToolMessage, UserMessage

PDF = "application/pdf"

_COMMON_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_TYPE = re.compile(r"text/.*|.*[/+-](json|xml|yaml|toml|javascript|sql|sh|ndjson)")


def is_web_image(file: File) -> bool:
    """Whether a file is an image of a type that all providers take, or one that they are left to fetch and judge."""
    return file.media_type in _COMMON_IMAGES or (file.is_image and file.url is not None)


def media_kind(file: File) -> str:
    """Return the first half of a file's media type, such as "image" or "audio"."""
    return "image" if file.is_image else file.media_type.partition("/")[0]


def has_files(message: Message) -> bool:
    """Whether a message holds anything besides text."""
    if isinstance(message, UserMessage):
        return bool(message.files or message.images)
    return isinstance(message, ToolMessage) and bool(message.files)


def sendable(
    message: UserMessage | ToolMessage, takes_file: Callable[[File], bool], *, refuse_with: str | None = None
) -> tuple[str, list[File]]:
    """Return the text and the files to send for a message. Text files become part of the text, which any model takes.

    Args:
        message: The message as it is stored.
        takes_file: Whether the provider takes a file as it is.
        refuse_with: If given, any other file raises ModelError with this advice. Otherwise a note stands in for it.
    """
    if not has_files(message):
        return message.content, []
    texts, files = [], []
    for file in _files_of(message):
        if isinstance(file, File) and (text := _text_of(file)) is not None:
            texts.append(f"<file name={file.name or file.media_type!r}>\n{text}\n</file>")
        elif isinstance(file, File) and takes_file(file):
            files.append(file)
        elif refuse_with is not None:
            raise ModelError(f"This model cannot take {_described(file)}. {refuse_with}", code="unsupported_file")
        else:
            log.warning("The model cannot take %s, so it is sent a note in its place.", _described(file))
            texts.append(f"[Left out, because this model cannot read it: {_described(file)}.]")
    return "\n\n".join(filter(None, (*texts, message.content))), files


def without_files(message: Message) -> Message:
    """Return a message with notes in place of its images and binary files."""
    if not isinstance(message, UserMessage | ToolMessage) or not has_files(message):
        return message
    text, _ = sendable(message, lambda file: False)
    if isinstance(message, UserMessage):
        return replace(message, content=text, files=(), images=())
    return replace(message, content=text, files=())


def _files_of(message: UserMessage | ToolMessage) -> list[File | str]:
    """Return a message's files, and as text each of its image URLs that is malformed."""
    files: list[File | str] = []
    for url in getattr(message, "images", ()):
        try:
            files.append(Image.from_url(url))
        except ValueError:
            files.append(url)
    return [*files, *message.files]


def _text_of(file: File) -> str | None:
    if file.data is None or not _TEXT_TYPE.fullmatch(file.media_type):
        return None
    is_utf16 = file.data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return file.data.decode("utf-16" if is_utf16 else "utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None


def _described(file: File | str) -> str:
    if isinstance(file, str):
        return f"the image {file[:40]!r}, which is no valid http, https or data: URL"
    named = f"the file {file.name!r}" if file.name else "a file"
    if file.url:
        return f"{named} of type {file.media_type}, given by its URL"
    if _TEXT_TYPE.fullmatch(file.media_type):
        return f"{named} of type {file.media_type}, which is neither UTF-8 nor UTF-16"
    return f"{named} of type {file.media_type}"
