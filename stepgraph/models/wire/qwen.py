"""What DashScope asks of a request, through its native protocol and its compatible mode alike."""

import re
from collections.abc import Mapping

from stepgraph.models.chat import Request
from stepgraph.models.messages import Json
from stepgraph.models.options import OPTIONS, bad_option, forces_a_call
from stepgraph.models.wire.completion_messages import SentReasoning

SUPPORTED_OPTIONS = OPTIONS.keys() - {"frequency_penalty"}
RESERVED_NAMES = ("search",)

_TEXT_ONLY = re.compile(r"qwen3\.[67]-max|qwen3\.8-2\.4t")
_ONLY_STREAMS = re.compile(r"qwq|qvq|qwen3-\d")
_SERIES = re.compile(r"qwen(\d)(?:\.(\d+))?-")
_THINKS_BY_DEFAULT = (3, 8)


def _series(model: str) -> tuple[int, int]:
    found = _SERIES.match(model.lower())
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def is_multimodal(model: str) -> bool:
    """Guess from its name whether a model needs the multimodal endpoint, even for plain text."""
    model = model.lower()
    if re.search(r"^qvq|-vl|-omni|-audio", model):
        return True
    return _series(model) >= (3, 5) and not _TEXT_ONLY.match(model)


def check_values(options: Mapping[str, Json]) -> None:
    """Raise ModelError for a value that no model at DashScope takes."""
    if not 0 <= (temperature := options.get("temperature") or 0) < 2:
        raise bad_option(f"At DashScope, temperature is at least 0 and below 2; got {temperature!r}.")
    if (penalty := options.get("repetition_penalty")) is not None and penalty <= 0:
        raise bad_option(f"At DashScope, repetition_penalty is above 0, and 1 means no penalty; got {penalty!r}.")
    if isinstance(options.get("cache"), str):
        raise bad_option(f"At DashScope, cache is True or False; got {options['cache']!r}.")
    if options.get("thinking") and forces_a_call(options):
        raise bad_option("At DashScope, a thinking model cannot be forced to call a tool. Pass thinking=False.")


def thinking_fields(request: Request) -> dict[str, Json]:
    """Write the option `thinking`. Raises ModelError if this model cannot take it, or cannot be forced to call."""
    check_values({**request.options, "thinking": _thinks(request)})
    thinking = request.options.get("thinking")
    if thinking is None:
        return {}
    if not isinstance(thinking, str):
        budget = None if isinstance(thinking, bool) else thinking or None
        return {"enable_thinking": bool(thinking), "thinking_budget": budget}
    if _series(request.model) < _THINKS_BY_DEFAULT:
        raise bad_option(f"For {request.model}, thinking is True, False or a budget of tokens; got {thinking!r}.")
    return {"reasoning_effort": thinking}


def _thinks(request: Request) -> bool:
    thinking = request.options.get("extra", {}).get("enable_thinking", request.options.get("thinking"))
    return _series(request.model) >= _THINKS_BY_DEFAULT if thinking is None else thinking not in (False, "none")


def must_stream(request: Request) -> bool:
    """Whether to stream though nobody listens. Thinking may outlast the server's time limit, or be refused."""
    return _thinks(request) or ("thinking" not in request.options and bool(_ONLY_STREAMS.match(request.model.lower())))


def reasoning_wanted(request: Request) -> SentReasoning:
    """Say which reasoning goes back. It is billed as input, so it goes only where it is used."""
    is_preserved = request.options.get("extra", {}).get("preserve_thinking", _series(request.model) >= (3, 8))
    return "in_fields" if is_preserved else "with_calls"
