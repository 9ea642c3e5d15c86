"""The commands that protect a store: backup, keygen and rekey."""

import os
import sys
from contextlib import closing
from typing import Annotated

from typer import Argument, Option

from stepgraph import stores
from stepgraph.cli import options as opt
from stepgraph.cli.exits import CommandError
from stepgraph.cli.targets import store_address
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import counted
from stepgraph.cli.terminal.screen import Screen, print_json, progress
from stepgraph.stores.encryption.keys import generate_key


def backup(
    file: Annotated[str, Argument(metavar="FILE", help="The SQLite file to write.")],
    force: Annotated[bool, Option("--force", help="Replace FILE if it exists.")] = False,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Copy a SQLite store safely, even while it is in use."""
    if os.path.exists(file) and not force:
        raise CommandError(f"{file} exists already. Choose another name, or give --force.")
    # The copy of an encrypted store is encrypted too, so a backup job needs no key.
    with closing(stores.open_without_key(store_address(store), create=False)) as opened:
        opened.backup(file)
    if json:
        print_json({"file": file})
    else:
        Screen(sys.stdout).line(f"Backed up to {one_line(file)}.")


def keygen() -> None:
    """Print a new encryption key."""
    sys.stdout.write(f"{generate_key()}\n")


def rekey(
    accept_plain: Annotated[
        bool, Option("--accept-plain", help="Also seal plain values that an encrypted store holds.")
    ] = False,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Encrypt a store with the first key in STEPGRAPH_KEY."""
    with progress("Encrypting") as advance:
        count = stores.rekey(store_address(store), accept_plain=accept_plain, progress=advance)
    if json:
        print_json({"count": count})
    else:
        Screen(sys.stdout).line(f"The store, with {counted(count, 'thread')}, now needs only the first key.")
