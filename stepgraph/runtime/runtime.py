"""`Runtime`: a checked graph and a store, with the methods that run nodes.

It inherits the methods that only store something from `ThreadControl`, and those that need no graph from `Archive`.
"""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from stepgraph.archive.memory import Embed
from stepgraph.archive.results import Out, Run, S
from stepgraph.errors import GraphError, no_attribute
from stepgraph.graphs.callbacks import check_takes_only, is_async
from stepgraph.graphs.graph import StateGraph
from stepgraph.graphs.topology import Topology
from stepgraph.journal.version import GraphVersion, Migration
from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.calls import resuming
from stepgraph.runtime.calls.ephemeral import EphemeralThreads
from stepgraph.runtime.calls.factory import CallFactory
from stepgraph.runtime.calls.undo import add_undo_node
from stepgraph.runtime.config import RuntimeConfig, breakpoint_paths
from stepgraph.runtime.drivers import AsyncDriver, Driver
from stepgraph.runtime.observer import Observer
from stepgraph.runtime.options import Answers, ResumeOptions, RunOptions, as_list
from stepgraph.runtime.thread_control import ThreadControl
from stepgraph.stores import StoreLike
from stepgraph.stores.base import Durability, Store
from stepgraph.stores.encryption.keys import KeysLike

if TYPE_CHECKING:
    from stepgraph.event_types import AnyEvent
    from stepgraph.pause_types import AnyPause

_FROM_LANGGRAPH = {
    "invoke": "run(input, thread=...)",
    "ainvoke": "arun(input, thread=...)",
    "get_state": "get(thread)",
    "get_state_history": "history(thread)",
    "update_state": "update(thread, changes)",
}


