"""What DashScope asks of a request, through its native protocol and its compatible mode alike."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from stepgraph.models.chat import Request
from stepgraph.models.options import OPTIONS, bad_option

SUPPORTED_OPTIONS = OPTIONS.keys() - {"frequency_penalty"}
RESERVED_NAMES = ("search",)

_TEXT_ONLY = re.compile(r"qwen3\.[67]-max|qwen3\.8-2\.4t")
_ONLY_STREAMS = re.compile(r"qwq|qvq|qwen3-\d")


def _series(model: str) -> tuple[int, int]:
    found = re.match(r"qwen(\d)(?:\.(\d+))?-", model.lower())
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def is_multimodal(model: str) -> bool:
    """A guess from the name. Such a model needs the multimodal endpoint even for plain text."""
    model = model.lower()
    return bool(re.search(r"^qvq|-vl|-omni|-audio", model)) or (
        _series(model) >= (3, 5) and not _TEXT_ONLY.match(model)
    )


def check_values(options: Mapping[str, Any]) -> None:
    if not 0 <= (options.get("temperature") or 0) < 2:
        raise bad_option("At DashScope, temperature is at least 0 and below 2.")
    if (penalty := options.get("repetition_penalty")) is not None and penalty <= 0:
        raise bad_option("At DashScope, repetition_penalty is above 0, and 1 means no penalty.")
    if isinstance(options.get("thinking"), str):
        raise bad_option("At DashScope, thinking is True, False or a budget of tokens.")
    if options.get("thinking") and options.get("tool_choice") not in (None, "auto", "none"):
        raise bad_option("At DashScope, a thinking model cannot be forced to call a tool. Pass thinking=False.")


def thinking_fields(thinking: bool | int) -> dict[str, Any]:
    budget = None if isinstance(thinking, bool) else thinking or None
    return {"enable_thinking": bool(thinking), "thinking_budget": budget}


def must_stream(request: Request) -> bool:
    """Older thinking models refuse a request that is not streamed."""
    return bool(request.options.get("thinking", _ONLY_STREAMS.match(request.model.lower())))


def reasoning_wanted(request: Request) -> Literal["all", "with_calls"]:
    """Reasoning is billed as input, so it goes back only where it is used."""
    preserved = request.options.get("extra", {}).get("preserve_thinking", _series(request.model) >= (3, 8))
    return "all" if preserved else "with_calls"
