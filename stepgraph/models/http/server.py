"""`Server`: where a model's requests go, and the key that they carry."""

import inspect
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from stepgraph.background import in_thread, wait_for
from stepgraph.errors import ModelError
from stepgraph.models.http import hosts
from stepgraph.models.options import bad_option

ApiKey = str | Callable[[], str] | Callable[[], Awaitable[str]]
"""A key, or a function that gives the current one. The function is called for each request, and may be async."""

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True)
class Key:
    """An API key, and how it is sent.

    Attributes:
        source: The key or the function that gives it. An empty key is not sent.
        hint: What to tell the user when the server refuses it.
        header: The header that carries it. In "Authorization" it is sent as a bearer token.
    """

    source: ApiKey = field(repr=False)
    hint: str = "Check api_key."
    header: str = "Authorization"

    def __post_init__(self) -> None:
        if not callable(self.source):
            object.__setattr__(self, "source", _header_value(self.source, "The API key"))

    def current(self) -> str:
        """Return the key to send now."""
        if isinstance(self.source, str):
            return self.source
        key = self.source()
        return _header_value(wait_for(_awaited(key)) if inspect.isawaitable(key) else key, "What api_key() returns")

    async def acurrent(self) -> str:
        """Return the key to send now, without blocking the event loop."""
        if isinstance(self.source, str):
            return self.source
        key = await in_thread(self.source)
        return _header_value(await key if inspect.isawaitable(key) else key, "What api_key() returns")


async def _awaited(key: Awaitable[str]) -> str:
    return await key


@dataclass(frozen=True)
class Server:
    """A provider's address.

    Attributes:
        base_url: What the path of each post is added to.
        key: The key that each request carries.
        headers: Further headers of each request.
    """

    base_url: str
    key: Key
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


def key_from_environment(owner: str, variables: Mapping[str, str], *, is_required: bool, advice: str) -> Key:
    """Return the key in the first of `variables` that is set. Each variable maps to the header that carries its key.

    Raises:
        ModelError: None is set, and the server is known to need a key.
    """
    for variable, header in variables.items():
        if key := os.environ.get(variable):
            return Key(key, f"Check {variable}.", header)
    if is_required:
        raise missing_key(owner, next(iter(variables)))
    return Key("", f"No key was sent. {advice}")


def openai_server(owner: str, base_url: str | None, api_key: ApiKey | None, path: str) -> Server:
    """Find the server for either of OpenAI's protocols. A base URL that already ends in `path` is accepted."""
    base_url = base_url or openai_base_url()
    host = hosts.host_of(base_url)
    address, question_mark, query = base_url.partition("?")
    base_url = address.rstrip("/").removesuffix(path) + question_mark + query
    variables, headers = {}, {}
    if hosts.is_dashscope(host):
        variables["DASHSCOPE_API_KEY"] = "Authorization"
    if hosts.is_openai(host) or hosts.is_trusted(host, "OPENAI_BASE_URL"):
        variables = {"OPENAI_API_KEY": "Authorization", **variables}
        for header, variable in (("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")):
            if os.environ.get(variable):
                headers[header] = os.environ[variable]
    if api_key is not None:
        return Server(base_url, Key(api_key), headers)
    advice = "Pass api_key=, or set OPENAI_API_KEY and name this server in OPENAI_BASE_URL."
    is_required = hosts.is_openai(host) or hosts.is_dashscope(host)
    return Server(base_url, key_from_environment(owner, variables, is_required=is_required, advice=advice), headers)


def openai_base_url() -> str:
    """Return the base URL that OpenAI's SDK would use."""
    return os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"


def missing_key(owner: str, variable: str) -> ModelError:
    """Make the error for a provider that needs a key and has none."""
    return ModelError(f"{owner} has no API key. Set {variable}, or pass api_key=.", code="missing_api_key")


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return headers as they are sent. Raises ModelError for a name or a value that HTTP does not allow."""
    for name in headers:
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise bad_option("The name of a header in headers= must be ASCII text without spaces or colons.")
    return {name: _header_value(value, f"The header {name}") for name, value in headers.items()}


def _header_value(value: object, what: str) -> str:
    """Return `value` without the space around it. It is checked here because a client's complaint would quote it."""
    if not isinstance(value, str) or not (value.isascii() and value.strip().isprintable()):
        raise bad_option(f"{what} must be a string of printable ASCII characters.")
    return value.strip()
