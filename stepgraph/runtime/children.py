"""State across the border of a graph: a caller's input, what a child starts from, and what it hands back.

A child hands back only what it wrote. Where both graphs reduce a field, those are the updates themselves, so the
parent's reducer sees each one once. Otherwise it is the child's last value, or the part that the child added to it.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from stepgraph.errors import StateError
from stepgraph.frozen import FrozenList, attributes, freeze, same
from stepgraph.runtime.frame import Frame
from stepgraph.runtime.plan import Plan
from stepgraph.state.effects import as_addition, difference
from stepgraph.state.fields import MISSING, Append
from stepgraph.state.schema import CALLER, Changes, Schema, Update, Values
from stepgraph.state.updates import Overwrite, Writes


def input_update(plan: Plan, given: Any, *, first: bool) -> Update:
    """The update that an input stands for: a dict of changes, a state object, or a value for the `input` field."""
    schema = plan.schema
    if given is None or isinstance(given, dict):
        return given or {}
    if type(given) is schema.kind:
        fields = attributes(given)
        if first:
            return {name: Overwrite(value) for name, value in fields.items()}
        # A model knows which fields were given. A dataclass does not, but a default must not meet a reducer again.
        usual = schema.defaults()
        chosen = getattr(given, "model_fields_set", None)
        if chosen is None:
            chosen = [n for n, v in fields.items() if not (schema.fields[n].reducer and same(v, usual.get(n, MISSING)))]
        return {name: fields[name] for name in fields if name in chosen}
    if plan.table.input is None:
        raise StateError(
            f"The input is a {type(given).__name__}, but this graph takes a dict of {schema.kind.__name__}'s fields. "
            "To take a bare value, name its field: StateGraph(State, input='...')."
        )
    return {plan.table.input: given}


def opening(schema: Schema, kept: Values, update: Update, *, first: bool) -> tuple[Values, Changes]:
    """The values with which a turn or a child begins, and their changes from the `kept` ones."""
    fresh = schema.defaults([name for name in schema.fields if name not in kept] if first else schema.per_turn)
    values, changes = schema.merge(kept | fresh, CALLER, update)
    if lacking := schema.lacking(values):
        raise StateError(f"The input lacks {lacking[0]!r}, which {schema.kind.__name__} requires.", field=lacking[0])
    return values, changes | {name: ("set", values[name]) for name in fresh}


@lru_cache(maxsize=256)
def shared_fields(parent: Schema, child: Schema) -> tuple[str, ...]:
    both = [(field, parent.fields[name]) for name, field in child.fields.items() if name in parent.fields]
    return tuple(ours.name for ours, theirs in both if not (ours.private or theirs.private))


def child_opening(parent: Frame, plan: Plan, given: Any, share: bool) -> tuple[list[str], Values, Changes]:
    """The fields that a child takes over as they are, its first values, and their changes from those."""
    ours, theirs = plan.schema, parent.plan.schema
    names = [name for name in shared_fields(theirs, ours) if name in parent.values] if share else []
    names = [name for name in names if not ours.fields[name].per_turn]
    update = {name: parent.values[name] for name in names if ours.fields[name].hint != theirs.fields[name].hint}
    update |= input_update(plan, given, first=True)
    update = {name: value if type(value) is Overwrite else Overwrite(value) for name, value in update.items()}
    inherited = [name for name in names if name not in update]
    return inherited, *opening(ours, {name: parent.values[name] for name in inherited}, update, first=True)


def _appends(reducer: object) -> bool:
    return reducer is operator.add or type(reducer) is Append


def updates_to_keep(frame: Frame, updates: Sequence[Update], changes: Changes) -> dict[str, list[Any] | None]:
    """The part of a child's step that its effects do not tell, while the frame still has the values from before.

    None marks a field that was overwritten, and an empty list one that was only passed along.
    """
    assert frame.parent
    ours, theirs = frame.plan.schema, frame.parent.frame.plan.schema
    kept: dict[str, list[Any] | None] = {}
    for name in shared_fields(theirs, ours):
        reducer = ours.fields[name].reducer
        if name not in changes:
            continue
        raw = [update[name] for update in updates if name in update]
        if not raw and ours is theirs:  # The state's own rules derived it, and will again.
            kept[name] = []
        if not (raw and theirs.fields[name].reducer):
            continue
        raw = [each for value in raw for each in (value.values if type(value) is Writes else (value,))]
        if not reducer:
            if all(type(value) is FrozenList and same(value, frame.values.get(name)) for value in raw):
                kept[name] = []
        elif any(type(value) is Overwrite for value in raw):
            kept[name] = None
        elif changes[name][0] != "append" or not _appends(reducer):
            kept[name] = freeze(raw)
    return kept


def note_written(frame: Frame, changes: Changes, kept: Mapping[str, list[Any] | None]) -> None:
    written = frame.written
    assert written is not None
    for name, (op, part) in changes.items():
        updates = kept.get(name, [part] if op == "append" else None)
        so_far = written.setdefault(name, [])
        if updates is None or so_far is None:
            written[name] = None
        else:
            so_far += updates


def _addition(frame: Frame, name: str) -> Any:
    """What a child has added to the value that it began with, or MISSING if it did more than add."""
    before, last = frame.entry.get(name), frame.values[name]
    op, added = as_addition(difference(before, last) or ("set", last), before)
    return added if op in ("append", "merge") else MISSING


def handed_back(frame: Frame) -> Update:
    """The parent's update from a child that shares its fields. Raises StateError if that is not clear."""
    assert frame.parent
    parent, written = frame.parent.frame.plan.schema, frame.written or {}
    update: dict[str, Any] = {}
    for name in shared_fields(parent, frame.plan.schema):
        if written.get(name, []) == []:
            continue
        last, reducer = frame.values[name], parent.fields[name].reducer
        if not reducer:
            update[name] = last
        elif not frame.plan.schema.fields[name].reducer:
            added = _addition(frame, name)
            if added is not MISSING and last and not added and isinstance(last, list):
                raise StateError(
                    f"Node {frame.parent.node.name!r} set {name!r} to a copy of what it held, which may mean adding "
                    "nothing or adding that again. Give the child's field the parent's reducer.",
                    field=name,
                )
            update[name] = last if added is MISSING else added
        elif (updates := written[name]) is not None:
            update[name] = Writes(updates)
        else:
            # A child that rewrote only its own additions must not undo those of others.
            added = _addition(frame, name) if _appends(reducer) else MISSING
            update[name] = Overwrite(last) if added is MISSING else added
    return update
