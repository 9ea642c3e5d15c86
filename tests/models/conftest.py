import asyncio

import pytest

from tests.support.provider import DIALECTS, PROTOCOLS, Provider
from tests.support.ways import fewer_ways  # noqa: F401


@pytest.fixture(autouse=True)
def no_settings_of_the_user(monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "DASHSCOPE_API_KEY", "DASHSCOPE_WORKSPACE", "DASHSCOPE_WORKSPACE_ID"):
        monkeypatch.delenv(name, raising=False)
    for name in ("DASHSCOPE_REGION", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DASHSCOPE_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setenv("DASHSCOPE_API_KEY_FILE_PATH", str(tmp_path / "key"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("stepgraph.models.attempts.FIRST_WAIT", 0.001)


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def strict():
    with Provider(strict=True) as provider:
        yield provider
    assert not provider.refused


@pytest.fixture(params=["call", "stream"])
def get(request):
    """Gets a model's reply whole or streamed, and checks that a stream's pieces add up to it."""

    def streamed(model, /, *args, **options):
        *pieces, last = model.stream(*args, **options)
        assert "".join(piece.text for piece in pieces) == last.message.content
        assert "".join(piece.reasoning for piece in pieces) == last.message.reasoning
        return last.message

    return streamed if request.param == "stream" else lambda model, /, *args, **options: model.call(*args, **options)


@pytest.fixture(params=["call", "acall", "stream", "astream"])
def ask(request):
    """Gets a model's reply in one of the four ways."""

    async def read(stream):
        return [delta async for delta in stream][-1].message

    finish = {
        "call": lambda reply: reply,
        "acall": asyncio.run,
        "stream": lambda stream: list(stream)[-1].message,
        "astream": lambda stream: asyncio.run(read(stream)),
    }[request.param]
    return lambda model, /, *args, **options: finish(getattr(model, request.param)(*args, **options))


@pytest.fixture(params=["stream", "astream"])
def listen(request):
    """Streams a model's reply, blocking or async, and puts each piece of text into a list."""

    def blocking(model, heard):
        for delta in model.stream("Hi"):
            heard.append(delta.text)

    async def awaited(model, heard):
        async for delta in model.astream("Hi"):
            heard.append(delta.text)

    return blocking if request.param == "stream" else lambda *args: asyncio.run(awaited(*args))
