"""The command that tries a changed prompt or model on stored threads."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stepgraph.cli import options as opt
from stepgraph.cli.exits import Code, CommandError
from stepgraph.cli.parsing import age, metadata_pairs
from stepgraph.cli.targets import Target
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import cost_text, counted, usage_text
from stepgraph.cli.terminal.screen import Screen, print_json, progress

if TYPE_CHECKING:
    from stepgraph.testing import Comparison, ThreadComparison

MOST_LISTED = 20


def compare(
    app: opt.App,
    threads: Annotated[list[str] | None, Argument(metavar="[THREAD...]", help="The threads. By default all.")] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The page to write. By default comparison.html.")
    ] = Path("comparison.html"),
    limit: Annotated[int | None, Option("--limit", min=1, metavar="N", help="Only the newest N threads.")] = None,
    newer_than: Annotated[
        str | None, Option("--newer-than", metavar="AGE", help="Only threads that changed within this time.")
    ] = None,
    metadata: opt.Metadata = None,
    concurrency: Annotated[int, Option("--concurrency", min=1, metavar="N", help="How many threads at once.")] = 4,
    score: Annotated[
        str | None, Option("--score", metavar="NAME", help="A function that gives a number for a Run.")
    ] = None,
    live: Annotated[list[str] | None, Option("--live", metavar="NODE", help="Run this node too. Repeatable.")] = None,
    recorded: Annotated[
        list[str] | None, Option("--recorded", metavar="NODE", help="Use this node's recorded results. Repeatable.")
    ] = None,
    store: opt.Store = None,
    deps: opt.Deps = None,
    json: opt.Json = False,
    debug: opt.Debug = False,
) -> Code:
    """Try a new prompt or model on stored threads."""
    from stepgraph import testing

    if threads and (limit or newer_than or metadata):
        raise CommandError("Name the threads, or choose them with --limit, --newer-than and --metadata, but not both.")
    _check_output(output)
    target, pairs, seconds = Target(app), metadata_pairs(metadata), age(newer_than, "--newer-than")
    make_deps = target.deps(deps)
    with ExitStack() as stack:
        runtime = stack.enter_context(target.runtime(store))
        names = threads or [each.thread for each in runtime.threads(metadata=pairs, newer_than=seconds, limit=limit)]
        if not names:
            raise CommandError("There is no such thread to compare. See what the store holds with: stepgraph threads")
        stack.enter_context(redirect_stdout(sys.stderr))
        result = testing.compare(
            target.graph,
            runtime,
            threads=names,
            concurrency=concurrency,
            score=target.function(score, "--score") if score else None,
            live=live or (),
            recorded=recorded or (),
            deps=make_deps() if make_deps else None,
            progress=stack.enter_context(progress("Comparing")),
        )
    _print(result, json)
    result.save(output)
    Screen(sys.stderr if json else sys.stdout).line(f"Wrote {output}.")
    return Code.FAILED if result.failed else Code.OK


def _check_output(output: Path) -> None:
    """The model calls cost money, so a page that could not be written is found out before them."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise CommandError(f"The name given as --output must end in .html; got {str(output)!r}.")
    if output.is_dir() or not output.parent.is_dir():
        raise CommandError(f"Cannot write {output}: give --output a file in a folder that exists.")


def _print(result: "Comparison", json: bool) -> None:
    sides = {"recorded": result.recorded, "replayed": result.replayed}
    if json:
        totals = {name: side._asdict() for name, side in sides.items()}
        print_json({**totals, "threads": [_as_json(each) for each in result.threads]})
        return
    screen, notable = Screen(sys.stdout), [*result.failed, *result.changed]
    for each in notable[:MOST_LISTED]:
        screen.line((one_line(each.thread), "bold"), f" {each.status}: {one_line(str(each.error or each.difference))}")
    if len(notable) > MOST_LISTED:
        screen.line(f"The page lists {counted(len(notable) - MOST_LISTED, 'more thread')}.")
    screen.line(str(result))
    for name, side in sides.items():
        mean = "" if side.score is None else f"mean score {side.score:.3g}"
        figures = filter(None, (usage_text(side.usage), f"cost {cost_text(side.cost)}", mean))
        screen.line(f"{name.title()}: {', '.join(figures)}")


def _as_json(each: "ThreadComparison") -> dict[str, object]:
    names = ("thread", "status", "stopped", "error", "recorded_score", "replayed_score")
    difference = each.difference._asdict() if each.difference else None
    return {name: getattr(each, name) for name in names} | {"difference": difference}
