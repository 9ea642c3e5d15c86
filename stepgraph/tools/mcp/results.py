"""From the result of an MCP call, as the server sent it, to the tool's value.

The call has had its effect by now, so nothing here refuses a result for its shape.
"""

import base64
import json

from stepgraph.errors import ToolError
from stepgraph.models.files import File, Image
from stepgraph.tools.json_types import Json, JsonObject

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
    blocks = result.get("content") or []
    if not isinstance(blocks, list):
        blocks = [blocks]
    parts = [_part(block) for block in blocks]
    texts = [part for part in parts if isinstance(part, str)]
    files = [part for part in parts if not isinstance(part, str)]
    structured = result.get("structuredContent")
    if structured in ({"content": blocks}, {"result": blocks}) and blocks:
        structured = None
    says_everything = structured is not None and all(_is_part_of(structured, text) for text in texts)
    if says_everything and not files and not result.get("isError"):
        return _unwrapped(structured)
    if structured is not None:
        texts = [*([] if says_everything else texts), _as_json(structured)]
    text = "\n".join(texts)
    if result.get("isError"):
        raise reported_error(text or f"The MCP server says that {tool} failed.")
    if files:
        return [text, *files] if text else files
    return text if blocks else None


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


def _part(block: Json) -> object:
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


def _binary(encoded: str, media_type: str, what: str) -> object:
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
