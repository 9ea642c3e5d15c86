"""Running one thread for a command: streaming it, asking about its pauses, and saying how it ended."""

import sys
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, field
from typing import Literal, TextIO

from stepgraph.archive.results import Run
from stepgraph.cli.answers import signer
from stepgraph.cli.exits import complain, origin
from stepgraph.cli.prompts import Later, Prompter
from stepgraph.cli.terminal.formatting import UNANSWERABLE, output_of
from stepgraph.cli.terminal.live import EventPrinter
from stepgraph.cli.terminal.screen import Screen, print_json
from stepgraph.errors import GraphChangedError, PauseClosedError, PauseError, StepgraphError, ThreadError
from stepgraph.graphs.readings import Readings, TypedAnswers
from stepgraph.journal.outcomes import Pause
from stepgraph.runtime.events import Event, Finished
from stepgraph.runtime.runtime import Runtime
from stepgraph.views.json_text import as_text


def should_ask(ask: bool | None) -> bool:
    """What `--ask` or `--no-ask` says, or else whether a person is at a terminal."""
    if ask is None:
        return sys.stdin.isatty() and sys.stderr.isatty()
    return ask


def _next_to_ask(run: Run, answered: Collection[str], by: str | None) -> Pause | None:
    """A pause that is still open after its answer waits for other people, as in a quorum."""
    if run.status != "paused":
        return None
    pauses = [pause for pause in run.pauses if pause.kind not in UNANSWERABLE and pause.id not in answered]
    pauses = [pause for pause in pauses if by not in pause.details.get("approved_by", ())]
    # Any answer also passes a breakpoint, so that is asked about first.
    return min(pauses, key=lambda pause: pause.kind != "breakpoint", default=None)


@dataclass
class ThreadRunner:
    """Runs one thread for a command. Its methods return the run as it then stands, also if it failed or was stopped.

    Attributes:
        runtime: The graph and its store.
        thread: The thread's name.
        screen: Where steps, tokens and prompts go.
        deps: The `ctx.deps` of each call.
        by: Who starts turns and answers pauses. By default it is the login name.
        roles: That person's roles.
        if_busy: What to do while another caller runs the thread.
        quiet: Whether to show no steps and tokens.
        events: Whether to print each event as JSON instead.
        prompter: What asks about pauses, if not the usual one.
    """

    runtime: Runtime
    thread: str
    screen: Screen = field(default_factory=lambda: Screen(sys.stderr))
    deps: object = None
    by: str | None = None
    roles: Sequence[str] = ()
    if_busy: Literal["reject", "wait"] = "reject"
    quiet: bool = False
    events: bool = False
    prompter: Prompter | None = None

    def __post_init__(self) -> None:
        self._printer = EventPrinter(self.screen)

    def start(
        self,
        given: object,
        *,
        metadata: Mapping[str, object] | None = None,
        request_id: str | None = None,
        steps: int | None = None,
    ) -> Run:
        """Run a new turn. Input that the runtime refuses raises its error."""
        stream = self.runtime.stream(
            given,
            thread=self.thread,
            deps=self.deps,
            if_busy=self.if_busy,
            by=signer(self.by, {}),
            metadata=metadata,
            request_id=request_id,
            steps=steps,
        )
        return self._follow(stream)

    def resume(self, answers: Mapping[str, Readings] | None = None, steps: int | None = None) -> Run:
        """Go on with the turn. An answer that is refused in each of its readings raises PauseError."""
        typed = TypedAnswers(answers or {})
        while True:
            by = signer(self.by, typed.current)
            try:
                stream = self.runtime.stream_resume(
                    self.thread,
                    typed.current,
                    deps=self.deps,
                    if_busy=self.if_busy,
                    by=by,
                    roles=self.roles,
                    steps=steps,
                )
                return self._follow(stream)
            except PauseError as refusal:
                typed.try_next(refusal)

    def undo(self) -> Run:
        """Undo the latest turn."""
        by = signer(self.by, {})
        stored = self.runtime.request_undo(self.thread, if_busy=self.if_busy, by=by)
        return self.resume() if stored.status == "stalled" else stored

    def settle(self, run: Run) -> Run:
        """Ask about each pause in turn, until none is left or the person stops. Each answer is stored at once."""
        prompter = self.prompter or Prompter(self.screen)
        answered: set[str] = set()
        while pause := _next_to_ask(run, answered, signer(self.by, {})):
            try:
                if pause.kind == "breakpoint":
                    run = self.resume(steps=prompter.steps(pause, run))
                else:
                    run = self.resume({pause.id: prompter.answer(pause)})
                    answered.add(pause.id)
            except Later:
                break
            except PauseError as error:
                complain(error)
                # The pause may have lapsed, or someone else may have dealt with it.
                run = self.runtime.get(self.thread)
                if isinstance(error, PauseClosedError) and run.status == "paused":
                    run = self.resume()
        return run

    def print_output(self, run: Run) -> None:
        """Print a completed run's result, unless its tokens have just been shown on the same terminal."""
        if run.status != "completed" or output_of(run) is None:
            return
        screen, text = Screen(sys.stdout), as_text(output_of(run), 2)
        if not (screen.is_terminal and text.strip() == self._printer.said.strip()):
            screen.line(text)

    def _show(self, event: Event, stdout: TextIO) -> None:
        if self.events:
            print_json(event, stdout)
        elif not self.quiet:
            self._printer.show(event)

    def _follow(self, stream: Generator[Event, None, object]) -> Run:
        stdout = sys.stdout
        self._printer.said = ""
        try:
            # What nodes and tools print stays out of the result.
            with redirect_stdout(sys.stderr), closing(stream):
                for event in stream:
                    self._show(event, stdout)
                    if isinstance(event, Finished):
                        return event.run
        except KeyboardInterrupt:
            if self.screen.is_terminal:
                self.screen.write("\n")  # The terminal has echoed ^C.
        except StepgraphError as error:
            was_refused = error.thread is None or isinstance(error, ThreadError | GraphChangedError)
            if was_refused:
                raise
            self._printer.end()
            # If the thread cannot be read, that error is the only one to show.
            run = self.runtime.get(self.thread)
            complain(error, f"{error}{origin(error.__cause__ or error)}")
            return run
        finally:
            self._printer.end()
        return self.runtime.get(self.thread)
