"""Proxies and certificates, for blocking and async calls alike."""

import asyncio
import base64
import ipaddress
import select
import socket
import socketserver
import ssl
import sys
import threading
import traceback
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stepgraph import ModelError, OpenAIChat
from stepgraph.models.http import connections
from stepgraph.models.http.endpoints import tls_context
from tests.support.provider import KEY, Provider

PASSWORD = "open-sesame"


class Tunnel(socketserver.StreamRequestHandler):
    """A proxy that speaks SOCKS 5 or HTTP's CONNECT, and connects to ports of this machine."""

    def handle(self):
        port = self.socks() if self.rfile.peek(1)[:1] == b"\x05" else self.http()
        if not port:
            return
        with socket.create_connection(("127.0.0.1", port)) as target, suppress(OSError):
            other_end = {self.connection: target, target: self.connection}
            while data := (source := select.select(list(other_end), [], [])[0][0]).recv(65536):
                other_end[source].sendall(data)

    def socks(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\x05\x00")
        port = int.from_bytes(self.rfile.read(10)[-2:])
        self.server.ports.append(port)
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return port

    def http(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        if base64.b64encode(f"me:{PASSWORD}".encode()) not in head or KEY.encode() in head:
            self.wfile.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
            return None
        port = int(head.split()[1].rpartition(b":")[2])
        self.server.ports.append(port)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return port


@pytest.fixture(autouse=True)
def no_host_is_exempt(monkeypatch):
    monkeypatch.setenv("no_proxy", "other.invalid")


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.ports = True, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        yield server
        server.shutdown()


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    return path


@pytest.fixture
def secure(tmp_path, monkeypatch):
    """A provider that speaks HTTPS, with a certificate that SSL_CERT_FILE names."""
    certificate = write_certificate(tmp_path / "server.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("https_proxy", "")
    monkeypatch.setenv("all_proxy", "")
    monkeypatch.setattr(connections, "_idle", connections._IdleTransports())
    tls_context.cache_clear()
    with Provider(["Hello."], tls=context) as provider:
        yield provider
    tls_context.cache_clear()


def test_the_usual_proxy_variables_are_followed(provider, monkeypatch, ask):
    provider.add("Hello.")
    monkeypatch.setenv("http_proxy", provider.url().removesuffix("/v1"))
    with Provider() as target:
        url = target.url().replace("127.0.0.1", "localhost")
        ask(OpenAIChat("m", base_url=url), "Hi")
    assert provider.requests[0].path == f"{url}/chat/completions"


def test_a_host_in_no_proxy_is_reached_directly(secure, proxy, monkeypatch, ask):
    monkeypatch.setenv("https_proxy", proxy.address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert (ask(secure.model(), "Hi").content, proxy.ports) == ("Hello.", [])


def test_an_unknown_certificate_is_refused(secure, tmp_path, monkeypatch, ask):
    monkeypatch.setenv("SSL_CERT_FILE", str(write_certificate(tmp_path / "other.pem")))
    with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED"):
        ask(secure.model(max_retries=0), "Hi")


def test_https_goes_through_a_tunnel_with_the_proxys_password(secure, proxy, monkeypatch, ask):
    monkeypatch.setenv("https_proxy", f"http://me:{PASSWORD}@{proxy.address}")
    assert (ask(secure.model(), "Hi").content, len(proxy.ports)) == ("Hello.", 1)
    assert "proxy-authorization" not in secure.requests[0].headers


def test_a_proxys_refusal_shows_no_password(secure, proxy, monkeypatch, ask):
    monkeypatch.setenv("https_proxy", f"http://stranger:{PASSWORD}@{proxy.address}")
    with pytest.raises(ModelError, match="407 Who are you") as caught:
        ask(secure.model(max_retries=0), "Hi")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_an_async_call_goes_through_a_socks_proxy(secure, proxy, monkeypatch, scheme):
    monkeypatch.setenv("all_proxy", f"{scheme}://{proxy.address}")
    assert (asyncio.run(secure.model().acall("Hi")).content, len(proxy.ports)) == ("Hello.", 1)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_is_not_there(provider, monkeypatch, scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"{scheme}://me:{PASSWORD}@127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(ModelError, match="connection_error") as caught:
            asyncio.run(provider.model(max_retries=0).acall("Hi"))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("scheme", "words"), [("socks5", r"httpx\[socks\]"), ("gopher", "socks5://")])
def test_a_proxy_that_cannot_be_used_names_the_fix(provider, monkeypatch, scheme, words):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("http_proxy", provider.url().replace("http", scheme).removesuffix("/v1"))
    with pytest.raises(ModelError, match=words):
        provider.model().call("Hi")
