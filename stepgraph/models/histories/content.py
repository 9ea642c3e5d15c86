"""The content of a stored message: text, or a list of parts in any library's spelling.

A history may come from a stranger, so a path in it is never opened. Files must be there as bytes or as URLs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stepgraph.models.histories.calls import read_call
from stepgraph.models.messages import File, Image, Json, ToolCall

_CALLS = ("tool_use", "tool_call", "function_call", "invalid_tool_call")
_REASONING = ("thinking", "reasoning", "redacted_thinking", "reasoning_content")
_IMAGE_KEYS = ("image_url", "image")
_FILE_KEYS = ("file", "input_audio", "audio", "video", "video_url", "source")
_FILE_TYPES = ("image", "input_image", "image_url", "file", "input_file", "document", "audio", "input_audio", "video")


@dataclass(slots=True)
class Content:
    """The parts of one message, sorted by kind. `cache` says whether any carried a `cache_control` mark."""

    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    image_urls: list[str] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    is_refusal: bool = False
    cache: bool = False

    @property
    def text(self) -> str:
        """All the text."""
        return "\n".join(self.texts)


def read_content(content: object, role: str) -> Content:
    """Read the content of a message. Raises ValueError for a part that a message of this role cannot hold."""
    read = Content()
    if content is None:
        return read
    if not isinstance(content, str | list | tuple):
        raise ValueError(f"The content of a message is text or a list of parts, not {type(content).__name__}.")
    for part in [content] if isinstance(content, str) else content:
        if isinstance(part, Mapping):
            _add_part(read, {key: value for key, value in part.items() if value is not None}, role)
        elif isinstance(part, File) and role in ("user", "tool"):
            read.files.append(part)
        else:
            read.texts.append(text_of({"text": part}, "text"))
    return read


def text_of(owner: Mapping[str, Json], key: str) -> str:
    """Return a field that is text or absent. Raises ValueError for any other value."""
    value = owner.get(key) or ""
    if not isinstance(value, str):
        raise ValueError(f"The {key!r} in a message is text, not {type(value).__name__}.")
    return value


def reasoning_in(part: Mapping[str, Json]) -> str:
    """Return the readable reasoning of a part or an item, which may be text or a list of pieces."""
    for key in ("thinking", "reasoning", "summary", "content", "reasoning_content", "text"):
        value = part.get(key)
        if value and isinstance(value, str):
            return value
        if value and isinstance(value, Mapping | list | tuple):
            pieces = [value] if isinstance(value, Mapping) else value
            return "\n\n".join(reasoning_in(piece) for piece in pieces if isinstance(piece, Mapping))
    return ""


def read_ollama_image(image: object) -> File:
    """Read a member of Ollama's `images`: bytes, base64 or a URL."""
    if isinstance(image, Mapping):
        image = image.get("value")
    if isinstance(image, bytes):
        return Image(image)
    return _file_from(Image, str(image), None, "", may_be_base64=True)


def _add_part(read: Content, part: dict[str, Json], role: str) -> None:
    kind = part.get("type")
    read.cache = read.cache or "cache_control" in part
    if role == "assistant" and _add_reply_part(read, part):
        return
    if "text" in part:
        read.texts.append(text_of(part, "text"))
    elif role in ("user", "tool") and (kind in _FILE_TYPES or not part.keys().isdisjoint((*_IMAGE_KEYS, *_FILE_KEYS))):
        _add_file(read, part, role)
    else:
        raise ValueError(
            f"A {role} message cannot hold the part {kind or list(part)!r}. "
            "A part is text or, in a user or tool message, an image or a file."
        )


def _add_reply_part(read: Content, part: dict[str, Json]) -> bool:
    kind = part.get("type")
    if kind in _CALLS:
        read.calls.append(read_call({key: part[key] for key in part if key not in ("partial_json", "cache_control")}))
    elif kind in _REASONING:
        read.reasoning.append(reasoning_in(part))
    elif kind == "refusal":
        read.texts.append(text_of(part, "refusal"))
        read.is_refusal = True
    else:
        return False
    return True


def _add_file(read: Content, part: dict[str, Json], role: str) -> None:
    inner: Json = next((part[key] for key in (*_IMAGE_KEYS, *_FILE_KEYS) if key in part), {})
    fields = {**part, **inner} if isinstance(inner, Mapping) else {**part, "url": inner}
    if "text" in (fields.get("type"), fields.get("source_type")):
        read.texts.append(text_of(fields, "data"))  # It is a document of plain text.
        return
    is_image = "image" in str(part.get("type")) or not part.keys().isdisjoint(_IMAGE_KEYS)
    file = _read_file(Image if is_image else File, fields)
    if is_image and fields.get("url") and role == "user":
        read.image_urls.append(fields["url"])
    else:
        read.files.append(file)


def _read_file(kind: type[File], fields: Mapping[str, Json]) -> File:
    url, data = _first_text(fields, "url", "file_url"), _first_text(fields, "file_data", "base64", "data")
    if not url and not data:
        raise ValueError(
            f"The part {fields.get('type') or list(fields)!r} has neither data nor a URL. "
            "A file that only a provider's id names cannot be carried over."
        )
    media_type = _first_text(fields, "mime_type", "media_type", "mediaType")
    if "format" in fields:
        media_type = {"mp3": "audio/mpeg"}.get(fields["format"], f"audio/{fields['format']}")
    name = _first_text(fields, "filename", "title")
    return _file_from(kind, url or data, media_type or None, name, may_be_base64=not url)


def _first_text(fields: Mapping[str, Json], *keys: str) -> str:
    return next(filter(None, (text_of(fields, key) for key in keys)), "")


def _file_from(kind: type[File], source: str, media_type: str | None, name: str, *, may_be_base64: bool) -> File:
    url = f"data:;base64,{source}" if may_be_base64 and ":" not in source[:8] else source
    try:
        return kind.from_url(url, media_type, name=name)
    except ValueError as error:
        raise ValueError(
            f"The file {source[:60]!r} cannot be read: {error} A path in a history is never opened. "
            f"Pass the file as UserMessage(text, files=[{kind.__name__}(path)])."
        ) from None
