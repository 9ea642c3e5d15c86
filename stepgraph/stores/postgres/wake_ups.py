"""Telling the workers of other processes that a thread is due, with LISTEN and NOTIFY.

This only saves time. Whoever waits for the store also polls it, so a wake-up may be skipped or lost.

A transaction that notifies holds a lock of the whole server while it commits, which includes its wait for the disk and
for a standby. So a wake-up is a statement of its own, sent after the write. It has nothing to wait for.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing

import psycopg

from stepgraph.background import in_background
from stepgraph.stores.forking import ForkAware, watch_forks
from stepgraph.stores.postgres.link import SHORTEST_SILENCE, Link
from stepgraph.stores.postgres.statements import OwnConnection, execute, notifications

CHANNEL = "stepgraph"
"""All the stores of a database share it. A notification's payload is the name of the store's schema."""
SENDING_GAP_SECONDS = 0.02
"""A process sends at most one wake-up in this time. Those whom it has woken poll quickly for a while."""
CHECK_SECONDS = 1.0
"""How often the listener checks whether anybody still waits."""
RECONNECT_SECONDS = 2.0


class WakeUps(ForkAware):
    """Sends the wake-ups of one store, and listens for them for as long as somebody in this process waits.

    Args:
        link: The way to the database.
        schema: The store's schema.
        connect: Opens the connection to listen on. With None, nothing is heard.
        on_wake_up: Called on a background thread for each wake-up.
    """

    def __init__(
        self, link: Link, schema: str, connect: Callable[[], OwnConnection] | None, on_wake_up: Callable[[], None]
    ) -> None:
        self._link, self._schema, self._connect, self._on_wake_up = link, schema, connect, on_wake_up
        self._sent_at = self._listen_until = -math.inf
        self._listening = threading.Lock()
        watch_forks(self)

    def after_fork(self, is_child: bool) -> None:
        if is_child:
            self._listening = threading.Lock()

    def send_if_due(self, due: float | None) -> None:
        """Wake the listeners if this time has come. They find a later time by their polls."""
        if due is None or due > time.time() or time.monotonic() - self._sent_at < SENDING_GAP_SECONDS:
            return
        self._sent_at = time.monotonic()
        self._link.try_once("SELECT FROM pg_notify($1, $2)", CHANNEL, self._schema)

    def listen(self, seconds: float) -> None:
        """Listen in the background for at least this long."""
        self._listen_until = max(self._listen_until, time.monotonic() + seconds + CHECK_SECONDS)
        if self._connect and not self._listening.locked():
            in_background(self._listen_alone)

    def close(self) -> None:
        """Have the listener close its connection at its next check."""
        self._listen_until = -math.inf

    def _listen_alone(self) -> None:
        if not self._listening.acquire(blocking=False):
            return
        try:
            if self._connect:
                with closing(self._connect()) as connection:
                    self._listen_on(connection)
        except psycopg.Error:
            # The database is down, or is a standby. The waiters hear of an outage from their own polls.
            time.sleep(RECONNECT_SECONDS)
        finally:
            self._listening.release()

    def _listen_on(self, connection: OwnConnection) -> None:
        if connection.is_behind_a_pooler(SHORTEST_SILENCE):
            # LISTEN would stay with a server connection that goes on to serve other clients.
            self._connect = None
            return
        execute(connection, f"LISTEN {CHANNEL}", None, SHORTEST_SILENCE)
        while time.monotonic() < self._listen_until:
            if self._schema in notifications(connection, CHECK_SECONDS):
                self._on_wake_up()
