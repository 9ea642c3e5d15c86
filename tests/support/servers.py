"""Real servers for tests and benchmarks: PostgreSQL, PgBouncer and Temporal, each on a free loopback port.

Each is a context manager that works in a temporary folder and is stopped on the way out. A missing program
skips the test, or fails it if the variable CI is set. `Command` runs one of our own services in the same way.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PASSWORD = "open-sesame-7"
AS_OWNER = {"user": "nobody", "group": 65534, "extra_groups": []} if os.name == "posix" and os.geteuid() == 0 else {}
"""PostgreSQL and PgBouncer refuse to run as root."""


def program(name):
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name), reverse=True)
    if found := shutil.which(name, path=os.pathsep.join(map(str, [os.environ["PATH"], *versions, "/usr/sbin"]))):
        return found
    complaint = f"The program {name!r} is not installed. .ci/run shows how to get it."
    if pytest := sys.modules.get("pytest"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(complaint)
    raise SystemExit(complaint)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=90):
    """Wait for `condition()` to give something true, and return that. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s in vain."
        time.sleep(0.02)
    return result


class Server:
    user = AS_OWNER
    stop_signal = signal.SIGKILL
    process = None
    variables = {}  # noqa: RUF012

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="stepgraph-"))
        try:
            if self.user:
                shutil.chown(self.folder, self.user["user"])
            self.prepare()
            # Another process may take the port between our finding it free and the server's binding it.
            for last in (False, False, True):
                self.port = free_port()
                if self.start(must=last):
                    return self
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self, must=True):
        setting = {"cwd": self.folder, "env": os.environ | self.variables, **self.user}
        with (self.folder / "log").open("wb") as out:
            self.process = subprocess.Popen(self.command(), stdout=out, stderr=out, **setting)
        until(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None or not must, self.log
        return self.process.poll() is None

    def stop(self, how=None):
        if self.process:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait()


class Database(Server):
    def url(self, database="postgres", **options):
        query = "&".join(f"{name}={value}" for name, value in options.items())
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}{query and '?'}{query}"

    def new_store(self, **options):
        """The URL of a schema that nothing else uses."""
        return self.url(schema=f"test_{uuid.uuid4().hex}", **options)

    def sql(self, statement, values=None):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement, values)
            return None if cursor.description is None else cursor.fetchall()

    def answers(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")


@cache
def _empty_cluster():
    """A folder that lasts as long as this process. Copying its cluster is quicker than making another."""
    folder = tempfile.TemporaryDirectory(prefix="stepgraph-")
    if AS_OWNER:
        shutil.chown(folder.name, AS_OWNER["user"])
    Path(folder.name, "password").write_text(PASSWORD)
    options = ["-Ddata", "-Utester", "--pwfile=password", "--auth=password", "-EUTF8", "--no-locale", "--no-sync"]
    subprocess.run([program("initdb"), *options], check=True, capture_output=True, cwd=folder.name, **AS_OWNER)
    return folder


class Postgres(Database):
    """`stop()` is a crash, after which `start()` recovers from the log. `stop(signal.SIGINT)` is a clean shutdown."""

    stop_signal = signal.SIGQUIT

    def __init__(self, fsync=False):
        self.fsync = fsync

    def prepare(self):
        subprocess.run(["cp", "-Rp", Path(_empty_cluster().name, "data"), self.folder], check=True, **self.user)

    def command(self):
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", f"--fsync={self.fsync}"]
        return [program("postgres"), "-D", "data", "-p", str(self.port), *settings]

    def drop_connections(self):
        others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        return len(self.sql(f"SELECT pg_terminate_backend(pid) {others}"))


class Standby(Postgres):
    """A streaming standby of `primary`."""

    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def prepare(self):
        command = [program("pg_basebackup"), "-Ddata", "-R", "--checkpoint=fast", "--no-sync", "-d", self.primary.url()]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **self.user)

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]


class PgBouncer(Database):
    """In transaction mode, with two server connections that are wiped after each transaction."""

    def __init__(self, postgres):
        self.postgres = postgres

    def command(self):
        (self.folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n"
            "server_reset_query_always = 1\nserver_login_retry = 0\n"
        )
        return [program("pgbouncer"), "pgbouncer.ini"]


class Temporal(Server):
    """By default its timers take a second at least. With `exact_timers` they do not."""

    user = {}  # noqa: RUF012

    def __init__(self, exact_timers=False):
        self._settings = ['--dynamic-config-value=history.timerProcessorMaxTimeShift="20ms"'] if exact_timers else []

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def command(self):
        address = ["--ip", "127.0.0.1", "--port", str(self.port)]
        return [program("temporal"), "server", "start-dev", "--headless", *address, *self._settings]

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            ask = [program("temporal"), "operator", "namespace", "describe", "-n", "default", "--address", self.address]
            return subprocess.run(ask, capture_output=True).returncode == 0


class Command(Server):
    """A Python process, such as `-m stepgraph worker`, that is ready once it has printed `ready`."""

    user = {}  # noqa: RUF012

    def __init__(self, *arguments, ready, **variables):
        self._arguments, self._ready = arguments, ready
        self.variables = {"PYTHONUNBUFFERED": "1", "PYTHONPATH": str(ROOT), "COLUMNS": "200", **variables}

    def command(self):
        return [sys.executable, *map(str, self._arguments)]

    def answers(self):
        return self._ready in self.log


def worker(app, store, temporal, queue, **variables):
    options = ["--store", store, "--queue", queue, *(["--temporal", temporal.address] if temporal else [])]
    return Command("-m", "stepgraph", "worker", app, *options, ready="Working on", **variables)
