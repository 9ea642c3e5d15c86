"""Times each feature through each interface, on SQLite, at a size and at ten times that size.

Each measurement is a checked run in a new process. That process is a fork of this one, and so are its commands and
servers, so no figure but that of `help` includes starting Python. Memory is the peak resident size of the process that
does the work, with all the libraries that any row needs. The exit code is 1 if a row is marked.
"""

import argparse
import gc
import os
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.features.in_process import InProcess
from benchmarks.features.interface import Setup
from benchmarks.features.outside import services
from benchmarks.features.processes import FORK
from benchmarks.features.table import FEATURES, INTERFACES
from benchmarks.figures import duration, megabytes
from benchmarks.measure import WrongResultError
from stepgraph import generate_key

TINY = 2
SLACK = 1.5
"""Growth beyond this multiple of the job's own is marked."""
MEMORY_SLACK = 1.1
"""In a row that must hold its memory, so is a peak beyond this multiple of the smaller size's."""
REPEATS = 7
TRIES = 3
"""A row that would be marked is measured up to this many times, and each size's best figure counts."""
IMPORTED_LATE = (
    "aiohttp",
    "genai_prices.data",
    "httpcore",
    "httpcore2",
    "jsonschema",
    "numpy",
    "pygraphviz",
    "rich.console",
    "rich.progress",
    "stepgraph.server.mcp",
    "stepgraph.tools.mcp",
    "stepgraph.archive.search",
    "stepgraph.stores.sqlite",
    "stepgraph.stores.encryption.store",
)
"""What stepgraph imports only when it is used. It is imported ahead, so that no figure includes that."""


class Sample(NamedTuple):
    figure: float
    peak_memory: int


def _apart(function, *arguments):
    with ProcessPoolExecutor(1, FORK) as pool:
        return pool.submit(function, *arguments).result()


def fixture(name, size, root):
    """The folder that a run starts from. Features that need the same stored threads share it."""
    stored = FEATURES[name].stored
    folder = Path(root, f"{stored.__name__}-{size}" if stored else "empty")
    if not folder.exists():
        folder.mkdir()
        if stored:
            stored(size, folder / "runs.db")
    return folder


def _copy_to_disk(source, target):
    """Otherwise the first timed commit would wait for the copy to reach the disk."""
    with open(shutil.copy(source, target), "rb+") as copy:
        os.fsync(copy.fileno())


def perform(name, interface, size, root, figure=None):
    """The figure of one checked run, on a copy of its fixture. That of a repeated feature is a median."""
    feature = FEATURES[name]
    key = generate_key() if feature.is_encrypted else None
    with tempfile.TemporaryDirectory(dir=root) as folder:
        shutil.copytree(fixture(name, size, root), folder, copy_function=_copy_to_disk, dirs_exist_ok=True)
        setup = Setup(feature.app, feature.app_size or size, Path(folder, "runs.db"), key)
        with closing(INTERFACES[interface](setup)) as opened:
            meters = {"time": time.perf_counter, "CPU time": opened.cpu_seconds, "bytes written": opened.bytes_written}
            meter = meters[figure or feature.figure]
            work = partial(getattr(opened, feature.method), *feature.arguments(size))

            def checked():
                before = meter()
                result = work()
                used = meter() - before
                if not feature.check(result, size):
                    raise WrongResultError(f"{name} of size {size} went wrong through {interface}: {result!r:.300}")
                return used

            first = checked()
            return median(checked() for _ in range(REPEATS)) if feature.is_repeated else first


def _sample(name, interface, size, root, figure):
    is_here = issubclass(INTERFACES[interface], InProcess)
    if is_here and not FEATURES[name].is_repeated:
        perform(name, interface, TINY, root)
    used = perform(name, interface, size, root, figure)
    peak = resource.getrusage(resource.RUSAGE_SELF if is_here else resource.RUSAGE_CHILDREN).ru_maxrss
    return Sample(used, peak * (1 if sys.platform == "darwin" else 1024))


