"""Telling one node's work from another's, in any process, so that no cached result is served to different code."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from stepgraph.data.kinds import ATOMS


def identity(thing: Any, depth: int = 6) -> str:
    """Text made of its code and of the simple values that it holds. Lists and dicts may change, and are left out."""
    kind = type(thing)
    if kind in ATOMS:
        return repr(thing)
    parts = [identity(part, depth - (kind is not CodeType)) for part in _parts(thing)] if depth else []
    return f"{kind.__qualname__}({','.join(sorted(parts) if kind is frozenset else parts)})"


def captured_values(function: FunctionType) -> Iterable[object]:
    """The values of the variables that a function takes from the functions around it."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Its variable has no value yet.
            yield cell.cell_contents


def _parts(thing: Any) -> Iterable[Any]:
    if isinstance(thing, CodeType):
        yield from (thing.co_code, *thing.co_names, *thing.co_consts)
    elif isinstance(thing, FunctionType):
        yield from (thing.__code__, *(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values())
        yield from captured_values(thing)
    elif isinstance(thing, MethodType):
        yield from (thing.__func__, thing.__self__)
    elif isinstance(thing, partial):
        yield from (thing.func, *thing.args, *thing.keywords.items())
    elif isinstance(thing, tuple | frozenset):
        yield from thing
    elif isinstance(thing, PurePath | re.Pattern):
        yield str(thing)
    elif isinstance(thing, type | ModuleType | BuiltinFunctionType):
        yield thing.__name__
    else:
        methods = (getattr(type(thing), name, None) for name in ("__call__", "call", "acall"))
        yield from (method for method in methods if isinstance(method, FunctionType))
        yield from getattr(thing, "__dict__", {}).values()
