"""Asking a person about a pause. Nothing is a default: Enter alone asks again, and Ctrl-C leaves the pause open."""

import sys
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import replace

from stepgraph.archive.results import Run
from stepgraph.cli.exits import CommandError
from stepgraph.cli.parsing import parse_json
from stepgraph.cli.terminal.formatting import name_text, show_pause, show_value
from stepgraph.cli.terminal.screen import Part, Screen, shortened
from stepgraph.graphs.answers import Approve, Edit, GiveUp, RunAgain
from stepgraph.graphs.readings import Readings, to_approve, to_question, to_reject, to_result
from stepgraph.journal.outcomes import Pause
from stepgraph.models.messages import ToolCall
from stepgraph.views.json_text import json_text

KEYS = {"respond": "s", "run again": "u", "always": "w"}
"""Keys other than a choice's first letter. "r" means reject, so pressing it from habit must never run a call again."""
ALIASES = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject"}


class Later(Exception):
    """The person gives no answer for now."""


def _menu(by_key: dict[str, str]) -> list[Part]:
    """The choices on one line, each with its key in brackets, as in "re[s]pond"."""
    parts: list[Part] = []
    for key, choice in by_key.items():
        before, _, after = choice.partition(key)
        parts += ["  ", before, (f"[{key}]", "bold"), after]
    return parts[1:]


def _choices(quorum: int, is_edited: bool) -> list[str]:
    """What can be said about a call. One person can neither respond nor always allow where it takes several."""
    choices = ["approve", "reject", "edit"]
    if quorum == 1:
        choices.append("respond")
    if quorum == 1 and not is_edited:
        choices.append("always")
    return choices


class Prompter:
    """Reads lines, choices and answers from standard input."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        if sys.stdin.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401 - importing it gives `input` line editing and a history

    def read(self, prompt: str) -> str:
        """One line. Raises Later at Ctrl-C or the end of input."""
        self._screen.fresh_line()
        try:
            with nullcontext() if sys.stdout.isatty() else redirect_stdout(self._screen.console.file):
                line = input(prompt)
        except (EOFError, KeyboardInterrupt):
            self._screen.write("\n")
            raise Later from None
        if not sys.stdin.isatty():
            self._screen.write(line, "\n")
        return line

    def choose(self, *choices: str) -> str:
        """One of `choices`, by its letter or in full. Raises Later for "later"."""
        by_key = {KEYS.get(choice, choice[0]): choice for choice in (*choices, "later")}
        accepted = by_key | {choice: choice for choice in by_key.values()}
        accepted |= {alias: choice for alias, choice in ALIASES.items() if choice in choices}
        while True:
            self._screen.line(*_menu(by_key))
            chosen = accepted.get(self.read("> ").strip().lower())
            if chosen == "later":
                raise Later
            if chosen:
                return chosen

    def answer(self, pause: Pause) -> Readings:
        """The answer to any pause but a breakpoint."""
        self._present(pause)
        if pause.kind == "in_doubt":
            return self._resolve_doubt()
        if pause.kind == "question":
            return self._typed()
        if isinstance(pause.value, ToolCall):
            return self._judge(pause.value, pause.details.get("quorum", 1))
        chosen = self.choose("approve", "reject", "type an answer")
        if chosen == "approve":
            return to_approve()
        if chosen == "reject":
            return self._rejection()
        return self._typed()

    def steps(self, pause: Pause, run: Run) -> int | None:
        """How many steps to take from a breakpoint, or None for all."""
        self._present(pause)
        while (chosen := self.choose("continue", "step", "view the state")) == "view the state":
            show_value(self._screen, run.state)
        return 1 if chosen == "step" else None

    def _present(self, pause: Pause) -> None:
        if sys.platform != "win32" and sys.stdin.isatty():
            import termios

            # What was typed or pasted before the question appeared is no answer to it.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        self._screen.line()
        show_pause(self._screen, pause)

    def _resolve_doubt(self) -> Readings:
        chosen = self.choose("run again", "respond", "give up")
        if chosen == "run again":
            return [RunAgain()]
        if chosen == "give up":
            return [GiveUp()]
        return self._result()

    def _typed(self) -> Readings:
        while not (text := self.read("answer> ")).strip():
            self._screen.line(('Type the answer, "" for empty text, or Ctrl-C to answer later.', "dim"))
        return to_question(text)

    def _result(self) -> Readings:
        return to_result(self.read("The result: "))

    def _rejection(self) -> Readings:
        return to_reject(self.read("The reason (optional): ").strip())

    def _judge(self, call: ToolCall, quorum: int) -> Readings:
        shown, is_edited = call, False
        while (chosen := self.choose(*_choices(quorum, is_edited))) == "edit":
            self._screen.line(("Type a new value, or press Enter to keep one.", "dim"))
            shown = replace(shown, arguments={key: self._edited(key, value) for key, value in shown.arguments.items()})
            is_edited = json_text(shown.arguments) != json_text(call.arguments)
            self._screen.line(("The call is now:", "bold yellow"))
            show_value(self._screen, shown)
        if chosen == "always":
            return [Approve(remember=True)]
        if chosen == "approve":
            return [Edit(dict(shown.arguments)) if is_edited else Approve()]
        return self._rejection() if chosen == "reject" else self._result()

    def _edited(self, name: str, value: object) -> object:
        """Text stays text, with or without quotes. Any other value is typed as JSON."""
        while text := self.read(f"  {name_text(name)} [{shortened(json_text(value), 40)}]: "):
            try:
                return text if isinstance(value, str) and not text.startswith('"') else parse_json(text, "That")
            except CommandError:
                self._screen.line(('  That is not JSON, such as 50, true, [1, 2] or "text".', "red"))
        return value
