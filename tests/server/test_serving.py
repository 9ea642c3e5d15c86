"""`stepgraph serve` as a process."""

import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from stepgraph import StepgraphError
from stepgraph.server import serve
from stepgraph.server.serving import listen
from tests.server.hosting import client_of, ok, start

ASSISTANT = Path(__file__).parents[2] / "examples/assistant.py"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["interrupt", "terminate"])
def test_it_prints_an_address_with_a_token_and_stops_in_silence(tmp_path, stop):
    command = [sys.executable, "-m", "stepgraph", "serve", f"{ASSISTANT}:graph", "--port=0", "--store=runs.db"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, token = re.fullmatch(
                r"Open (http://127.0.0.1:\d+)/\?token=(\S{32})\n", process.stdout.readline()
            ).groups()
            with client_of(url, token) as client, client_of(url) as stranger:
                assert "kettle" in start(client, message="What is in A-17?", thread="t")["output"]
                assert ok(stranger.get("/threads", params={"token": token}))[0]["thread"] == "t"
                assert stranger.get("/threads").status_code == 401
            process.send_signal(stop)
            printed, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert token not in printed
    assert errors == ""
    assert process.returncode in (0, -signal.SIGTERM)


def test_it_listens_on_loopback_and_does_not_delay_replies():
    with listen(0) as listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as accepted:
        assert listener.getsockname()[0] == "127.0.0.1"
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_port_in_use_is_named(runtime):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(StepgraphError, match=r"port \d+: .* in use"):
        serve(runtime, port=taken.getsockname()[1])
