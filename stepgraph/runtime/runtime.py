"""`Runtime`: a checked graph and a store. Each method checks its options, and hands a call to a driver."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from stepgraph.archive.archive import Archive, async_form
from stepgraph.archive.memory import Embed, check_name
from stepgraph.archive.results import Run, S
from stepgraph.durations import to_seconds
from stepgraph.errors import GraphChangedError, GraphError, ThreadError, UnknownThreadError, no_attribute
from stepgraph.graphs.callbacks import check_takes_only, is_async
from stepgraph.graphs.graph import StateGraph
from stepgraph.graphs.topology import Topology
from stepgraph.journal.outcomes import Pause
from stepgraph.journal.version import GraphVersion, Migration
from stepgraph.runtime.calls import cancellation, forks, posting, resuming, starting, updates
from stepgraph.runtime.calls.call import (
    Call,
    check_if_busy,
    check_steps,
    checked_metadata,
    optional_name,
    thread_name,
)
from stepgraph.runtime.calls.ephemeral import EphemeralThreads
from stepgraph.runtime.calls.undo import add_undo_node
from stepgraph.runtime.config import RuntimeConfig, breakpoint_paths
from stepgraph.runtime.drivers import AsyncDriver, Driver
from stepgraph.runtime.events import Event
from stepgraph.runtime.instructions import Steps
from stepgraph.runtime.observer import Observer
from stepgraph.runtime.options import AcceptOptions, Answers, InputOptions, ResumeOptions, RunOptions, check_names
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.answers import Author
from stepgraph.stores import StoreLike
from stepgraph.stores.base import Durability, Store
from stepgraph.stores.encryption.keys import KeysLike

_FROM_LANGGRAPH = {
    "invoke": "run(input, thread=...)",
    "ainvoke": "arun(input, thread=...)",
    "get_state": "get(thread)",
    "get_state_history": "history(thread)",
    "update_state": "update(thread, changes)",
}


def _as_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Runtime(Archive[S]):
    """Checks a graph and runs a frozen copy of it. One Runtime serves any number of threads and callers at once.

    It can also do all that an `Archive` can.

    Args:
        graph: The graph.
        store: A SQLite path, a postgresql:// URL or a `Store`. None is memory, where a completed run that was given no
            thread leaves nothing behind.
        max_steps: The most steps of one turn, or of one visit to a child graph.
        max_concurrency: The most tasks that one run has going at once.
        pause_before: Nodes before which a run pauses at a breakpoint. One in a child graph is written "outer/inner".
        pause_after: Nodes after which it does.
        migrations: How threads that were stored with earlier versions of the graph are carried over.
        durability: "process" drops the fsync. A killed process then still loses nothing, but a power cut may.
        key: The encryption key, or a list of keys of which the first seals and each opens. By default it is taken from
            the environment variable STEPGRAPH_KEY.
        observer: Watches calls and tasks, as tracing does.
        on_pause: A plain or async function that is called with each new `Pause`, at least once, after it is stored.
            Its failure never harms the run.
        embed: A plain or async function from a list of texts to their vectors, for `memory.search`.

    Raises:
        GraphError: With every problem of the graph, or if an option is wrong.
        StoreError: If the store cannot be opened, or a key is wrong or missing.
    """

    def __init__(
        self,
        graph: StateGraph[S],
        store: StoreLike = None,
        max_steps: int = 10_000,
        *,
        max_concurrency: int | None = None,
        pause_before: Iterable[str] = (),
        pause_after: Iterable[str] = (),
        migrations: Sequence[Migration] = (),
        durability: Durability = "disk",
        key: KeysLike | None = None,
        observer: Observer | None = None,
        on_pause: Callable[[Pause], object] | None = None,
        embed: Embed | None = None,
    ) -> None:
        for option, limit in (("max_steps", max_steps), ("max_concurrency", max_concurrency)):
            if limit is not None and (not isinstance(limit, int) or limit < 1):
                raise GraphError(f"{option} must be 1 or more; got {limit!r}.")
        if on_pause is not None and not is_async(on_pause):
            check_takes_only(on_pause, "on_pause", "pause")
        version = GraphVersion(graph, migrations)
        add_undo_node(version.graph)
        pause_before, pause_after = _as_list(pause_before), _as_list(pause_after)
        before, after = breakpoint_paths(version.graph, pause_before), breakpoint_paths(version.graph, pause_after)
        super().__init__(store, create=True, durability=durability, embed=embed, key=key, version=version)
        self._options: dict[str, Any] = {
            "max_steps": max_steps,
            "max_concurrency": max_concurrency,
            "migrations": version.migrations,
            "pause_before": pause_before,
            "pause_after": pause_after,
            "durability": durability,
            "key": None if key is None else self.store.encryption_keys,
            "observer": observer,
            "on_pause": on_pause,
            "embed": embed,
        }
        self._config = RuntimeConfig(
            version, self.reader, self.memory, max_steps, max_concurrency, before, after, on_pause
        )
        self._active: set[Session] = set()
        is_own_memory = not (isinstance(store, Store) or self.store.encoded)
        self._ephemeral = EphemeralThreads(self.store) if is_own_memory else None

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise no_attribute(self, name, _FROM_LANGGRAPH)

    def replace(self, **options: Any) -> "Runtime[S]":
        """Make a Runtime with the same graph, store and options, but for those given.

        Args:
            **options: Any of the constructor's arguments.
        """
        return Runtime(**{"graph": self.graph, "store": self.store, **self._options, **options})

    @property
    def graph(self) -> StateGraph[S]:
        """A copy of the graph that it runs."""
        return self._config.version.graph.builder.copy()  # type: ignore[return-value]

    @property
    def topology(self) -> Topology:
        """The shape of the graph that it runs."""
        return self._config.version.topology

    # Giving input

    def run(self, input: object = None, **options: Unpack[RunOptions]) -> Run[S]:
        """Start a thread, or add a turn to a completed or cancelled one, and run until it completes or pauses.

        Args:
            input: A dict of changes, a state object, or a value for the graph's `input` field.
            **options: See `RunOptions`.

        Raises:
            StateError: If the input does not fit the state. Nothing is stored.
            ThreadError: If the thread's latest turn has not ended.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = Driver()
        return driver.result(self._run(driver, input, options))

    async def arun(self, input: object = None, **options: Unpack[RunOptions]) -> Run[S]:
        """`run` for async code, with the same arguments and errors."""
        driver = AsyncDriver()
        return await driver.aresult(self._run(driver, input, options))

    def stream(self, input: object = None, **options: Unpack[RunOptions]) -> Generator[Event, None, object]:
        """`run` as events, with the same arguments and errors.

        The run keeps pace with the reader, and closing the stream leaves the thread `stalled`.
        """
        driver = Driver()
        return driver.events(self._run(driver, input, options, streaming=True))

    def astream(self, input: object = None, **options: Unpack[RunOptions]) -> AsyncGenerator[Event, None]:
        """`stream` for `async for`, with the same arguments and errors."""
        driver = AsyncDriver()
        return driver.aevents(self._run(driver, input, options, streaming=True))

    def accept(self, input: object = None, **options: Unpack[AcceptOptions]) -> Run[S]:
        """Store input as `run` would, and run no node. The thread is `stalled` until someone resumes it.

        Args:
            input: As for `run`.
            **options: See `AcceptOptions`.

        Raises:
            StateError: If the input does not fit the state. Nothing is stored.
            ThreadError: If the thread's latest turn has not ended, unless `if_busy` says what to do then.
        """
        driver = Driver()
        return driver.result(self._accept(driver, input, options))

    async def aaccept(self, input: object = None, **options: Unpack[AcceptOptions]) -> Run[S]:
        """`accept` for async code, with the same arguments and errors."""
        driver = AsyncDriver()
        return await driver.aresult(self._accept(driver, input, options))

    def signal(self, thread: str, name: str, value: object = None, *, request_id: str | None = None) -> Run[S]:
        """Store a signal for a `WaitFor`, whatever the thread is doing, and run no node.

        A signal that comes early waits. Each is used once, in order of arrival, when the thread is next run.

        Args:
            thread: The thread's name.
            name: The signal's name.
            value: Its value.
            request_id: Makes the call safe to repeat. A second signal with this name and id is ignored.

        Raises:
            UnknownThreadError: If there is no such thread.
            PauseError: If the thread waits for this signal, and the value does not fit its field.
        """
        session = self._call(Driver(), thread).session
        return posting.post_signal(session, check_name(name, "signal"), value, optional_name(request_id, "request_id"))

    # Going on

    def resume(self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]) -> Run[S]:
        """Go on after a pause, a failure or a crash.

        Args:
            thread: The thread's name.
            answers: A value for each pause id to answer. Other pauses stay open, unless their signal or time has come.
            **options: See `ResumeOptions`.

        Raises:
            PauseError: Unless every answer is good. Nothing is stored.
            GraphChangedError: If the thread cannot go on with this graph.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = Driver()
        return driver.result(self._resume(driver, thread, answers, options))

    async def aresume(self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]) -> Run[S]:
        """`resume` for async code, with the same arguments and errors."""
        driver = AsyncDriver()
        return await driver.aresult(self._resume(driver, thread, answers, options))

    def stream_resume(
        self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]
    ) -> Generator[Event, None, object]:
        """`resume` as events, with the same arguments and errors."""
        driver = Driver()
        return driver.events(self._resume(driver, thread, answers, options, streaming=True))

    def astream_resume(
        self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]
    ) -> AsyncGenerator[Event, None]:
        """`stream_resume` for `async for`, with the same arguments and errors."""
        driver = AsyncDriver()
        return driver.aevents(self._resume(driver, thread, answers, options, streaming=True))

    def answer(self, thread: str, answers: Answers, **options: Unpack[ResumeOptions]) -> Run[S]:
        """Store answers as `resume` would, and run no node. The thread is `stalled` until someone resumes it.

        On a thread whose process died, it also opens the pauses for the calls that are in doubt.

        Args:
            thread: The thread's name.
            answers: As for `resume`.
            **options: See `ResumeOptions`.

        Raises:
            PauseError: Unless every answer is good. Nothing is stored.
        """
        driver = Driver()
        return driver.result(self._resume(driver, thread, answers, options, only_store=True))

    def run_due(self, thread: str, *, deps: object = None) -> Run[S]:
        """Do what the thread has to do by itself. This is what a worker calls.

        It goes on after a crash, takes signals and deadlines that have come, and starts queued input. Unlike `resume`,
        it leaves a failed thread, a breakpoint and a new fork alone.

        Args:
            thread: The thread's name.
            deps: What nodes and tools find as `ctx.deps`.

        Raises:
            ThreadBusyError: If another caller has the thread.
            NodeError: If a node raises.
        """
        driver = Driver()
        return driver.result(resuming.run_due(self._call(driver, thread, deps=deps)))

    async def arun_due(self, thread: str, *, deps: object = None) -> Run[S]:
        """`run_due` for async code, with the same arguments and errors."""
        driver = AsyncDriver()
        return await driver.aresult(resuming.run_due(self._call(driver, thread, deps=deps)))

    def astream_due(self, thread: str, *, deps: object = None) -> AsyncGenerator[Event, None]:
        """`run_due` as events for `async for`, with the same arguments and errors."""
        driver = AsyncDriver()
        return driver.aevents(resuming.run_due(self._call(driver, thread, deps=deps, streaming=True)))

    # Ending

    def cancel(self, thread: str, *, drop_queued: bool = False) -> Run[S]:
        """End the thread's unfinished turn, even while another process runs it. Open pauses lapse.

        What has finished is kept, and so is the text of a reply that was being streamed.

        Args:
            thread: The thread's name.
            drop_queued: Also drop the input that waits in its inbox. Otherwise that becomes the next turn.

        Raises:
            UnknownThreadError: If there is no such thread.
        """
        driver = Driver()
        return driver.result(cancellation.cancel(self._call(driver, thread), drop_queued=drop_queued))

    def undo(self, thread: str, **options: Unpack[ResumeOptions]) -> Run[S]:
        """Undo the finished work of the thread's latest turn, newest first. The thread ends `cancelled`.

        If a task is in doubt, the run pauses for it first, and the undo goes on when that is answered.

        Args:
            thread: The thread's name.
            **options: See `ResumeOptions`.

        Raises:
            NodeError: If an undo raises. The thread is then `failed`, and resuming it goes on with that undo.
        """
        driver = Driver()
        return driver.result(self._undo(driver, thread, options))

    async def aundo(self, thread: str, **options: Unpack[ResumeOptions]) -> Run[S]:
        """`undo` for async code, with the same arguments and errors."""
        driver = AsyncDriver()
        return await driver.aresult(self._undo(driver, thread, options))

    def request_undo(self, thread: str, **options: Unpack[ResumeOptions]) -> Run[S]:
        """Store the wish to `undo`, and run nothing. The thread is `stalled` until someone resumes it.

        Args:
            thread: The thread's name.
            **options: See `ResumeOptions`.
        """
        driver = Driver()
        return driver.result(self._undo(driver, thread, options, only_store=True))

    def stop(self, thread: str | None = None) -> None:
        """Ask this Runtime's runs to stop after their current step. They return as `stalled`.

        It does not wait, and is safe in a signal handler.

        Args:
            thread: Stop only the run of this thread.
        """
        for session in list(self._active):
            if thread in (None, session.thread):
                session.stopping = True

    # Changing a thread

    def update(self, thread: str, changes: Mapping[str, object]) -> Run[S]:
        """Write a checkpoint yourself. The status, the open pauses and the nodes that are due stay as they are.

        Args:
            thread: The thread's name.
            changes: An update, which is validated and reduced like a node's.

        Raises:
            StateError: If it does not fit. Nothing is stored.
        """
        driver = Driver()
        return driver.result(updates.update(self._call(driver, thread), changes))

    def revoke(self, thread: str, key: str, *, if_busy: Literal["reject", "wait"] = "reject") -> Run[S]:
        """Take back one of `Run.grants`, such as an "always allow".

        Args:
            thread: The thread's name.
            key: The grant's key.
            if_busy: While another caller runs the thread, "reject" raises ThreadBusyError and "wait" waits.

        Raises:
            ThreadError: If the thread has no such grant.
        """
        check_if_busy(if_busy, ("reject", "wait"))
        driver = Driver()
        return driver.result(updates.revoke(self._call(driver, thread), key, wait=if_busy == "wait"))

    def fork(
        self, thread: str, at: int | None = None, update: Mapping[str, object] | None = None, *, to: str | None = None
    ) -> Run[S]:
        """Copy a thread up to a checkpoint into a new one, ready for `resume`.

        The fork has its own pause ids and idempotency keys. It asks again for an approval that has not been used, and
        asks before it repeats an unrepeatable call or node that its source has run.

        Args:
            thread: The source's name.
            at: The id of a checkpoint of the outermost graph. By default it is the last.
            update: Changes to write to the fork, as `update` would.
            to: The fork's name. By default it is random.

        Raises:
            ThreadError: If there is no such checkpoint, or the name is taken.
        """
        driver = Driver()
        return driver.result(forks.fork(self._call(driver, thread_name(to)), check_name(thread, "thread"), at, update))

    def stranded(self) -> dict[str, str]:
        """Find the store's unfinished threads that this graph could not resume. Nothing is written.

        Returns:
            The reason for each, by the thread's name.
        """
        reasons = {}
        for info in self.threads(["running", "paused", "failed", "stalled"]):
            if info.head.graph == self._config.version.digest:
                continue
            try:
                self.reader.try_migration(info.thread)
            except GraphChangedError as error:
                reasons[info.thread] = str(error)
            except UnknownThreadError:
                continue
        return reasons

    asignal = async_form(signal)
    aanswer = async_form(answer)
    acancel = async_form(cancel)
    arequest_undo = async_form(request_undo)
    aupdate = async_form(update)
    arevoke = async_form(revoke)
    afork = async_form(fork)
    astranded = async_form(stranded)

    def _call(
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
        session = Session(self._config, driver, check_name(thread, "thread"), deps, streaming=streaming)
        return Call(session, driver, self._active, self._options["observer"], steps, only_store)

    def _input(
        self, driver: Driver, value: object, options: InputOptions, **settings: bool
    ) -> tuple[Call, starting.NewInput]:
        thread, request_id = options.get("thread"), optional_name(options.get("request_id"), "request_id")
        ephemeral = self._ephemeral if thread is None and request_id is None else None
        name = ephemeral.new_name() if ephemeral else thread_name(thread, request_id)
        if self._ephemeral and not ephemeral:
            self._ephemeral.put_back(name)
        call = self._call(driver, name, deps=options.get("deps"), steps=options.get("steps"), **settings)
        call.ephemeral = ephemeral
        call.session.queue = optional_name(options.get("queue"), "queue")
        metadata, by = checked_metadata(options.get("metadata")), optional_name(options.get("by"), "by")
        return call, starting.NewInput(value, metadata, request_id, by)

    def _run(self, driver: Driver, value: object, options: RunOptions, *, streaming: bool = False) -> Steps[Run[S]]:
        check_names(options, RunOptions)
        if_busy = options.get("if_busy", "reject")
        check_if_busy(if_busy, ("reject", "wait", "cancel"))
        return starting.run(*self._input(driver, value, options, streaming=streaming), if_busy)

    def _accept(self, driver: Driver, value: object, options: AcceptOptions) -> Steps[Run[S]]:
        check_names(options, AcceptOptions)
        if_busy, delay = options.get("if_busy", "reject"), to_seconds(options.get("delay", 0), "delay", ThreadError)
        check_if_busy(if_busy, ("reject", "wait", "cancel", "steer", "queue"))
        if delay and if_busy != "queue":
            raise ThreadError(f"A delay needs if_busy='queue'; got {if_busy!r}.")
        call, given = self._input(driver, value, options, only_store=True)
        if if_busy in ("steer", "queue"):
            return starting.accept_in_line(call, given, steers=if_busy == "steer", delay=delay)
        return starting.run(call, given, if_busy)

    def _going_on(self, driver: Driver, thread: str, options: ResumeOptions, **settings: bool) -> tuple[Call, bool]:
        """The call, and whether it waits for a busy thread."""
        check_names(options, ResumeOptions)
        if_busy: str = options.get("if_busy", "reject")
        if if_busy == "cancel":
            raise ThreadError("resume takes if_busy='reject' or 'wait': a cancelled turn leaves nothing to resume.")
        check_if_busy(if_busy, ("reject", "wait"))
        call = self._call(driver, thread, deps=options.get("deps"), steps=options.get("steps"), **settings)
        call.session.queue = optional_name(options.get("queue"), "queue")
        return call, if_busy == "wait"

    def _resume(
        self, driver: Driver, thread: str, answers: Answers, options: ResumeOptions, **settings: bool
    ) -> Steps[Run[S]]:
        call, waits = self._going_on(driver, thread, options, **settings)
        roles = tuple(sorted(map(partial(check_name, what="role"), _as_list(options.get("roles", ())))))
        return resuming.resume(call, answers, Author(optional_name(options.get("by") or None, "by"), roles), wait=waits)

    def _undo(self, driver: Driver, thread: str, options: ResumeOptions, **settings: bool) -> Steps[Run[S]]:
        call, waits = self._going_on(driver, thread, options, **settings)
        return resuming.undo(call, wait=waits)
