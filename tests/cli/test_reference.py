"""docs/cli.md says what the program does."""

import re
import shlex
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from stepgraph.cli.app import typer_app
from stepgraph.cli.exits import Code

PAGE = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
COMMANDS = typer.main.get_command(typer_app()).commands
SECTIONS = dict(re.findall(r"^### ([\w-]+)\n(.*?)(?=^#|\Z)", PAGE, re.MULTILINE | re.DOTALL))


def options_in(text):
    return set(re.findall(r"`(--?[a-z][a-z-]*)", text))


def test_every_command_has_a_section_and_help(cli):
    assert list(SECTIONS) == list(COMMANDS)
    listed = cli().out
    assert all(f"  {name} " in listed for name in COMMANDS) and "..." not in listed.partition("Commands:")[2]
    assert cli("--version").out == f"stepgraph {version('stepgraph')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_section_has_the_commands_arguments_and_options(name):
    section, params = SECTIONS[name], COMMANDS[name].params
    arguments = [param.metavar for param in params if param.param_type_name == "argument"]
    options = {flag for p in params if p.param_type_name == "option" for flag in (*p.opts, *p.secondary_opts)}
    assert f"`{' '.join(['stepgraph', name, *arguments])}`" in section
    assert options_in(section) == options
    shared = options_in(section.partition("Shared:")[2].partition("\n\n")[0])
    assert shared <= options_in(PAGE.partition("## Shared options")[2].partition("\n## ")[0])


def test_the_exit_codes():
    assert [int(code) for code in re.findall(r"^\| (\d+) \| ", PAGE, re.MULTILINE)] == list(Code)


def test_the_examples_run(cli, folder):
    (folder / "examples").mkdir()
    (folder / "assistant.py").rename(folder / "examples" / "assistant.py")
    for example in PAGE.partition("```console\n")[2].partition("```")[0].split("$ stepgraph ")[1:]:
        command, _, printed = example.partition("\n")
        if "PAUSE_ID" in command:
            command = command.replace("PAUSE_ID", cli("pauses", "--json").json[0]["id"])
        result = cli(*shlex.split(command))
        assert result.code in (0, 3) and printed in result.out, result
    shown = PAGE.partition("```text\n")[2].partition("```")[0]
    chat = cli("chat", "examples/assistant.py:graph", "--ask", typed="Refund 80 on A-17\n")
    assert shown.strip() in re.sub(r"pause \w+", "pause 7d5d16fc9254b0e8", chat.err)
