"""Reading a thread's records back into where the thread stands. It needs none of the user's code.

A *checkpoint* record (turn, enter, step, update, cancel, fork, migrate) changes the state of one graph: the root, or
the child named by "in". The other records (tasks, start, abort, result, pause, answer, fail, resume) belong to that
graph's open step, and lapse when the step ends. docs/storage.md lists their keys.

Nothing is decoded on the way. Each field keeps a chain of the effects since it was last set, and only a state that
somebody asks for is built from its chains.
"""

from collections.abc import Iterable
from typing import Any

from stepgraph.errors import StoreError
from stepgraph.journal.codec import LiveCodec, Record
from stepgraph.state.edits import after_effects
from stepgraph.state.schema import Values
from stepgraph.stores.base import Blob, Loaded

Chain = tuple[Any, "Chain | None"]
Chains = dict[str, Chain]

OPEN_STEP = frozenset({"tasks", "start", "abort", "result", "pause", "answer", "fail", "resume"})


def value_of(chain: Chain, codec: LiveCodec, known: tuple[Chain | None, Any] = (None, None)) -> Any:
    """`known` is another chain with its value. If this one grew from that, only the rest is decoded."""
    effects = []
    link: Chain | None = chain
    while link and link is not known[0]:
        effect, link = link
        effects.append(effect)
    value = known[1] if link else codec.value(effects.pop()[1])
    if not effects:
        return value
    effects.reverse()
    if all(op == "append" and type(part) is list for op, part in effects):
        effects = [("append", [item for _, part in effects for item in part])]
    return after_effects(value, [(op, codec.value(part)) for op, part in effects])


def values_of(chains: Chains, codec: LiveCodec) -> Values:
    return {name: value_of(chain, codec) for name, chain in chains.items()}


class Decoder:
    """Keeps each field's latest value, so that reading one state after another costs only what changed."""

    def __init__(self, codec: LiveCodec) -> None:
        self.codec = codec
        self._known: dict[str, tuple[Chain | None, Any]] = {}

    def field(self, chains: Chains, name: str) -> Any:
        value = value_of(chains[name], self.codec, self._known.get(name, (None, None)))
        self._known[name] = chains[name], value
        return value


class Position:
    """Where one graph stands, in stored form. `entered` is the record that began it, if it is a child."""

    def __init__(self, entered: Record | None = None, where: tuple[str, ...] = ()) -> None:
        self.entered = entered
        self.where = where
        self.chains: Chains = {}
        self.entry: Chains = {}
        """A child's first values."""
        self.last: Record = {"next": []}
        """The latest record that said what comes next."""
        self.step = 0
        self.taken = 0
        self.path: list[str] = []
        self.open: list[Record] = []
        self.steps: list[Record] = []
        """A child's steps, from which its changes are handed back."""

    def change(self, changes: dict[str, Any]) -> None:
        chains = self.chains
        for name, effect in changes.items():
            op = effect[0]
            if op == "set":
                chains[name] = effect, None
            elif op == "drop":
                del chains[name]
            else:
                chains[name] = effect, chains[name]

    def advance(self, record: Record) -> None:
        self.last = record
        self.step += 1
        self.open = []

    def migrate(self, record: Record) -> None:
        nodes, fields = record["nodes"], record["fields"]
        self.entry = {fields.get(name, name): chain for name, chain in self.entry.items()}
        self.path = [nodes.get(name, name) for name in self.path]
        self.open = [_renamed(each, nodes, fields) for each in self.open]
        self.steps = [_renamed(each, nodes, fields) for each in self.steps]
        self.last = {**record, "nodes": [nodes.get(name, name) for name in self.last.get("nodes", ())]}
        if record.get("restart"):
            self.advance(self.last)


def _renamed(record: Record, nodes: dict[str, str], fields: dict[str, str]) -> Record:
    record = record.copy()
    for key in record.keys() & {"update", "changes", "wrote"}:
        record[key] = {fields.get(name, name): value for name, value in record[key].items()}
    for key, names in (("node", nodes), ("into", fields)):
        if key in record:
            record[key] = names.get(record[key], record[key])
    return record


class Journal:
    """A thread as its records leave it."""

    def __init__(self) -> None:
        self.root = Position()
        self.positions = {"": self.root}
        self.uid = ""
        """Random, and new for a fork. Idempotency keys start with it."""
        self.graph = ""
        self.checkpoint = -1
        self.turn = -1
        self.requests: dict[str, int] = {}
        """The turn that each request id started."""
        self.migrations: list[str] = []
        self.cancelled = False
        self.failed_at: list[tuple[str, ...]] = []
        self.cost = 0
        """The work of reading it, in records."""

    @classmethod
    def of(cls, entries: Iterable[Any], codec: LiveCodec) -> "Journal":
        journal = cls()
        for entry in entries:
            records = codec.records(entry)
            journal.cost += cost_of(entry, len(records))
            for record in records:
                journal.apply(record)
        return journal

    def apply(self, record: Record) -> None:
        try:
            kind = record["type"]
            position = self.positions[record["in"]] if "in" in record else self.root
            if kind == "step":
                position.advance(record)
                position.path += record["nodes"]
                position.taken += 1
                if position.entered:
                    position.steps.append(record)
            elif kind in OPEN_STEP:
                position.open.append(record)
                if kind == "fail":
                    self.failed_at.append((*position.where, record["node"]))
                elif kind == "resume":
                    self.failed_at = []
                return
            else:
                self._apply_rare(kind, record, position)
            self.checkpoint = record["id"]
            if kind != "enter":
                position.change(record["changes"])
        except (LookupError, TypeError, AttributeError) as error:
            raise StoreError(f"The store is damaged: a record is not whole ({error!r}).") from error

    def _apply_rare(self, kind: str, record: Record, position: Position) -> None:
        if kind == "enter":
            position.open.append(record)
            child = Position(record, (*position.where, record["graph"] or record["node"]))
            child.chains = {name: position.chains[name] for name in record["inherit"]}
            child.change(record["changes"])
            child.entry = child.chains.copy()
            child.advance(record)
            self.positions[record["scope"]] = child
            return
        self.graph = record.get("graph", self.graph)
        self.migrations = record.get("migrations", self.migrations)
        self.uid = record.get("uid", self.uid)
        if kind == "turn":
            self.turn, self.cancelled, self.positions = record["id"], False, {"": position}
            position.path, position.taken = [], 0
            if "request" in record:
                self.requests[record["request"]] = self.turn
        if kind in ("turn", "cancel", "fork"):
            position.advance(record)
            self.cancelled, self.failed_at = kind == "cancel", []
            self.requests = {} if kind == "fork" else self.requests
        elif kind == "snapshot":
            self.turn, self.cancelled, self.requests = record["turn"], record["cancelled"], dict(record["requests"])
            position.step, position.path = record["step"], list(record["path"])
        elif kind == "migrate":
            position.migrate(record)
        elif kind != "update":
            raise StoreError(f"The thread holds a record of the unknown type {kind!r}. Upgrade stepgraph.")


def cost_of(entry: Any, records: int) -> int:
    """Parsing a kilobyte costs about as much as applying a record."""
    return records + (len(entry) >> 10 if type(entry) is bytes else 0)


def blobs_of(loaded: Loaded) -> list[Blob]:
    return loaded.entries if loaded.snapshot is None else [loaded.snapshot, *loaded.entries]