@suggests_keywords
class Runtime(ThreadControl[S, Out]):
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
        graph: StateGraph[S, Out],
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
        on_pause: "Callable[[AnyPause], object] | None" = None,
        embed: Embed | None = None,
    ) -> None:
        for option, limit in (("max_steps", max_steps), ("max_concurrency", max_concurrency)):
            if limit is not None and (not isinstance(limit, int) or limit < 1):
                raise GraphError(f"{option} must be 1 or more; got {limit!r}.")
        if on_pause is not None and not is_async(on_pause):
            check_takes_only(on_pause, "on_pause", "pause")
        version = GraphVersion(graph, migrations)
        add_undo_node(version.graph)
        pause_before, pause_after = as_list(pause_before), as_list(pause_after)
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
        config = RuntimeConfig(version, self.reader, self.memory, max_steps, max_concurrency, before, after, on_pause)
        is_own_memory = not (isinstance(store, Store) or self.store.encoded)
        self._calls = CallFactory(config, observer, EphemeralThreads(self.store) if is_own_memory else None)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise no_attribute(self, name, _FROM_LANGGRAPH)

    def replace(self, **options: Any) -> "Runtime[S, Out]":
        """Make a Runtime with the same graph, store and options, but for those given.

        Args:
            **options: Any of the constructor's arguments.

        Raises:
            GraphError: If the graph or an option is wrong.
        """
        return Runtime(**{"graph": self.graph, "store": self.store, **self._options, **options})

    @property
    def graph(self) -> StateGraph[S, Out]:
        """A copy of the graph that it runs."""
        return self._calls.config.version.graph.builder.copy()  # type: ignore[return-value]

    @property
    def topology(self) -> Topology:
        """The shape of the graph that it runs."""
        return self._calls.config.version.topology

    def run(self, input: object = None, **options: Unpack[RunOptions]) -> Run[S, Out]:
        """Start a thread, or add a turn to a completed or cancelled one, and run until it completes or pauses.

        Args:
            input: A dict of changes, a state object, or a value for the graph's `input` field.
            **options: `thread`, `deps`, `metadata`, `request_id`, `by`, `if_busy`, `steps` and `queue`. See
                `RunOptions`.

        Returns:
            The thread as it then stands. Its `status` says whether it has completed or paused.

        Raises:
            StateError: If the input does not fit the state. Nothing is stored.
            ThreadError: If the thread's latest turn has not ended.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = Driver()
        return driver.result(self._calls.run(driver, input, options))

    async def arun(self, input: object = None, **options: Unpack[RunOptions]) -> Run[S, Out]:
        """`run` for async code.

        Args:
            input: A dict of changes, a state object, or a value for the graph's `input` field.
            **options: `thread`, `deps`, `metadata`, `request_id`, `by`, `if_busy`, `steps` and `queue`. See
                `RunOptions`.

        Returns:
            The thread as it then stands. Its `status` says whether it has completed or paused.

        Raises:
            StateError: If the input does not fit the state. Nothing is stored.
            ThreadError: If the thread's latest turn has not ended.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = AsyncDriver()
        return await driver.aresult(self._calls.run(driver, input, options))

    def stream(
        self, input: object = None, **options: Unpack[RunOptions]
    ) -> "Generator[AnyEvent[S, Out], None, object]":
        """`run` as events.

        The run keeps pace with the reader, and closing the stream leaves the thread `stalled`.

        Args:
            input: A dict of changes, a state object, or a value for the graph's `input` field.
            **options: `thread`, `deps`, `metadata`, `request_id`, `by`, `if_busy`, `steps` and `queue`. See
                `RunOptions`.

        Yields:
            The run's events as they happen. The last is `Finished`, whose `run` is the result.

        Raises:
            StateError: If the input does not fit the state. Nothing is stored.
            ThreadError: If the thread's latest turn has not ended.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = Driver()
        return driver.events(self._calls.run(driver, input, options, streaming=True))

    def astream(self, input: object = None, **options: Unpack[RunOptions]) -> "AsyncGenerator[AnyEvent[S, Out], None]":
        """`stream` for `async for`.

        Args:
            input: A dict of changes, a state object, or a value for the graph's `input` field.
            **options: `thread`, `deps`, `metadata`, `request_id`, `by`, `if_busy`, `steps` and `queue`. See
                `RunOptions`.

        Yields:
            The run's events as they happen. The last is `Finished`, whose `run` is the result.

        Raises:
            StateError: If the input does not fit the state. Nothing is stored.
            ThreadError: If the thread's latest turn has not ended.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = AsyncDriver()
        return driver.aevents(self._calls.run(driver, input, options, streaming=True))

    def resume(self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]) -> Run[S, Out]:
        """Go on after a pause, a failure or a crash.

        Args:
            thread: The thread's name.
            answers: A value for each pause id to answer. Other pauses stay open, unless their signal or time has come.
                A breakpoint needs no answer, and is passed.
            **options: `deps`, `by`, `roles`, `if_busy`, `steps` and `queue`. See `ResumeOptions`.

        Raises:
            PauseError: Unless every answer is good. Nothing is stored.
            GraphChangedError: If the thread cannot go on with this graph.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = Driver()
        return driver.result(self._calls.resume(driver, thread, answers, options))

    async def aresume(self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]) -> Run[S, Out]:
        """`resume` for async code.

        Args:
            thread: The thread's name.
            answers: A value for each pause id to answer. Other pauses stay open, unless their signal or time has come.
                A breakpoint needs no answer, and is passed.
            **options: `deps`, `by`, `roles`, `if_busy`, `steps` and `queue`. See `ResumeOptions`.

        Raises:
            PauseError: Unless every answer is good. Nothing is stored.
            GraphChangedError: If the thread cannot go on with this graph.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = AsyncDriver()
        return await driver.aresult(self._calls.resume(driver, thread, answers, options))

    def stream_resume(
        self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]
    ) -> "Generator[AnyEvent[S, Out], None, object]":
        """`resume` as events.

        Args:
            thread: The thread's name.
            answers: A value for each pause id to answer. Other pauses stay open, unless their signal or time has come.
                A breakpoint needs no answer, and is passed.
            **options: `deps`, `by`, `roles`, `if_busy`, `steps` and `queue`. See `ResumeOptions`.

        Yields:
            The run's events as they happen. The last is `Finished`, whose `run` is the result.

        Raises:
            PauseError: Unless every answer is good. Nothing is stored.
            GraphChangedError: If the thread cannot go on with this graph.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = Driver()
        return driver.events(self._calls.resume(driver, thread, answers, options, streaming=True))

    def astream_resume(
        self, thread: str, answers: Answers = None, **options: Unpack[ResumeOptions]
    ) -> "AsyncGenerator[AnyEvent[S, Out], None]":
        """`stream_resume` for `async for`.

        Args:
            thread: The thread's name.
            answers: A value for each pause id to answer. Other pauses stay open, unless their signal or time has come.
                A breakpoint needs no answer, and is passed.
            **options: `deps`, `by`, `roles`, `if_busy`, `steps` and `queue`. See `ResumeOptions`.

        Yields:
            The run's events as they happen. The last is `Finished`, whose `run` is the result.

        Raises:
            PauseError: Unless every answer is good. Nothing is stored.
            GraphChangedError: If the thread cannot go on with this graph.
            NodeError: If a node raises. The thread is then `failed`, and can be resumed.
        """
        driver = AsyncDriver()
        return driver.aevents(self._calls.resume(driver, thread, answers, options, streaming=True))

    def run_due(self, thread: str, *, deps: object = None) -> Run[S, Out]:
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
        return driver.result(resuming.run_due(self._calls.call(driver, thread, deps=deps)))

    async def arun_due(self, thread: str, *, deps: object = None) -> Run[S, Out]:
        """`run_due` for async code.

        Args:
            thread: The thread's name.
            deps: What nodes and tools find as `ctx.deps`.

        Raises:
            ThreadBusyError: If another caller has the thread.
            NodeError: If a node raises.
        """
        driver = AsyncDriver()
        return await driver.aresult(resuming.run_due(self._calls.call(driver, thread, deps=deps)))

    def astream_due(self, thread: str, *, deps: object = None) -> "AsyncGenerator[AnyEvent[S, Out], None]":
        """`run_due` as events for `async for`.

        Args:
            thread: The thread's name.
            deps: What nodes and tools find as `ctx.deps`.

        Yields:
            The run's events as they happen. The last is `Finished`, whose `run` is the result.

        Raises:
            ThreadBusyError: If another caller has the thread.
            NodeError: If a node raises.
        """
        driver = AsyncDriver()
        return driver.aevents(resuming.run_due(self._calls.call(driver, thread, deps=deps, streaming=True)))

    def undo(self, thread: str, **options: Unpack[ResumeOptions]) -> Run[S, Out]:
        """Undo the finished work of the thread's latest turn, newest first. The thread ends `cancelled`.

        If a task is in doubt, the run pauses for it first, and the undo goes on when that is answered.

        Args:
            thread: The thread's name.
            **options: `deps`, `by`, `roles`, `if_busy`, `steps` and `queue`. See `ResumeOptions`.

        Raises:
            NodeError: If an undo raises. The thread is then `failed`, and resuming it goes on with that undo.
        """
        driver = Driver()
        return driver.result(self._calls.undo(driver, thread, options))

    async def aundo(self, thread: str, **options: Unpack[ResumeOptions]) -> Run[S, Out]:
        """`undo` for async code.

        Args:
            thread: The thread's name.
            **options: `deps`, `by`, `roles`, `if_busy`, `steps` and `queue`. See `ResumeOptions`.

        Raises:
            NodeError: If an undo raises. The thread is then `failed`, and resuming it goes on with that undo.
        """
        driver = AsyncDriver()
        return await driver.aresult(self._calls.undo(driver, thread, options))

    def stop(self, thread: str | None = None) -> None:
        """Ask this Runtime's runs to stop after their current step. They return as `stalled`.

        It does not wait, and is safe in a signal handler.

        Args:
            thread: Stop only the run of this thread.
        """
        for session in list(self._calls.active):
            if thread in (None, session.thread):
                session.stopping = True