def interfaces_of(name):
    return [interface for interface, kind in INTERFACES.items() if hasattr(kind, FEATURES[name].method)]


def job_growth(feature, interface):
    return 10 if interface in feature.reads_all else feature.growth


def faults(feature, interface, small, large):
    """What grew too fast between two samples: "figure", "memory", both or neither."""
    found = []
    if large.figure > small.figure * job_growth(feature, interface) * SLACK:
        found.append("figure")
    if feature.holds_memory and large.peak_memory > small.peak_memory * MEMORY_SLACK:
        found.append("memory")
    return found


def _best_samples(name, interface, sizes, root, figure, tries):
    best = None
    for _ in range(tries):
        latest = [_apart(_sample, name, interface, size, root, figure) for size in sizes]
        best = [min(pair) for pair in zip(best or latest, latest, strict=True)]
        if not faults(FEATURES[name], interface, *best):
            break
    return best


def _line(label, *cells):
    return f"  {label:<16}" + "".join(f"{cell:>12}" for cell in cells)


def _cells(feature, interface, small, large):
    found = faults(feature, interface, small, large)
    shown = (lambda count: f"{count:,.0f} B") if feature.figure == "bytes written" else duration
    growth = f"{large.figure / small.figure:.1f}x" + (" !" if "figure" in found else "  ")
    last_peak = megabytes(large.peak_memory) + (" !" if "memory" in found else "  ")
    job = f"{job_growth(feature, interface)}x"
    return shown(small.figure), shown(large.figure), growth, job, megabytes(small.peak_memory), last_peak


def _report(name, arguments, root):
    """Print a feature's rows, and return the names of those that are marked."""
    feature = FEATURES[name]
    interfaces = [each for each in interfaces_of(name) if each in (arguments.interface or INTERFACES)]
    if not interfaces:
        return []
    size = min(feature.size, TINY) if arguments.quick else feature.size
    sizes = size, size * 10
    figure = "CPU time" if arguments.cpu and feature.figure == "time" else feature.figure
    tries = 1 if arguments.quick or feature.is_long else TRIES
    print(f"\n{name}: {figure}" + (f" for {sizes[0]:,} and {sizes[1]:,} {feature.unit}" if size else ""), flush=True)
    for each in (TINY, *sizes):
        _apart(fixture, name, each, root)
    marked = []
    for interface in interfaces:
        small, large = _best_samples(name, interface, sizes, root, figure, tries)
        print(_line(interface, *_cells(feature, interface, small, large)), flush=True)
        if faults(feature, interface, small, large):
            marked.append(f"{name} ({interface})")
    return marked


def _parser():
    parser = argparse.ArgumentParser("python -m benchmarks.wide", description=__doc__)
    long = ", ".join(name for name, feature in FEATURES.items() if feature.is_long)
    names = f"{', '.join(FEATURES)}. By default all but those that take minutes: {long}"
    parser.add_argument("--only", action="extend", nargs="+", choices=FEATURES, metavar="NAME", help=names)
    parser.add_argument("--interface", action="extend", nargs="+", choices=INTERFACES)
    parser.add_argument("--cpu", action="store_true", help="CPU time in place of time, for a machine that is busy")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    return parser


def main():
    arguments = _parser().parse_args()
    names = arguments.only or [name for name, feature in FEATURES.items() if not feature.is_long]
    for module in IMPORTED_LATE:
        import_module(module)
    # A collection that went through all these libraries would copy their pages in every fork.
    gc.freeze()
    began = time.perf_counter()
    print(_line("", "figure", "at 10x", "growth  ", "the job's", "peak memory", "at 10x  "), flush=True)
    with tempfile.TemporaryDirectory(prefix="stepgraph-wide-") as root, services():
        marked = [row for name in names for row in _report(name, arguments, root)]
    print(f"\nThat took {duration(time.perf_counter() - began)}. Marked: {', '.join(marked) or 'none'}.")
    return 1 if marked and not arguments.quick else 0


if __name__ == "__main__":
    sys.exit(main())
