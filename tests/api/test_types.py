"""A user's mypy and pyright accept the examples, infer the right types, and flag common mistakes."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import pytest

from stepgraph import Pause, Paused

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CHECKED = [ROOT / "examples", HERE / "right_types.py", HERE / "wrong_types.py"]


def output_of(checker, *arguments):
    environment = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # Or it asks online for its latest version.
    command = [sys.executable, "-m", checker, *arguments, *CHECKED]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def mypy_errors():
    found = map(json.loads, output_of("mypy", "--config-file", HERE / "mypy.ini", "--output=json").splitlines())
    return {(Path(each["file"]).name, each["line"]): each["message"] for each in found if each["severity"] == "error"}


def pyright_errors():
    found = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))["generalDiagnostics"]
    return {(Path(each["file"]).name, each["range"]["start"]["line"] + 1): each["message"] for each in found}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("errors_of", [mypy_errors, pyright_errors])
def test_a_checker_flags_the_mistakes_and_nothing_else(errors_of):
    lines = (HERE / "wrong_types.py").read_text("utf-8").splitlines()
    mistakes = {("wrong_types.py", number) for number, line in enumerate(lines, 1) if line.endswith("# wrong")}
    errors = errors_of()
    assert {place: text for place, text in errors.items() if place not in mistakes} == {}
    assert errors.keys() == mistakes


def test_the_annotations_of_a_paused_event_resolve_at_run_time():
    assert get_type_hints(Paused)["pauses"] == list[Pause]
