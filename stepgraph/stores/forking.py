"""Keeping stores safe across `os.fork()`.

A child process inherits locks that other OS threads held, and connections that its parent still uses. Whatever owns
either registers here, and is told before and after each fork.
"""

import os
import weakref

from stepgraph.locks import Lock


class ForkAware:
    """An object that is told of forks once it has been given to `watch_forks`."""

    def before_fork(self) -> None:
        """Finish what other OS threads are doing with this object, and keep them out."""

    def after_fork(self, is_child: bool) -> None:
        """Let other OS threads in again. In the child, also forget what belongs to the parent.

        Args:
            is_child: Whether this is the new process.
        """


_lock = Lock()
_watching: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_prepared: list[ForkAware] = []


def watch_forks(watcher: ForkAware) -> None:
    """Tell `watcher` of each fork, for as long as it lives. The caller must hold no lock that a fork waits for."""
    with _lock:
        _watching.add(watcher)


def _before_fork() -> None:
    _lock.acquire()
    for watcher in list(_watching):
        watcher.before_fork()
        _prepared.append(watcher)


def _after_fork(is_child: bool) -> None:
    try:
        while _prepared:
            _prepared.pop().after_fork(is_child)
    finally:
        _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
    )
