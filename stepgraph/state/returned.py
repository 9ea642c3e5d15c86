"""What a node's return value means.

A dict is an update, and each key meets its reducer. The state object, or another of its class, sets what was changed or
given. A copy of the state is known by where it came from, and what it only passes along is left as it is. Where an
update cannot be told from a copy and the two would give different states, it is refused.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NoReturn

from stepgraph.data.comparing import same
from stepgraph.data.frozen import plain_type
from stepgraph.data.kinds import Immutable, Value
from stepgraph.data.structures import attributes
from stepgraph.errors import StateError
from stepgraph.pydantic_internals import is_model
from stepgraph.state.changes import Values, apply_changes
from stepgraph.state.fields import MISSING, Field
from stepgraph.state.schema import Schema, writer
from stepgraph.state.state_object import fields_of
from stepgraph.state.updates import WRAPPERS, Overwrite


class Returned:
    """Reads the return value of one task.

    Args:
        schema: The state's schema.
        values: The state that the task was shown.
        views: The state objects that it was handed.
        node: Its node's name.
        is_lent: Tells whether an object is the copy of the named field that was handed out.
    """

    def __init__(
        self, schema: Schema, values: Values, views: Sequence[Value], node: str, is_lent: Callable[[str, Value], bool]
    ) -> None:
        self._schema = schema
        self._values = values
        self._dicts = list(map(fields_of, views))
        self._node = node
        self._is_lent = is_lent

    def _refuse(self, name: str, problem: str) -> NoReturn:
        raise StateError(f"{writer(self._node)} {problem}", node=self._node, field=name)

    def _is_unchanged(self, name: str, value: Value) -> bool:
        return same(self._values.get(name, MISSING), value)

    def _came_from_state(self, name: str, value: Value) -> bool:
        """Whether `value` is the very container that the task was handed for this field, or got by `deepcopy`."""
        if value is self._values.get(name):  # It is immutable, so the task may as well have made it.
            return False
        copies = (copy for view in self._dicts for copy in view.deep_copies)
        return self._is_lent(name, value) or any(copy.get(name, MISSING) is value for copy in copies)

    def from_view(self, view: Value) -> Values:
        """The update for the task's own state object: the fields that it changed, without their reducers."""
        return self._changed(dict(dict.items(fields_of(view))))

    def from_object(self, state: Value) -> Values:
        """The update for another object of the state's class: the fields that it was given and that differ."""
        changed = self._changed(attributes(state) | getattr(state, "__dict__", {}))
        if is_model(type(state)):
            return {name: value for name, value in changed.items() if self._was_given(state, name)}
        if not any(view.read_whole for view in self._dicts):
            self._check_defaults(state, changed)
        return changed

    def _changed(self, given: Values) -> Values:
        for name in self._values:
            if name not in given:
                self._refuse(name, f"deleted the field {name!r}. Set it to None instead.")
        changed = {}
        for name, value in given.items():
            is_cache = isinstance(getattr(self._schema.kind, name, None), cached_property)
            if not (is_cache or self._is_unchanged(name, value)):
                changed[name] = value if type(value) is Overwrite else Overwrite(value)
        return changed

    def _was_given(self, model: Value, name: str) -> bool:
        """A list that the model got by default and that was then filled in place counts as given."""
        if name in model.model_fields_set:
            return True
        field = self._schema.fields.get(name)
        value = model.__dict__[name]
        is_container = isinstance(value, list | dict | set)
        return bool(field and field.default and is_container and not same(value, field.default()))

    def _check_defaults(self, state: Value, changed: Values) -> None:
        """A dataclass does not know which fields were given, so a default in a new one may mean "not given"."""
        defaults = self._schema.defaults()
        reset = [name for name in changed if same(getattr(state, name), defaults.get(name, MISSING))]
        if reset:
            self._refuse(
                reset[0],
                f"returned a new {self._schema.kind.__name__} in which {reset[0]!r} has its default, which may mean "
                "resetting that field or leaving it alone. "
                "Return a dict of the fields that it changes, or use dataclasses.replace(state, ...).",
            )

    def is_copy(self, update: Values) -> bool:
        """Whether a dict was made from the whole state, or cannot be told from one that was."""
        if not self._schema.is_dict and self._schema.fields.keys() <= update.keys():
            return True
        if not any(view.read_whole for view in self._dicts):
            return False
        if self._values.keys() <= update.keys() or self._holds_lent(update):
            return True
        return sum(self._is_unchanged(name, value) for name, value in update.items()) > 1

    def _holds_lent(self, update: Values) -> bool:
        return any(self._came_from_state(name, value) for name, value in update.items())

    def from_dict(self, update: Values, *, explicit: bool) -> Values:
        """The update for a dict. An `explicit` one is taken at its word, unless it surely is a copy of the state."""
        is_copy = self.is_copy(update)
        if explicit and not (is_copy and self._holds_lent(update)):
            return update
        meant = {name: self._meaning(name, update, is_copy) for name in update}
        return {name: value for name, value in meant.items() if value is not MISSING}

    def _meaning(self, name: str, update: Values, is_copy: bool) -> Value:
        """What a dict means for one field, or MISSING if it only passes that field along."""
        field, value = self._schema.fields.get(name), update[name]
        if field is None or type(value) in WRAPPERS:
            return value
        if self._came_from_state(name, value):
            if self._is_unchanged(name, value):
                return MISSING
            return Overwrite(value) if field.reducer else value
        if field.reducer:
            return self._for_reducer(field, update, is_copy)
        return MISSING if is_copy and self._is_unchanged(name, value) else value

    def _for_reducer(self, field: Field, update: Values, is_copy: bool) -> Value:
        name, value = field.name, update[field.name]
        if self._was_assigned(name, value):
            if is_copy:
                return Overwrite(value)
            if self._reducing_differs(field, value, value):
                self._refuse(
                    name,
                    f"assigned {name!r} in its state and returned that in a dict, which may mean setting the field or "
                    "adding to it. Return the state itself, or return only the new part without assigning it.",
                )
        if not is_copy or name not in self._values:
            return value
        if isinstance(value, Immutable) and value is self._values[name]:
            return MISSING
        if self._repeats(field, update):
            self._refuse(
                name,
                f"returned what may be a copy of the whole state, which would add {name!r} to itself. Return only "
                "the keys that it changes, with only the new part for a reducer, or use Command(update=...).",
            )
        return value

    def _was_assigned(self, name: str, value: Value) -> bool:
        held = (dict.get(view, name, MISSING) for view in self._dicts)
        return any(each is value for each in held) and not self._is_unchanged(name, value)

    def _repeats(self, field: Field, update: Values) -> bool:
        """Whether a copy of the state gives the reducer what the field already holds, to any effect."""
        held, value = self._values[field.name], update[field.name]
        try:
            value = field.check(value)  # `model_dump` and `asdict` give the JSON form.
        except StateError:
            return False
        if plain_type(held) is list and plain_type(value) is list and 0 < len(held) < len(value):
            return _equal(held, value[: len(held)]) and self._reducing_differs(field, value, value)
        if isinstance(value, list | dict | set) and self._kept_containers(update):
            return False
        return _equal(held, value) and self._reducing_differs(field, value, held)

    def _kept_containers(self, update: Values) -> bool:
        """Whether the dict is a shallow copy, in which a container that is not the state's own was put there."""
        if not self._schema.is_dict or self._holds_lent(update):
            return self._holds_lent(update)
        walked = any(view.read_whole == "items" for view in self._dicts)
        return not walked and not self._schema.fields.keys() <= update.keys()

    def _reducing_differs(self, field: Field, update: Value, expected: Value) -> bool:
        """Whether giving `update` to the reducer would leave the field with something other than `expected`."""
        try:
            changes = field.changes(self._values.get(field.name, MISSING), update)
        except Exception:  # The step reports it, with the reducer's own words.
            return False
        return not _equal(apply_changes(self._values, [{field.name: changes}])[field.name], expected)


def _equal(a: Value, b: Value) -> bool:
    """`same`, or equal once dumped. A dump of a model forgets which of its fields were given."""
    return same(a, b) or same(_dumped(a), _dumped(b))


def _dumped(value: Value) -> Value:
    if is_model(type(value)):
        return _dumped(attributes(value))
    if isinstance(value, list):
        return list(map(_dumped, value))
    if isinstance(value, dict):
        return {key: _dumped(item) for key, item in value.items()}
    return value
