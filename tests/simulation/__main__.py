"""Run the simulation for many seeds: python -m tests.simulation [--seeds 1000] [--first 0] [--store sqlite]"""

import argparse
import sys
import time
import traceback
from collections import Counter

from tests.simulation.processes import Machine
from tests.simulation.simulation import SimulationError, simulated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--store", choices=["memory", "sqlite", "postgres"], help="by default each seed chooses")
    parser.add_argument("--encrypted", action="store_true", help="with --store: encrypt it")
    parser.add_argument("--show", type=int, default=3, help="how many failures to print in full")
    options = parser.parse_args()
    store = (options.store, options.encrypted) if options.store else None
    stores, failures = Counter(), 0
    with Machine() as machine:
        for seed in range(options.first, options.first + options.seeds):
            try:
                with simulated(seed, machine, store) as simulation:
                    stores[simulation.store] += 1
            except SimulationError as error:
                failures += 1
                if failures <= options.show:
                    traceback.print_exception(error.__cause__, file=sys.stdout)
                    print(error, end="\n\n", flush=True)
                else:
                    print(str(error).partition("\n")[0][:200], flush=True)
    print(f"{options.seeds - failures} of {options.seeds} seeds passed, in {time.process_time():.0f} s of CPU.")
    for (kind, is_encrypted), count in sorted(stores.items()):
        print(f"  {count} on {kind}{', encrypted' if is_encrypted else ''}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
