"""The values of a graph's state, worked out from its changes only when somebody reads them."""

from stepgraph.errors import StoreError
from stepgraph.journal.payload import Payload
from stepgraph.state.changes import Changes, apply_changes
from stepgraph.state.schema import Values


class StateValues:
    """The state at one checkpoint: the state before it, and the changes since. It never changes."""

    __slots__ = ("_changes", "_previous", "_proposal", "_values")

    def __init__(self, previous: "StateValues | None" = None, changes: Payload[Changes] | None = None) -> None:
        self._previous = previous
        self._changes = changes
        self._values: Values | None = None if changes else {}
        self._proposal: tuple[Payload[Changes], StateValues] | None = None

    @classmethod
    def of(cls, values: Values) -> "StateValues":
        state = cls()
        state._values = values
        return state

    def get(self) -> Values:
        """The fields and their values. They are shared, so nothing may change them."""
        values = self._values
        if values is None:
            values = self._values = self._work_out()
            self._previous = None
        return values

    def _work_out(self) -> Values:
        pending = []
        state = self
        while True:
            # `_previous` is read first, since another OS thread may work out the same values and then drop it.
            previous, known = state._previous, state._values
            if known is not None:
                break
            assert previous and state._changes
            pending.append(state._changes)
            state = previous
        try:
            return apply_changes(known, [changes.value for changes in reversed(pending)])
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise StoreError(f"The state cannot be read, since it is damaged ({error!r}).") from error

    def propose(self, changes: Payload[Changes]) -> Values:
        """The values that these changes would give. Routers need them before the step is recorded."""
        values = apply_changes(self.get(), (changes.value,))
        self._proposal = changes, StateValues.of(values)
        return values

    def after(self, changes: Payload[Changes]) -> "StateValues":
        """The state after these changes. If they were just proposed, that work is not done again."""
        proposal, self._proposal = self._proposal, None
        if proposal and proposal[0] is changes:
            return proposal[1]
        return StateValues(self, changes)
