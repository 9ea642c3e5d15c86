"""The commands that move one thread: run, resume, fork and cancel."""

import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from typer import Argument, Context, Option

from stepgraph.archive.results import Run
from stepgraph.cli import options as opt
from stepgraph.cli.answers import from_options
from stepgraph.cli.exits import CODE_OF_STATUS, Code, CommandError
from stepgraph.cli.following import Follower, should_ask
from stepgraph.cli.parsing import json_object, json_option, metadata_pairs
from stepgraph.cli.targets import Target
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import command_line, show_pause, show_value, status_part
from stepgraph.cli.terminal.screen import Screen, print_json
from stepgraph.errors import ThreadError
from stepgraph.graphs.control import START
from stepgraph.graphs.topology import Topology
from stepgraph.runtime.calls import thread_name
from stepgraph.views.plain import plain

ANSWER_OPTIONS = {
    "approval": ("--approve {}", "--reject {}", "--edit {}=JSON", "--respond {}=RESULT"),
    "in_doubt": ("--give-up {}", "--run-again {}", "--respond {}=RESULT"),
    "question": ("--answer {}=VALUE",),
}


def run(
    ctx: Context,
    app: opt.App,
    text: Annotated[str | None, Argument(metavar="[TEXT]", help="The input, as text.")] = None,
    input: Annotated[
        str | None, Option("--input", metavar="JSON", help="The input as JSON, @file, or @- for standard input.")
    ] = None,
    thread: Annotated[
        str | None, Option("--thread", metavar="THREAD", help="The thread to start or add to. By default a new one.")
    ] = None,
    request_id: Annotated[
        str | None, Option("--request-id", metavar="ID", help="If this id was seen before, add nothing.")
    ] = None,
    metadata: opt.Metadata = None,
    store: opt.Store = None,
    deps: opt.Deps = None,
    ask: opt.Ask = None,
    by: opt.By = None,
    steps: opt.Steps = None,
    pause_before: opt.PauseBefore = None,
    pause_after: opt.PauseAfter = None,
    wait: opt.Wait = False,
    json: opt.Json = False,
    events: opt.Events = False,
    state: opt.State = False,
    quiet: opt.Quiet = False,
    debug: opt.Debug = False,
) -> Code:
    """Start a thread, or add a turn to one."""
    if text is not None and input is not None:
        raise CommandError("Give the input as TEXT or with --input, not both.")
    given, pairs = text if input is None else json_option(input, "--input"), metadata_pairs(metadata)

    def start(follower: Follower) -> Run:
        if given is None and _opens_with_a_model(follower.runtime.topology):
            raise CommandError("The model needs a question. Give it as TEXT, or the messages with --input.")
        try:
            return follower.start(given, metadata=pairs, request_id=request_id, steps=steps)
        except ThreadError as error:
            if type(error) is not ThreadError:
                raise
            ways = [command_line(verb, app, follower.thread, store=store) for verb in ("resume", "cancel")]
            raise CommandError(
                f"Thread {follower.thread!r} is {follower.runtime.get(follower.thread).status}, so it takes no new "
                f"input. Go on with `{ways[0]}`, or end the turn with `{ways[1]}`."
            ) from error

    return _drive(ctx.params, thread_name(thread, request_id), start, create=True)


def _opens_with_a_model(graph: Topology) -> bool:
    first = [graph.nodes.get(edge.target) for edge in graph.edges if edge.source == START]
    return all(node and node.kind == "model" for node in first)


def resume(
    ctx: Context,
    app: opt.App,
    thread: opt.Thread,
    approve: Annotated[list[str] | None, Option("--approve", metavar="ID", help="Let the call run.")] = None,
    reject: Annotated[list[str] | None, Option("--reject", metavar="ID[=REASON]", help="Refuse the call.")] = None,
    edit: Annotated[list[str] | None, Option("--edit", metavar="ID=JSON", help="Approve with these arguments.")] = None,
    respond: Annotated[
        list[str] | None, Option("--respond", metavar="ID=RESULT", help="Give the result yourself.")
    ] = None,
    run_again: Annotated[list[str] | None, Option("--run-again", metavar="ID", help="Repeat a call in doubt.")] = None,
    give_up: Annotated[list[str] | None, Option("--give-up", metavar="ID", help="Go on past a call in doubt.")] = None,
    answer: Annotated[list[str] | None, Option("--answer", metavar="ID=VALUE", help="Answer a question.")] = None,
    answers: Annotated[
        str | None, Option("--answers", metavar="JSON", help="Answers by pause id, @file or @-.")
    ] = None,
    store: opt.Store = None,
    deps: opt.Deps = None,
    ask: opt.Ask = None,
    by: opt.By = None,
    steps: opt.Steps = None,
    pause_before: opt.PauseBefore = None,
    pause_after: opt.PauseAfter = None,
    wait: opt.Wait = False,
    json: opt.Json = False,
    events: opt.Events = False,
    state: opt.State = False,
    quiet: opt.Quiet = False,
    debug: opt.Debug = False,
) -> Code:
    """Go on after a pause, a failure or a crash.

    Each answer names its pause by ID, and its option may be repeated. Pauses without an answer stay open.
    """
    given = from_options(ctx.params)
    return _drive(ctx.params, thread, lambda follower: follower.resume(given, steps), create=False)


