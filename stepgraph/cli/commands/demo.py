"""`stepgraph demo`: one run from question to picture, across a restart."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stepgraph.archive.results import Run
from stepgraph.cli import options as opt
from stepgraph.cli.exits import CODE_OF_STATUS, Code, CommandError
from stepgraph.cli.prompts import Later, Prompter
from stepgraph.cli.runner import ThreadRunner, should_ask
from stepgraph.cli.terminal.formatting import command_line, show_pause
from stepgraph.cli.terminal.screen import Screen
from stepgraph.graphs.answers import Approve
from stepgraph.models.named import EXAMPLE_NAME, model_named
from stepgraph.runtime.calls.call import thread_name
from stepgraph.runtime.runtime import Runtime
from stepgraph.views.picture import draw


def demo(
    question: Annotated[str | None, Argument(metavar="[QUESTION]", help="What to ask the real model.")] = None,
    model: Annotated[
        str | None,
        Option("--model", metavar="MODEL", help=f"A real model: {EXAMPLE_NAME}, openai:NAME or anthropic:NAME."),
    ] = None,
    base_url: Annotated[str | None, Option("--base-url", metavar="URL", help="Where that model is served.")] = None,
    store: Annotated[Path, Option("--store", metavar="FILE", help="The SQLite file.")] = Path("stepgraph-demo.db"),
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The picture.")] = Path("stepgraph-demo.svg"),
    debug: opt.Debug = False,
) -> Code:
    """Watch an assistant pause for approval and resume."""
    from stepgraph.cli.commands import demo_app

    if model is None and (question or base_url):
        raise CommandError(f"The scripted model knows one question. Name a real one: --model {EXAMPLE_NAME}.")
    graph = demo_app.graph(None if model is None else model_named(model, base_url))
    screen, thread, question = Screen(sys.stdout), f"demo-{thread_name(None)[:8]}", question or demo_app.QUESTION
    if model is None:
        screen.line(("No --model was named, so a scripted model stands in.", "dim"))
    screen.line(("The clock is real. The weather is made up, and the alarm will not ring.", "dim"))
    screen.line("\n", ("you> ", "bold green"), question)
    with Runtime(graph, store) as runtime:
        run = (runner := ThreadRunner(runtime, thread, screen)).start(question)
    with suppress(Later):
        while run.status == "paused":
            answers = _answers(screen, run)
            screen.line((f"\nThat Runtime is closed. A new one resumes the thread from {store}.", "dim"))
            with Runtime(graph, store) as runtime:
                run = (runner := ThreadRunner(runtime, thread, screen)).resume(answers)
    runner.print_output(run)
    draw(run).save(output)
    screen.line("\nThe picture of this run is in ", (str(output), "bold"), ". To see its steps:")
    screen.line("  ", (command_line("show", thread, store=str(store)), "bold"))
    return CODE_OF_STATUS[run.status]


def _answers(screen: Screen, run: Run) -> dict[str, list[object]]:
    if should_ask(None) and screen.is_terminal:
        return {pause.id: Prompter(screen).answer(pause) for pause in run.pauses}
    for pause in run.pauses:
        screen.line()
        show_pause(screen, pause)
    screen.line("There is no terminal to ask at, so the demo approves it.")
    return {pause.id: [Approve()] for pause in run.pauses}
