"""Models by name, for command lines and settings."""

from collections.abc import Callable

from stepgraph.errors import ModelError, did_you_mean
from stepgraph.models.anthropic import AnthropicChat
from stepgraph.models.chat import ChatModel
from stepgraph.models.dashscope import DEFAULT_MODEL, DashScopeChat
from stepgraph.models.http import hosts
from stepgraph.models.http.server import openai_base_url
from stepgraph.models.messages import Json
from stepgraph.models.openai import OpenAIChat
from stepgraph.models.responses import OpenAIResponses

EXAMPLE_NAME = f"dashscope:{DEFAULT_MODEL}"
"""The name that help texts and errors give as an example."""

_PROVIDERS: dict[str, Callable[..., ChatModel]] = {
    "anthropic": AnthropicChat,
    "dashscope": DashScopeChat,
    "openai": OpenAIChat,
    "openai-chat": OpenAIChat,
    "openai-responses": OpenAIResponses,
}


def model_named(name: str, base_url: str | None = None, **settings: Json) -> ChatModel:
    """Make the model that a name of the form `PROVIDER:MODEL` stands for.

    Args:
        name: `anthropic:`, `dashscope:` or `openai:`, and the model's own name. `openai:` gives `OpenAIResponses` at
            OpenAI's own host and `OpenAIChat` at any other; `openai-responses:` and `openai-chat:` choose for you.
        base_url: The server, if it is not the provider's own or the one in its environment variable.
        **settings: Passed to the model's constructor.

    Raises:
        ModelError: The name has no known provider, or the constructor refuses a setting.
    """
    provider, colon, model = name.partition(":")
    if provider not in _PROVIDERS or not model:
        hint = did_you_mean(provider, _PROVIDERS) if colon and model else ""
        raise ModelError(
            f"{name!r} names no model. Write dashscope:NAME, such as {EXAMPLE_NAME}, anthropic:NAME, "
            f"or openai:NAME for OpenAI and compatible servers.{hint}",
            code="unknown_provider",
        )
    if provider == "openai" and hosts.is_openai(hosts.host_of(base_url or openai_base_url())):
        provider = "openai-responses"
    return _PROVIDERS[provider](model, base_url=base_url, **settings)
