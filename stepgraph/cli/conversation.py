"""The conversation of `stepgraph chat`. Each message is stored first, so none is lost because the agent is busy."""

import os
import select
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, get_args

from stepgraph.archive.results import FINISHED, Run
from stepgraph.cli.answers import signer
from stepgraph.cli.exits import complain
from stepgraph.cli.prompts import Later, Prompter
from stepgraph.cli.runner import ThreadRunner
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import messages_of, show_messages, show_pause
from stepgraph.errors import StateError, ThreadError, UnknownThreadError
from stepgraph.graphs.readings import Readings
from stepgraph.journal.outcomes import Pause

WhenBusy = Literal["steer", "queue", "cancel"]
RECALLED_MESSAGES = 6


class ChatLeft(Exception):
    """The person leaves the chat."""


class MessageSent(Exception):
    """The person sent a message in place of an answer."""


def _as_command(line: str) -> tuple[WhenBusy, str] | None:
    """The choice and the message of a line such as "/queue And then this"."""
    word, _, text = line.strip().partition(" ")
    for choice in get_args(WhenBusy):
        if word == f"/{choice}" and text.strip():
            return choice, text.strip()
    return None


@contextmanager
def _typed_meanwhile(send: Callable[[str], object]) -> Iterator[None]:
    """Pass on each line that is typed at the terminal. Windows keeps such lines for the next prompt instead."""
    if sys.platform == "win32" or not sys.stdin.isatty():
        yield
        return
    stop_reader, stop_writer = os.pipe()

    def read_lines() -> None:
        while stop_reader not in select.select([sys.stdin, stop_reader], [], [])[0]:
            # A terminal gives a line at a time. Python's buffer is left empty for the next prompt.
            line = os.read(sys.stdin.fileno(), 65536).decode(sys.stdin.encoding, errors="replace")
            if not line:
                return
            send(line.rstrip("\n"))

    reader = threading.Thread(target=read_lines, name="stepgraph-typing", daemon=True)
    reader.start()
    try:
        yield
    finally:
        os.close(stop_writer)
        reader.join()
        os.close(stop_reader)


@dataclass
class ChatRunner(ThreadRunner):
    """A runner that gives the lines which are typed during a run to `on_line`."""

    on_line: Callable[[str], object] = lambda line: None

    def resume(self, answers: Mapping[str, Readings] | None = None, steps: int | None = None) -> Run:
        with _typed_meanwhile(self.on_line):
            return super().resume(answers, steps)


class ChatPrompter(Prompter):
    """At any question, "later" leaves the chat, and a line such as "/steer Any news?" goes to `on_command`."""

    on_command: Callable[[str], object]

    def read(self, prompt: str) -> str:
        line = super().read(prompt)
        if _as_command(line):
            self.on_command(line)
            raise MessageSent
        return line

    def answer(self, pause: Pause) -> Readings:
        with suppress(Later):
            return super().answer(pause)
        raise ChatLeft

    def steps(self, pause: Pause, run: Run) -> int | None:
        with suppress(Later):
            return super().steps(pause, run)
        raise ChatLeft


class Conversation:
    """Reads messages and runs their turns.

    Args:
        runner: Runs the thread.
        metadata: The thread's labels.
        asking: Whether to ask about pauses.
        if_busy: What becomes of a message that is sent during a turn.
    """

    def __init__(self, runner: ChatRunner, metadata: dict[str, object], asking: bool, if_busy: WhenBusy) -> None:
        self._runner, self._screen = runner, runner.screen
        self._metadata, self._asking, self._if_busy = metadata, asking, if_busy
        self._prompter = runner.prompter = ChatPrompter(runner.screen)
        self._prompter.on_command = runner.on_line = self._send
        self._wants_to_leave = False

    @property
    def run(self) -> Run | None:
        """How the thread stands, if it has begun."""
        with suppress(UnknownThreadError):
            return self._runner.runtime.get(self._runner.thread)
        return None

    def hold(self) -> None:
        """Go on until the person leaves, or a turn cannot be finished without them."""
        thread = one_line(self._runner.thread)
        self._screen.line((f"Thread {thread}. Ctrl-C stops a turn, and Ctrl-D leaves.", "dim"))
        with suppress(Later, ChatLeft):
            self._take_up()
            while not self._wants_to_leave:
                self._screen.line()
                if self._send(Prompter(self._screen).read("you> ")):
                    self._go_on(is_ready=True)

    def _send(self, line: str) -> bool:
        """Store a line as a message, and return whether it was one."""
        if line.strip() == "/quit":
            self._wants_to_leave = True
        if line.strip() in ("", "/quit"):
            return False
        if_busy, text = _as_command(line) or (self._if_busy, line)
        runtime, thread, by = self._runner.runtime, self._runner.thread, signer(self._runner.by, {})
        try:
            runtime.accept(text, thread=thread, metadata=self._metadata, if_busy=if_busy, by=by)
        except StateError as error:
            complain(error)
            return False
        return True

    def _take_up(self) -> None:
        run = self.run
        if run is None:
            return
        show_messages(self._screen, messages_of(run.state)[-RECALLED_MESSAGES:])
        if run.error:
            self._screen.line(("Error: ", "bold red"), run.error)
        if run.status == "running":
            self._screen.line(("Another process is running this turn. You can write to it all the same.", "dim"))
        elif run.status not in FINISHED:
            self._go_on(is_ready=False)

    def _go_on(self, *, is_ready: bool) -> None:
        """Finish the turn, and each that was queued behind it. `is_ready` says that a stalled one has not begun."""
        while True:
            try:
                if not self._finish_turn(is_ready):
                    return
            except MessageSent:
                pass
            is_ready = True

    def _finish_turn(self, is_ready: bool) -> bool:
        """Returns whether another turn follows."""
        runner, run = self._runner, self.run
        assert run
        # A fork is paused with nothing to ask.
        is_fork = run.status == "paused" and not run.pauses
        if is_fork or (is_ready and run.status in ("stalled", "running")):
            run = self._resume()
        while True:
            run = runner.settle(run) if self._asking else run
            if run.status in FINISHED:
                runner.print_output(run)
                return self._is_stalled()
            if run.status == "paused":
                for pause in run.pauses:
                    show_pause(self._screen, pause)
                return False
            run = self._after_a_stop(run)

    def _resume(self) -> Run:
        """If another process has the thread, this waits for it. That process may cancel the turn."""
        try:
            return self._runner.resume()
        except ThreadError:
            run = self.run
            if run is None or run.status != "cancelled":
                raise
            return run

    def _is_stalled(self) -> bool:
        run = self.run
        return run is not None and run.status == "stalled"

    def _after_a_stop(self, run: Run) -> Run:
        if not self._asking:
            raise ChatLeft
        self._screen.line(("The turn failed." if run.error else "The turn was interrupted.", "bold yellow"))
        if self._prompter.choose("resume", "cancel the turn") == "resume":
            return self._resume()
        return self._runner.runtime.cancel(run.thread)
