"""`Runtime`: a checked graph and a store. Its methods choose a call and a driver, and do nothing else."""

from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from stepgraph.archive.archive import Archive
from stepgraph.archive.memory import check_name
from stepgraph.archive.reader import async_form
from stepgraph.archive.results import Run, S
from stepgraph.errors import GraphChangedError, GraphError, UnknownThreadError, did_you_mean, no_attribute
from stepgraph.graphs.graph import StateGraph
from stepgraph.graphs.topology import Topology
from stepgraph.runtime import calls, forks
from stepgraph.runtime.drivers import AsyncDriver, Driver, Steps
from stepgraph.runtime.events import Event
from stepgraph.runtime.journal import Journal
from stepgraph.runtime.observer import Observer
from stepgraph.runtime.plan import Plan
from stepgraph.runtime.session import IfBusy, Session, Setup
from stepgraph.runtime.version import Migration, Version
from stepgraph.state.schema import Values
from stepgraph.stores import StoreLike, open_store
from stepgraph.stores.base import Durability, Store

Answers = Mapping[str, Any] | None

_FROM_LANGGRAPH = {
    "invoke": "run(input, thread=...)",
    "ainvoke": "arun(input, thread=...)",
    "get_state": "get(thread)",
    "get_state_history": "history(thread)",
    "update_state": "update(thread, changes)",
}


class RunOptions(TypedDict, total=False):
    """`steps` pauses the run at a breakpoint after that many steps."""

    thread: str | None
    deps: Any
    metadata: Mapping[str, Any] | None
    request_id: str | None
    if_busy: IfBusy
    steps: int | None


class ResumeOptions(TypedDict, total=False):
    """`by` says who gave the answers."""

    deps: Any
    by: str | None
    if_busy: IfBusy
    steps: int | None


def _check_options(rest: Mapping[str, Any], known: type) -> None:
    for name in rest.keys() - {"deps", "only_store"}:
        raise TypeError(f"There is no option {name!r}.{did_you_mean(name, known.__annotations__)}")


def _breakpoints(plan: Plan, names: list[str]) -> frozenset[tuple[str, ...]]:
    """A node in a child graph is written "outer/inner"."""

    def paths(plan: Plan, where: tuple[str, ...]) -> Iterable[tuple[str, ...]]:
        for name in plan.table.nodes:
            yield (*where, name)
            for key, child in plan.stations[name].graphs.items():
                yield from paths(child, (*where, key or name))

    known = {"/".join(path): path for path in paths(plan, ())} if names else {}
    if wrong := [name for name in names if name not in known]:
        raise GraphError(*(f"The breakpoint {name!r} names no node.{did_you_mean(name, known)}" for name in wrong))
    return frozenset(known[name] for name in names)


