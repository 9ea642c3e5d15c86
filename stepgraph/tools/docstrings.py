"""Splitting a docstring into the tool's description and those of its parameters.

Only the list of parameters is parsed. All other text stays as it was written, whatever colons or headings it has.
"""

import dataclasses
import inspect
import re

from stepgraph.data.kinds import Value
from stepgraph.graphs.callbacks import signature_of
from stepgraph.tools.functions import innermost

_INDENTED = r"(?:\n*[ \t]+.*\n)"
_PARAMETER_LISTS = {
    "GOOGLE": rf"^(?:Args|Arguments|Parameters|Params):[ \t]*\n{_INDENTED}+",
    "NUMPYDOC": rf"^(?:Other )?Parameters\n-+\n(?:\n*[\w*, ]+(?::.*)?\n(?!-+\n){_INDENTED}*)+",
    "REST": rf"^(?::(?:param|parameter|arg|argument|key|keyword|type) .*\n{_INDENTED}*)+",
}


def _text(fn: Value) -> str:
    fn = innermost(fn)
    text = inspect.getdoc(fn) or ""
    # What a dataclass writes for itself quotes its defaults, which may be secrets.
    if dataclasses.is_dataclass(fn) and re.fullmatch(r"\w+\(.*\)", text):
        text = ""
    if inspect.ismethod(method := fn.__call__) and method.__doc__ and not hasattr(fn, "__wrapped__"):
        text = inspect.cleandoc(method.__doc__)
    # When the heading is the docstring's first line, its entries have lost their indentation.
    if re.match(r"(Args|Arguments|Parameters|Params):\n\S", text):
        text = text.replace("\n", "\n    ")
    return text + "\n"


def read_docstring(fn: Value) -> tuple[str, dict[str, str]]:
    """The description of `fn`, and of each parameter that it lists in Google, NumPy or Sphinx style."""
    text, described = _text(fn), {}
    for style, pattern in _PARAMETER_LISTS.items():
        for section in re.findall(pattern, text, re.MULTILINE):
            entries = _entries(section, style)
            described.update(entries)
            # Whatever is not a parameter's description must still reach the model.
            if entries and _only_describes_parameters(entries, fn):
                text = text.replace(section, "")
    return re.sub(r"\n{3,}", "\n\n", text).strip(), described


def _only_describes_parameters(entries: dict[str, str], fn: Value) -> bool:
    signature = signature_of(innermost(fn))
    names = signature.parameters if signature else ()
    return all(description and name in names for name, description in entries.items())


def _entries(section: str, style: str) -> dict[str, str]:
    from docstring_parser import DocstringStyle, ParseError, parse

    try:
        entries = parse(f"Summary.\n\n{section}", DocstringStyle[style]).params
    except ParseError:
        return {}  # The section stays in the description, where the model can still read it.
    return {
        name.strip(" -*`"): " ".join((entry.description or "").split())
        for entry in entries
        for name in entry.arg_name.split(",")
    }
