import io
import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from stepgraph.cli import main

HERE = Path(__file__).parent


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refuses(self, *words):
        """A mistake is exit code 2 and one line that holds these words."""
        assert (self.code, self.out) == (2, ""), self
        assert self.err.startswith("Error: ") and self.err.count("\n") == 1, self.err
        assert [word for word in words if word not in self.err] == [], self.err


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, which holds apps.py and assistant.py. What a command imports from it is forgotten."""
    shutil.copy(HERE / "apps.py", tmp_path)
    shutil.copy(HERE.parents[1] / "examples" / "assistant.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in ("STEPGRAPH_STORE", "ASSISTANT_MODEL", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LOGNAME", "operator")
    before = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - before:
        if str(tmp_path) in (vars(sys.modules[name]).get("__file__") or ""):
            del sys.modules[name]


@pytest.fixture
def cli(folder, capsys, monkeypatch):
    """Runs a command in this process. `typed` is its standard input."""

    def call(*arguments, typed=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode()), encoding="utf-8"))
        code = main([str(argument) for argument in arguments])
        return Result(code, *capsys.readouterr())

    return call


@pytest.fixture
def pause(cli):
    """Runs an application on a thread until it pauses, and gives the first pause's id."""

    def start(app, *arguments, thread="t"):
        result = cli("run", app, *arguments, "--thread", thread, "--json")
        assert result.code == 3, result
        return result.json["pauses"][0]["id"]

    return start


@pytest.fixture
def paid(folder):
    """What apps.py has paid so far."""
    ledger = folder / "ledger"
    return lambda: ledger.read_text().split() if ledger.exists() else []
