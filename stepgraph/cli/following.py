"""Following one thread: streaming it, asking about its pauses, and saying how it ended."""

import sys
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

from stepgraph.archive.results import Run
from stepgraph.cli.answers import signer
from stepgraph.cli.exits import complain, origin
from stepgraph.cli.prompts import Later, Prompter
from stepgraph.cli.terminal.escapes import as_text
from stepgraph.cli.terminal.formatting import output_of
from stepgraph.cli.terminal.live import Live
from stepgraph.cli.terminal.screen import Screen, print_json
from stepgraph.errors import GraphChangedError, PauseClosedError, PauseError, StepgraphError, ThreadError
from stepgraph.graphs.readings import Readings, TypedAnswers
from stepgraph.runtime.events import Event, Finished
from stepgraph.runtime.runtime import Runtime
from stepgraph.runtime.session import IfBusy


def should_ask(ask: bool | None) -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty() if ask is None else ask


@dataclass
class Follower:
    """Its methods return the run as it then stands, also if it failed or was interrupted. A refusal is raised."""

    runtime: Runtime
    thread: str
    screen: Screen = field(default_factory=lambda: Screen(sys.stderr))
    deps: Any = None
    by: str | None = None
    if_busy: IfBusy = "reject"
    quiet: bool = False
    events: bool = False

    def __post_init__(self) -> None:
        self._live = Live(self.screen)

    def start(self, given: Any, **options: Any) -> Run:
        return self._follow(self.runtime.stream(given, thread=self.thread, **self._options(), **options))

    def resume(self, answers: Mapping[str, Readings] | None = None, steps: int | None = None) -> Run:
        typed = TypedAnswers(answers or {})
        while True:
            options: Any = self._options() | {"by": signer(self.by, typed.current), "steps": steps}
            try:
                return self._follow(self.runtime.stream_resume(self.thread, typed.current, **options))
            except PauseError as refusal:
                typed.try_next(refusal)

    def settle(self, run: Run) -> Run:
        """Ask about each pause in turn, until none is left or the person stops. Each answer is stored at once."""
        prompter = Prompter(self.screen)
        while run.status == "paused" and run.pauses:
            # Any answer also passes a breakpoint, so that is asked about first.
            pause = min(run.pauses, key=lambda pause: pause.kind != "breakpoint")
            try:
                if pause.kind == "breakpoint":
                    run = self.resume(steps=prompter.steps(pause, run))
                else:
                    run = self.resume({pause.id: prompter.answer(pause)})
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
        """A completed run's result, unless its tokens have just been shown on the same terminal."""
        out = Screen(sys.stdout)
        if run.status == "completed" and (output := output_of(run)) is not None:
            text = as_text(output, 2)
            if not (out.is_terminal and text.strip() == self._live.said.strip()):
                out.line(text)

    def _options(self) -> dict[str, Any]:
        return {"deps": self.deps, "if_busy": self.if_busy}

    def _follow(self, stream: Generator[Event, None, object]) -> Run:
        out, self._live.said = sys.stdout, ""
        show: Callable[[Event], None] = (lambda event: print_json(event, out)) if self.events else self._live.show
        try:
            # What nodes and tools print stays out of the result.
            with redirect_stdout(sys.stderr), closing(stream):
                for event in stream:
                    if self.events or not self.quiet:
                        show(event)
                    if isinstance(event, Finished):
                        return event.run
        except KeyboardInterrupt:
            self.screen.write("\n" * self.screen.is_terminal)
        except StepgraphError as error:
            if error.thread is None or isinstance(error, ThreadError | GraphChangedError):
                raise
            self._live.end()
            complain(error, f"{error}{origin(error.__cause__ or error)}")
        finally:
            self._live.end()
        return self.runtime.get(self.thread)
