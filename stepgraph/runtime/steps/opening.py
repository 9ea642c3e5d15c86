"""What comes before a step: the step limit, breakpoints and the items of `each`."""

from collections.abc import Sequence

from stepgraph.data.copying import detach
from stepgraph.errors import StepLimitError
from stepgraph.graphs.compiled import CompiledNode
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import ItemsPlanned, node_names
from stepgraph.journal.tasks import PAUSED
from stepgraph.runtime.events import NodeStarted
from stepgraph.runtime.frames import Frame, Task
from stepgraph.runtime.routing import node_error
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.merging import check_copies
from stepgraph.runtime.steps.pauses import stop_at

Items = list[list[object] | None]


class StepOpener:
    """`steps` is how many steps of the root graph may run before a breakpoint."""

    def __init__(self, session: Session, steps: int | None) -> None:
        self._session, self._config = session, session.config
        self._last_step = None if steps is None else session.state.root.steps_taken + steps
        self._has_breakpoints = steps is not None or bool(self._config.pause_before or self._config.pause_after)

    def begin(self, frame: Frame) -> bool:
        """Settle the tasks of the frame's next step. Returns False if a breakpoint comes first."""
        state = frame.state
        if state.steps_taken >= self._config.max_steps:
            raise StepLimitError(
                f"The turn has taken {state.steps_taken} steps, the last in {', '.join(map(repr, state.last_nodes))}. "
                "If that is no endless loop, resume it in a Runtime with a higher max_steps."
            )
        if self._has_breakpoints and self.stops_at_breakpoint(frame):
            return False
        with_each = frame.graph.nodes_with_each
        if with_each and not with_each.isdisjoint(state.next.nodes) and (items := items_due(frame)):
            self._session.record(ItemsPlanned(Payload(items), scope=state.scope))
        return True

    def stops_at_breakpoint(self, frame: Frame) -> bool:
        state, config = frame.state, self._config
        if not self._has_breakpoints:
            return False
        step = state.current_step()
        if step.breakpoint:
            return True
        due = node_names(state.next.ready)
        stops = []
        if not step.passed_breakpoint:
            stops += [(name, "after") for name in state.last_nodes if (*state.where, name) in config.pause_after]
            stops += [(name, "before") for name in due if (*state.where, name) in config.pause_before]
        if not frame.parent and self._last_step is not None and state.steps_taken >= self._last_step:
            stops.append((due[0], "before"))
        if stops:
            stop_at(frame, *stops[0])
        return bool(stops)


def started_events(frame: Frame, tasks: Sequence[Task]) -> list[NodeStarted]:
    """An event for each node of these tasks, unless all its tasks wait for an answer."""
    checkpoint, state = frame.session.state.checkpoint, frame.state
    names = dict.fromkeys(task.node.name for task in tasks if task.state.status is not PAUSED)
    return [NodeStarted(checkpoint, node=name, where=state.where, scope=state.scope) for name in names]


def items_due(frame: Frame) -> Items | None:
    """For each node that is due, what its `each` gives. None if none of them has an `each`."""
    items: Items = []
    has_any = False
    for due in frame.state.next.ready:
        node = frame.graph.nodes[due] if isinstance(due, str) else None
        if node and node.node.each:
            items.append(_items_of(frame, node))
            has_any = True
        else:
            items.append(None)
    return items if has_any else None


def _items_of(frame: Frame, node: CompiledNode) -> list[object]:
    assert node.node.each
    try:
        found = node.node.each(frame.state.values.get() if node.each_only_reads else frame.view())
        if found is None or isinstance(found, str):
            raise TypeError(f"it gave {found!r:.40}, not a collection of items")
        items: list[object] = list(found) if node.each_only_reads else detach(list(found))
    except Exception as error:
        raise node_error(node.name, error, "each") from error
    if frame.copies.lent:
        check_copies(frame, (), node.name, "each")
    return items
