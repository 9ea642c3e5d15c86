"""The options of a model call, under one set of names for all providers."""

from collections.abc import Collection, Mapping
from typing import Any

from stepgraph.errors import ModelError, did_you_mean

_TEXT = (str,), "a string"
_NUMBER = (int, float), "a number"
_INTEGER = (int,), "an integer"
_SWITCH = (bool,), "True or False"
_DICT = (Mapping,), "a dict"

OPTIONS: dict[str, tuple[tuple[type, ...], str]] = {
    "model": _TEXT,
    "temperature": _NUMBER,
    "top_p": _NUMBER,
    "top_k": _INTEGER,
    "max_tokens": _INTEGER,
    "max_completion_tokens": _INTEGER,
    "stop": ((str, list, tuple), "a string or a list of strings"),
    "seed": _INTEGER,
    "presence_penalty": _NUMBER,
    "frequency_penalty": _NUMBER,
    "repetition_penalty": _NUMBER,
    "tool_choice": ((str,), "'auto', 'none', 'required' or a tool's name"),
    "parallel_tool_calls": _SWITCH,
    "thinking": ((bool, int, str), "True, False, a budget of tokens or an effort such as 'low'"),
    "response_format": _DICT,
    "output_schema": _DICT,
    "extra": _DICT,
}
TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls")
TOOL_MODES = ("auto", "none", "required")


def bad_option(message: str) -> ModelError:
    return ModelError(message, code="invalid_option")


def check(options: Mapping[str, Any], supported: Collection[str], owner: str) -> None:
    """Raise for an option that `owner` lacks, or one of the wrong type. `None` means unset, and always passes."""
    for name, value in options.items():
        if value is None and name in OPTIONS:
            continue
        if name not in supported and name not in ("model", "output_schema", *TOOL_OPTIONS):
            hint = "" if name in OPTIONS else did_you_mean(name, sorted(supported))
            if "extra" in supported:
                hint += f" To send a field that your server knows, pass extra={{{name!r}: ...}}."
            raise bad_option(f"{owner} has no option {name!r}.{hint}")
        kinds, wanted = OPTIONS.get(name, ((object, bool), ""))
        if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
            raise bad_option(f"The option {name!r} is {wanted}, not {type(value).__name__}.")


def merged(defaults: Mapping[str, Any], options: Mapping[str, Any], *, has_tools: bool) -> dict[str, Any]:
    """A call's options over the model's. `extra` merges key by key, and `None` takes a default away."""
    result = {**defaults, **options}
    if defaults.get("extra") and options.get("extra"):
        result["extra"] = {**defaults["extra"], **options["extra"]}
    return {key: value for key, value in result.items() if value is not None and (has_tools or key not in TOOL_OPTIONS)}


def with_extra(fields: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` with its `extra` spread over it, and then the fields that reading the reply depends on."""
    extra = fields.pop("extra", {})
    for name in extra:
        if name in own or name in ("messages", "tools"):
            raise bad_option(f"extra cannot set {name!r}, which is set by the call itself.")
    return {**own, **fields, **extra}
