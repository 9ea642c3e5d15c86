import os
from unittest.mock import patch

import pytest

APP = """
import os
from typing import TypedDict
from stepgraph import END, START, StateGraph

class State(TypedDict, total=False):
    shop: str

graph = StateGraph(State, output="shop").add_node("read", lambda state: {"shop": os.environ.get("SHOP", "unset")})
graph.add_edge(START, "read").add_edge("read", END)
"""


@pytest.fixture(autouse=True)
def app(folder):
    (folder / "site").mkdir()
    (folder / "site" / "shop.py").write_text(APP)
    with patch.dict(os.environ):
        yield


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_it_is_read_however_it_was_saved(cli, folder, encoding, newline):
    (folder / ".env").write_text('SHOP="茶 café"\n# local\nSTEPGRAPH_STORE=mine.db\n', encoding, newline=newline)
    assert cli("run", "site/shop.py").out == "茶 café\n"
    assert (folder / "mine.db").exists()


def test_the_environment_comes_first_then_the_current_folder_then_the_apps(cli, folder):
    (folder / "site" / ".env").write_text("SHOP=beside\nSTEPGRAPH_STORE=beside.db\nOTHER=beside\n")
    (folder / ".env").write_text("SHOP=here\nOTHER=here\n")
    os.environ["OTHER"] = "set"
    assert cli("run", "site/shop.py:graph").out == "here\n"
    assert os.environ["OTHER"] == "set" and (folder / "beside.db").exists()


def test_a_comment_in_another_encoding_does_no_harm_but_a_value_is_refused(cli, folder):
    (folder / ".env").write_bytes("# 本地\nSHOP=tea\n".encode("gbk"))
    assert cli("run", "site/shop.py").out == "tea\n"
    (folder / ".env").write_bytes("A=1\nSHOP=café\n".encode("cp1252"))
    cli("run", "site/shop.py").refuses("Line 2 of .env", "UTF-8")


def test_a_line_that_would_be_lost_is_refused_without_showing_it(cli, folder):
    (folder / ".env").write_text("SHOP=tea\n\n\nset KEY=hunter2\n")
    result = cli("run", "site/shop.py")
    result.refuses("Line 4 of .env", "NAME=value")
    assert "hunter2" not in result.err and "SHOP" not in os.environ


def test_a_virtual_environment_of_that_name_is_left_alone(cli, folder):
    (folder / ".env").mkdir()
    assert cli("run", "site/shop.py").out == "unset\n"
