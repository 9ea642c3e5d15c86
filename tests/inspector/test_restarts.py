"""An open tab while `stepgraph serve` is killed, started again, and reloaded."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import expect

from stepgraph.server.tokens import lasting_token
from tests.inspector.kit import card_of, press, send, skip_to_the_next_poll, status
from tests.server.hosting import client_of, start
from tests.support.servers import until

APP = '''
import time
from pathlib import Path
from stepgraph import ToolCall, tool_loop
from stepgraph.testing import ScriptedModel

def pay(amount: int) -> str:
    """Pay."""
    with Path("ledger").open("a") as ledger:
        ledger.write("paid ")
    time.sleep(600)

def reply(messages):
    return ToolCall("pay", {"amount": 80}) if messages[-1].content == "Pay" else f"Heard {messages[-1].content}"

graph = tool_loop(ScriptedModel(reply), [pay])
'''


@contextmanager
def serving(folder, *options):
    """Gives the process and the inspector's address."""
    command = [sys.executable, "-m", "stepgraph", "serve", "app.py", "--store=runs.db", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_after_a_kill_during_a_payment_the_same_tab_finds_the_call_in_its_inbox(page, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    ledger = tmp_path / "ledger"
    with serving(tmp_path, "--port=0") as (process, address):
        url, port, token = re.fullmatch(r"(.*:(\d+))/\?token=(.*)", address).groups()
        page.clock.install()
        page.goto(f"{address}#inbox")
        with client_of(url, token) as client:
            start(client, message="Pay", thread="background", wait=False)
        # The server does not carry out this one, so no worker of its own knows of it.
        command = [sys.executable, "-m", "stepgraph", "run", "app.py", "Pay", "--thread=direct", "--store=runs.db"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as direct:
            try:
                until(lambda: ledger.exists() and ledger.read_text() == "paid paid ")
            finally:
                process.kill()
                direct.kill()
    skip_to_the_next_poll(page)
    expect(page.get_by_role("banner")).to_contain_text("The server cannot be reached.")

    with serving(tmp_path, f"--port={port}"):
        skip_to_the_next_poll(page)
        inbox = page.get_by_role("region", name="Inbox")
        for thread in "background", "direct":
            card = card_of(inbox, thread)
            expect(card).to_contain_text("In doubt")
            expect(card.locator(".call")).to_have_text("payamount80")
            press(card, "Respond")
            card.get_by_role("textbox").fill("It was paid.")
            press(card, "Send result")
            expect(card).to_contain_text("by inspector")
        card.get_by_role("link").click()
        expect(page.get_by_role("region", name="Chat")).to_contain_text("Heard It was paid.")
    assert ledger.read_text() == "paid paid "


def test_reload_picks_up_changed_code_and_redraws(page, tmp_path):
    app = tmp_path / "app.py"
    app.write_text(APP)
    with serving(tmp_path, "--port=0", "--reload") as (process, address):
        page.goto(address)
        nodes = page.locator(".canvas .node")
        expect(nodes.filter(has_text="model")).to_have_count(1)
        page.get_by_label("Message").fill("Unsent")
        app.write_text(APP.replace("Heard", "Got") + 'graph.insert_before("model", "triage", lambda state: None)\n')
        expect(nodes.filter(has_text="triage")).to_have_count(1)
        send(page, page.get_by_label("Message").input_value())
        expect(status(page)).to_have_text("completed")
        expect(page.locator(".tone-assistant > .text")).to_have_text("Got Unsent")
        process.terminate()
        assert process.wait(60) == 0


def test_a_token_opens_one_folder_and_port_and_its_secret_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    secret = tmp_path / "stepgraph/server-secret"
    tokens = [lasting_token(8642), lasting_token(8642), lasting_token(8643)]
    monkeypatch.chdir(tmp_path)
    tokens.append(lasting_token(8642))
    assert secret.stat().st_mode & 0o077 == 0
    secret.unlink()
    tokens.append(lasting_token(8642))
    assert (tokens[0] == tokens[1], len(set(tokens))) == (True, 4)


@pytest.mark.parametrize("path", ["stepgraph", "stepgraph/server-secret"])
def test_without_a_sound_secret_there_is_no_lasting_token(tmp_path, monkeypatch, caplog, path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).touch()
    assert lasting_token(8642) is None
    assert "The token will change when the server restarts." in caplog.text
