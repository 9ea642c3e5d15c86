"""Making the `deps` of a run from the application's function."""

import inspect
from collections.abc import Callable
from contextlib import suppress

from stepgraph.background import in_thread
from stepgraph.graphs.callbacks import signature_of
from stepgraph.server.callers import Caller

MakeDeps = Callable[[], object] | Callable[[Caller], object]


def wants_caller(make_deps: Callable[..., object]) -> bool:
    """Whether a `deps` function takes the caller: its first parameter has no default, or is named `caller`.

    Raises:
        TypeError: If it is no function, or needs more than the caller.
    """
    if not callable(make_deps):
        raise TypeError(f"deps is a function that makes a run's deps, not a {type(make_deps).__name__}.")
    signature = signature_of(make_deps)
    if signature is None:
        return False
    with suppress(TypeError):
        signature.bind()
        return next(iter(signature.parameters), None) == "caller"
    try:
        signature.bind(None)
    except TypeError:
        raise TypeError(f"deps must take () or (caller), but takes {signature}.") from None
    return True


class DepsMaker:
    """The application's `deps` function, if it has one."""

    def __init__(self, function: Callable[..., object] | None) -> None:
        self._function = function
        self.wants_caller = function is not None and wants_caller(function)

    async def make(self, caller: Caller) -> object:
        """The `deps` of one run."""
        if self._function is None:
            return None
        arguments = [caller] if self.wants_caller else []
        deps = await in_thread(self._function, *arguments)
        return await deps if inspect.iscoroutine(deps) else deps
