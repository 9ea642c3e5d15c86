"""Finding the user's application, and opening the store for it or without it."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, redirect_stdout
from functools import partial, update_wrapper
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

from stepgraph.archive.archive import Archive
from stepgraph.cli.exits import CommandError, origin
from stepgraph.cli.options import DEFAULT_STORE, STORE_VARIABLE
from stepgraph.data.kinds import Value
from stepgraph.errors import GraphError, StoreError, did_you_mean, way_over
from stepgraph.graphs.graph import StateGraph
from stepgraph.redaction import describe_error
from stepgraph.runtime.runtime import Runtime
from stepgraph.stores import open_store
from stepgraph.stores.base import Store
from stepgraph.stores.encryption.keys import KeysLike

if TYPE_CHECKING:
    from stepgraph.interop.checkpoints import Compiled


@contextmanager
def _users_code(doing: str) -> Iterator[None]:
    """Run the application's code. What it prints goes to standard error, and what it raises becomes one line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (GraphError, CommandError):
        raise
    except (Exception, SystemExit) as error:
        raise CommandError(f"{doing} failed{origin(error)}. {describe_error(error)}") from error


def _importable_from(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _load_file(path: Path) -> ModuleType:
    """Load a file under the name that importing it would give, so that relative imports work and it is loaded once."""
    root = path.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    _importable_from(root)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load(source: str) -> ModuleType:
    _importable_from(Path.cwd())
    with _users_code(f"Loading {source}"):
        if source.endswith(".py"):
            if not (path := Path(source).expanduser().resolve()).is_file():
                nearby = [each.name for each in path.parent.glob("*.py")]
                raise CommandError(f"There is no file {source}.{did_you_mean(path.name, nearby)}")
            return _load_file(path)
        if not all(part.isidentifier() for part in source.split(".")):
            raise CommandError(f"{source!r} is no Python file or module. Write file.py:name or module:name.")
        return importlib.import_module(source)


def _split(spec: str) -> tuple[str, str]:
    """The name is optional, and the colon of a Windows drive does not begin one."""
    source, _, name = spec.rpartition(":")
    return (source, name) if source and name.isidentifier() else (spec, "")


def source_folder(spec: str) -> Path:
    """The folder of the file that APP names, or the working folder for a module. Nothing is loaded."""
    source, _ = _split(spec)
    folder = Path(source).expanduser().resolve().parent
    return folder if source.endswith(".py") and folder.is_dir() else Path.cwd()


def _member(module: ModuleType, source: str, name: str, known: Sequence[str]) -> object:
    if not hasattr(module, name):
        raise CommandError(f"{source} has nothing named {name!r}.{did_you_mean(name, known)}")
    return getattr(module, name)


def _call(function: Callable[..., object], name: str, *arguments: object) -> object:
    if inspect.iscoroutinefunction(function):
        raise CommandError(f"{name} is async. Name a plain function that takes no arguments.")
    with _users_code(f"{name}()"):
        return function(*arguments)


class Target:
    """What APP names. Without a name, that is the module's `runtime`, its `graph`, or the only one that it has."""

    def __init__(self, spec: str) -> None:
        self._source, name = _split(spec)
        self._module = _load(self._source)
        found = [key for key, value in vars(self._module).items() if isinstance(value, StateGraph | Runtime)]
        name = name or self._default_name(found)
        value = _member(self._module, self._source, name, found)
        if callable(value):
            value = _call(value, name)
        if not isinstance(value, StateGraph | Runtime):
            raise CommandError(
                f"{spec} gives a {type(value).__name__}, not a StateGraph or a Runtime.{way_over(value)}"
            )
        self._value = value

    def _default_name(self, found: list[str]) -> str:
        for name in ("runtime", "graph"):
            if hasattr(self._module, name):
                return name
        if len(found) == 1:
            return found[0]
        known = f" It has {', '.join(found)}." if found else ""
        raise CommandError(f"Say what to use from {self._source}, as in {self._source}:name.{known}")

    @property
    def graph(self) -> StateGraph[object]:
        return self._value.graph if isinstance(self._value, Runtime) else self._value

    @property
    def has_store(self) -> bool:
        return isinstance(self._value, Runtime)

    @contextmanager
    def runtime(
        self, store: str | None, *, create: bool = False, **breakpoints: Sequence[str] | None
    ) -> Iterator[Runtime]:
        """The application's Runtime, on `store` if one is named. A missing SQLite file is made only with `create`."""
        # The graph is checked first, so that a faulty one leaves no file behind.
        own = self._value if isinstance(self._value, Runtime) else Runtime(self._value)
        options = {name: nodes for name, nodes in breakpoints.items() if nodes}
        if options:
            own = own.replace(**options)
        if self.has_store and store is None:
            yield own
            return
        with closing(_open(store, create, own.store.encryption_keys or None)) as opened:
            yield own.replace(store=opened)

    def deps(self, spec: str | None) -> Callable[[], object] | None:
        """The function that makes the deps: a name in this module, or file.py:name or module:name."""
        if not spec and not hasattr(self._module, "make_deps"):
            return None
        spec = spec or "make_deps"
        function = self.function(spec, "--deps")
        name = _split(spec)[1] or spec
        # The server reads the signature, to see whether the function takes the caller.
        return update_wrapper(partial(_call, function, name), function, assigned=(), updated=())

    def function(self, spec: str, option: str) -> Callable[..., Value]:
        """The function that an option names: a name in this module, or file.py:name or module:name."""
        source, name = _split(spec)
        if name:
            module = _load(source)
        else:
            module, source, name = self._module, self._source, source
        function = _member(module, source, name, [key for key, value in vars(module).items() if callable(value)])
        if not callable(function):
            raise CommandError(f"{option} names a function, and {name} is a {type(function).__name__}.")
        return function


@contextmanager
def load_langgraph(spec: str) -> Iterator["Compiled"]:
    """The compiled LangGraph graph that `spec` names, or that a function or a context manager of that name gives."""
    source, name = _split(spec)
    if not name:
        raise CommandError(f"Say which graph to use from {source}, as in {source}:agent.")
    module = _load(source)
    value = _member(module, source, name, [key for key in vars(module) if not key.startswith("_")])
    if callable(value):
        value = _call(value, name)
    with ExitStack() as stack:
        # A checkpointer's from_conn_string is a context manager, so a graph that uses one lives inside a `with`.
        if isinstance(value, AbstractContextManager):
            with _users_code(f"{name}()"):
                value = stack.enter_context(value)
        yield cast("Compiled", value)  # The import checks that it is one.


def store_address(store: str | None, *, create: bool = False) -> str:
    """What --store gave, or else the default file."""
    if store is None and not (create or os.path.exists(DEFAULT_STORE)):
        raise StoreError(
            f"There is no {DEFAULT_STORE} in this folder. Name the store with --store or {STORE_VARIABLE}."
        )
    return DEFAULT_STORE if store is None else store


def _open(store: str | None, create: bool, key: KeysLike | None = None) -> Store:
    return open_store(store_address(store, create=create), create=create, key=key)


@contextmanager
def open_archive(store: str | None, *, create: bool = False) -> Iterator[Archive]:
    """The store by itself, with none of the user's code."""
    with closing(_open(store, create)) as opened:
        yield Archive(opened)
