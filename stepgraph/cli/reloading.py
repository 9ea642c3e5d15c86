"""`serve --reload`: the server in a process of its own, which starts again whenever a Python file changes."""

import shlex
import sys
from pathlib import Path

import watchfiles

from stepgraph.cli.targets import source_folder
from stepgraph.cli.terminal.screen import Screen
from stepgraph.server.app import PATIENCE
from stepgraph.server.serving import listen


def serve_with_reload(app: str, port: int) -> None:
    """Run this same command without --reload, until Ctrl-C. Code that fails to load waits for the next change."""
    # The port is chosen once, so that the address stays the same.
    with listen(port) as listener:
        port = listener.getsockname()[1]
    arguments = [argument for argument in sys.argv[1:] if argument != "--reload"]
    watchfiles.run_process(
        *{Path.cwd(), source_folder(app)},
        target=shlex.join([sys.executable, "-m", "stepgraph", *arguments, f"--port={port}"]),
        target_type="command",
        watch_filter=watchfiles.PythonFilter(),
        callback=lambda _: Screen(sys.stderr).line("The code has changed. Restarting."),
        # The server gives its runs some time to finish their steps.
        sigint_timeout=int(2 * PATIENCE),
    )
