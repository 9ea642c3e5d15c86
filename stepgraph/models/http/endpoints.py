"""`Endpoint`: all that an HTTP client is told about a request but its body. The blocking and the async one share it."""

import functools
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta

import httpx

from stepgraph.durations import Duration, to_timeout
from stepgraph.errors import ModelError
from stepgraph.models.http.server import Server
from stepgraph.models.options import bad_option
from stepgraph.models.wire.format import Post

CONNECT_SECONDS = 10.0
LONGEST_TIMEOUT = timedelta(days=7).total_seconds()
"""What stands in for a longer timeout, such as `math.inf`, which a socket refuses."""
IDLE_SECONDS = 30.0
"""How long a connection is kept without use. Routers forget an idle one in silence, and a request on it would hang."""

OnResponse = Callable[[int, Mapping[str, str]], None]
"""It is given the status and the headers of a response, before any of its body."""

tls_context = functools.cache(httpx.create_ssl_context)


@dataclass(frozen=True, repr=False)
class Endpoint:
    """Where a request goes, and how. It holds the key, so it has no repr.

    Attributes:
        url: The whole address.
        headers: The headers, the key's included.
        timeout: The longest silence of the server, in seconds.
        proxy: The proxy that the environment names for this address, if any.
    """

    url: httpx.URL
    headers: Mapping[str, str]
    timeout: float
    proxy: str | None


class Endpoints:
    """Makes the endpoints of one model. That would be a third of a call's CPU time, so the latest one is kept.

    Raises:
        ModelError: The base URL or the timeout cannot be used.
    """

    def __init__(self, server: Server, headers: Mapping[str, str], timeout: Duration) -> None:
        try:
            self._base = httpx.URL(server.base_url)
        except httpx.InvalidURL as error:
            raise bad_option(f"The base URL cannot be used: {error}") from None
        self._timeout = min(to_timeout(timeout, "timeout", bad_option), LONGEST_TIMEOUT)
        self._key_header = server.key.header
        self._own_headers = headers
        self._latest: tuple[object, Endpoint] | None = None

    def of(self, post: Post, key: str) -> Endpoint:
        """Return the endpoint of a post that is sent with this key. Raises ModelError for a bad proxy."""
        inputs, latest = (post.path, key, post.headers), self._latest
        if latest is None or latest[0] != inputs:
            url = self._base.copy_with(path=self._base.path.rstrip("/") + post.path)
            latest = self._latest = inputs, Endpoint(url, self._headers(post, key), self._timeout, _proxy_for(url))
        return latest[1]

    def _headers(self, post: Post, key: str) -> dict[str, str]:
        usual = {"Host": self._base.netloc.decode(), "Content-Type": "application/json", "User-Agent": "stepgraph"}
        headers = httpx.Headers(usual)
        headers.update(self._own_headers)
        if key:
            headers.setdefault(self._key_header, f"Bearer {key}" if self._key_header == "Authorization" else key)
        for name, value in post.headers.items():
            # A header that is already there, such as a list of beta features, gains a member.
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        return {name.decode(): value.decode() for name, value in headers.raw}


def _proxy_for(url: httpx.URL) -> str | None:
    """Return the proxy that the environment names for `url`. Raises ModelError if its address cannot be used."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}" if url.port else url.host):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not _is_proxy_address(proxy):
        advice = "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY take a URL that starts with http://, https:// or socks5://."
        raise ModelError(f"The proxy's address cannot be used. {advice}", code="proxy_error")
    return proxy


def _is_proxy_address(address: str) -> bool:
    try:
        url = httpx.Proxy(address).url
    except (ValueError, httpx.InvalidURL):
        return False
    return bool(url.host) and 0 <= (url.port or 0) < 2**16
