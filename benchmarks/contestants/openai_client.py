"""The HTTP client under the peers' async OpenAI clients."""

from openai import DefaultAioHttpClient


def http_client():
    """The SDK's aiohttp transport, which it recommends for many requests at once."""
    return DefaultAioHttpClient()
