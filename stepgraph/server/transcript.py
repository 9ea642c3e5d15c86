"""The report for a caller who sees only their conversation: a page of text, with no script."""

from html import escape

import orjson

from stepgraph.models.messages import Json
from stepgraph.views.plain import JsonObject

_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font: 16px/1.5 system-ui; max-width: 44rem; margin: 2rem auto; padding: 0 1rem }}
h1 {{ font-size: 1.2rem; overflow-wrap: anywhere }}
dt {{ font-size: .8rem; opacity: .7; margin-top: 1rem }}
dd {{ margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: plaintext }}
</style>
<h1>{title}</h1>
<dl>{rows}</dl>
"""


def transcript(thread: JsonObject, state: JsonObject) -> str:
    """A thread and its state, as a `View` gave them, as HTML."""
    rows = []
    for name, value in state.items():
        for item in value if isinstance(value, list) else [value]:
            label, text = _labelled(name, item)
            if text:
                rows.append(f"<dt>{escape(label)}</dt><dd>{escape(text)}</dd>")
    return _PAGE.format(title=escape(f"{thread['thread']} · {thread['status']}"), rows="\n".join(rows))


def _labelled(field: str, item: Json) -> tuple[str, str]:
    if not (isinstance(item, dict) and "role" in item):
        return field, _text(item)
    calls = [f"{call.get('name')}({_text(call.get('arguments'))})" for call in item.get("tool_calls", ())]
    lines = [_text(item.get("content")), *calls]
    return str(item["role"]), "\n".join(filter(None, lines))


def _text(value: Json) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else orjson.dumps(value).decode()
