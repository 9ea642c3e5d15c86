"""Saving a view."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from stepgraph.errors import StepgraphError

FilePath = str | os.PathLike[str]


def save_as(path: FilePath, forms: Mapping[str, Callable[[], str | bytes]]) -> Path:
    """Write the form that the path's suffix names."""
    target = Path(path)
    if not (form := forms.get(target.suffix.lower())):
        raise StepgraphError(f"Cannot tell the format of {str(path)!r}. End the name with {', '.join(forms)}.")
    content = form()
    try:
        target.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise StepgraphError(f"Cannot write {path}: {error.strerror}.") from error
    return target
