"""Heads and commits in the form in which the database's functions take and give them."""

from collections.abc import Iterable

import orjson

from stepgraph.stores.sql import Row, head_of, metadata_text
from stepgraph.stores.values import NO_KEY, Commit, Head, new_token


def read_head(row: Row) -> Head:
    """Make a head from the thread, the status and then HEAD_COLUMNS."""
    head, error = head_of(row), row[6]
    if error is None:
        return head
    return head._replace(error=error.decode(errors="surrogatepass"))


class CommitBatch:
    """Commits as one JSON text, which refers to their bytes by their places in one array.

    Attributes:
        blobs: The array. Its places are counted from 1.
        json: The text.
    """

    def __init__(self, commits: Iterable[Commit]) -> None:
        self.blobs: list[bytes] = []
        self.json = orjson.dumps([self._fields(commit) for commit in commits]).decode()

    def _place(self, blob: bytes | None) -> int | None:
        if blob is None:
            return None
        self.blobs.append(blob)
        return len(self.blobs)

    def _fields(self, commit: Commit) -> dict[str, object]:
        lease = commit.lease
        fields: dict[str, object] = {
            "key": lease.key,
            "token": lease.fence,
            "length": lease.length,
            "release": commit.release,
            "first": len(self.blobs) + 1,
            "count": len(commit.entries),
        }
        self.blobs += commit.entries
        if lease.key == NO_KEY:
            fields["new_thread"] = lease.thread
        fields["snapshot"] = self._place(commit.snapshot)
        if commit.head:
            fields |= self._head_fields(commit.head) | {"seen": commit.seen}
        if commit.taken or commit.inbox:
            fields["stamp"], fields["taken"] = new_token(), list(commit.taken)
            fields["inbox"] = [{"name": key, "blob": self._place(value)} for key, value in commit.inbox]
        if commit.rewritten:
            fields["rewritten"] = [{"number": number, "blob": self._place(data)} for number, data in commit.rewritten]
        return fields

    def _head_fields(self, head: Head) -> dict[str, object]:
        error = None if head.error is None else head.error.encode(errors="surrogatepass")
        return {
            "status": head.status,
            "created": head.created,
            "updated": head.updated,
            "metadata": metadata_text(head.metadata),
            "graph": head.graph,
            "error": self._place(error),
            "pauses": self._place(head.pauses),
            "queue": head.queue,
            "due": head.due,
            "paused_since": head.paused_since,
            "title": self._place(head.title),
        }
