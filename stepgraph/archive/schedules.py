"""Schedules as a store keeps them. They hold users' input, so encryption, export and erasure cover them too."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from stepgraph.errors import StoreError
from stepgraph.journal.codec import Json
from stepgraph.journal.entries import JsonFormat
from stepgraph.stores.base import Metadata, Store
from stepgraph.stores.values import canonical_json

SCHEDULES = "schedules"
"""The space in which a store keeps each schedule, under its name."""


@dataclass(frozen=True)
class Schedule:
    """A timetable by which the workers start threads.

    Attributes:
        name: Its name, which is unique in the store.
        cron: Its cron expression.
        timezone: The name of the time zone in which that is read.
        input: What each thread starts with, as a dict of changes.
        metadata: The labels of each thread, besides `{"schedule": name}`.
        queue: The queue whose workers keep it.
        due: The time of its next tick, in Unix seconds.
        last_thread: The thread that it last started, or None.
        error: Why its last tick started no thread, or None.
    """

    name: str
    cron: str
    timezone: str
    input: Mapping[str, object]
    metadata: Metadata
    queue: str
    due: float
    last_thread: str | None = None
    error: str | None = None


class StoredSchedule(msgspec.Struct, frozen=True):
    """A `Schedule` without its name. Its input is still encoded, so reading it needs no graph."""

    cron: str
    timezone: str
    input: Json
    metadata: dict[str, Json]
    queue: str
    due: float
    last_thread: str | None = None
    error: str | None = None

    @classmethod
    def read(cls, stored: bytes) -> "StoredSchedule":
        try:
            return msgspec.json.decode(stored, type=cls)
        except msgspec.DecodeError as error:
            raise StoreError(f"A schedule is damaged ({error}).") from None

    def packed(self) -> bytes:
        return msgspec.json.encode(self)

    def public(self, name: str, json_format: JsonFormat) -> Schedule:
        fields = msgspec.structs.asdict(self)
        return Schedule(name, **{**fields, "input": json_format.codec.decode(self.input)})


def stored_schedules(store: Store) -> dict[str, StoredSchedule]:
    """All the store's schedules, in order of their names."""
    return {name: StoredSchedule.read(stored) for name, stored in store.scan(SCHEDULES, "", None)}


def remove_with_metadata(store: Store, pairs: Metadata) -> None:
    """Remove the schedules whose threads would have all these pairs."""
    wanted = {(key, canonical_json(value)) for key, value in pairs.items()}
    for name, schedule in stored_schedules(store).items():
        if wanted <= {(key, canonical_json(value)) for key, value in schedule.metadata.items()}:
            store.put(SCHEDULES, name, None)
