"""The `then` of a tool's `Ask`, in a form that outlasts the process.

A function cannot be stored, so it is found again: among the functions that the tool's code defines or mentions, by its
name. Values that it took from the tool's local variables, or from a `partial`, are stored with the pause. Stored data
never decides what is imported, and can name no function but those.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Literal, TypeAlias, TypedDict

from stepgraph.errors import StateError, ToolError
from stepgraph.graphs.callbacks import ContextBase, extras_of, is_async, signature_of
from stepgraph.journal.codec import Codec

Function: TypeAlias = Callable[..., object]
StoredValue: TypeAlias = tuple[Literal["value", "ctx", "self", "argument"], object]


class StoredFollowUp(TypedDict):
    """What is needed to make a `then` function again."""

    name: str
    mentions: list[str]
    """For a lambda, which has no name, the names that it uses."""
    position: int
    """Which of the functions with that name and those mentions it is."""
    captured: dict[str, StoredValue]
    defaults: list[StoredValue]
    keyword_defaults: dict[str, StoredValue]
    args: list[StoredValue]
    keywords: dict[str, StoredValue]


@dataclass(frozen=True)
class Asker:
    """The call of a tool that asks.

    Attributes:
        function: The tool's function.
        arguments: Makes the objects that the function was called with, by name.
    """

    function: Function
    arguments: Callable[[], Mapping[str, object]]


@dataclass(frozen=True)
class _Candidate:
    """A function that exists already, or one whose code is written inside `owner` and that a call of it makes."""

    code: CodeType
    owner: Function
    is_nested: bool

    def is_source_of(self, function: Function) -> bool:
        if self.is_nested:
            return getattr(function, "__code__", None) is self.code
        return self.owner == function


def _plain(function: Function) -> FunctionType | None:
    """The Python function behind a callable, without its decorators."""
    while isinstance(function, partial):
        function = function.func
    inner = inspect.unwrap(function)
    if not inspect.isroutine(inner):
        inner = type(inner).__call__
    inner = getattr(inner, "__func__", inner)
    return inner if isinstance(inner, FunctionType) else None


def _instance_of(function: Function) -> object:
    """The `self` that a callable is bound to, or None."""
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__self__", None) if inspect.isroutine(function) else function


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)


def _cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _mentioned(owner: Function, function: FunctionType) -> Iterator[Function]:
    """The functions that a function's code names, directly or as an attribute of something that it names."""
    names = dict.fromkeys(
        name for code in (function.__code__, *_nested_code(function.__code__)) for name in code.co_names
    )
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in _cells(function).values():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    for value in (*values, _instance_of(owner)):
        if isinstance(value, FunctionType | MethodType):
            yield value
            continue
        for name in names:
            # Only functions are looked up, so that no property runs.
            if isinstance(inspect.getattr_static(value, name, None), FunctionType | staticmethod | classmethod):
                yield getattr(value, name)


def _candidates(tool_function: Function) -> Iterator[_Candidate]:
    """The functions that a tool can reach. Helpers in its own module are searched too, since they may ask for it."""
    home = getattr(_plain(tool_function), "__globals__", None)
    found = [tool_function]
    for owner in found:
        function = _plain(owner)
        if function is None:
            continue
        yield _Candidate(function.__code__, owner, is_nested=False)
        if function.__globals__ is home:
            yield from (_Candidate(code, owner, is_nested=True) for code in _nested_code(function.__code__))
            found.extend(each for each in _mentioned(owner, function) if each not in found)


def _label(code: CodeType) -> tuple[str, list[str]]:
    if code.co_name != "<lambda>":
        return code.co_qualname, []
    return code.co_qualname, sorted({*code.co_names, *code.co_freevars, *code.co_varnames})


def _stored(name: str, value: object, owner: Function, asker: Asker) -> StoredValue:
    if isinstance(value, ContextBase):
        return "ctx", None
    if value is not None and value is _instance_of(owner):
        return "self", None
    try:
        Codec().dumps(value, name)
    except StateError:
        for parameter, argument in asker.arguments().items():
            if type(argument) is type(value) and argument == value:
                return "argument", parameter
        raise ToolError(
            f"The function given as then= uses {name}, a {type(value).__name__}, which cannot be stored until the "
            "answer comes. Give it plain values, and read live objects from ctx.deps."
        ) from None
    return "value", value


