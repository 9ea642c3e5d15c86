"""Which hosts are whose, and which of them may be sent a key that was found in the environment."""

import re
from urllib.parse import urlsplit

from stepgraph.errors import ModelError

_DASHSCOPE = re.compile(r"((cn-hongkong\.)?dashscope(-[a-z]+)?|[a-z0-9.-]+\.maas)\.aliyuncs\.com")
_OPENAI = re.compile(r"([a-z]+\.)?api\.openai\.com")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


def host_of(base_url: str) -> str:
    """The host of a base URL. Raises ModelError if it is no HTTP URL."""
    try:
        parts = urlsplit(base_url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.hostname
    except ValueError:
        pass
    raise ModelError("The base URL must look like https://host/v1 or http://host:port/v1.", code="invalid_option")


def is_dashscope(host: str) -> bool:
    return bool(_DASHSCOPE.fullmatch(host))


def is_openai(host: str) -> bool:
    return bool(_OPENAI.fullmatch(host))


def is_trusted(host: str, *configured: str | None) -> bool:
    """Whether `host` is this machine, or that of a base URL which was configured beside the key."""
    return bool(_LOOPBACK.fullmatch(host)) or any(urlsplit(url).hostname == host for url in configured if url)


def missing_key(owner: str, variable: str) -> ModelError:
    return ModelError(f"{owner} has no API key. Set {variable}, or pass api_key=.", code="missing_api_key")


def header_value(value: str, what: str) -> str:
    """`value` without the space around it. It is checked here because the HTTP library's complaint would quote it."""
    if not isinstance(value, str) or not (value.isascii() and value.strip().isprintable()):
        raise ModelError(f"{what} must be a string of printable ASCII characters.", code="invalid_option")
    return value.strip()
