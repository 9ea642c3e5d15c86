"""What the parsers of all formats share: finishing a call, counting tokens, and rebuilding an ordered reply."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from stepgraph.models.convert import parse_call
from stepgraph.models.messages import AssistantMessage, Json, ToolCall, Usage

REASONING_FIELD = "reasoning_field"
"""The key in a reply's `extra` that says where its reasoning came: in which field, in "content" parts, or in "tags"."""

_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "eos", "eos_token", "stop_sequence"), "stop"),
    **dict.fromkeys(("function_call", "tool_use"), "tool_calls"),
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("sensitive", "safety", "recitation"), "content_filter"),
    **dict.fromkeys(("content_filtered", "guardrail_intervened"), "content_filter"),
}


def read_finish_reason(word: str) -> str:
    """Return our word for why a reply ended, given any provider's. An unknown one is passed on."""
    return _FINISH_REASONS.get(word.lower(), word.lower())


def finished_call(
    name: str, arguments: object, *, provider_id: str, extra: Mapping[str, Json], cut_by: str | None
) -> ToolCall:
    """Make a call from what arrived. With `cut_by`, the reason for which the reply broke off, it never runs."""
    if cut_by:
        error = f"The arguments were cut off or withdrawn (finish reason: {cut_by})."
    elif not name:
        error = "The call names no tool."
    else:
        return parse_call(name, arguments, provider_id=provider_id, extra=extra)
    return ToolCall(name, provider_id=provider_id, error=error, extra=extra)


def distinct_calls(calls: Iterable[ToolCall]) -> list[ToolCall]:
    """Leave out each call that repeats an earlier one in its provider's id, its name and its arguments."""
    distinct: list[ToolCall] = []
    seen = []
    for call in calls:
        identity = call.provider_id or call.id, call.name, call.arguments
        if identity not in seen:
            seen.append(identity)
            distinct.append(call)
    return distinct


def other_fields(part: Mapping[str, Json], *known: str) -> dict[str, Json]:
    """Return the fields of a block or an item that are not null, and not among the `known` ones."""
    return {key: value for key, value in part.items() if value is not None and key not in known}


def read_usage(counts: Mapping[str, Json] | None) -> Usage | None:
    """Read token counts as either of OpenAI's protocols, DashScope or DeepSeek spells them."""
    if not counts:
        return None
    read = _first(counts, "prompt_tokens", "input_tokens")
    written = _first(counts, "completion_tokens", "output_tokens")
    of_input = {**(counts.get("input_tokens_details") or {}), **(counts.get("prompt_tokens_details") or {})}
    of_output = {**(counts.get("output_tokens_details") or {}), **(counts.get("completion_tokens_details") or {})}
    other = max(0, _first(counts, "total_tokens") - read - written)
    reasoning = _first(of_output, "reasoning_tokens")
    return Usage(
        read,
        written,
        other,
        cached_tokens=_first(of_input, "cached_tokens") or _first(counts, "prompt_cache_hit_tokens", "cached_tokens"),
        # xAI and Gemini count reasoning beside the output and not in it, and then it is in `other`.
        reasoning_tokens=reasoning if other < reasoning <= written else 0,
        cache_write_tokens=_first(of_input, "cache_write_tokens", "cache_creation_input_tokens"),
    )


def _first(counts: Mapping[str, Json], *names: str) -> int:
    for name in names:
        if counts.get(name):
            return int(counts[name])
    return 0


# Anthropic and OpenAI's Responses give a reply as ordered parts, and want them back in order. The reply's `extra` keeps
# that *layout*, with only the place of each text and call in it. Their content is taken from the message when it is
# sent, so nothing is stored twice, and whatever a guard or a person has edited goes back as edited.

LAYOUT = "layout"
TEXT_SPAN = "span"
CALL_PLACE: dict[str, Json] = {"type": "call"}


def texts_in_layout(reply: AssistantMessage, spans: Sequence[Sequence[int]]) -> Iterator[str]:
    """Give the text of each span. If the reply's text has changed in length, the last span holds all of it."""
    if spans and spans[-1][1] == len(reply.content):
        return iter([reply.content[start:end] for start, end in spans])
    return iter([""] * (len(spans) - 1) + [reply.content])
