"""When a thread gets a snapshot, from which a new process can start instead of reading every record."""

from stepgraph.archive.thread_cache import LoadedThread
from stepgraph.errors import StepgraphError
from stepgraph.journal.entries import ObjectFormat, Packed, SeenBytes

SNAPSHOT_COST = 200
"""Reading fewer records than this is quick enough."""


def snapshot_if_worthwhile(loaded: LoadedThread, format: ObjectFormat) -> Packed | None:
    """An entry that stands for all the others, if that would be clearly quicker to read. The caller must store it."""
    # Parsing a kilobyte costs about as much as applying a record.
    cost = loaded.records + loaded.size // 1024
    if cost < SNAPSHOT_COST:
        return None
    sizes = [len(value) for value in loaded.state.root.values.get().values() if isinstance(value, list | dict | set)]
    items = sum(sizes) + len(loaded.state.requests)
    if cost < 8 * items:
        return None
    seen = SeenBytes()
    try:
        entry = format.join([format.pack(loaded.state.snapshot())], seen)
    except StepgraphError:
        # The state as a whole may be over the size limit of one record.
        return None
    size = len(entry) if isinstance(entry, bytes) else 0
    if 4 * (items + size // 1024) >= cost:
        return None
    loaded.seen_bytes, loaded.size, loaded.records = seen, size, 1
    return entry
