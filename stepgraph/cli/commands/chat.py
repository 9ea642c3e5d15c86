"""`stepgraph chat`: a conversation on one thread, which can be left at any moment and taken up again."""

from typing import Annotated

from typer import Option

from stepgraph.archive.results import FINISHED
from stepgraph.cli import options as opt
from stepgraph.cli.commands.running import say_next_command
from stepgraph.cli.conversation import ChatRunner, Conversation, WhenBusy
from stepgraph.cli.exits import CODE_OF_STATUS, Code, CommandError
from stepgraph.cli.parsing import metadata_pairs
from stepgraph.cli.runner import should_ask
from stepgraph.cli.targets import Target
from stepgraph.cli.terminal.formatting import command_line
from stepgraph.runtime.calls.call import thread_name


def chat(
    app: opt.App,
    thread: Annotated[
        str | None, Option("--thread", metavar="THREAD", help="The thread to start or take up. By default a new one.")
    ] = None,
    if_busy: Annotated[
        WhenBusy, Option("--if-busy", help="What becomes of a message that is sent during a turn.")
    ] = "steer",
    metadata: opt.Metadata = None,
    store: opt.Store = None,
    deps: opt.Deps = None,
    ask: opt.Ask = None,
    by: opt.By = None,
    role: opt.Role = None,
    pause_before: opt.PauseBefore = None,
    pause_after: opt.PauseAfter = None,
    debug: opt.Debug = False,
) -> Code:
    """Talk to an agent, a turn for each line.

    You can type while it works. Ctrl-C stops the turn that is running. At the prompt, Ctrl-C, Ctrl-D or /quit leaves.
    """
    target, pairs = Target(app), metadata_pairs(metadata)
    if target.graph.input is None:
        raise CommandError("chat sends text, so the graph must name a field for it: StateGraph(State, input='...').")
    make_deps = target.deps(deps)
    with target.runtime(store, create=True, pause_before=pause_before, pause_after=pause_after) as runtime:
        runner = ChatRunner(
            runtime, thread_name(thread), deps=make_deps and make_deps(), by=by, roles=role or (), if_busy="wait"
        )
        conversation = Conversation(runner, pairs, should_ask(ask), if_busy)
        conversation.hold()
        run = conversation.run
        if run is None:
            return Code.OK
        if runtime.store.encoded:
            again = ("chat", app, "--thread", run.thread, *(("--deps", deps) if deps else ()))
            say_next_command(runner.screen, run, command_line(*again, store=store))
        return Code.OK if run.status in FINISHED else CODE_OF_STATUS[run.status]
