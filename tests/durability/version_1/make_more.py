"""The calls that wrote the other two samples of format version 1. They ran on stepgraph 0.1.0, and are never run again.

`postgres.sql` is a dump of a schema with the threads of `make.py`. It and `workers.sqlite` also hold what version 1's
workers kept: input that waits behind a paused turn, and delayed input for threads that have not begun.

    python -m tests.durability.version_1.make_more FOLDER
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from stepgraph.workers.inbox import Inbox

from stepgraph import Runtime
from tests.durability.version_1 import make
from tests.support.servers import Postgres, program


def submit(store):
    with Runtime(make.shop([]), store) as runtime:
        runtime.run("Pay", thread="queued")
        Inbox(runtime, "queued").submit("Tip", {"shop": 2}, "second", 0)
        Inbox(runtime, "queued").submit("Pay", None, "third", 0)
        Inbox(runtime, "delayed").submit("Tip", {"shop": 3}, "later", 60)
        Inbox(runtime, "delayed").tries("job", 1)
        Inbox(runtime, "unseen").submit("Pay", None, None, 60)
        runtime.memory.put(("users", "u2", "notes"), "first", "Prefers mail.")


def make_more(folder):
    submit(Path(folder, "workers.sqlite"))
    with Postgres() as server, tempfile.TemporaryDirectory() as scratch:
        url = server.url(schema="version_1")
        with patch.object(make, "Runtime", lambda graph, _, **options: Runtime(graph, url, **options)):
            make.make(scratch)
        submit(url)
        command = [program("pg_dump"), "--inserts", "--rows-per-insert=500", "--no-owner", "-nversion_1", server.url()]
        dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    Path(folder, "postgres.sql").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    make_more(sys.argv[1])
