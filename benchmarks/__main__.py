"""Runs stepgraph, its peers and the floor side by side, and says which of the project's goals are met."""

import argparse
import time
from fnmatch import filter as matching

from benchmarks.figures import Figure, megabytes, rounded, verdicts
from benchmarks.measure import contest
from benchmarks.results import saved
from benchmarks.workloads import OURS, WORKLOADS

TURNS = 7


def _arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=" ".join(WORKLOADS))
    parser.add_argument("--only", action="append", metavar="NAME", help="a workload, or a pattern such as 'http-*'")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness; no goal is judged")
    parser.add_argument("--write", action="store_true", help="put the latest figures of every workload into docs/")
    arguments = parser.parse_args()
    if arguments.write and arguments.quick:
        parser.error("--write needs full sizes.")
    for pattern in arguments.only or ():
        if not matching(WORKLOADS, pattern):
            parser.error(f"No workload matches {pattern!r}. There are: {', '.join(WORKLOADS)}.")
    return arguments


def _print_figures(workload, figures):
    for contestant, figure in figures.items():
        ratio = f"{rounded(figure.seconds / figures[OURS].seconds)}x"
        size = megabytes(figure.size) if workload.sqlite else ""
        print(f"  {contestant!s:<26}{figure!s:>19}{ratio:>9}   n={figure.runs:<5}{size:>10}".rstrip(), flush=True)


def main():
    arguments, start = _arguments(), time.perf_counter()
    chosen = {name for pattern in arguments.only or ["*"] for name in matching(WORKLOADS, pattern)}
    results, outcomes = {}, []
    for workload in (workload for name, workload in WORKLOADS.items() if name in chosen):
        print(f"\n{workload.name}: {workload.small if arguments.quick else workload.title}", flush=True)
        began = time.perf_counter()
        samples = contest(workload, 1 if arguments.quick else TURNS, small=arguments.quick)
        results[workload.name] = {contestant: Figure.of(taken) for contestant, taken in samples.items()}
        _print_figures(workload, results[workload.name])
        if not arguments.quick:
            saved.keep(workload.name, results[workload.name])
        print(f"  ({time.perf_counter() - began:.0f} s)")
        for own, verdict in () if arguments.quick else verdicts(workload, results):
            print(f"  {verdict.outcome.upper()}: {own}, goal {verdict.goal}, measured {verdict.measured or 'nothing'}")
            outcomes.append(verdict.met)
    goals = f" Goals: {outcomes.count(True)} met, {outcomes.count(False)} missed." if outcomes else ""
    print(f"\nEvery result was right. It took {time.perf_counter() - start:.0f} s.{goals}")
    if arguments.write:
        from benchmarks.results import page

        page.write(saved.latest())


if __name__ == "__main__":
    main()
