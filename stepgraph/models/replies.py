"""Telling an answer from a reply that only looks finished."""

import re
from collections.abc import Iterable
from typing import Literal

from stepgraph.models.messages import AssistantMessage

NonAnswer = Literal["empty_reply", "reasoning_only", "missing_tool_calls", "tool_call_in_text"]

# How the chat templates of Qwen, Hermes, Llama, Mistral, DeepSeek, Kimi, Gemma, gpt-oss and Claude open a call.
_CALL_MARKUP = re.compile(
    r"<(?:\w+:)?(?:tool_calls?|function_calls?|tool_use)>\s*(?:[<{\[]|[\w.-]+\s*(?:[<{(]|$))"
    r"|<function=[\w.-]+>|<invoke name=\"|\[TOOL_CALLS\]|<\|python_tag\|>|<[|｜]tool[_▁]calls?[_▁]|<｜DSML｜"
    r"|✿FUNCTION✿|\bto=functions\.[\w.-]+|<start_function_call>|<\|tool_call>"
)
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_WHOLE_FENCE = re.compile(r"```\w*\s*((?:(?!```).)*)```", re.DOTALL)
_JSON_NAME = re.compile(r'"(?:name|tool|tool_name|function|action)"\s*:\s*"(?:functions\.)?([^"]+)"')
_JSON_ARGUMENTS = re.compile(r'"(?:arguments|parameters|args|input|tool_input|action_input)"\s*:')
_PYTHON_CALL = re.compile(r"\[?(?:functions\.)?([\w.-]+)\((?:\w+\s*=.*|\{.*\})?\)\]?", re.DOTALL)


def non_answer(reply: AssistantMessage, tool_names: Iterable[str] = ()) -> NonAnswer | None:
    """Say why a reply is neither an answer nor a request to run tools.

    A reply that ended for a stated reason, such as "length" or "refusal", is not judged: its reason says enough.

    Args:
        reply: What the model gave.
        tool_names: The tools that the model knows of. Without any, text is never taken for a call.

    Returns:
        `None` for a proper reply. Otherwise "empty_reply", "reasoning_only", "missing_tool_calls" (it announced
        calls and made none) or "tool_call_in_text" (it wrote a call as text, which must never be run).
    """
    if reply.tool_calls or reply.finish_reason not in (None, "stop", "tool_calls"):
        return None
    text = reply.content.strip()
    names = set(tool_names)
    if text and names and _is_written_call(text, names):
        return "tool_call_in_text"
    if reply.finish_reason == "tool_calls":
        return "missing_tool_calls"
    if text:
        return None
    return "reasoning_only" if reply.reasoning.strip() else "empty_reply"


def _is_written_call(text: str, names: set[str]) -> bool:
    if fenced := _WHOLE_FENCE.fullmatch(text):
        text = fenced[1].strip()
    # An answer may quote such markup as code, to explain it.
    if _CALL_MARKUP.search(text) and _CALL_MARKUP.search(_CODE.sub("", text)):
        return True
    if call := _PYTHON_CALL.fullmatch(text):
        return call[1] in names
    if not text.startswith(("{", "[")):
        return False
    return not names.isdisjoint(_JSON_NAME.findall(text)) and bool(_JSON_ARGUMENTS.search(text))
