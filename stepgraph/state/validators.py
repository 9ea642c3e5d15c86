"""A state class's own rules: pydantic's validators and string settings, and a dataclass's `__post_init__`.

A stored value meets its validators again at a later write, in a parent graph and after a deploy. So a validator may
amend a value, but must then leave its own result alone.
"""

import dataclasses
from collections.abc import Callable, Collection
from functools import partial

from stepgraph.data.comparing import same
from stepgraph.data.copying import thaw
from stepgraph.data.kinds import Value
from stepgraph.data.structures import attributes
from stepgraph.errors import StateError
from stepgraph.hints import describe_invalid, signature_of
from stepgraph.pydantic_internals import config_of, has_model_validators, is_model, validated_fields
from stepgraph.redaction import describe_error


def check_settled(given: Value, amended: Value, validate: Callable[[Value], Value]) -> None:
    """Raise StateError if `validate`, which turned `given` into `amended`, would change that result again."""
    if same(given, amended):
        return
    try:
        # A value that is not even equal to its own copy cannot be judged.
        changes = bool(validate(thaw(amended)) != amended and thaw(amended) == amended)
    except Exception:  # It takes only the form that it converts from.
        return
    if changes:
        raise StateError(
            "A validator changes its own result again, and would do so at each later check. "
            "Convert the value in the node that writes it."
        )


class Rules:
    """The validators of a state class.

    Attributes:
        watched: The fields whose change calls for a check.
    """

    def __init__(self, kind: Value, names: Collection[str]) -> None:
        self._kind = kind
        # One that takes InitVars cannot be run again, since those are not kept.
        post_init = hasattr(kind, "__post_init__") and len(signature_of(kind.__post_init__).parameters) == 1
        self._of_whole = post_init or has_model_validators(kind)
        named = validated_fields(kind)
        everywhere = self._of_whole or "*" in named or any(key.startswith("str_") for key in config_of(kind))
        self.watched = frozenset(names if everywhere else named)

    def _validated(self, values: dict[str, Value]) -> dict[str, Value]:
        if is_model(self._kind):
            return attributes(self._kind.model_validate(thaw(values), by_name=True, by_alias=False))
        given = [field.name for field in dataclasses.fields(self._kind) if field.init]
        state = self._kind(**{name: thaw(values[name]) for name in given})
        return values | {name: getattr(state, name) for name in given}

    def amendments(self, values: dict[str, Value], written: Collection[str]) -> dict[str, Value]:
        """The fields that the rules change. Raises StateError if they refuse the state."""
        try:
            after = self._validated(values)
        except Exception as error:
            cause = describe_invalid(error) if hasattr(error, "error_count") else describe_error(error)  # type: ignore[arg-type]
            raise StateError(f"{self._kind.__name__} refuses it ({cause}).") from error
        amended = {name: after[name] for name in written if not same(values[name], after[name])}
        for name in amended:
            check_settled(values[name], after[name], partial(self._validated_as, after, name))
        return amended | self._derived(values, after, written) if self._of_whole else amended

    def _derived(self, values: dict[str, Value], after: dict[str, Value], written: Collection[str]) -> dict[str, Value]:
        """The fields that nobody wrote and that the rules change, but not those that they would change each time."""
        if not (names := [name for name in values if name not in written and not same(values[name], after[name])]):
            return {}
        try:
            again = self._validated(after)
        except Exception:
            return {}
        return {name: after[name] for name in names if same(after[name], again[name])}

    def _validated_as(self, values: dict[str, Value], name: str, value: Value) -> Value:
        return self._validated(values | {name: value})[name]
