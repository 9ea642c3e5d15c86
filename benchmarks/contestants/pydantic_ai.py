"""pydantic-ai's `Agent`. It keeps no checkpoints, and its blocking calls only wrap the async ones used here."""

import asyncio
from contextlib import asynccontextmanager

from pydantic_ai import Agent, ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from benchmarks.job import fetch, script

UNLIMITED = UsageLimits(request_limit=None)


def _transcript(result):
    parts = (part for message in result.all_messages() for part in message.parts)
    return [*(part.content for part in parts if part.part_kind == "tool-return"), result.output]


async def rounds(job):
    parts = script(job.size, lambda arguments, id: ToolCallPart("fetch", arguments, id), TextPart)
    # A reply that brings its own usage spares FunctionModel from counting the words of the whole history.
    replies = [ModelResponse([part], usage=RequestUsage(input_tokens=10, output_tokens=5)) for part in parts]

    async def reply(messages, _):
        return replies[len(messages) // 2]

    agent = Agent(FunctionModel(reply), tools=[fetch])
    with job.timed():
        result = await agent.run(job.prompt, usage_limits=UNLIMITED)
    return _transcript(result)


async def _converse(job, agent):
    tokens = []

    async def listen(_, events):
        async for event in events:
            if isinstance(event, PartStartEvent) and event.part.part_kind == "text":
                tokens.append(event.part.content)
            elif isinstance(event, PartDeltaEvent) and event.delta.part_delta_kind == "text":
                tokens.append(event.delta.content_delta)

    listener = listen if job.streamed else None
    return await agent.run(job.prompt, usage_limits=UNLIMITED, event_stream_handler=listener), tokens


@asynccontextmanager
async def _remote_model(job):
    """Each SDK has its aiohttp transport, which it recommends for many requests at once."""
    if job.variant == "Anthropic":
        from anthropic import AsyncAnthropic, DefaultAioHttpClient
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        # The loopback provider speaks this version.
        options = {"base_url": job.url, "api_key": "none", "default_headers": {"anthropic-version": "2023-06-01"}}
        async with AsyncAnthropic(http_client=DefaultAioHttpClient(), **options) as client:
            yield AnthropicModel("stand-in", provider=AnthropicProvider(anthropic_client=client))
        return
    from openai import AsyncOpenAI, DefaultAioHttpClient
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel if job.variant == "Responses" else OpenAIChatModel
    async with AsyncOpenAI(base_url=f"{job.url}/v1", api_key="none", http_client=DefaultAioHttpClient()) as client:
        settings = {"openai_store": False} if job.variant == "Responses" else None
        yield model("stand-in", provider=OpenAIProvider(openai_client=client), settings=settings)


async def remote(job):
    async with _remote_model(job) as model:
        agent = Agent(model, tools=[fetch])
        with job.timed():
            ends = await asyncio.gather(*(_converse(job, agent) for _ in job.threads))
    return [(_transcript(result), tokens) for result, tokens in ends]


remote_concurrent = remote
