"""The options of a model call, under one set of names for all providers."""

from collections.abc import Collection, Mapping

from stepgraph.errors import ModelError, did_you_mean
from stepgraph.models.messages import Json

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
    "cache": ((bool, str), "True, False or a lifetime such as '1h'"),
    "extra": _DICT,
}
TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls")
TOOL_MODES = ("auto", "none", "required")

_FOR_EVERY_MODEL = ("model", "output_schema", "throttle_timeout", *TOOL_OPTIONS)
_TRANSLATED = ("thinking", "output_schema", "cache", "extra")
_SETTINGS = (
    *("api_key", "base_url", "headers", "timeout", "log_bodies", "max_retries", "send_reasoning"),
    *("requests_per_second", "throttle_timeout", "prices", "context_window"),
)


def bad_option(message: str) -> ModelError:
    """Make the error for a setting or an option that is wrong."""
    return ModelError(message, code="invalid_option")


def check(options: Mapping[str, Json], supported: Collection[str], owner: str) -> None:
    """Raise for an option that `owner` lacks, or one of the wrong type. `None` means unset, and always passes."""
    for name, value in options.items():
        if value is None and name in OPTIONS:
            continue
        if name not in supported and name not in _FOR_EVERY_MODEL:
            raise bad_option(f"{owner} has no option {name!r}.{_advice(name, supported)}")
        kinds, wanted = OPTIONS.get(name, ((object, bool), ""))
        if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
            raise bad_option(f"The option {name!r} is {wanted}, not {type(value).__name__}; got {value!r:.60}.")


def _advice(name: str, supported: Collection[str]) -> str:
    advice = ""
    if name not in (*OPTIONS, *_SETTINGS, "tools"):
        advice = did_you_mean(name, [*sorted(supported), *_SETTINGS, "tools"])
    if "extra" in supported:
        advice += f" To send a field that your server knows, pass extra={{{name!r}: ...}}."
    return advice


def merged(defaults: Mapping[str, Json], options: Mapping[str, Json], *, has_tools: bool) -> dict[str, Json]:
    """Lay a call's options over the model's. `extra` merges key by key, and `None` takes a default away."""
    result = {**defaults, **options}
    if defaults.get("extra") and options.get("extra"):
        result["extra"] = {**defaults["extra"], **options["extra"]}
    return {key: value for key, value in result.items() if value is not None and (has_tools or key not in TOOL_OPTIONS)}


def forces_a_call(options: Mapping[str, Json]) -> bool:
    """Whether the `tool_choice` in these options leaves the model no way to answer."""
    return options.get("tool_choice") not in (None, "auto", "none")


def effort_of(thinking: bool | int | str | None, owner: str) -> str | None:
    """Return the option `thinking` as one of OpenAI's efforts. Raises ModelError for a budget of tokens."""
    if isinstance(thinking, bool):
        return "medium" if thinking else "none"
    if isinstance(thinking, int):
        raise bad_option(f"For {owner}, thinking is True, False or an effort such as 'low', not a budget ({thinking}).")
    return thinking


def provider_fields(options: Mapping[str, Json]) -> dict[str, Json]:
    """Return the options that providers know by our names. Each format translates the others itself."""
    return {name: value for name, value in options.items() if name not in _TRANSLATED}


def with_extra(fields: dict[str, Json], options: Mapping[str, Json], own: Mapping[str, Json]) -> dict[str, Json]:
    """Lay the option `extra` over `fields`, and add the format's `own` fields, on which reading the reply depends.

    A dict is laid over a dict key by key, and `include` is added to. Tools in `extra` go with the other tools.
    """
    result = {**own, **fields}
    for name, value in options.get("extra", {}).items():
        if name in own or name in ("messages", "input"):
            raise bad_option(f"extra cannot set {name!r}, which is set by the call itself.")
        if name in ("reasoning", "text", "output_config") and isinstance(value, Mapping) and result.get(name):
            result[name] = {**result[name], **value}
        elif name == "include" and value:
            result[name] = list(dict.fromkeys([*result.get(name, ()), *value]))
        elif name != "tools":
            result[name] = value
    return result
