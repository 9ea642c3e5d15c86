"""When a thread gets a snapshot, from which a new process can start instead of reading every record.

A snapshot is written once it would at least halve the cost of reading the thread. The longer a chat grows, the rarer
they are, so writing them adds a constant to the cost of each turn. Costs are counted in records.
"""

from stepgraph.archive.thread_cache import LoadedThread, reading_cost, snapshot_cost
from stepgraph.errors import StepgraphError
from stepgraph.journal.entries import ObjectFormat, Packed

QUICK_ENOUGH = 200


def is_snapshot_due(loaded: LoadedThread) -> bool:
    """Whether a snapshot is worth a try, judging by the number of items in the state."""
    if loaded.cost < max(QUICK_ENOUGH, 2 * loaded.cost_at_last_try) or not loaded.state.is_finished:
        return False
    return loaded.cost >= 2 * snapshot_cost(loaded.state)


def snapshot_if_worthwhile(loaded: LoadedThread, format: ObjectFormat) -> Packed | None:
    """What can stand for all the entries, if that would be twice as quick to read. The caller must store it."""
    loaded.cost_at_last_try = loaded.cost
    try:
        entry = format.snapshot_entry(loaded.state.snapshot(), loaded.seen_bytes)
    except StepgraphError:
        # The state as a whole may be over the size limit of one record.
        return None
    cost = snapshot_cost(loaded.state) + reading_cost(entry)
    if 2 * cost > loaded.cost:
        return None
    loaded.count_snapshot(entry)
    return format.pack_snapshot(entry, loaded.seen_bytes)
