"""`stepgraph chat`: a conversation on one thread, which can be left at any moment and taken up again."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from stepgraph.archive.results import FINISHED, Run
from stepgraph.cli import options as opt
from stepgraph.cli.commands.running import say_way_on
from stepgraph.cli.exits import CODE_OF_STATUS, Code, CommandError, complain
from stepgraph.cli.following import Follower, should_ask
from stepgraph.cli.parsing import metadata_pairs
from stepgraph.cli.prompts import Later, Prompter
from stepgraph.cli.targets import Target
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import command_line, messages_of, show_messages, show_pause
from stepgraph.errors import StateError, UnknownThreadError
from stepgraph.runtime.calls.call import thread_name

RECALLED_MESSAGES = 6


def chat(
    app: opt.App,
    thread: Annotated[
        str | None, Option("--thread", metavar="THREAD", help="The thread to start or take up. By default a new one.")
    ] = None,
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

    Ctrl-C stops the turn that is running. At the prompt, Ctrl-C, Ctrl-D or /quit leaves.
    """
    target, pairs = Target(app), metadata_pairs(metadata)
    if target.graph.input is None:
        raise CommandError("chat sends text, so the graph must name a field for it: StateGraph(State, input='...').")
    make_deps = target.deps(deps)
    with target.runtime(store, create=True, pause_before=pause_before, pause_after=pause_after) as runtime:
        follower = Follower(runtime, thread_name(thread), deps=make_deps and make_deps(), by=by, roles=role or ())
        conversation = Conversation(follower, pairs, should_ask(ask))
        with suppress(Later):
            conversation.hold()
        if not (run := conversation.run):
            return Code.OK
        if runtime.store.encoded:
            again = ("chat", app, "--thread", run.thread, *(("--deps", deps) if deps else ()))
            say_way_on(follower.screen, run, command_line(*again, store=store))
        return Code.OK if run.status in FINISHED else CODE_OF_STATUS[run.status]


class Conversation:
    """`run` is how the thread stands, if it has begun."""

    def __init__(self, follower: Follower, metadata: dict[str, object], asking: bool) -> None:
        self._follower, self._screen, self._prompter = follower, follower.screen, Prompter(follower.screen)
        self._metadata, self._asking = metadata, asking
        self.run: Run | None = None

    def hold(self) -> None:
        """Raises Later when the person leaves, or when a turn cannot be finished without them."""
        follower = self._follower
        self._screen.line((f"Thread {one_line(follower.thread)}. Ctrl-C stops a turn, and Ctrl-D leaves.", "dim"))
        with suppress(UnknownThreadError):
            self.run = follower.runtime.get(follower.thread)
        if self.run:
            self._take_up(self.run)
        while True:
            self._screen.line()
            if (text := self._prompter.read("you> ")).strip() == "/quit":
                raise Later
            if not text.strip():
                continue
            try:
                self._finish_turn(follower.start(text, metadata=self._metadata))
            except StateError as error:
                complain(error)

    def _take_up(self, run: Run) -> None:
        show_messages(self._screen, messages_of(run.state)[-RECALLED_MESSAGES:])
        if run.error:
            self._screen.line(("Error: ", "bold red"), run.error)
        if run.status not in FINISHED:
            # A fork is paused with nothing to ask, and a thread that is running is refused as busy.
            ready = run.status == "running" or (run.status == "paused" and not run.pauses)
            self._finish_turn(self._follower.resume() if ready else run)

    def _finish_turn(self, run: Run) -> None:
        follower = self._follower
        while True:
            run = self.run = follower.settle(run) if self._asking else run
            if run.status in FINISHED:
                return follower.print_output(run)
            for pause in () if self._asking else run.pauses:
                show_pause(self._screen, pause)
            if run.status not in ("failed", "stalled") or not self._asking:
                raise Later
            self._screen.line(("The turn failed." if run.error else "The turn was interrupted.", "bold yellow"))
            resuming = self._prompter.choose("resume", "cancel the turn") == "resume"
            run = follower.resume() if resuming else follower.runtime.cancel(run.thread)
