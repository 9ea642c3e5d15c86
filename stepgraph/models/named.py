"""Models by name, for command lines and settings."""

from typing import Any

from stepgraph.errors import ModelError
from stepgraph.models.chat import ChatModel
from stepgraph.models.dashscope import DashScopeChat
from stepgraph.models.openai import OpenAIChat


def model_named(name: str, base_url: str | None = None, **settings: Any) -> ChatModel:
    """The model that `dashscope:NAME` or `openai:NAME` stands for. Keywords go to its constructor."""
    provider, _, model = name.partition(":")
    if provider not in ("dashscope", "openai") or not model:
        raise ModelError(
            f"{name!r} names no model. Write dashscope:NAME, such as dashscope:qwen-plus, "
            "or openai:NAME for OpenAI and compatible servers.",
            code="unknown_provider",
        )
    return (DashScopeChat if provider == "dashscope" else OpenAIChat)(model, base_url=base_url, **settings)
