"""Commands and servers as forks of this process, so that they need not start Python and import everything again."""

import os
import sys
import threading
import time
from contextlib import suppress
from multiprocessing import get_context

FORK = get_context("fork")


def _tell_cpu_time(connection):
    with suppress(EOFError):
        while connection.recv():
            connection.send(time.process_time())
    # The process that started this one has gone, so nobody else would end it.
    os._exit(1)


def _run_child(function, arguments, child_ends, parent_ends, connection):
    for descriptor in parent_ends:
        os.close(descriptor)
    for number, descriptor in enumerate(child_ends):
        os.dup2(descriptor, number)
    sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    threading.Thread(target=_tell_cpu_time, args=[connection], daemon=True).start()
    function(*arguments)


class Child:
    """A process that calls a function. `stdin` and `stdout` are pipes to it."""

    def __init__(self, function, *arguments):
        child_in, to_child = os.pipe()
        from_child, child_out = os.pipe()
        self._connection, connection = FORK.Pipe()
        ends = (child_in, child_out), (to_child, from_child, self._connection.fileno())
        self._process = FORK.Process(target=_run_child, args=(function, arguments, *ends, connection))
        self._process.start()
        os.close(child_in)
        os.close(child_out)
        connection.close()
        self.stdin, self.stdout = os.fdopen(to_child, "w"), os.fdopen(from_child)

    def cpu_seconds(self):
        self._connection.send(True)
        return self._connection.recv()

    def communicate(self, given):
        """Send all of its input, and return all of its output once it has ended."""
        with self.stdin:
            self.stdin.write(given)
        printed = self.stdout.read()
        self._process.join()
        return printed

    def close(self):
        self._process.kill()
        self._process.join()
        for each in self.stdin, self.stdout, self._connection:
            each.close()
