"""The commands that look after a store: delete, prune, erase, export and import."""

import os
import sys
from typing import Annotated

from typer import Argument, Option

from stepgraph.archive.memory import check_name
from stepgraph.cli import options as opt
from stepgraph.cli.exits import CommandError
from stepgraph.cli.parsing import age, metadata_pairs
from stepgraph.cli.targets import open_archive
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import counted
from stepgraph.cli.terminal.screen import Screen, print_json, progress
from stepgraph.stores.base import unknown


def _say(verb: str, names: list[str], json: bool) -> None:
    if json:
        print_json({"count": len(names), "threads": names})
    else:
        Screen(sys.stdout).line(f"{verb} {counted(len(names), 'thread')}.")


def delete(
    threads: Annotated[list[str], Argument(metavar="THREAD...", help="The threads' names.")],
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Remove threads for good."""
    with open_archive(store) as archive:
        # A mistyped name is found before anything is removed. No thread is opened, so a damaged one can go too.
        names = [check_name(thread, "thread") for thread in dict.fromkeys(threads)]
        for name in names:
            if not archive.store.without_encryption().head(name):
                raise unknown(name)
        for name in names:
            archive.delete(name)
    _say("Deleted", names, json)


def prune(
    older_than: opt.OlderThan = None,
    keep: Annotated[int | None, Option("--keep", min=0, metavar="N", help="Spare the newest N.")] = None,
    unfinished: Annotated[bool, Option("--unfinished", help="Remove paused, failed and stalled ones too.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List them, and remove nothing.")] = False,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Remove old finished threads, and free the space."""
    seconds = age(older_than, "--older-than")
    if seconds is None and keep is None:
        raise CommandError("Say what to prune: --older-than AGE, --keep N, or both.")
    with open_archive(store) as archive, progress("Pruning") as advance:
        names = archive.prune(older_than=seconds, keep=keep, unfinished=unfinished, dry_run=dry_run, progress=advance)
    if dry_run and not json:
        Screen(sys.stdout).write(*(f"{one_line(name)}\n" for name in names))
    _say("Would remove" if dry_run else "Removed", names, json)


def erase(
    metadata: opt.Metadata = None,
    namespace: Annotated[
        list[str] | None, Option("--namespace", metavar="NAME", help="A part of the memory's namespace. Repeatable.")
    ] = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Remove one user's threads and memory for good."""
    if not metadata and not namespace:
        raise CommandError("Say whose data to erase: --metadata KEY=TEXT, --namespace NAME, or both.")
    with open_archive(store) as archive:
        names = archive.erase(metadata=metadata_pairs(metadata) or None, namespace=namespace or None)
    _say("Erased the memory and" if namespace else "Erased", names, json)


def export_threads(
    file: Annotated[str, Argument(metavar="FILE", help="The JSON Lines file to write.")],
    threads: Annotated[list[str] | None, Argument(metavar="[THREAD]...", help="By default all.")] = None,
    force: Annotated[bool, Option("--force", help="Replace FILE if it exists.")] = False,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Write threads to a file that any store can import."""
    if os.path.isfile(file) and not force:
        raise CommandError(f"{file} exists already. Choose another name, or give --force.")
    if os.path.exists(file) and not os.path.isfile(file):
        raise CommandError(f"{file} exists already. Choose another name.")
    with open_archive(store) as archive, progress("Exporting") as advance:
        names = list(dict.fromkeys(threads or (info.thread for info in reversed(archive.threads()))))
        archive.export_threads(file, names if threads else None, progress=advance)
    _say("Exported", names, json)


def import_threads(
    file: Annotated[str, Argument(metavar="FILE", help="A file that export wrote.")],
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Add the threads of an export, all or none."""
    if not os.path.isfile(file):
        raise CommandError(f"There is no file {file}.")
    with open_archive(store, create=True) as archive, progress("Importing") as advance:
        names = archive.import_threads(file, progress=advance)
    _say("Imported", names, json)
