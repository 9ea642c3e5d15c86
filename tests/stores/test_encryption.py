"""Keys, what an encrypted store refuses, and moving a store to another key."""

import base64
import itertools
import sqlite3
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stepgraph import StoreError, ThreadBusyError, generate_key, rekey
from stepgraph.redaction import redact
from stepgraph.stores import open_without_key
from stepgraph.stores.base import Commit, InboxItem, Query
from stepgraph.stores.encryption import rekeying
from stepgraph.stores.encryption.keys import parse_keys
from stepgraph.stores.memory import MemoryStore
from tests.support.stored import claim, head, started, written

OLD, NEW, WRONG = (generate_key() for _ in range(3))
SECRET = bytes(range(224, 256))


def fill(store):
    for thread in ("a", "b"):
        lease = claim(store, thread)
        whole = head(thread, "running", error="bad 字", pauses=b"pauses", title=b"title", queue="q", due=5.0)
        items = [InboxItem("z", b"1"), InboxItem("y", b"2")]
        store.commit([Commit(lease, [b"0", b"1"], whole, b"snapshot", inbox=items)])
        store.commit([Commit(lease, [b"2"], release=True)])
    store.put('memory["users","ann"]', "likes", b"tea")
    store.put('memory["users","ann"]', "brief", b"soon gone", 1000)
    store.put("graphs", "digest", b"{}")


def contents(store):
    threads = {
        each.thread: (each, store.read(each.thread, 0, 9), store.inbox(each.thread)) for each in store.heads(Query())
    }
    assert all(store.load(thread) for thread in threads)
    spaces = {space: store.scan(space, "", None) for space in store.scan_spaces("")}
    return threads, spaces, 0 < store.time_left('memory["users","ann"]', "brief") <= 1000


@pytest.fixture
def filled():
    fill(store := MemoryStore())
    return contents(store)


@pytest.fixture
def file(tmp_path, opened):
    fill(store := opened(tmp_path / "runs.db", key=OLD))
    store.close()
    return tmp_path / "runs.db"


@pytest.mark.parametrize(
    "given",
    [
        SECRET,
        SECRET.hex(),
        SECRET.hex().upper(),
        base64.b64encode(SECRET),
        base64.b64encode(SECRET).decode() + "\r\n",
        "\ufeff" + base64.urlsafe_b64encode(SECRET).decode(),
        [" sgk_" + base64.urlsafe_b64encode(SECRET).decode().rstrip("="), SECRET],
    ],
)
def test_a_key_is_read_in_the_forms_in_which_people_keep_one(given):
    assert [key.secret for key in parse_keys(given)] == [SECRET]


@pytest.mark.parametrize("given", ["", "hunter2-hunter2", OLD[:-1], [], 7, f"{NEW},hunter2", b"hunter2", [None]])
def test_what_is_no_key_is_refused_unquoted_before_a_store_is_made(given, tmp_path, opened):
    with pytest.raises(StoreError, match=r"not an encryption key.*stepgraph keygen") as caught:
        opened(tmp_path / "runs.db", key=given)
    assert not any(text in str(caught.value) for text in ("hunter2", OLD[4:20], NEW[4:20]))
    assert list(tmp_path.iterdir()) == []


def test_a_key_in_the_text_of_an_error_is_redacted():
    assert redact(f"Bad setting {OLD}") == "Bad setting sgk_***"


@pytest.mark.parametrize(("key", "complaint"), [(None, "no key was given"), (WRONG, "encrypted with another key")])
def test_a_wrong_or_missing_key_is_one_error_and_changes_nothing(file, opened, key, complaint):
    before = file.read_bytes()
    with pytest.raises(StoreError, match=complaint) as caught:
        opened(file, key=key)
    with pytest.raises(StoreError, match=r"another key|no key to seal with"):
        rekey(file, key)
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], before)
    shown = "".join(traceback.format_exception(caught.value)) + repr(vars(opened(file, key=OLD)))
    assert OLD[4:] not in shown and WRONG[4:] not in shown and repr(parse_keys(OLD)[0].secret) not in shown


def test_the_variable_gives_the_keys_unless_the_argument_does(file, opened, monkeypatch, filled):
    monkeypatch.setenv("STEPGRAPH_KEY", f"{NEW}, {OLD}\n")
    assert contents(opened(file)) == filled
    assert not opened(None).encoded
    monkeypatch.setenv("STEPGRAPH_KEY", WRONG)
    assert contents(opened(opened(file, key=OLD))) == filled


def test_a_key_is_refused_by_a_plain_store(place, opened):
    written(opened(place))
    with pytest.raises(StoreError, match=r"not encrypted.*stepgraph rekey"):
        opened(place, key=NEW)
    assert opened(place).head("t") == head()


def test_processes_that_start_together_agree_on_one_keyring(place, opened):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda thread: written(opened(place, key=NEW), thread), "abcd"))
    assert [opened(place, key=NEW).read(thread, 0, 9) for thread in "abcd"] == [[b"first"]] * 4


