"""The examples of graphs and gates run without a key and print what they should."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

PRINTED = {
    "guard": [
        "tool: Refunded 80 on A-17.",
        "tool: Refunds over 500 need a manager.",
        "assistant: A-17 is refunded. B-4 needs a manager.",
        "Node 'limit' is required before 'tools', but this path goes round it: tools -> handle_error -> tools.",
    ],
    "approval_with_edit": [
        "paused",
        "Asked about refund {'order': 'A-17', 'amount': 80.0}",
        "Paying 60 on A-17.",
        "I could refund 60 of the 80.",
        "Answered by returns-desk",
    ],
    "manual_mode": [
        "The model calls location {}",
        "The model calls weather {'city': 'Hangzhou'}",
        "['Hangzhou', 'Rain in Hangzhou.']",
        "Take an umbrella.",
    ],
    "map_reduce": ["['count', 'total']", "[('tea', 3), ('green', 2)]"],
    "plan_and_execute": [
        "plan assign execute assign execute assign execute",
        "['40', '140']",
        "Suzhou is cheaper by 100 CNY.",
    ],
    "supervisor": [
        "billing asks to run refund {'order': 'A-17', 'amount': 80.0}",
        "['It cost 80 CNY.', 'The refund is made.']",
        "Your 80 CNY are on their way back.",
    ],
}


@pytest.mark.parametrize("name", PRINTED)
def test_an_example_prints_what_it_should(name, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == PRINTED[name]


def test_a_users_strict_mypy_accepts_the_examples_and_knows_the_states_type(tmp_path):
    (tmp_path / "typed.py").write_text(
        "from typing import TypedDict, assert_type\n"
        "from stepgraph import Runtime, StateGraph\n"
        "class State(TypedDict):\n    n: int\n"
        "assert_type(Runtime(StateGraph(State)).run().state, State)\n"
    )
    # Strict mode reports an ignore that is not needed, so each of these mistakes must be found.
    (tmp_path / "loop.py").write_text(
        "from typing import assert_type\n"
        "from stepgraph import Guard, Message, Runtime, tool_loop\n"
        "from stepgraph.testing import ScriptedModel\n"
        "model = ScriptedModel([])\n"
        "assert_type(Runtime(tool_loop(model)).run().state['messages'], list[Message])\n"
        "tool_loop(model, 42)  # type: ignore[arg-type]\n"
        "tool_loop(model, max_round=3)  # type: ignore[call-arg]\n"
        "Guard(lambda call: True)  # type: ignore[arg-type, return-value]\n"
    )
    root = Path(__file__).parents[1]
    command = [sys.executable, "-m", "mypy", "--strict", "examples", tmp_path / "typed.py", tmp_path / "loop.py"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
