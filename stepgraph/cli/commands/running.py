"""The commands that move one thread: run, resume and undo."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Self

from typer import Context, Option

from stepgraph.archive.results import FINISHED, Run
from stepgraph.cli import options as opt
from stepgraph.cli.answers import from_options, with_note
from stepgraph.cli.exits import CODE_OF_STATUS, Code, CommandError
from stepgraph.cli.parsing import input_of, metadata_pairs
from stepgraph.cli.runner import ThreadRunner, should_ask
from stepgraph.cli.targets import Target
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import UNANSWERABLE, command_line, show_pause, show_value, status_part
from stepgraph.cli.terminal.screen import Screen, print_json
from stepgraph.errors import UnfinishedTurnError
from stepgraph.graphs.control import START
from stepgraph.graphs.topology import Topology
from stepgraph.journal.outcomes import Pause
from stepgraph.runtime.calls.call import thread_name
from stepgraph.runtime.runtime import Runtime
from stepgraph.views.plain import plain

ANSWER_OPTIONS = {
    "approval": ("--approve ID", "--reject ID", "--edit ID=JSON", "--respond ID=RESULT"),
    "in_doubt": ("--give-up ID", "--run-again ID", "--respond ID=RESULT"),
    "question": ("--answer ID=VALUE",),
}


@dataclass(frozen=True)
class RunSettings:
    """The arguments and options that the commands which run a thread have in common."""

    app: str
    thread: str | None
    store: str | None
    deps: str | None
    ask: bool | None
    by: str | None
    role: Sequence[str] | None
    wait: bool
    json: bool
    events: bool
    state: bool
    quiet: bool
    pause_before: Sequence[str] | None = None
    pause_after: Sequence[str] | None = None

    @classmethod
    def of(cls, ctx: Context) -> Self:
        """The settings that a command was given."""
        return cls(**{field.name: ctx.params[field.name] for field in fields(cls) if field.name in ctx.params})

    @property
    def is_scripted(self) -> bool:
        """Whether a program reads the output."""
        return self.json or self.events

    @property
    def asks(self) -> bool:
        """Whether to ask about pauses. A program is asked only if it says so."""
        return bool(self.ask) if self.is_scripted else should_ask(self.ask)


def run(
    ctx: Context,
    app: opt.App,
    text: opt.Text = None,
    input: opt.Input = None,
    thread: Annotated[
        str | None, Option("--thread", metavar="THREAD", help="The thread to start or add to. By default a new one.")
    ] = None,
    request_id: opt.RequestId = None,
    metadata: opt.Metadata = None,
    store: opt.Store = None,
    deps: opt.Deps = None,
    ask: opt.Ask = None,
    by: opt.By = None,
    role: opt.Role = None,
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
    given = input_of(text, input)
    pairs = metadata_pairs(metadata)

    def start(runner: ThreadRunner) -> Run:
        if given is None and _opens_with_a_model(runner.runtime.topology):
            raise CommandError("The model needs a question. Give it as TEXT, or the messages with --input.")
        try:
            return runner.start(given, metadata=pairs, request_id=request_id, steps=steps)
        except UnfinishedTurnError as error:
            raise _unfinished_turn(runner, app, store) from error

    return _carry_out(RunSettings.of(ctx), thread_name(thread, request_id), start, create=True)


def _opens_with_a_model(graph: Topology) -> bool:
    first = [graph.nodes.get(edge.target) for edge in graph.edges if edge.source == START]
    return all(node and node.kind == "model" for node in first)


def _unfinished_turn(runner: ThreadRunner, app: str, store: str | None) -> CommandError:
    thread = runner.thread
    return CommandError(
        f"Thread {thread!r} is {runner.runtime.get(thread).status}, so it takes no new input. "
        f"Go on with `{command_line('resume', app, thread, store=store)}`, "
        f"or end the turn with `{command_line('cancel', app, thread, store=store)}`."
    )


def resume(
    ctx: Context,
    app: opt.App,
    thread: opt.Thread,
    approve: Annotated[list[str] | None, Option("--approve", metavar="ID", help="Let the call run.")] = None,
    always: Annotated[
        list[str] | None, Option("--always", metavar="ID", help="Let the call run, and this tool's later calls.")
    ] = None,
    reject: Annotated[list[str] | None, Option("--reject", metavar="ID[=REASON]", help="Refuse the call.")] = None,
    note: Annotated[
        str | None, Option("--note", metavar="TEXT", help="With --reject: a remark that the model never gets.")
    ] = None,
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
    role: opt.Role = None,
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
    given = with_note(from_options(ctx.params, answers), note)
    return _carry_out(RunSettings.of(ctx), thread, lambda runner: runner.resume(given, steps), create=False)


def undo(
    ctx: Context,
    app: opt.App,
    thread: opt.Thread,
    store: opt.Store = None,
    deps: opt.Deps = None,
    ask: opt.Ask = None,
    by: opt.By = None,
    role: opt.Role = None,
    wait: opt.Wait = False,
    json: opt.Json = False,
    events: opt.Events = False,
    state: opt.State = False,
    quiet: opt.Quiet = False,
    debug: opt.Debug = False,
) -> Code:
    """Undo the finished work of a thread's latest turn."""
    code = _carry_out(RunSettings.of(ctx), thread, ThreadRunner.undo, create=False)
    # A turn that has been undone ends cancelled, which here is success.
    return Code.OK if code == Code.CANCELLED else code


