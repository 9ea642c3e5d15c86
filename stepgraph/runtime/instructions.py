"""What a call asks of its driver.

Each call of a Runtime is written once, as a generator. It yields an instruction whenever it needs something done that
takes time, and the blocking or the async driver does it. Whatever goes wrong on the way is thrown into the generator.

    Write        carry out a write to the store, and send back its result
    Read         call a function that may block, and send back its result
    Wait         send back what tasks have reported, after waiting for the first report
    Task         await this task here and now, and send back its outcome
    list[Task]   start these tasks beside the caller
    Event        hand it to the caller's stream
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Steps = Generator[object, Any, T]

POLL_SECONDS = 0.25
"""How often a waiting run looks whether it still has its thread."""


class Wait(NamedTuple):
    seconds: float


class Read(NamedTuple):
    function: Callable[[], object]
