"""Making the async form of a blocking method, such as `aget` of `get`."""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from stepgraph.background import in_thread

P = ParamSpec("P")
T = TypeVar("T")


def async_form(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The same method, awaited on a background thread."""

    async def form(self: object, /, *args: P.args, **keywords: P.kwargs) -> T:
        return await in_thread(method, self, *args, **keywords)

    form.__name__ = f"a{method.__name__}"
    form.__qualname__ = f"{method.__qualname__.rpartition('.')[0]}.{form.__name__}"
    vars(form)["__wrapped__"] = method  # For `inspect.signature`.
    details = (method.__doc__ or "").partition("\n")[2]
    form.__doc__ = f"`{method.__name__}` for async code.\n{details}"
    return form
