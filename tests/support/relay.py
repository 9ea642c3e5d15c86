"""A loopback relay in front of a database, which can lose or hold up a message."""

import re
import socket
import threading
from contextlib import suppress

PREPARE = re.compile(rb"P.{4}(?P<name>\w+)\0(?P<text>[^\0]+)", re.DOTALL)
RUN_PREPARED = re.compile(rb"B.{4}\0(?P<name>\w+)\0", re.DOTALL)


class Relay:
    """After `intercept(text, ...)`, the next request that holds `text` meets that fate. Others pass.

    The text of a prepared statement counts for the requests that run it, and not for the one that prepares it.
    """

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._plans = []
        self.requests = []
        self.prepared = {}
        threading.Thread(target=self._accept, daemon=True).start()

    def intercept(self, text, lose, meanwhile=lambda: None):
        """`lose` is "request", "reply" or None. `meanwhile` is called before the client learns anything."""
        self._plans.append((text, lose, meanwhile))

    @property
    def is_spent(self):
        return not self._plans

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, fates = socket.create_connection(("127.0.0.1", self._target)), []
                for ends in ((client, server, self._asked), (server, client, self._replied)):
                    threading.Thread(target=self._pump, args=(*ends, fates), daemon=True).start()

    def _asked(self, data, fates):
        if preparing := PREPARE.match(data):
            self.prepared[preparing["name"]] = preparing["text"]
            return True
        running = RUN_PREPARED.match(data)
        request = self.prepared[running["name"]] + data if running else data
        self.requests.append(request)
        if not (self._plans and self._plans[0][0] in request):
            return True
        _, lose, meanwhile = self._plans.pop()
        fates.append((lose, meanwhile))
        return lose != "request" or self._replied(data, fates)

    def _replied(self, data, fates):
        lose, meanwhile = fates.pop() if fates else (None, lambda: None)
        meanwhile()
        return lose is None

    def _pump(self, source, sink, passes, fates):
        with source, suppress(OSError):
            while (data := source.recv(65536)) and passes(data, fates):
                sink.sendall(data)
            for end in (sink, source):
                end.shutdown(socket.SHUT_RDWR)