class Runtime(Archive[S]):
    """Checks `graph` and runs a frozen copy of it. One Runtime serves any number of threads and callers at once.

    `store` is a SQLite path, a postgresql:// URL or a Store. None is memory, where a completed run that was given no
    thread leaves nothing behind. `durability="process"` drops the fsync: a killed process still loses nothing, but a
    power cut may. `max_concurrency` caps the tasks that one run has going at once.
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
        observer: Observer | None = None,
    ) -> None:
        if max_steps < 1 or (max_concurrency is not None and max_concurrency < 1):
            raise GraphError("max_steps and max_concurrency are 1 or more.")
        version = self._version = Version(graph, migrations)
        pause_before, pause_after = (
            [names] if isinstance(names, str) else list(names) for names in (pause_before, pause_after)
        )
        self._options: dict[str, Any] = {
            "max_steps": max_steps,
            "max_concurrency": max_concurrency,
            "migrations": version.migrations,
            "pause_before": pause_before,
            "pause_after": pause_after,
            "durability": durability,
            "observer": observer,
        }
        before, after = _breakpoints(version.plan, pause_before), _breakpoints(version.plan, pause_after)
        self._adopt(open_store(store, durability=durability), version.codec, owned=not isinstance(store, Store))
        self._setup = Setup(version, self.store, self._codec, max_steps, max_concurrency, before, after, observer)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise no_attribute(self, name, _FROM_LANGGRAPH)

    def replace(self, **options: Any) -> "Runtime[S]":
        """A Runtime with the same graph, store and options, but for those given."""
        return Runtime(self.graph, **{"store": self.store, **self._options, **options})

    @property
    def graph(self) -> StateGraph[S]:
        """A copy of the graph that it runs."""
        return self._version.plan.table.copy()  # type: ignore[return-value]

    @property
    def topology(self) -> Topology:
        """The shape of the graph that it runs."""
        return self._version.topology

    def run(self, input: Any = None, **options: Unpack[RunOptions]) -> Run[S]:
        """Start a thread, or add a turn to a completed or cancelled one, and run until it completes or pauses.

        A `request_id` that the thread has seen returns that turn and adds nothing. `if_busy` says what to do while
        another caller runs the thread: "reject" raises ThreadBusyError, "wait" waits, and "cancel" cancels that run.
        If a node fails, its error is raised and the thread can be resumed.
        """
        return (driver := Driver()).result(self._start(driver, False, input, **options))

    async def arun(self, input: Any = None, **options: Unpack[RunOptions]) -> Run[S]:
        """`run` for async code."""
        return await (driver := AsyncDriver()).aresult(self._start(driver, False, input, **options))

    def stream(self, input: Any = None, **options: Unpack[RunOptions]) -> Generator[Event, None, object]:
        """`run` as events. The run keeps pace with the reader, and closing the stream leaves the thread `stalled`."""
        return (driver := Driver()).events(self._start(driver, True, input, **options))

    def astream(self, input: Any = None, **options: Unpack[RunOptions]) -> AsyncGenerator[Event, None]:
        """`stream` for `async for`."""
        return (driver := AsyncDriver()).aevents(self._start(driver, True, input, **options))

    def resume(self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]) -> Run[S]:
        """Go on after a pause, a failure or a crash. `answers` maps pause ids to values; other pauses stay open.

        Raises PauseError, and changes nothing, unless every answer is good.
        """
        return (driver := Driver()).result(self._resume(driver, False, thread, answers, **options))

    async def aresume(self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]) -> Run[S]:
        """`resume` for async code."""
        return await (driver := AsyncDriver()).aresult(self._resume(driver, False, thread, answers, **options))

    def stream_resume(
        self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]
    ) -> Generator[Event, None, object]:
        """`resume` as events."""
        return (driver := Driver()).events(self._resume(driver, True, thread, answers, **options))

    def astream_resume(
        self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]
    ) -> AsyncGenerator[Event, None]:
        """`stream_resume` for `async for`."""
        return (driver := AsyncDriver()).aevents(self._resume(driver, True, thread, answers, **options))

    def accept(self, input: Any = None, **options: Unpack[RunOptions]) -> Run[S]:
        """Store a turn as `run` would, and run no node. The thread is `stalled` until someone resumes it."""
        return (driver := Driver()).result(self._start(driver, False, input, only_store=True, **options))

    def answer(self, thread: str, answers: Answers, **options: Unpack[ResumeOptions]) -> Run[S]:
        """Store answers as `resume` would, and run no node. The thread is `stalled` until someone resumes it."""
        return (driver := Driver()).result(self._resume(driver, False, thread, answers, only_store=True, **options))

    def cancel(self, thread: str) -> Run[S]:
        """End the thread's unfinished turn, even while another process runs it. Open pauses lapse."""
        return (driver := Driver()).result(calls.cancel(self._session(driver, thread), self))

    def stop(self, thread: str | None = None) -> None:
        """Ask this Runtime's runs, or one, to stop after their current step. They return as `stalled`.

        It does not wait, and is safe in a signal handler.
        """
        for session in list(self._setup.sessions):
            if thread in (None, session.thread):
                session.stopping = True

    def update(self, thread: str, changes: Mapping[str, Any]) -> Run[S]:
        """Write a checkpoint yourself. It is validated and reduced like a node's update; open pauses stay open."""
        return (driver := Driver()).result(calls.update(self._session(driver, thread), self, changes))

    def fork(
        self, thread: str, at: int | None = None, update: Mapping[str, Any] | None = None, *, to: str | None = None
    ) -> Run[S]:
        """Copy a thread up to the checkpoint `at`, or its last, into a new one named `to`, ready for `resume`.

        The fork has its own pause ids and idempotency keys, and a call that was approved but has not run asks again.
        """
        session = self._session(driver := Driver(), calls.thread_name(to))
        return driver.result(forks.fork(session, self, check_name(thread, "thread"), at, update))

    def stranded(self) -> dict[str, str]:
        """The store's unfinished threads that this graph could not resume, each with the reason. Nothing is written."""
        reasons = {}
        for info in self.threads(["running", "paused", "failed", "stalled"]):
            if info._head.graph != self._version.digest:
                session = self._session(Driver(), info.thread)
                try:
                    session.open()
                except GraphChangedError as error:
                    reasons[info.thread] = str(error)
                except UnknownThreadError:
                    continue
        return reasons

    aaccept = async_form(accept)
    aanswer = async_form(answer)
    acancel = async_form(cancel)
    aupdate = async_form(update)
    afork = async_form(fork)
    astranded = async_form(stranded)

    def _session(
        self, driver: Driver, thread: str, streaming: bool = False, deps: Any = None, only_store: bool = False
    ) -> Session:
        session = Session(self._setup, driver, check_name(thread, "thread"), deps, streaming)
        session.only_store = only_store
        return session

    def _start(
        self,
        driver: Driver,
        streaming: bool,
        given: Any,
        *,
        thread: str | None = None,
        request_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        if_busy: IfBusy = "reject",
        steps: int | None = None,
        **setting: Any,
    ) -> Steps[Run[S]]:
        _check_options(setting, RunOptions)
        in_memory = self._owned and not self.store.encoded
        is_fleeting = in_memory and thread is None and request_id is None
        name = self._setup.fleeting.name() if is_fleeting else calls.thread_name(thread, request_id)
        session = self._session(driver, name, streaming, **setting)
        session.fleeting = is_fleeting
        if in_memory and not is_fleeting:
            self._setup.fleeting.put_back(name)
        return calls.run(session, self, given, metadata=metadata, request_id=request_id, if_busy=if_busy, steps=steps)

    def _resume(
        self,
        driver: Driver,
        streaming: bool,
        thread: str,
        answers: Answers,
        *,
        by: str | None = None,
        if_busy: IfBusy = "reject",
        steps: int | None = None,
        **setting: Any,
    ) -> Steps[Run[S]]:
        _check_options(setting, ResumeOptions)
        session = self._session(driver, thread, streaming, **setting)
        return calls.resume(session, self, answers, by=by, if_busy=if_busy, steps=steps)

    def _values(self, journal: Journal, thread: str) -> Values:
        deploy = self._setup.deploy(journal, thread)
        return deploy.values() if deploy else super()._values(journal, thread)

    def _state(self, values: Values) -> Any:
        return self._version.plan.schema.public(values)

    def _topology(self, graph: str) -> Topology:
        return self.topology if graph == self._version.digest else super()._topology(graph)

    def _output_field(self, graph: str) -> str | None:
        return self.topology.output