A, B = 1 << 32, 2 << 32


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        (
            f"UPDATE entries SET data = CAST(substr(data, 1, 20) AS BLOB) WHERE id = {A}",
            "entry 0 of thread 'a' was altered",
        ),
        (f"UPDATE entries SET data = (SELECT data FROM entries WHERE id = {B}) WHERE id = {A}", "moved"),
        (f"UPDATE entries SET data = (SELECT data FROM entries WHERE id = {A + 1}) WHERE id = {A}", "moved"),
        (f"DELETE FROM entries WHERE id = {A + 1}", "moved"),
        (f"UPDATE entries SET data = CAST('[]' AS BLOB) WHERE id = {A}", "is not encrypted"),
        (f"UPDATE entries SET data = '[]' WHERE id = {A}", "is not encrypted"),
        ("UPDATE threads SET thread = 'c' WHERE thread = 'a'", "moved"),
        ("UPDATE threads SET pauses = title", "moved"),
        ("UPDATE threads SET error = 'Call this number'", "is not encrypted"),
        ("UPDATE snapshots SET length = 1", "snapshot at 1 of thread"),
        ("UPDATE inbox SET key = 1 WHERE arrival = 3", "moved"),
        ("UPDATE inbox SET value = (SELECT value FROM inbox WHERE arrival = 2) WHERE arrival = 1", "moved"),
        ("UPDATE items SET value = (SELECT value FROM items WHERE expires) WHERE space LIKE 'encrypted/%'", "moved"),
        ("UPDATE items SET value = CAST(replace(value, 'true', 'false') AS BLOB) WHERE name = 'keyring'", "altered"),
        ("UPDATE items SET value = CAST('[]' AS BLOB) WHERE name = 'keyring'", "keyring is damaged"),
        ("DELETE FROM items WHERE name = 'keyring'", "not encrypted"),
    ],
)
def test_a_value_that_was_altered_or_moved_or_is_plain_is_refused(file, opened, script, complaint):
    with closing(sqlite3.connect(file)) as db:
        db.executescript(script)
    with pytest.raises(StoreError, match=complaint):
        contents(opened(file, key=OLD))


def test_a_value_does_not_open_in_another_store_with_the_same_key(file, opened):
    store = opened(MemoryStore(), key=OLD)
    written(store.without_encryption(), "a", open_without_key(file).read("a", 0, 1))
    with pytest.raises(StoreError, match="moved"):
        store.read("a", 0, 1)


def test_a_plain_thread_in_an_encrypted_store_is_sealed_only_on_request_and_can_be_deleted(file, opened):
    store = opened(file, key=OLD)
    for thread in ("stray", "doomed"):
        written(store.without_encryption(), thread, pauses=b"plain")
    store.delete([claim(store, "doomed")])
    with pytest.raises(StoreError, match="--accept-plain"):
        rekey(file, OLD)
    assert rekey(file, OLD, accept_plain=True) == 3
    assert (store.head("stray").pauses, store.read("stray", 0, 9)) == (b"plain", [b"first"])


def test_a_store_is_encrypted_and_then_moved_to_a_new_key(place, opened, filled):
    fill(opened(place))
    assert rekey(place, OLD) == 2
    assert contents(opened(place, key=[NEW, OLD])) == contents(opened(place, key=OLD)) == filled
    opened(place, key=[NEW, OLD]).put("graphs", "digest", b"{}")
    for alone in (OLD, NEW):
        with pytest.raises(StoreError, match="List every key that is still in use"):
            opened(place, key=alone)
    rekey(place, [NEW, OLD])
    assert contents(opened(place, key=NEW)) == filled
    with pytest.raises(StoreError, match="another key"):
        opened(place, key=OLD)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("before", [None, OLD], ids=["plain", "encrypted"])
def test_a_rekey_that_dies_at_any_write_is_finished_by_the_next(before, opened, filled, monkeypatch):
    monkeypatch.setattr(rekeying, "ENTRIES_AT_ONCE", 2)

    class Mortal(MemoryStore):
        writes_left = -1

        def __getattribute__(self, name):
            if name in ("commit", "put", "swap", "clear"):
                self.writes_left -= 1
                if self.writes_left == 0:
                    raise Killed
            return super().__getattribute__(name)

        def release(self, claim):
            left, self.writes_left = self.writes_left, -1
            super().release(claim)
            self.writes_left = left

    for writes in itertools.count(1):
        fill(opened(inner := Mortal(), key=before))
        inner.writes_left = writes
        try:
            rekey(inner, [NEW, OLD])
            break
        except Killed:
            if before:
                assert contents(opened(inner, key=[NEW, OLD])) == filled
            elif writes > 1:
                with pytest.raises(StoreError, match="rekey` again"):
                    opened(inner, key=NEW)
        rekey(inner, [NEW, OLD])
        assert contents(opened(inner, key=NEW)) == filled
    assert writes > 10


def test_a_running_thread_keeps_its_lease_and_the_old_key_stays_needed(file, opened, monkeypatch):
    monkeypatch.setattr(rekeying, "BUSY_SECONDS", 0)
    lease = started(store := opened(file, key=OLD))
    with pytest.raises(ThreadBusyError, match="'t' is running"):
        rekey(file, [NEW, OLD])
    assert store.commit([Commit(lease, [b"last"], release=True)]) == [None]
    with pytest.raises(StoreError, match="another key"):
        opened(file, key=NEW)
    rekey(file, [NEW, OLD])
    assert opened(file, key=NEW).read("t", 0, 9) == [b"first", b"last"]


def test_no_plain_byte_is_left_in_the_files_of_a_store_that_was_encrypted(tmp_path, opened):
    fill(store := opened(tmp_path / "runs.db"))
    store.put('memory["users","ann"]', "card", b"4111 1111" * 2000)
    rekey(tmp_path / "runs.db", NEW)
    raw = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert [text for text in (b"4111", b"users", b"likes", b"soon gone") if text in raw] == []
