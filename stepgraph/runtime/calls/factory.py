"""From the arguments of a Runtime's method to the steps that a driver runs. Every option is checked here."""

from collections.abc import Iterable

from stepgraph.archive.memory import check_name
from stepgraph.archive.results import Run
from stepgraph.durations import to_seconds
from stepgraph.errors import ThreadError
from stepgraph.keywords import check_keywords
from stepgraph.runtime.calls import resuming, starting
from stepgraph.runtime.calls.call import (
    Call,
    check_if_busy,
    check_steps,
    checked_metadata,
    optional_name,
    thread_name,
)
from stepgraph.runtime.calls.ephemeral import EphemeralThreads
from stepgraph.runtime.config import RuntimeConfig
from stepgraph.runtime.drivers import Driver
from stepgraph.runtime.instructions import Steps
from stepgraph.runtime.observer import Observer
from stepgraph.runtime.options import AcceptOptions, Answers, InputOptions, ResumeOptions, RunOptions, as_list
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.answers import Author

_RUN_KEYWORDS = frozenset({"input", *RunOptions.__annotations__})
_ACCEPT_KEYWORDS = frozenset({"input", *AcceptOptions.__annotations__})
_UNDO_KEYWORDS = frozenset({"thread", *ResumeOptions.__annotations__})
_RESUME_KEYWORDS = _UNDO_KEYWORDS | {"answers"}


class CallFactory:
    """Makes the calls of one Runtime.

    Attributes:
        config: What the calls share.
        active: The sessions that are running nodes.
    """

    def __init__(self, config: RuntimeConfig, observer: Observer | None, ephemeral: EphemeralThreads | None) -> None:
        self.config = config
        self.active: set[Session] = set()
        self._observer = observer
        self._ephemeral = ephemeral

    def call(
        self,
        driver: Driver,
        thread: str,
        *,
        deps: object = None,
        steps: int | None = None,
        streaming: bool = False,
        only_store: bool = False,
    ) -> Call:
        check_steps(steps)
        session = Session(self.config, driver, check_name(thread, "thread"), deps, streaming=streaming)
        return Call(session, driver, self.active, self._observer, steps, only_store)

    def run(self, driver: Driver, value: object, options: RunOptions, *, streaming: bool = False) -> Steps[Run]:
        check_keywords("stream" if streaming else "run", options, _RUN_KEYWORDS)
        if_busy = options.get("if_busy", "reject")
        check_if_busy(if_busy, ("reject", "wait", "cancel"))
        return starting.run(*self._with_input(driver, value, options, streaming=streaming), if_busy)

    def accept(self, driver: Driver, value: object, options: AcceptOptions) -> Steps[Run]:
        check_keywords("accept", options, _ACCEPT_KEYWORDS)
        if_busy, delay = options.get("if_busy", "reject"), to_seconds(options.get("delay", 0), "delay", ThreadError)
        check_if_busy(if_busy, ("reject", "wait", "cancel", "steer", "queue"))
        if delay and if_busy != "queue":
            raise ThreadError(f"A delay needs if_busy='queue'; got {if_busy!r}.")
        call, given = self._with_input(driver, value, options, only_store=True)
        if if_busy in ("steer", "queue"):
            return starting.accept_in_line(call, given, steers=if_busy == "steer", delay=delay)
        return starting.run(call, given, if_busy)

    def resume(
        self, driver: Driver, thread: str, answers: Answers, options: ResumeOptions, **settings: bool
    ) -> Steps[Run]:
        check_keywords("answer" if settings.get("only_store") else "resume", options, _RESUME_KEYWORDS)
        call, waits = self._going_on(driver, thread, options, **settings)
        author = _author(options.get("by"), options.get("roles", ()))
        return resuming.resume(call, answers, author, wait=waits)

    def undo(self, driver: Driver, thread: str, options: ResumeOptions, *, only_store: bool = False) -> Steps[Run]:
        check_keywords("request_undo" if only_store else "undo", options, _UNDO_KEYWORDS)
        call, waits = self._going_on(driver, thread, options, only_store=only_store)
        return resuming.undo(call, wait=waits)

    def _with_input(
        self, driver: Driver, value: object, options: InputOptions, **settings: bool
    ) -> tuple[Call, starting.NewInput]:
        thread, request_id = options.get("thread"), optional_name(options.get("request_id"), "request_id")
        ephemeral = self._ephemeral if thread is None and request_id is None else None
        name = ephemeral.new_name() if ephemeral else thread_name(thread, request_id)
        if self._ephemeral and not ephemeral:
            self._ephemeral.put_back(name)
        call = self.call(driver, name, deps=options.get("deps"), steps=options.get("steps"), **settings)
        call.ephemeral = ephemeral
        call.session.queue = optional_name(options.get("queue"), "queue")
        metadata, by = checked_metadata(options.get("metadata")), optional_name(options.get("by"), "by")
        return call, starting.NewInput(value, metadata, request_id, by)

    def _going_on(self, driver: Driver, thread: str, options: ResumeOptions, **settings: bool) -> tuple[Call, bool]:
        """The call, and whether it waits for a busy thread."""
        if_busy: str = options.get("if_busy", "reject")
        if if_busy == "cancel":
            raise ThreadError("resume takes if_busy='reject' or 'wait': a cancelled turn leaves nothing to resume.")
        check_if_busy(if_busy, ("reject", "wait"))
        call = self.call(driver, thread, deps=options.get("deps"), steps=options.get("steps"), **settings)
        call.session.queue = optional_name(options.get("queue"), "queue")
        return call, if_busy == "wait"


def _author(by: str | None, roles: Iterable[str]) -> Author:
    names = sorted(check_name(role, "role") for role in as_list(roles))
    return Author(optional_name(by or None, "by"), tuple(names))