def _carry_out(settings: RunSettings, thread: str, begin: Callable[[ThreadRunner], Run], *, create: bool) -> Code:
    """Open the application, begin, ask about pauses, and print the result."""
    target = Target(settings.app)
    make_deps = target.deps(settings.deps)
    with target.runtime(
        settings.store, create=create, pause_before=settings.pause_before, pause_after=settings.pause_after
    ) as runtime:
        runner = ThreadRunner(
            runtime,
            thread,
            deps=make_deps and make_deps(),
            by=settings.by,
            roles=settings.role or (),
            if_busy="wait" if settings.wait else "reject",
            quiet=settings.quiet or settings.is_scripted,
            events=settings.events,
        )
        result = begin(runner)
        if settings.asks:
            result = runner.settle(result)
        _print_result(runner, result, settings)
        return CODE_OF_STATUS[result.status]


def _print_result(runner: ThreadRunner, result: Run, settings: RunSettings) -> None:
    if settings.json:
        print_run(result, with_state=settings.state)
    if settings.is_scripted:
        return
    runner.print_output(result)
    if settings.state:
        show_value(Screen(sys.stdout), result.state)
    if result.status in FINISHED:
        _say_how_it_ended(runner, result, settings)
    else:
        _say_how_to_go_on(runner, result, settings)


def _say_how_it_ended(runner: ThreadRunner, result: Run, settings: RunSettings) -> None:
    if settings.quiet:
        return
    if result.status == "cancelled":
        runner.screen.line(f"Thread {one_line(result.thread)} is ", status_part(result.status), ".")
    elif runner.runtime.store.encoded and not settings.thread:
        runner.screen.line((f"Thread {one_line(result.thread)}", "dim"))
    say_if_input_waits(runner.runtime, result.thread, settings.app, settings.store)


def print_run(result: Run, *, with_state: bool = False) -> None:
    """Print a run as one line of JSON."""
    shown = plain(result)
    if with_state:
        shown["state"] = result.state
    print_json(shown)


def _say_how_to_go_on(runner: ThreadRunner, result: Run, settings: RunSettings) -> None:
    screen = runner.screen
    unseen = [pause for pause in result.pauses if pause.kind in UNANSWERABLE or not settings.asks]
    for pause in unseen:
        show_pause(screen, pause)
    if not runner.runtime.store.encoded:
        screen.line("The thread was in memory, and ends here. To be able to resume it, give --store.")
        return
    for pause in unseen:
        if pause.kind == "signal":
            command = command_line("signal", settings.app, result.thread, pause.value, "VALUE", store=settings.store)
            screen.line("To send the signal: ", (command, "bold"))
    _suggest_resume(screen, result, settings, unseen)


def _suggest_resume(screen: Screen, result: Run, settings: RunSettings, pauses: Sequence[Pause]) -> None:
    """Give the command that goes on, with the usual answer to the first pause that takes one."""
    words = ["resume", settings.app, result.thread]
    if settings.deps:
        words += ["--deps", settings.deps]
    other_answers: list[str] = []
    to_answer = [pause for pause in pauses if pause.kind in ANSWER_OPTIONS]
    if to_answer:
        usual, *other_answers = ANSWER_OPTIONS[to_answer[0].kind]
        words += usual.replace("ID", to_answer[0].id).split()
    say_next_command(screen, result, command_line(*words, store=settings.store))
    if other_answers:
        screen.line((f"  or with {', '.join(other_answers)}", "dim"))


def say_next_command(screen: Screen, result: Run, command: str) -> None:
    """Say how an unfinished thread stands, and give the command that goes on with it."""
    screen.line(f"Thread {one_line(result.thread)} is ", status_part(result.status), ". To go on:")
    screen.line("  ", (command, "bold"))


def say_if_input_waits(runtime: Runtime, thread: str, app: str, store: str | None) -> None:
    """When a turn ends, queued input becomes the next turn, which then needs someone to run it."""
    info = runtime.info(thread)
    if info and info.status == "stalled" and runtime.store.encoded:
        command = command_line("resume", app, thread, store=store)
        Screen(sys.stderr).line("Queued input has become the next turn. To run it: ", (command, "bold"))
