"""Times `memory.search` over many entries. Run it with `python -m benchmarks.memory_search [STORE] [--entries N]`."""

import argparse
import statistics
import time
import zlib

import numpy as np

from stepgraph import Archive
from stepgraph.stores.memory import MemoryStore

DIMENSIONS = 384
SEARCHES = 20


def embed(texts: list[str]) -> list[np.ndarray]:
    """A random vector for each text, so that the time is the search's own."""
    return [np.random.default_rng(zlib.crc32(text.encode())).standard_normal(DIMENSIONS) for text in texts]


def milliseconds_to_find(archive: Archive, number: int) -> float:
    start = time.perf_counter()
    hits = archive.memory.search("notes", f"note {number}")
    elapsed = time.perf_counter() - start
    assert hits[0].key == str(number)
    return elapsed * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", help="A new SQLite file or a PostgreSQL URL. By default, in memory.")
    parser.add_argument("--entries", type=int, default=100_000)
    options = parser.parse_args()
    with Archive(options.store or MemoryStore(), create=True, durability="process", embed=embed) as archive:
        for number in range(options.entries):
            archive.memory.put(("notes", str(number % 100)), str(number), f"note {number}")
        print(f"first search: {milliseconds_to_find(archive, 0):.0f} ms")
        loaded = [milliseconds_to_find(archive, number) for number in range(SEARCHES)]
        print(f"once loaded: {statistics.median(loaded):.1f} ms")
        after_write = []
        for number in range(options.entries, options.entries + SEARCHES):
            archive.memory.put("notes", str(number), f"note {number}")
            after_write.append(milliseconds_to_find(archive, number))
        print(f"after a write: {statistics.median(after_write):.1f} ms")


if __name__ == "__main__":
    main()
