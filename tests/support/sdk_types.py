"""Checks a request's body against the types of the official SDKs, with no unknown key allowed at any depth."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def sdk_faults(request):
    """Where the request disagrees with its SDK's types. It is empty for a request that agrees."""
    if request.protocol == "anthropic" and "anthropic-beta" in request.headers:
        from anthropic.types.beta.message_create_params import MessageCreateParams as Params
    elif request.protocol == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParams as Params
    elif request.protocol == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParams as Params
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParams as Params
    return faults(request.body, Params, "body")


def faults(value, kind, path):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Annotated, Required, NotRequired):
        return faults(value, arguments[0], path)
    if origin in (Union, UnionType):
        return min((faults(value, each, path) for each in arguments), key=lambda found: (len(found), -len(str(found))))
    if is_typeddict(kind):
        return _dict_faults(value, kind, path) if isinstance(value, dict) else [f"{path} is no dict"] * 9
    if isinstance(origin, type) and issubclass(origin, Mapping):
        fits = isinstance(value, dict)
    elif origin in (list, Iterable, Sequence) or "Sequence" in str(origin):
        if isinstance(value, list):
            return [fault for at, item in enumerate(value) for fault in faults(item, arguments[0], f"{path}[{at}]")]
        fits = False
    elif origin is Literal:
        fits = any(value == each and type(value) is type(each) for each in arguments)
    else:
        fits = kind in (Any, object) or type(value) is (origin or kind) or (kind is float and type(value) is int)
    return [] if fits else [f"{path}: {value!r:.40} is no {kind!s:.60}"] * 3


@functools.cache
def _hints(kind):
    return get_type_hints(kind, include_extras=True)


def _dict_faults(value, kind, path):
    hints = _hints(kind)
    found = [f"{path} lacks {key}" for key, hint in hints.items() if get_origin(hint) is Required and key not in value]
    for key, item in value.items():
        found += faults(item, hints[key], f"{path}.{key}") if key in hints else [f"{path}.{key} is unknown"]
    return found
