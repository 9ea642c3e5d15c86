"""The table of commands, and the one place where an error becomes a line and an exit code."""

import io
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from stepgraph.cli.commands import (
    approvals,
    changing,
    chat,
    check,
    comparing,
    demo,
    langgraph,
    listing,
    maintenance,
    mcp,
    pictures,
    protection,
    running,
    schedules,
    services,
    show,
)
from stepgraph.cli.env_file import load_env_file
from stepgraph.cli.exits import Code, complain, log_to_screen
from stepgraph.cli.terminal.screen import Screen
from stepgraph.errors import StepgraphError, ThreadBusyError

COMMANDS: dict[str, Callable[..., Code | None]] = {
    "demo": demo.demo,
    "run": running.run,
    "chat": chat.chat,
    "resume": running.resume,
    "signal": changing.signal,
    "threads": listing.threads,
    "pauses": listing.pauses,
    "show": show.show,
    "audit": approvals.audit,
    "grants": approvals.grants,
    "revoke": approvals.revoke,
    "draw": pictures.draw,
    "report": pictures.report,
    "check": check.check,
    "compare": comparing.compare,
    "fork": changing.fork,
    "cancel": changing.cancel,
    "undo": running.undo,
    "delete": maintenance.delete,
    "prune": maintenance.prune,
    "erase": maintenance.erase,
    "export": maintenance.export_threads,
    "import": maintenance.import_threads,
    "import-langgraph": langgraph.import_langgraph,
    "backup": protection.backup,
    "keygen": protection.keygen,
    "rekey": protection.rekey,
    "serve": services.serve,
    "mcp": mcp.mcp,
    "worker": services.worker,
    "schedule": schedules.schedule,
    "schedules": schedules.list_schedules,
    "unschedule": schedules.unschedule,
}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        Screen(sys.stdout).line(f"stepgraph {version('stepgraph')}")
        raise typer.Exit


def stepgraph(
    ctx: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Run, inspect and look after an agent's threads. To see it work, try: stepgraph demo"""
    if ctx.invoked_subcommand is None:
        Screen(sys.stdout).line(ctx.get_help())
    else:
        load_env_file(Path())


def typer_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    """The application with these commands."""
    # Plain help is ready in half the time of the boxed kind.
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(rich_markup_mode=None, add_completion=False, context_settings=settings)
    app.callback(invoke_without_command=True)(stepgraph)
    for name in names:
        app.command(name)(COMMANDS[name])
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Carry out one command, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if arguments is None else arguments
    # Reading the options of all the commands takes longer than most of them do.
    app = typer_app(words[:1] if words and words[0] in COMMANDS else COMMANDS)
    with log_to_screen():
        try:
            return int(typer.main.get_command(app).main(arguments, "stepgraph", standalone_mode=False) or 0)
        except typer.TyperException as error:
            path = getattr(getattr(error, "ctx", None), "command_path", "stepgraph")
            complain(error, f"{error.format_message().removesuffix('.')}. See '{path} --help'.".replace("?.", "?"))
        except ThreadBusyError as error:
            complain(error, str(error).replace("pass if_busy='wait'", "give run or resume --wait"))
            return Code.BUSY
        except StepgraphError as error:
            complain(error)
        except Exception as error:
            complain(error, with_traceback=True)
            return Code.FAILED
    return Code.MISTAKE
