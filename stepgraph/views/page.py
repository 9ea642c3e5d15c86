"""One HTML document with its styles, scripts and data inside. Its policy lets nothing else load or run."""

import base64
import hashlib
import html
from collections.abc import Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable

import orjson

STATIC = files(__package__) / "static"
_VIEWER = (
    *("theme.css", "viewer.css", "dom.js", "values.js", "messages.js", "pauses.js", "prompts.js", "summaries.js"),
    *("waterfall.js", "graph.js", "timeline.js", "detail.js", "viewer.js"),
)


def _joined(assets: Sequence[Traversable], suffix: str) -> str:
    return "\n".join(asset.read_text("utf-8") for asset in assets if asset.name.endswith(suffix))


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def page(title: str, own: Sequence[Traversable], data: object, *, connect: str = "'none'") -> str:
    """The viewer's files, then the page's `own`. Its script finds `data` in the element of that id."""
    assets = [*(STATIC / name for name in _VIEWER), *own]
    style, script = _joined(assets, ".css"), '"use strict";\n' + _joined(assets, ".js")
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; img-src data:; "
        f"connect-src {connect}; base-uri 'none'; form-action 'none'"
    )
    # Without a "<", no value can end the element that holds it.
    embedded = orjson.dumps(data).decode().replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(title)}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<noscript>This page needs JavaScript.</noscript>
<script id="data" type="application/json">{embedded}</script>
<script type="module">{script}</script>
</body>
</html>
"""
