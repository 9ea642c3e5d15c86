"""The examples of graphs and gates run without a key and print what they should."""

import runpy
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
