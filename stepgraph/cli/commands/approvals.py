"""The commands about approvals that have been given: audit, grants and revoke."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TextIO

from typer import Argument, Option

from stepgraph.cli import options as opt
from stepgraph.cli.exits import CommandError
from stepgraph.cli.parsing import metadata_pairs
from stepgraph.cli.targets import Target, open_archive
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import moment, place
from stepgraph.cli.terminal.screen import Part, Screen, print_json
from stepgraph.nodes.approvers import approvals_in
from stepgraph.views.audit import audit as gated_calls
from stepgraph.views.audit_files import AuditFormat, write_audit
from stepgraph.views.json_text import json_text


def audit(
    thread: Annotated[str | None, Argument(metavar="[THREAD]", help="The thread's name. By default, all.")] = None,
    format: Annotated[
        str | None, Option("--format", metavar="FORMAT", help="jsonl or csv. By default jsonl, or csv for a .csv file.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write this file.")] = None,
    metadata: opt.Metadata = None,
    store: opt.Store = None,
) -> None:
    """List each gated call, with its answers and its outcome."""
    form = _audit_format(format, output)
    with open_archive(store) as archive:
        # All is read first, so that a store which fails leaves no half of an audit.
        calls = list(gated_calls(archive, thread, metadata=metadata_pairs(metadata)))
    with _opened(output, form) as file:
        write_audit(calls, file, form)


def _audit_format(given: str | None, output: Path | None) -> AuditFormat:
    if given == "csv" or (given is None and output and output.suffix.lower() == ".csv"):
        return "csv"
    if given not in (None, "jsonl"):
        raise CommandError(f"--format must be jsonl or csv; got {given!r}.")
    return "jsonl"


@contextmanager
def _opened(output: Path | None, form: AuditFormat) -> Iterator[TextIO]:
    """The file, or standard output, in UTF-8. Excel needs a byte order mark to read a CSV file as that."""
    if output is None:
        text = io.StringIO()
        yield text
        sys.stdout.buffer.write(text.getvalue().encode())
        sys.stdout.buffer.flush()
        return
    if output.suffix.lower() not in (".csv", ".jsonl"):
        raise CommandError(f"--output must end with .csv or .jsonl; got {str(output)!r}.")
    try:
        with output.open("w", encoding="utf-8-sig" if form == "csv" else "utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise CommandError(f"Cannot write {output}: {error.strerror}.") from error


def grants(thread: opt.Thread, store: opt.Store = None, json: opt.Json = False) -> None:
    """List the approvals that a thread remembers."""
    with open_archive(store) as archive:
        granted = archive.get(thread).grants
    if json:
        return print_json(granted)
    if not granted:
        return Screen(sys.stderr).line("No grants.")
    rows: list[list[Part]] = []
    for key, value in granted.items():
        given: list[list[Part]] = [
            [key, each["by"] or "", ", ".join(each["roles"]), place(each["where"], each["gate"]), moment(each["at"])]
            for each in approvals_in(value)
        ]
        rows.extend(given or [[key, "", "", "", ""]])
    Screen(sys.stdout).table(["KEY", "BY", "ROLES", "GATE", "GIVEN"], rows)


def revoke(
    app: opt.App,
    thread: opt.Thread,
    key: Annotated[str, Argument(metavar="KEY", help="The tool's name, as `grants` lists it.")],
    wait: opt.Wait = False,
    store: opt.Store = None,
    debug: opt.Debug = False,
) -> None:
    """Take back a remembered approval."""
    with Target(app).runtime(store) as runtime:
        runtime.revoke(thread, key, if_busy="wait" if wait else "reject")
    Screen(sys.stdout).line(f"Took back the grant {json_text(key)} of thread {one_line(thread)}.")
