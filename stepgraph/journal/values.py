"""The values of a graph's state, worked out from its changes only when somebody reads them."""

from msgspec import Struct

from stepgraph.errors import StoreError
from stepgraph.journal.payload import Payload, StoredChanges
from stepgraph.state.changes import Changes, apply_changes
from stepgraph.state.schema import Values

LONG_WAY = 16
"""Up to this many checkpoints are applied in one go."""


class StateValues(Struct, eq=False):
    """The state at one checkpoint: its values if they are known, or else the state before it and the changes since.

    It always stands for the same values, so a `Run` or a `Checkpoint` may keep it while the thread goes on.
    """

    _values: Values | None
    _previous: "StateValues | None" = None
    _changes: Payload[Changes] | None = None
    _proposal: "StateValues | None" = None

    def get(self) -> Values:
        """The fields and their values. They are shared, so nothing may change them."""
        values = self._values
        return self._keep(self._work_out()) if values is None else values

    def _keep(self, values: Values) -> Values:
        self._values, self._previous = values, None
        return values

    def _work_out(self) -> Values:
        pending, states = [], []
        state = self
        while True:
            # `_previous` is read first, since another OS thread may work out the same values and then drop it.
            previous, known = state._previous, state._values
            if known is not None:
                break
            assert previous and state._changes
            pending.append(state._changes)
            states.append(state)
            state = previous
        if len(states) > LONG_WAY:
            # The values half way are kept, so that reading states newest first does not start over for each.
            middle = len(states) // 2
            known = states[middle]._keep(_applied(known, pending[middle:]))
            del pending[middle:]
        return _applied(known, pending)

    def propose(self, changes: Payload[Changes]) -> Values:
        """The values that these changes would give. Routers need them before the step is recorded."""
        values = apply_changes(self._values or self.get(), (changes.value,))
        self._proposal = StateValues(values, None, changes)
        return values

    def after(self, changes: Payload[Changes]) -> "StateValues":
        """The state after these changes. If they were just proposed, that work is not done again."""
        proposal = self._proposal
        if proposal is None or proposal._changes is not changes:
            return StateValues(None, self, changes)
        self._proposal = None
        return proposal


def _applied(values: Values, newest_first: list[Payload[Changes]]) -> Values:
    try:
        return apply_changes(values, reversed(_decoded(newest_first)))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise StoreError(f"The state cannot be read, since it is damaged ({error!r}).") from error


def _decoded(newest_first: list[Payload[Changes]]) -> list[Changes]:
    """The changes that still count. A stored value that a later one replaces is never decoded."""
    replaced: set[str] = set()
    return [each.unless_replaced(replaced) if isinstance(each, StoredChanges) else each.value for each in newest_first]