def _drive(options: Mapping[str, Any], thread: str, begin: Callable[[Follower], Run], *, create: bool) -> Code:
    """What `run` and `resume` share."""
    target, scripted = Target(options["app"]), options["json"] or options["events"]
    make_deps = target.deps(options["deps"])
    breakpoints = {name: options[name] for name in ("pause_before", "pause_after")}
    with target.runtime(options["store"], create=create, **breakpoints) as runtime:
        follower = Follower(
            runtime,
            thread,
            deps=make_deps and make_deps(),
            by=options["by"],
            if_busy="wait" if options["wait"] else "reject",
            quiet=options["quiet"] or scripted,
            events=options["events"],
        )
        result = begin(follower)
        asking = options["ask"] if scripted else should_ask(options["ask"])
        result = follower.settle(result) if asking else result
        if options["json"]:
            print_run(result, with_state=options["state"])
        elif not scripted:
            follower.print_output(result)
            if options["state"]:
                show_value(Screen(sys.stdout), result.state)
            _say_how_it_stands(follower, result, options, asked=asking)
        return CODE_OF_STATUS[result.status]


def print_run(result: Run, *, with_state: bool = False) -> None:
    print_json(plain(result) | ({"state": result.state} if with_state else {}))


def _say_how_it_stands(follower: Follower, result: Run, options: Mapping[str, Any], *, asked: bool) -> None:
    screen, is_kept = follower.screen, follower.runtime.store.encoded
    if result.status in ("completed", "cancelled"):
        if is_kept and not options["quiet"] and not options["thread"]:
            screen.line((f"Thread {one_line(result.thread)}", "dim"))
        return
    for each in () if asked else result.pauses:
        show_pause(screen, each)
    if not is_kept:
        screen.line("The thread was in memory, and ends here. To be able to resume it, give --store.")
        return
    pause = None if asked else next((each for each in result.pauses if each.kind in ANSWER_OPTIONS), None)
    first, *others = ANSWER_OPTIONS[pause.kind] if pause else ("",)
    extra = [*(("--deps", options["deps"]) if options["deps"] else ()), *first.format(pause and pause.id).split()]
    say_way_on(screen, result, command_line("resume", options["app"], result.thread, *extra, store=options["store"]))
    if others:
        screen.line((f"  or with {', '.join(others).replace('{}', 'ID')}", "dim"))


def say_way_on(screen: Screen, result: Run, command: str) -> None:
    screen.line(f"Thread {one_line(result.thread)} is ", status_part(result.status), ". To go on:")
    screen.line("  ", (command, "bold"))


def fork(
    app: opt.App,
    thread: opt.Thread,
    at: Annotated[int | None, Option("--at", metavar="ID", help="The checkpoint. By default the last.")] = None,
    update: Annotated[
        str | None, Option("--update", metavar="JSON", help="Changes to the copy's state, @file or @-.")
    ] = None,
    to: Annotated[str | None, Option("--to", metavar="THREAD", help="The copy's name. By default a new one.")] = None,
    store: opt.Store = None,
    json: opt.Json = False,
    debug: opt.Debug = False,
) -> None:
    """Copy a thread up to a checkpoint, and print its name."""
    changes = None if update is None else json_object(update, "--update", '{"count": 3}')
    with Target(app).runtime(store) as runtime:
        try:
            copy = runtime.fork(thread, at, changes, to=to)
        except ThreadError as error:
            error.args = (str(error).replace("history()", "`stepgraph show`"),)
            raise
        if json:
            return print_run(copy)
        Screen(sys.stdout).line(one_line(copy.thread))
        if copy.status != "completed":
            say_way_on(Screen(sys.stderr), copy, command_line("resume", app, copy.thread, store=store))


def cancel(
    app: opt.App, thread: opt.Thread, store: opt.Store = None, json: opt.Json = False, debug: opt.Debug = False
) -> None:
    """End a thread's unfinished turn, even while it runs."""
    with Target(app).runtime(store) as runtime:
        result = runtime.cancel(thread)
        if json:
            return print_run(result)
        rest = ", so there was nothing to cancel." if result.status == "completed" else "."
        Screen(sys.stdout).line(f"Thread {one_line(thread)} is ", status_part(result.status), rest)
