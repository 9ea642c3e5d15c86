"""`mcpServers` files and their entries."""

import json
import os
from datetime import timedelta

import pytest
from mcp.client.oauth import BearerAuth

from stepgraph import MCPTools
from stepgraph.background import wait_for
from stepgraph.errors import ToolError
from tests.tools.plain_server import COMMAND, Plain, serving

ENTRY = {"command": COMMAND[0], "args": COMMAND[1:]}


def saved(folder, **servers):
    path = folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path


def names(servers):
    with servers as tools:
        return [each.name for each in tools]


def test_an_entry_with_variables_and_other_clients_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP", "tea")
    (tmp_path / "work").mkdir()
    (tmp_path / "keys.env").write_text("MODE=from the file\nTOOLS=unused")
    args = [*COMMAND[1:], "${SHOP}", "${env:SHOP}s", "${NOT_SET_ANYWHERE:-rice}", 80, "$SHOP"]
    entry = {**ENTRY, "args": args, "env": {"TOOLS": "about"}, "envFile": "keys.env", "cwd": "work", "autoApprove": []}
    with MCPTools.from_config(saved(tmp_path, shop=entry), timeout=timedelta(minutes=1)) as (about,):
        facts = wait_for(about())
    assert facts["args"] == ["tea", "teas", "rice", "80", "$SHOP"]
    assert (facts["mode"], about.timeout) == ("from the file", 60)
    assert os.path.samefile(facts["cwd"], tmp_path / "work")


def test_an_entry_by_itself():
    with MCPTools({**ENTRY, "type": "stdio", "env": {"MODE": True}}, prefix="a_") as (about,):
        assert (about.name, wait_for(about())["mode"]) == ("a_about", "true")


def test_servers_of_every_transport_and_names_that_clash(tmp_path):
    plain = Plain()
    with serving(plain) as url:
        path = saved(
            tmp_path,
            local={**ENTRY, "env": {"TOOLS": "about wipe"}, "disabledTools": ["wipe"]},
            new={"type": "streamable-http", "url": f"{url}/mcp"},
            old={"transport": "sse", "serverUrl": f"{url}/sse"},
            prompts={**ENTRY, "env": {"TOOLS": ""}},
            off={"command": "${NOT_SET_ANYWHERE}", "disabled": True},
        )
        assert names(MCPTools.from_config(path)) == ["about", "new_pay", "old_pay"]
        assert names(MCPTools.from_config(path, servers=["local"], prefix="{server}.")) == ["local.about"]
        plain.token = "hush"
        assert names(MCPTools.from_config(path, servers="new", auth={"new": BearerAuth("hush")})) == ["pay"]
        with pytest.raises(ToolError, match="MCP server 'old': it answered HTTP 401"):
            names(MCPTools.from_config(path, auth={"new": BearerAuth("hush")}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it(tmp_path, encoding):
    path = tmp_path / "mcp.json"
    path.write_bytes(f'{{\r\n// 商店\r\n"servers": {{"商店": {json.dumps(ENTRY)},}},\r\n}}'.encode(encoding))
    assert names(MCPTools.from_config(path, prefix="{server}_")) == ["商店_about"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "as JSON"),
        ('{"mcpServers": {\n"a" {}}}', "line 2"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' is given twice"),
        ('{"a": {"command": "x"}}', "lists no MCP servers"),
        ('{"mcpServers": {"a": "x"}}', "server 'a' must be an object"),
        ('{"mcpServers": {"a": {}}}', "either a command or a url"),
        ('{"mcpServers": {"a": {"command": "x", "arg": []}}}', "unknown key 'arg'. Write 'args'"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y z"}}}', "needs a list in args"),
        ('{"mcpServers": {"a": {"command": "x", "type": "sse"}}}', "does not go with its type"),
        ('{"mcpServers": {"a": {"url": "ws://127.0.0.1:9"}}}', "must start with http"),
        ('{"mcpServers": {"a": {"command": "${NOT_SET_ANYWHERE}"}}}', "NOT_SET_ANYWHERE, which is not set"),
        ('{"mcpServers": {"a": {"command": "${input:key}"}}}', "only an editor can ask for"),
    ],
)
def test_faulty_files(tmp_path, content, message):
    (tmp_path / "mcp.json").write_text(content)
    with pytest.raises(ToolError, match=message):
        MCPTools.from_config(tmp_path / "mcp.json")


def test_mistakes_name_their_fix(tmp_path):
    path = saved(tmp_path, shop={"command": "no-such-program --key hush"})
    for mistake, message in [
        (lambda: MCPTools.from_config(tmp_path / "none.json"), "none.json: No such file"),
        (lambda: MCPTools.from_config(path, servers=["shpo"]), "Did you mean 'shop'"),
        (lambda: MCPTools.from_config(path, prefx="a"), "Did you mean 'prefix'"),
        (lambda: MCPTools.from_config(path, auth=BearerAuth("hush")), "which server it is for"),
        (lambda: names(MCPTools.from_config(path)), "each argument separately"),
        (lambda: names(MCPTools(COMMAND, cwd=tmp_path / "none")), "is not a folder"),
        (lambda: MCPTools(str(path)), r"MCPTools\.from_config\(path\)"),
        (lambda: MCPTools({"mcpServers": {}}), "whole mcpServers file"),
        (lambda: MCPTools({"url": "http://127.0.0.1:9", "headers": {"Key": "a\xa0hush"}}), "header 'Key'"),
        (lambda: MCPTools(**ENTRY), r"MCPTools\(entry\)"),
        (lambda: MCPTools(ENTRY, timeout=0), "timeout must be more than 0"),
    ]:
        with pytest.raises(ToolError, match=message) as caught:
            mistake()
        assert "hush" not in str(caught.value)
