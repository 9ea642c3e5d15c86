"""A loopback relay in front of a database, which can lose or hold up a message."""

import socket
import threading
from contextlib import suppress


class Relay:
    """After `intercept(text, ...)`, the next request that holds `text` meets that fate. Others pass."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._plans = []
        self.requests = []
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
        self.requests.append(data)
        if not (self._plans and self._plans[0][0] in data):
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
