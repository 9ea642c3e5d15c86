"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stepgraph.cli.env_file import load_env_file
from stepgraph.cli.exits import debug

DEFAULT_STORE = "stepgraph.db"
STORE_VARIABLE = "STEPGRAPH_STORE"
APP_HELP = "file.py:name or module:name of a StateGraph, a Runtime, or a function that returns one."


def load_env_beside(app: str | None) -> str | None:
    """Load the `.env` beside APP's file. As an eager callback, it runs before any option reads its variable."""
    file, ending, _ = (app or "").rpartition(".py")
    if ending:
        load_env_file(Path(file + ending).expanduser().parent)
    return app


App = Annotated[str, Argument(metavar="APP", help=APP_HELP, callback=load_env_beside, is_eager=True)]
OptionalApp = Annotated[str | None, Argument(metavar="[APP]", help=APP_HELP, callback=load_env_beside, is_eager=True)]
Thread = Annotated[str, Argument(metavar="THREAD", help="The thread's name.")]
Text = Annotated[str | None, Argument(metavar="[TEXT]", help="The input, as text.")]
Input = Annotated[
    str | None, Option("--input", metavar="JSON", help="The input as JSON, @file, or @- for standard input.")
]
Store = Annotated[
    str | None,
    Option(
        "--store",
        envvar=STORE_VARIABLE,
        metavar="STORE",
        help=f"A SQLite file or a postgresql:// URL. By default {DEFAULT_STORE}, or a Runtime's own.",
    ),
]
Deps = Annotated[
    str | None,
    Option("--deps", metavar="NAME", help="The function that makes ctx.deps. By default APP's make_deps, if any."),
]
Metadata = Annotated[
    list[str] | None,
    Option("--metadata", metavar="KEY=TEXT", help="A pair of the thread's metadata, or KEY:=JSON. Repeatable."),
]
Ask = Annotated[
    bool | None, Option("--ask/--no-ask", help="Whether to ask about pauses. By default, yes at a terminal.")
]
By = Annotated[str | None, Option("--by", metavar="NAME", help="Who you are. By default your login name.")]
Role = Annotated[
    list[str] | None, Option("--role", metavar="ROLE", help="A role that you have, for an approval. Repeatable.")
]
RequestId = Annotated[str | None, Option("--request-id", metavar="ID", help="If this id was seen before, add nothing.")]
Steps = Annotated[int | None, Option("--steps", min=0, metavar="N", help="Pause after this many steps.")]
PauseBefore = Annotated[
    list[str] | None, Option("--pause-before", metavar="NODE", help="A breakpoint before this node. Repeatable.")
]
PauseAfter = Annotated[
    list[str] | None, Option("--pause-after", metavar="NODE", help="A breakpoint after this node. Repeatable.")
]
Wait = Annotated[bool, Option("--wait", help="If another caller is running the thread, wait for it.")]
OlderThan = Annotated[
    str | None, Option("--older-than", metavar="AGE", help="Only threads unchanged for this long, such as 30d.")
]
Limit = Annotated[int | None, Option("--limit", min=0, metavar="N", help="List this many. By default 50, in JSON all.")]
All = Annotated[bool, Option("--all", help="List them all.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Events = Annotated[bool, Option("--events", help="Print every event as a line of JSON.")]
State = Annotated[bool, Option("--state", help="Print the whole state too.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Do not show steps and tokens.")]
Debug = Annotated[bool, Option("--debug", callback=debug, help="Show tracebacks and the library's log.")]
Queue = Annotated[str, Option("--queue", metavar="NAME", help="The workers' queue.")]
Namespace = Annotated[str | None, Option("--namespace", metavar="NAME", help="The Temporal namespace.")]
