"""State across the border of a graph: a caller's input, what a child starts from, and what it hands back.

A child hands back only what it wrote. For a field without a reducer that is its last value. For a field with one it is
the updates themselves, so that the parent's reducer sees each of them once.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from stepgraph.data.kinds import Value
from stepgraph.errors import StateError
from stepgraph.graphs.compiled import CompiledGraph
from stepgraph.state.changes import Change, Changes, apply_changes
from stepgraph.state.diffing import added_part
from stepgraph.state.schema import CALLER, Schema, Update, Updates, Values
from stepgraph.state.updates import Overwrite, Writes, flattened

Wrote = dict[str, list[object]]
"""The shared fields that a child's step wrote, each with those of its updates that the parent's reducer will need."""


def input_update(graph: CompiledGraph, given: object, *, first: bool) -> Update:
    """The update that an input stands for: a dict of changes, a state object, or a value for the `input` field."""
    schema = graph.schema
    if given is None:
        return {}
    if isinstance(given, dict) or given.__class__ is schema.kind:
        return schema.from_input(given, first=first)
    if graph.builder.input is None:
        raise StateError(
            f"The input is a {type(given).__name__}, but this graph takes a dict of {schema.kind.__name__}'s fields. "
            "To take a bare value, name its field: StateGraph(State, input='...')."
        )
    return {graph.builder.input: given}


def opening_changes(schema: Schema, kept: Values, update: Update, *, first: bool) -> Changes:
    """The changes with which a turn or a child begins: the fields that start afresh, and then the input."""
    fresh = schema.defaults([name for name in schema.fields if name not in kept] if first else schema.per_turn)
    start = kept | fresh
    changes = schema.changes(start, [(CALLER, update)])
    values = apply_changes(start, [changes])
    if lacking := schema.lacking(values):
        raise StateError(f"The input lacks {lacking[0]!r}, which {schema.kind.__name__} requires.", field=lacking[0])
    return changes | {name: [Change("set", (), values[name])] for name in fresh}


@lru_cache(maxsize=256)
def shared_fields(parent: Schema, child: Schema) -> tuple[str, ...]:
    in_both = [name for name in child.fields if name in parent.fields]
    return tuple(name for name in in_both if not (child.fields[name].private or parent.fields[name].private))


def child_opening(
    parent: Schema, parent_values: Values, child: CompiledGraph, given: object, share: bool
) -> tuple[tuple[str, ...], Changes]:
    """The fields that a child takes over as they are, and the changes that lead from those to its first state."""
    schema = child.schema
    shared = shared_fields(parent, schema) if share else ()
    names = [name for name in shared if name in parent_values and not schema.fields[name].per_turn]
    # A value whose field has another type in the child is validated again.
    update = {name: parent_values[name] for name in names if schema.fields[name].hint != parent.fields[name].hint}
    update |= input_update(child, given, first=True)
    update = {name: value if type(value) is Overwrite else Overwrite(value) for name, value in update.items()}
    inherited = {name: parent_values[name] for name in names if name not in update}
    return tuple(inherited), opening_changes(schema, inherited, update, first=True)


def wrote_in_step(parent: Schema, child: Schema, updates: Updates, changes: Changes) -> Wrote:
    """What a child's step wrote for its parent. Raises StateError if the parent's reducer could not take it."""
    wrote: Wrote = {}
    for name in shared_fields(parent, child):
        if name not in changes:
            continue
        written = [(node, update[name]) for node, update in updates if name in update]
        if not written and child is parent:
            # The state's own rules derived it, and will do so again in the parent.
            continue
        if parent.fields[name].reducer and not child.fields[name].reducer:
            raise _lacks_reducer(name, written[0][0] if written else None, child)
        needs_updates = parent.fields[name].reducer and not _both_append(parent, child, name)
        wrote[name] = flattened(value for _, value in written) if needs_updates else []
    return wrote


def _lacks_reducer(name: str, node: str | None, child: Schema) -> StateError:
    return StateError(
        f"Node {node!r} wrote {name!r}, which has a reducer in the parent graph but none in {child.kind.__name__}. "
        "Its value could be the whole field or an addition to it. Give the child's field the parent's reducer, "
        "or mark it Private().",
        node=node,
        field=name,
    )


def _both_append(parent: Schema, child: Schema, name: str) -> bool:
    """The child's own list then shows what it added, so its updates need not be stored a second time."""
    return parent.fields[name].appends and child.fields[name].appends


def handed_back(parent: Schema, first: Values, last: Values, steps: Sequence[Mapping[str, list[object]]]) -> Update:
    """The parent's update from a child that began with `first`, ended with `last`, and wrote this in its steps."""
    written: Wrote = {}
    for wrote in steps:
        for name, updates in wrote.items():
            written.setdefault(name, []).extend(updates)
    update: dict[str, Value] = {}
    for name, updates in written.items():
        if name not in parent.fields or name not in last:
            continue
        if not parent.fields[name].reducer:
            update[name] = last[name]
        elif updates and not any(isinstance(each, Overwrite) for each in updates):
            update[name] = Writes(updates)
        else:
            # A child that rewrote only its own additions must not undo those of others.
            added = added_part(first.get(name, []), last[name]) if parent.fields[name].appends else None
            update[name] = added.value if added else Overwrite(last[name])
    return update
