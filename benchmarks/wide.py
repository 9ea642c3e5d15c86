"""Times each feature through each interface, on SQLite, at a size and at ten times that size.

Each measurement is one checked run in a new process, after a tiny one to warm up. Memory is that process's peak
resident size, or its command's or server's.
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.features.interfaces import INTERFACES, InProcess
from benchmarks.features.table import FEATURES
from benchmarks.figures import duration, megabytes
from benchmarks.measure import WrongResultError

TINY = 2
SLACK = 1.5
"""Growth beyond this multiple of the job's own is marked."""


def _apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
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


def perform(name, interface, size, root):
    """The seconds that one checked run takes, on a copy of its fixture."""
    feature = FEATURES[name]
    with tempfile.TemporaryDirectory(dir=root) as folder:
        shutil.copytree(fixture(name, size, root), folder, dirs_exist_ok=True)
        with closing(INTERFACES[interface](feature.app, feature.app_size or size, Path(folder, "runs.db"))) as opened:
            work = partial(getattr(opened, feature.method), *feature.arguments(size))
            if feature.warm:
                work()
            start = time.perf_counter()
            result = work()
            seconds = time.perf_counter() - start
    if not feature.check(result, size):
        raise WrongResultError(f"{name} of size {size} went wrong through {interface}: {result!r:.300}")
    return seconds


def _measure(name, interface, size, root):
    perform(name, interface, TINY, root)
    seconds = perform(name, interface, size, root)
    who = resource.RUSAGE_SELF if issubclass(INTERFACES[interface], InProcess) else resource.RUSAGE_CHILDREN
    return seconds, resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def interfaces_of(name):
    return [interface for interface, kind in INTERFACES.items() if hasattr(kind, FEATURES[name].method)]


def _report(name, arguments, root):
    feature = FEATURES[name]
    size = min(feature.size, TINY) if arguments.quick else feature.size
    sizes = (size, size * 10)
    print(f"\n{name}" + (f": {sizes[0]:,} and {sizes[1]:,} {feature.unit}" if size else ""), flush=True)
    for each in (TINY, *sizes):
        _apart(fixture, name, each, root)
    for interface in (each for each in interfaces_of(name) if arguments.interface in (None, each)):
        (small, low), (large, high) = (_apart(_measure, name, interface, each, root) for each in sizes)
        growth = f"{large / small:.1f}x" + (" !" if large / small > feature.growth * SLACK else "  ")
        cells = duration(small), duration(large), growth, megabytes(low), megabytes(high)
        print(_line(interface, *cells), flush=True)


def _line(label, *cells):
    return f"  {label:<16}" + "".join(f"{cell:>12}" for cell in cells)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--only", action="append", choices=FEATURES, metavar="NAME", help=", ".join(FEATURES))
    parser.add_argument("--interface", choices=INTERFACES)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    arguments = parser.parse_args()
    print(_line("", "time", "at 10x", "growth  ", "peak memory", "at 10x"))
    with tempfile.TemporaryDirectory(prefix="stepgraph-wide-") as root:
        for name in arguments.only or FEATURES:
            _report(name, arguments, root)


if __name__ == "__main__":
    main()
