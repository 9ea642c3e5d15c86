"""The copies of the state that user code gets in place of the run's own values.

A field is copied when it is first read. The tasks of a step share that copy. Afterwards it is compared with the
original, and kept for later steps if it is unchanged. A change in place counts if it was returned, and is otherwise a
ReadOnlyError.
"""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from types import MethodType

from stepgraph.data.comparing import same
from stepgraph.data.frozen import read_only_advice
from stepgraph.data.kinds import ATOMS, Value
from stepgraph.errors import ReadOnlyError, StateError
from stepgraph.locks import Lock
from stepgraph.state.changes import Values
from stepgraph.state.field_copies import Copier, FieldCopy, NestedCopy, copier_for
from stepgraph.state.returned import Returned
from stepgraph.state.schema import Schema, Update, Updates, writer
from stepgraph.state.state_object import fields_of, viewer_for
from stepgraph.state.twins import Twinning
from stepgraph.state.updates import WRAPPERS, Overwrite, Writes

_peek = dict.get
"""Reads a field of a state object without making its copy."""


@lru_cache(maxsize=256)
def _copiers(schema: Schema) -> dict[str, Copier]:
    return {name: copier_for(field) for name, field in schema.fields.items()}


class Copies:
    """The copies of one running graph. The tasks of a step may use it from several threads."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._copiers = _copiers(schema)
        # This binds the first argument as `partial` would, and is quicker to call.
        self.view: Callable[[Values], Value] = MethodType(viewer_for(schema), self._read)
        """Makes a state object for one task, router or hook. Assigning to its fields reaches nothing else."""
        self._lock = Lock()
        self._kept: dict[str, FieldCopy] = {}
        """The latest copy of each field."""
        self.lent: dict[int, FieldCopy] = {}
        """The copies that were handed out since the last check, by the id of the copied value."""
        self._excused: Collection[FieldCopy] = ()
        """Those of them that a task may have changed before it failed."""

    def _read(self, name: str, original: Value) -> Value:
        with self._lock:
            copy = self._kept.get(name)
            is_lent = copy is not None and id(copy.value) in self.lent
            if copy is None or copy.original is not original or (is_lent and not copy.is_shareable):
                copier = self._copiers.get(name) or partial(NestedCopy, name)
                copy = self._kept[name] = copier(original, None if is_lent else copy)
            self.lent[id(copy.value)] = copy
            copy.holders += 1
            return copy.value

    def _is_lent(self, name: str, value: Value) -> bool:
        copy = self.lent.get(id(value))
        return copy is not None and copy.name == name

    def update_of(
        self, returned: Value, values: Values, views: Sequence[Value], node: str, explicit: bool = False
    ) -> Update:
        """The update that a node's return value stands for. It shares nothing mutable with what the node holds.

        Args:
            returned: A dict, a state object or None.
            values: The state that the task was shown.
            views: The state objects that it was handed.
            node: Its node's name.
            explicit: Whether it came as `Command(update=...)`.

        Raises:
            StateError: It is something else, it is ambiguous, or a value in it cannot be copied.
        """
        if returned is None:
            return {}
        if type(returned) is not dict or self._may_come_from_state(returned, values, views):
            returned = self._meaning(returned, values, views, node, explicit)
        update: Values = returned.copy()
        for name in returned:
            if type(returned[name]) not in ATOMS:
                update[name] = self._detached(name, returned[name], views, node)
        return update

    def _may_come_from_state(self, update: Values, values: Values, views: Sequence[Value]) -> bool:
        """A quick test that most dicts fail, which are then plain updates."""
        is_dict = self._schema.is_dict
        if not is_dict and len(update) >= len(values):
            return True
        for view in views:
            fields = view if is_dict else fields_of(view)
            if fields.read_whole:
                return True
            for name in update:
                value = update[name]
                # With no reducer, an immutable value replaces the field whether or not it came from the state.
                if type(value) in ATOMS and name not in self._schema.reduced:
                    continue
                if _peek(fields, name) is value and values.get(name) is not value:  # A copy, or assigned.
                    return True
        return False

    def _meaning(self, returned: Value, values: Values, views: Sequence[Value], node: str, explicit: bool) -> Values:
        reader = Returned(self._schema, values, views, node, self._is_lent)
        if any(returned is view for view in views):
            return reader.from_view(returned)
        if returned.__class__ is self._schema.kind:
            return reader.from_object(returned)
        if isinstance(returned, dict):
            return reader.from_dict(dict(returned.items()), explicit=explicit)
        raise StateError(
            f"{writer(node)} returned a {type(returned).__name__}. A node returns a dict of changes, None, "
            "a Command or an Ask.",
            node=node,
        )

    def _detached(self, name: str, value: Value, views: Sequence[Value], node: str) -> Value:
        if type(value) in WRAPPERS:
            return self._detached_inside(name, value, views, node)
        try:
            field = self._schema.fields[name]
            copy = None if field.reducer else self._kept.get(name)
            if isinstance(copy, NestedCopy) and self._is_large_and_unchanged(copy, views):
                # What it only passes along is the run's own value again, in which no change need be sought.
                return Twinning(field.detach).twin(value, copy.value, copy.original)
            return field.detach(value)
        except (KeyError, StateError) as error:
            self._schema.refuse(node, name, error)

    def _detached_inside(self, name: str, wrapper: Value, views: Sequence[Value], node: str) -> Value:
        if type(wrapper) is Writes:
            return Writes([self._detached(name, each, views, node) for each in wrapper.values])
        return type(wrapper)(self._detached(name, wrapper.value, views, node))

    def _is_large_and_unchanged(self, copy: NestedCopy, views: Sequence[Value]) -> bool:
        """`views` are those of a task that has ended. If it was the copy's only holder, `check` need not look again."""
        with self._lock:
            if not (copy.is_large and id(copy.value) in self.lent and copy.is_reusable()):
                return False
            if copy.holders == 1 and any(_peek(fields_of(view), copy.name) is copy.value for view in views):
                copy.holders = 0
            return True

    def is_relative(self, returned: Value, values: Values, views: Sequence[Value]) -> bool:
        """Whether the update for `returned` depends on the state that the task saw, so that it must not be cached."""
        if type(returned) is not dict:
            return returned is not None
        if any(self._is_lent(name, returned[name]) for name in returned):
            return True
        return Returned(self._schema, values, views, "", self._is_lent).is_copy(returned)

    def check(self, updates: Updates, node: str) -> None:
        """Compare the copies that were handed out with their originals, and drop those that differ.

        No task may be running.

        Args:
            updates: What the tasks returned, or nothing after routers and hooks.
            node: The `node` of the error.

        Raises:
            ReadOnlyError: A list, dict or set was changed in place and not returned.
        """
        if not self.lent:
            return
        lent, self.lent = self.lent, {}
        excused, self._excused = self._excused, ()
        error = None
        for copy in lent.values():
            holders, copy.holders = copy.holders, 0
            if not holders or copy.is_reusable():
                continue
            self._kept.pop(copy.name, None)
            changed = copy.changed_type()
            if changed and copy not in excused and not self._was_returned(copy, updates):
                advice = read_only_advice(changed)
                message = f"The field {copy.name!r} was changed and not returned. That {changed.__name__} {advice}"
                error = error or ReadOnlyError(message, node=node or None, field=copy.name)
        if error:
            raise error

    def _was_returned(self, copy: FieldCopy, updates: Updates) -> bool:
        """An update for a reducer is only an addition, so it returns a changed copy only by holding all of it."""
        written = [update[copy.name] for _, update in updates if copy.name in update]
        if self._schema.fields[copy.name].reducer is None:
            return bool(written)
        return any(type(value) is Overwrite or same(value, copy.value) for value in written)

    def was_read(self, name: str | None, views: Sequence[Value]) -> bool:
        """Whether the holder of these state objects got the copy of this field, and so may have changed it."""
        return any(name in fields_of(view).copied for view in views)

    def reset(self) -> None:
        """Drop all copies, after a task has failed. Whatever it changed in place is neither seen again nor an error."""
        with self._lock:
            self._kept.clear()
            self._excused = set(self.lent.values())
