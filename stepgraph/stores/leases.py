"""Keeping this process's leases alive, and hearing when one has been taken.

A lease ends by the clock unless it is renewed, so whatever a process forgets, by dying or by failing to
release, comes free by itself. Safety does not rest on that clock: each commit checks its token.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from stepgraph.background import in_background
from stepgraph.errors import StoreError
from stepgraph.locks import Lock
from stepgraph.stores.forking import ForkAware, watch_forks
from stepgraph.stores.values import Lease

LOOK_SECONDS = 0.25
"""How soon a run hears that another process has cancelled it."""


class LeaseKeeper(ForkAware):
    """Renews leases in the background, for as long as there are any.

    Args:
        renew: Extends some leases, and returns the tokens of those that are no longer good.
        lease_seconds: How long a lease lasts without renewal.
    """

    def __init__(self, renew: Callable[[list[Lease]], Iterable[int]], lease_seconds: float) -> None:
        self._renew = renew
        self._pause = min(LOOK_SECONDS, lease_seconds / 5)
        self._start_afresh()
        watch_forks(self)

    def _start_afresh(self) -> None:
        self._leases: dict[int, Lease] = {}
        self._lock = Lock()
        self._is_renewing = False

    def after_fork(self, is_child: bool) -> None:
        # The leases stay with the parent.
        if is_child:
            self._start_afresh()

    def keep(self, lease: Lease) -> None:
        """Renew this lease from now on."""
        with self._lock:
            self._leases[lease.fence] = lease
            if not self._is_renewing:
                # The job sets the flag itself, so that Ctrl-C here cannot leave it set with no job running.
                in_background(self._keep_renewing)

    def holds(self, token: int) -> bool:
        """Whether the lease was good at the last renewal."""
        return token in self._leases

    def forget(self, tokens: Iterable[int]) -> None:
        """Stop renewing these leases."""
        for token in tokens:
            self._leases.pop(token, None)

    def renew(self) -> None:
        """Renew all leases now, and forget those that were taken."""
        if leases := list(self._leases.copy().values()):
            self.forget(self._renew(leases))

    def _keep_renewing(self) -> None:
        with self._lock:
            if self._is_renewing:
                return
            self._is_renewing = True
        while self._is_renewing_still():
            # The runs hear of an outage from their own commits.
            with suppress(StoreError):
                self.renew()

    def _is_renewing_still(self) -> bool:
        time.sleep(self._pause)
        with self._lock:
            self._is_renewing = bool(self._leases)
            return self._is_renewing
