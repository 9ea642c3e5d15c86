"""The lock that stepgraph uses between OS threads. Ctrl-C cannot leave it taken."""

import sys
from _thread import RLock

if sys.version_info >= (3, 14):

    class Lock(RLock):
        """A reentrant lock for `with`.

        From Python 3.14 on, Ctrl-C can arrive after `with` has called a built-in `__enter__` and before the block is
        protected. Python does not look for it after reading a property, so that is how this lock is taken.
        """

        _taken = property(RLock.acquire)

        def __enter__(self) -> bool:
            return self._taken

else:
    Lock = RLock