def _captured(function: FunctionType, owner: Function) -> dict[str, object]:
    """The variables that a nested function took from one call of its owner. The owner's own closure outlasts that."""
    outer = _plain(owner)
    lasting = _cells(outer) if outer else {}
    return {name: cell.cell_contents for name, cell in _cells(function).items() if cell is not lasting.get(name)}


def store_follow_up(then: Function, asker: Asker) -> StoredFollowUp:
    """Describe the `then` function that a tool has given. Raises ToolError if it could not be made again."""
    extras_of(then, "The function given as then=", ["answer"])
    bound = partial(then)
    function, candidates = bound.func, list(_candidates(asker.function))
    source = next((each for each in candidates if each.is_source_of(function)), None)
    if source is None:
        raise ToolError(
            f"The function given as then=, {function!r}, could not be found again after a restart. Define it inside "
            "the tool, or make it a function of a module, or a method, that the tool names."
        )
    name, mentions = _label(source.code)

    def stored(values: Mapping[str, object]) -> dict[str, StoredValue]:
        return {key: _stored(repr(key), value, source.owner, asker) for key, value in values.items()}

    follow_up = StoredFollowUp(
        name=name,
        mentions=mentions,
        position=[each for each in candidates if _label(each.code) == (name, mentions)].index(source),
        captured={},
        defaults=[],
        keyword_defaults={},
        args=[_stored("an argument", value, source.owner, asker) for value in bound.args],
        keywords=stored(bound.keywords),
    )
    if source.is_nested and isinstance(function, FunctionType):
        follow_up["captured"] = stored(_captured(function, source.owner))
        follow_up["defaults"] = [
            _stored("a default", value, source.owner, asker) for value in function.__defaults__ or ()
        ]
        follow_up["keyword_defaults"] = stored(function.__kwdefaults__ or {})
    return follow_up


def follow_up_call(
    follow_up: StoredFollowUp, asker: Asker, answer: object, ctx: ContextBase
) -> tuple[Callable[[], object], bool]:
    """A function that calls `then(answer, ctx)`, and whether that is async. Raises ToolError if `then` is gone."""
    then = _load(follow_up, asker, ctx)
    extras, signature = extras_of(then, "The function given as then=", ["answer"]), signature_of(then)
    # Its second parameter is the Context, whatever it is called, unless it asks for the state.
    wants_state = "ctx" in extras or (signature is not None and "state" in signature.parameters)
    return partial(extras.call, then, [answer], ctx.state if wants_state else ctx, ctx), is_async(then)


def _load(follow_up: StoredFollowUp, asker: Asker, ctx: ContextBase) -> Function:
    label = follow_up["name"], list(follow_up["mentions"])
    matching = [each for each in _candidates(asker.function) if _label(each.code) == label]
    if follow_up["position"] >= len(matching):
        raise _changed(follow_up)
    source = matching[follow_up["position"]]

    def loaded(stored: StoredValue) -> object:
        kind, value = stored
        if kind == "argument":
            return asker.arguments()[str(value)]
        return {"value": value, "ctx": ctx, "self": _instance_of(source.owner)}[kind]

    function = _make_nested(source, follow_up, loaded) if source.is_nested else source.owner
    keywords = {name: loaded(value) for name, value in follow_up["keywords"].items()}
    return partial(function, *map(loaded, follow_up["args"]), **keywords)


def _make_nested(source: _Candidate, follow_up: StoredFollowUp, loaded: Callable[[StoredValue], object]) -> Function:
    outer = _plain(source.owner)
    assert outer
    cells = _cells(outer) | {name: CellType(loaded(value)) for name, value in follow_up["captured"].items()}
    if not cells.keys() >= set(source.code.co_freevars):
        raise _changed(follow_up)
    closure = tuple(cells[name] for name in source.code.co_freevars)
    function = FunctionType(source.code, outer.__globals__, None, tuple(map(loaded, follow_up["defaults"])), closure)
    function.__kwdefaults__ = {name: loaded(value) for name, value in follow_up["keyword_defaults"].items()}
    return function


def _changed(follow_up: StoredFollowUp) -> ToolError:
    return ToolError(
        f"The tool has changed since it asked: its function {follow_up['name']} is gone, or needs other values. "
        "Answer with the code that asked, or cancel the turn."
    )
