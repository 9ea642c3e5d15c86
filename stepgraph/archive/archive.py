"""Looking after a store's threads without their graph."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from stepgraph.archive import transfer
from stepgraph.archive.memory import check_name
from stepgraph.archive.reader import Age, Reader, async_form, check_count, time_ago
from stepgraph.archive.results import S
from stepgraph.errors import StoreError, ThreadError
from stepgraph.journal.codec import Codec
from stepgraph.runtime.calls import FINISHED
from stepgraph.stores import StoreLike, open_store
from stepgraph.stores.base import Claim, Commit, Head, Lease, Query, Store

PRUNED_AT_ONCE = 500


class Archive(Reader[S]):
    """A store's threads, to read, remove, export and import. A missing SQLite file is an error, unless `create`."""

    _has_graph = True

    def __init__(self, store: StoreLike, *, create: bool = False) -> None:
        self._has_graph = False
        self._adopt(open_store(store, create=create), Codec(), owned=not isinstance(store, Store))

    def _adopt(self, store: Store, codec: Codec, *, owned: bool) -> None:
        Reader.__init__(self, store, codec)
        self._exact_codec, self._owned = codec, owned

    def close(self) -> None:
        """Close the store's connections, unless the store was given as an object. A process exits cleanly without."""
        if self._owned:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def delete(self, thread: str) -> None:
        """Remove a thread for good. Raises ThreadBusyError while it runs. Its forks are not affected."""
        (lease,) = self.store.claim([Claim(check_name(thread, "thread"))])
        if isinstance(lease, ThreadError):
            raise lease
        self.store.delete([lease])

    def prune(
        self,
        *,
        older_than: Age | None = None,
        keep: int | None = None,
        unfinished: bool = False,
        dry_run: bool = False,
        progress: transfer.Progress | None = None,
    ) -> list[str]:
        """Remove the finished threads that are `older_than` this and not among the newest `keep`, and free the space.

        With `unfinished`, paused, failed and stalled threads count too. A running one is never removed. Returns their
        names; a `dry_run` does nothing else.
        """
        if older_than is None and keep is None:
            raise ThreadError("Say what to prune: older_than=, keep=, or both.")
        check_count(keep, "keep")
        statuses = [*FINISHED, *(["paused", "failed", "stalled"] if unfinished else [])]
        before = time_ago(older_than)
        heads = [h for h in self.store.heads(Query(statuses, offset=keep or 0)) if before is None or h.updated < before]
        if dry_run:
            return [head.thread for head in heads]
        gone = []
        for at in range(0, len(heads), PRUNED_AT_ONCE):
            gone += self._delete_unchanged(heads[at : at + PRUNED_AT_ONCE])
            if progress:
                progress(min(at + PRUNED_AT_ONCE, len(heads)), len(heads))
        self.store.compact()
        return gone

    def _delete_unchanged(self, heads: Sequence[Head]) -> list[str]:
        doomed, spared = [], []
        for head, lease in zip(heads, self.store.claim([Claim(head.thread) for head in heads]), strict=True):
            if isinstance(lease, Lease) and lease.head and lease.head.updated == head.updated:
                doomed.append(lease)
            elif isinstance(lease, Lease):
                spared.append(Commit(lease, release=True))
        if spared:
            self.store.commit(spared)
        self.store.delete(doomed)
        return [lease.thread for lease in doomed]

    def export_threads(
        self, path: transfer.File, threads: Iterable[str] | None = None, *, progress: transfer.Progress | None = None
    ) -> int:
        """Write these threads, or all, to a JSON Lines file that only its owner can read. Returns how many."""
        if threads is None:
            threads = [head.thread for head in reversed(self.store.heads(Query()))]
        names = [threads] if isinstance(threads, str) else list(dict.fromkeys(threads))
        for name in names:
            check_name(name, "thread")
        target = Path(path).resolve()
        try:
            if target.exists() and not target.is_file():
                raise StoreError(f"Cannot export to {path}: that is not a regular file.")
            if target.exists() and target.samefile(getattr(self.store, "path", os.devnull)):
                raise StoreError(f"Cannot export to {path}: that is the store itself.")
            # The file appears whole or not at all.
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                (draft := Path(folder, "export")).touch(0o600)
                with draft.open("wb") as out:
                    transfer.write(self.store, self._exact_codec, names, out, progress)
                    # The caller may go on to delete what it has exported.
                    out.flush()
                    os.fsync(out.fileno())
                draft.replace(target)
        except OSError as error:
            raise StoreError(f"Cannot write {path}: {error.strerror}.") from error
        return len(names)

    def import_threads(self, path: transfer.File, *, progress: transfer.Progress | None = None) -> list[str]:
        """Add the threads of an export, and return their names. Calling it again finishes an import that was killed.

        If the file is damaged, or another thread has one of its names, nothing is added.
        """
        names, graphs = transfer.check(self.store, self._exact_codec, path)
        if not (self._has_graph or self.store.encoded) and any(graph["classes"] for graph in graphs.values()):
            raise StoreError(
                f"Cannot import {path}: a store in memory holds objects, and their classes come with the graph. "
                "Import it through a Runtime. Nothing was imported."
            )
        added: list[Head] = []
        try:
            for done in transfer.read(self.store, self._exact_codec, path, set(names), graphs, added):
                if progress:
                    progress(done, len(names))
        except BaseException:
            # What is left of an import that stopped would stand in the way of the next try.
            with suppress(StoreError):
                self._delete_unchanged(added)
            raise
        return names

    aclose = async_form(close)
    adelete = async_form(delete)
    aprune = async_form(prune)
    aexport_threads = async_form(export_threads)
    aimport_threads = async_form(import_threads)
