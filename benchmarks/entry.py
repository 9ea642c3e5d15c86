"""Calls a contestant's function. Run as a program, it is the new process that imports, builds and does one round."""

import inspect
import json
import sys
from importlib import import_module

from benchmarks.job import Job


def call(module, function, job):
    result = getattr(import_module(f"benchmarks.contestants.{module}"), function)(job)
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


if __name__ == "__main__":
    print(json.dumps(call(sys.argv[1], "rounds", Job(int(sys.argv[2])))))
