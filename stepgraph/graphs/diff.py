"""Which nodes of two graphs run other code or have other options.

This compares the graphs' live objects, so none of it is stored. A `Topology` holds only the shape, and an edit to a
function's body therefore never makes a stored thread look as if another graph had run it.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType

from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.control import START
from stepgraph.graphs.identity import captured_values
from stepgraph.graphs.node import Node
from stepgraph.graphs.node_options import NodeOptions
from stepgraph.hints import signature_of

NodePath = tuple[str, ...]
"""The child graphs around a node, outermost first, and then its name."""

MAX_DEPTH = 12
"""How far into the objects that a node holds the comparison goes."""

_DRAWN_AS_EDGES = ("goto", "on_error", "routes", "forwards")
_CODE_PARTS = ("co_code", "co_consts", "co_names", "co_argcount", "co_kwonlyargcount", "co_exceptiontable")


def changed_nodes(old: GraphBuilder, new: GraphBuilder) -> dict[NodePath, tuple[str, ...]]:
    """Find the nodes that both graphs have and that differ, in child graphs too.

    Args:
        old: The earlier graph.
        new: The later graph.

    Returns:
        For each such node, the names of the options that differ. There are none if only its code does.
    """
    changes: dict[NodePath, tuple[str, ...]] = {}
    if _router_differs(old, new, START):
        changes[(START,)] = ("router",)
    for name, after in new.nodes.items():
        before = old.nodes.get(name)
        if before is None:
            continue
        options = _changed_options(before, after)
        if _router_differs(old, new, name):
            options = (*(options or ()), "router")
        if options is not None:
            changes[(name,)] = options
        for key in after.graphs.keys() & before.graphs.keys():
            inside = changed_nodes(before.graphs[key], after.graphs[key])
            changes |= {(key or name, *path): names for path, names in inside.items()}
    return changes


def _changed_options(old: Node, new: Node) -> tuple[str, ...] | None:
    """The options in which two nodes differ, which may be none that has a name. None if they do not differ."""
    if not _Comparison().same(type(old), type(new)):
        return ()
    attributes = _changed_attributes(old, new)
    if not attributes:
        return None
    return tuple(dict.fromkeys(_options_behind(attributes, old, new, _option_names(new))))


def _router_differs(old: GraphBuilder, new: GraphBuilder, source: str) -> bool:
    """A router that came or went shows in the edges."""
    if source not in old.routers or source not in new.routers:
        return False
    return not _Comparison().same(old.routers[source], new.routers[source])


def _option_names(node: Node) -> set[str]:
    """The options of `add_node` and of the node's class. A plain function's node has only the former."""
    parameters = _parameters(type(node)) - {"name", "function"}
    return parameters | NodeOptions.__annotations__.keys()


def _changed_attributes(old: object, new: object) -> list[str]:
    names = dict.fromkeys([*_attributes(old), *_attributes(new)])
    return [
        name
        for name in names
        if name not in (*_DRAWN_AS_EDGES, "graphs")
        and not _Comparison().same(getattr(old, name, None), getattr(new, name, None))
    ]


def _options_behind(
    attributes: list[str], old: object, new: object, options: set[str], depth: int = 2
) -> Iterator[str]:
    """The options that these attributes are named after. A node may keep several in one helper object."""
    for attribute in attributes:
        named = [option for option in options if f"_{attribute}".endswith(f"_{option}")]
        before, after = getattr(old, attribute, None), getattr(new, attribute, None)
        if named:
            yield max(named, key=len)
        elif depth > 1 and type(before) is type(after) and hasattr(after, "__dict__"):
            yield from _options_behind(_changed_attributes(before, after), before, after, options, depth - 1)


def _attributes(thing: object) -> dict[str, object]:
    """An object's own attributes, without those that it has only computed and kept."""
    kind = type(thing)
    return {
        name: value for name, value in vars(thing).items() if not isinstance(getattr(kind, name, None), cached_property)
    }


def _settings(thing: object) -> dict[str, object]:
    """The attributes that decide what an object does.

    Stepgraph's own models, tools and messages also hold working state, such as connections and generated ids. Of their
    private attributes, only the functions and the arguments of their constructors count.
    """
    own_classes = [kind for kind in type(thing).__mro__ if kind.__module__.startswith("stepgraph.")]
    if not own_classes:
        return _attributes(thing)
    parameters = {name for kind in type(thing).__mro__ for name in _parameters(kind)}
    return {
        name: value
        for name, value in _attributes(thing).items()
        if name != "id" and (not name.startswith("_") or name[1:] in parameters or callable(value))
    }


def _parameters(kind: type[object]) -> set[str]:
    return set(signature_of(kind.__init__).parameters) - {"self"}


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _function_parts(function: FunctionType) -> list[object]:
    """Its code and what that can see. Where in which file it was written makes no difference."""
    parts: list[object] = [function.__code__, function.__defaults__, function.__kwdefaults__]
    parts += captured_values(function)
    parts += (function.__globals__.get(name) for name in _global_names(function.__code__))
    return parts


def _callable_parts(thing: object) -> list[object] | None:
    if isinstance(thing, FunctionType):
        return _function_parts(thing)
    if isinstance(thing, CodeType):
        return [getattr(thing, name) for name in _CODE_PARTS]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, type):
        methods = {name: value for name, value in vars(thing).items() if isinstance(value, FunctionType)}
        return [thing.__qualname__, methods]
    return None


def _parts(thing: object) -> list[object] | None:
    """What an object is made of, or None if it can only be compared whole."""
    if isinstance(thing, GraphBuilder | Node):
        # These are compared in their own right, under their own names.
        return []
    if isinstance(thing, ModuleType):
        return [thing.__name__]
    if isinstance(thing, Mapping):
        return [(key, thing[key]) for key in sorted(thing, key=repr)]
    if isinstance(thing, list | tuple | deque):
        return list(thing)
    parts = _callable_parts(thing)
    if parts is None and hasattr(thing, "__dict__") and not isinstance(thing, set | frozenset | str | int | float):
        return [type(thing), _settings(thing)]
    return parts


class _Comparison:
    """Compares two objects part by part, since two builds of one graph share none of their functions."""

    def __init__(self) -> None:
        # The objects are kept, so that their ids are not used again.
        self._met: dict[tuple[int, int], tuple[object, object]] = {}

    def same(self, old: object, new: object, depth: int = 0) -> bool:
        if old is new or (id(old), id(new)) in self._met or depth > MAX_DEPTH:
            return True
        self._met[id(old), id(new)] = (old, new)
        if type(old).__qualname__ != type(new).__qualname__:
            return False
        old_parts, new_parts = _parts(old), _parts(new)
        if old_parts is None or new_parts is None:
            return _equal(old, new)
        if len(old_parts) != len(new_parts):
            return False
        deeper = depth if isinstance(old, Mapping | tuple) else depth + 1
        return all(self.same(before, after, deeper) for before, after in zip(old_parts, new_parts, strict=True))


def _equal(old: object, new: object) -> bool:
    """Objects with no equality of their own, such as locks, tell nothing apart."""
    if type(old).__eq__ is object.__eq__:
        return True
    # An array compares element by element, and NaN is not equal to itself.
    return (old == new) is True or repr(old) == repr(new)
