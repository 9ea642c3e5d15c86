"""An exception as text that may leave the process or be stored: no traceback, no key, and none of a URL's secrets."""

import re

from stepgraph.errors import ToolError

MAX_LENGTH = 1000

# Each pattern starts at a literal and never backtracks, so that hostile text costs linear time.
_URL = re.compile(r"://[^\s\"<>]*+")
_BARE_QUERY = re.compile(r"\?[\w.%\[\]-]++=[^\s\"<>]*+")
_CREDENTIAL = re.compile(r"\b(Bearer |Authorization: Basic |sk-|sgk_)[\w.~+/=-]{16,}+")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\r?\n(?:[ \t].*+\n?)*+")


def _closers(text: str) -> str:
    """The punctuation at the end of a match, which belongs to the sentence around it."""
    return text[len(text.rstrip("'),.;")) :]


def _public_part(match: re.Match[str]) -> str:
    url = match[0][3:]
    authority = re.split("[/?#]", url, maxsplit=1)[0]
    # What follows a colon is a port, or else a password that has a slash or a question mark in it.
    host_and_port = re.fullmatch(r"(?:\[[^]]*+]|[^:]*+)(?::\d++)?", authority.rpartition("@")[2])
    url = url[authority.rfind("@") + 1 :] if host_and_port else url.rpartition("@")[2]
    public = re.split("[?#]", url, maxsplit=1)[0]
    # A second URL can follow with no space between them.
    public = re.sub(r"://[^/@]*+(?:@[^/@]*+)++", lambda inner: f"://{inner[0].rpartition('@')[2]}", public)
    return f"://{public}{_closers(url) if '?' in url or '#' in url else ''}"


def _message(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe_error, error.exceptions[:5]))
    try:
        return str(error)
    except Exception:
        return ""


def redact(text: str) -> str:
    """`text` without bearer tokens and API keys, nor the credentials, queries and fragments of its URLs."""
    text = _CREDENTIAL.sub(r"\1***", text)
    return _BARE_QUERY.sub(lambda query: _closers(query[0]), _URL.sub(_public_part, text))


def describe_error(error: BaseException) -> str:
    """The exception as "Type: message", redacted and cut to MAX_LENGTH."""
    message = redact(_TRACEBACK.sub("", _message(error))).strip()
    text = f"{type(error).__name__}: {message}" if message else type(error).__name__
    limit = (isinstance(error, ToolError) and error.max_length) or MAX_LENGTH
    return text if len(text) <= limit else f"{text[: limit - 6]} [cut]"
