"""What all the calls of one Runtime share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from stepgraph.archive.cached_results import CachedResults
from stepgraph.archive.memory import Memory
from stepgraph.archive.reader import ATTACHMENTS, GRAPHS, ThreadReader
from stepgraph.errors import GraphError, ThreadBusyError, did_you_mean
from stepgraph.graphs.compiled import CompiledGraph
from stepgraph.journal.version import GraphVersion
from stepgraph.runtime.batcher import Batcher
from stepgraph.runtime.routing import Router
from stepgraph.stores.base import Commit, Store

NodePaths = frozenset[tuple[str, ...]]


@dataclass
class RuntimeConfig:
    version: GraphVersion
    reader: ThreadReader
    memory: Memory
    max_steps: int
    max_concurrency: int | None
    pause_before: NodePaths
    pause_after: NodePaths
    on_pause: Callable[..., object] | None

    def __post_init__(self) -> None:
        self.store = self.reader.store
        self.cached_results = CachedResults(self.store, self.reader.format, self.version.digest)
        self.claims = Batcher(self.store.claim)
        self.commits = Batcher(self._commit)
        self.descriptions = Batcher(self._describe)
        self.is_described = False
        self._shared_keys: set[str] = set()
        """The keys of the shared attachments that the store is known to hold."""
        self._unwritten_attachments: dict[str, bytes] = {}
        self._routers: dict[CompiledGraph, Router] = {}

    def router(self, graph: CompiledGraph) -> Router:
        if graph not in self._routers:
            self._routers[graph] = Router(graph)
        return self._routers[graph]

    def share_attachment(self, key: str, stored: bytes) -> None:
        """Have a value stored for all threads. It goes ahead of the next commit, since an event loop must not wait."""
        if key not in self._shared_keys:
            self._unwritten_attachments[key] = stored
            if not self.store.encoded:
                self._write_attachments()

    def _write_attachments(self) -> None:
        for key, stored in self._unwritten_attachments.copy().items():
            if self.store.get(ATTACHMENTS, key) is None:
                self.store.put(ATTACHMENTS, key, stored)
            self._shared_keys.add(key)
            self._unwritten_attachments.pop(key, None)

    def _commit(self, commits: Sequence[Commit]) -> Sequence[Exception | None]:
        if self._unwritten_attachments:
            self._write_attachments()
        return _commit_all(self.store, commits)

    def _describe(self, callers: Sequence[None]) -> Sequence[None]:
        """Store the graph's description, once for all the calls that begin together."""
        if not self.is_described and self.store.get(GRAPHS, self.version.digest) is None:
            self.store.put(GRAPHS, self.version.digest, self.version.description)
        self.is_described = True
        return callers


def _commit_all(store: Store, commits: Sequence[Commit]) -> Sequence[Exception | None]:
    """A store has a quicker way for the commonest commit: one entry, and nothing else."""
    first = commits[0]
    if len(commits) > 1 or not first.is_one_entry:
        return store.commit(commits)
    try:
        store.append(first.lease, first.entries[0])
    except ThreadBusyError as error:
        return [error]
    return [None]


def breakpoint_paths(graph: CompiledGraph, names: Iterable[str]) -> NodePaths:
    """The nodes with these names. One in a child graph is written "outer/inner"."""
    if not names:
        return frozenset()
    known = {"/".join(path): path for path in graph.node_paths()}
    if wrong := [name for name in names if name not in known]:
        raise GraphError(*(f"The breakpoint {name!r} names no node.{did_you_mean(name, known)}" for name in wrong))
    return frozenset(known[name] for name in names)
