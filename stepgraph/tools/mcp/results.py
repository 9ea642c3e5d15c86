"""From the result of an MCP call, as the server sent it, to the tool's value.

The call has had its effect by now, so nothing here refuses a result for its shape.
"""

import base64
import json

from stepgraph.errors import ToolError
from stepgraph.models.files import File, Image
from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.schemas.keywords import as_list

MAX_ERROR_LENGTH = 20_000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def reported_error(text: str) -> ToolError:
    """The error for a failure that the server has described for the model, which gets all of that description."""
    error = ToolError(text)
    error.max_length = MAX_ERROR_LENGTH
    return error


def tool_value(tool: str, result: JsonObject) -> object:
    """The structured content if that says everything, and otherwise the text, with any images and files.

    Raises:
        ToolError: The server says that the call failed.
    """
    blocks = as_list(result.get("content") or [])
    texts, files = _texts_and_files(blocks)
    structured = result.get("structuredContent")
    failed = bool(result.get("isError"))
    if structured is not None and not _only_wraps(structured, blocks, texts):
        if all(_is_part_of(structured, text) for text in texts):
            if not files and not failed:
                return _unwrapped(structured)
            texts = []
        texts.append(_as_json(structured))
    if failed:
        raise reported_error("\n".join(texts) or f"The MCP server says that {tool} failed.")
    return _joined(texts, files)


def _texts_and_files(blocks: list[Json]) -> tuple[list[str], list[File]]:
    texts, files = [], []
    for part in map(_part, blocks):
        if isinstance(part, str):
            texts.append(part)
        else:
            files.append(part)
    return texts, files


def _joined(texts: list[str], files: list[File]) -> object:
    if not texts:
        return files or None
    text = "\n".join(texts)
    return [text, *files] if files else text


def _only_wraps(structured: Json, blocks: list[Json], texts: list[str]) -> bool:
    """Whether the structured content is one field that holds the content again, as servers do to fit a schema."""
    if not blocks or not isinstance(structured, dict) or len(structured) != 1:
        return False
    (field,) = structured.values()
    return bool(field == blocks or [field] == texts)


def _as_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _unwrapped(structured: Json) -> Json:
    """Servers wrap a value that is no object as `{"result": value}`."""
    if isinstance(structured, dict) and list(structured) == ["result"]:
        return structured["result"]
    return structured


def _is_part_of(structured: Json, text: str) -> bool:
    """Whether a text block only repeats the structured content, one of its fields, or an item of its list."""
    value = _unwrapped(structured)
    candidates = [structured, value]
    if isinstance(value, list):
        candidates += value
    elif isinstance(value, dict):
        candidates += value.values()
    if text in candidates:
        return True
    try:
        return json.loads(text) in candidates
    except (ValueError, RecursionError):
        return False


def _part(block: Json) -> str | File:
    """A content block as text, an image or a file."""
    match block:
        case str():
            return block
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "image" | "audio" as kind, "data": str(data)}:
            return _binary(data, str(block.get("mimeType")), kind)
        case {"type": "resource", "resource": {"blob": str(data), **resource}}:
            return _binary(data, str(resource.get("mimeType")), f"resource {resource.get('uri')}")
        case {"type": "resource_link", "uri": uri}:
            link = f"[resource {block.get('name')}: {uri}]"
            return f"{link} {block.get('description') or ''}".rstrip()
    return _as_json(block)


def _binary(encoded: str, media_type: str, what: str) -> str | File:
    """An image or a PDF as a file, text as text, and a note for what models do not read."""
    note = f"[{media_type} {what}, not shown]"
    try:
        data = base64.b64decode(encoded)
        if media_type.startswith("text/") or media_type == "application/json":
            return data.decode(errors="replace")
        # Providers refuse an image whose stated type is wrong, so its first bytes decide.
        file = File(data)
    except ValueError:
        return note
    if file.is_image:
        return Image(data)
    if media_type in _IMAGE_TYPES:
        return Image(data, media_type)
    return file if file.media_type == "application/pdf" else note
