"""Which hosts are whose, and which of them may be sent a key that was found in the environment."""

import os
import re
from urllib.parse import urlsplit

from stepgraph.models.options import bad_option

_DASHSCOPE = re.compile(r"((cn-hongkong\.)?dashscope(-[a-z]+)?|[a-z0-9.-]+\.maas)\.aliyuncs\.com")
_OPENAI = re.compile(r"([a-z]+\.)?api\.openai\.com")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


def host_of(base_url: str) -> str:
    """Return the host of a base URL. Raises ModelError if it is no HTTP URL, or holds a password."""
    try:
        parts = urlsplit(base_url)
        is_http = parts.scheme in ("http", "https") and parts.port != 0
    except (ValueError, AttributeError):
        is_http = False
    if not is_http or not parts.hostname:
        raise bad_option("The base URL must look like https://host/v1 or http://host:port/v1.")
    if parts.username or parts.password:
        raise bad_option("The base URL holds a user name or password. Pass them as an Authorization in headers=.")
    return parts.hostname


def is_dashscope(host: str) -> bool:
    """Whether `host` belongs to DashScope."""
    return bool(_DASHSCOPE.fullmatch(host))


def is_openai(host: str) -> bool:
    """Whether `host` belongs to OpenAI."""
    return bool(_OPENAI.fullmatch(host))


def is_loopback(host: str) -> bool:
    """Whether `host` is this machine."""
    return bool(_LOOPBACK.fullmatch(host))


def is_trusted(host: str, *variables: str) -> bool:
    """Whether `host` is this machine, or that of a base URL in one of these environment variables."""
    return is_loopback(host) or any(urlsplit(os.environ.get(name, "")).hostname == host for name in variables)
