"""The keywords that the providers' constructors pass on to their bases, so that editors and type checkers know them."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from stepgraph.durations import Duration
from stepgraph.models.prices import Prices


class ModelSettings(TypedDict, total=False):
    """The further keywords of `OpenAIChat`, `OpenAIResponses`, `AnthropicChat` and `DashScopeChat`.

    Those from `temperature` on are the default options of the model's calls. A provider that lacks one refuses it.

    Attributes:
        headers: More HTTP headers for each request.
        timeout: The longest silence of the server, in seconds or as a `timedelta`.
        log_bodies: Whether to log requests and replies.
        throttle_timeout: For how long a throttle is waited out.
        requests_per_second: The most requests to start in a second.
        prices: What the model's tokens cost, in place of its listed prices.
        context_window: How many tokens the model can read, in place of its listed limit.
        temperature: How random the reply is.
        top_p: The share of probability from which each token is drawn.
        top_k: The number of likeliest tokens from which each token is drawn.
        max_tokens: The most tokens of a reply.
        max_completion_tokens: The same, under the name that some OpenAI models need.
        stop: Text at which a reply ends.
        seed: Makes sampling repeatable, as far as the provider can.
        presence_penalty: Discourages tokens that have appeared.
        frequency_penalty: Discourages tokens by how often they have appeared.
        repetition_penalty: Discourages repetition, for Qwen.
        tool_choice: "auto", "none", "required" or a tool's name.
        parallel_tool_calls: Whether a reply may have several calls.
        thinking: True, False, a budget of tokens, or an effort such as "low".
        response_format: The provider's own description of the reply's format.
        output_schema: A JSON Schema for the reply.
        cache: Whether to use the provider's prompt cache, or a lifetime such as "1h".
        extra: Fields that are added to the request as they are.
    """

    headers: Mapping[str, str] | None
    timeout: Duration
    log_bodies: bool
    throttle_timeout: Duration
    requests_per_second: float | None
    prices: Prices | None
    context_window: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    max_tokens: int | None
    max_completion_tokens: int | None
    stop: str | Sequence[str] | None
    seed: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    repetition_penalty: float | None
    tool_choice: str | None
    parallel_tool_calls: bool | None
    thinking: bool | int | str | None
    response_format: Mapping[str, object] | None
    output_schema: Mapping[str, object] | None
    cache: bool | str | None
    extra: Mapping[str, object] | None
