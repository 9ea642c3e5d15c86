"""`memory.search`, on every store."""

import asyncio
import random
import struct
import time
import zlib
from dataclasses import dataclass
from datetime import timedelta

import pytest

from stepgraph import Archive, Context, Runtime, StateError, ToolCall, generate_key, tool_loop
from stepgraph.archive.memory_entries import KEPT_CHANGES
from stepgraph.stores import open_store
from stepgraph.testing import ScriptedModel
from stepgraph.tools.langgraph_store import MemoryAsStore
from tests.graphs.kit import wait_until, wired


class Words:
    """A made-up embedding, in which texts are close if they share words. It remembers what it was given."""

    def __init__(self, salt=""):
        self.salt = salt
        self.seen = []
        self.broken = False

    def __call__(self, texts):
        if self.broken:
            raise ConnectionError("The model is down.")
        self.seen += texts
        vectors = [[0.0] * 256 for _ in texts]
        for vector, text in zip(vectors, texts, strict=True):
            for word in text.split():
                vector[zlib.crc32((self.salt + word).encode()) % 256] += 1
        return vectors


def memory_of(store, embed=None):
    return Runtime(wired("START a END"), store, embed=embed).memory


def keys(memory, namespace, query, limit=10):
    return [hit.key for hit in memory.search(namespace, query, limit=limit)]


def test_hits_come_best_first_from_a_namespace_and_those_below_it(store):
    memory = memory_of(store, Words())
    memory.put(("users", "ada"), "drink", "green tea")
    memory.put(("users", "ada", "trips"), "hills", {"saw": ["tea"], "photo": b"x"})
    memory.put(("users", "ada"), "pet", "a grey cat")
    memory.put(("users", "ada"), "nothing", None)
    for namespace in (("users", "adam"), ("users", 'ada","x'), "users", "others"):
        memory.put(namespace, "stranger", "green tea")
    hits = memory.search(("users", "ada"), "green tea")
    assert [(hit.key, round(hit.score, 3)) for hit in hits] == [("drink", 1), ("hills", 0.5), ("pet", 0)]
    assert (hits[1].namespace, hits[1].value) == (("users", "ada", "trips"), {"saw": ["tea"], "photo": b"x"})
    assert keys(memory, ("users", "ada"), "cat", 1) == ["pet"]
    assert (len(keys(memory, (), "tea")), keys(memory, "nobody", "tea"), keys(memory, (), "tea", 0)) == (7, [], [])
    assert memory.list(("users", "ada")) == {"drink": "green tea", "nothing": None, "pet": "a grey cat"}


def test_search_follows_what_other_processes_write(store, other):
    searcher, writer = memory_of(store, Words()), memory_of(other)
    expected, choose = {}, random.Random(1).choice
    words = ["tea", "rice", "cat", "rain", "hill"]
    for _ in range(25):
        for _ in range(choose([1, 3])):
            key, memory = choose("abcdef"), choose([searcher, writer])
            if choose([True, True, False]):
                expected[key] = choose(words)
                memory.put(("n", key), key, expected[key])
            else:
                expected.pop(key, None)
                memory.delete(("n", key), key)
        query = choose(words)
        matching = {key for key, word in expected.items() if word == query}
        assert set(keys(searcher, "n", query, len(matching))) == matching
        assert {hit.key: hit.value for hit in searcher.search("n", query)} == expected


def test_more_changes_than_the_log_keeps():
    memory = memory_of(None, Words())
    assert keys(memory, "n", "tea") == []
    memory.put("n", "first", "tea")
    for number in range(KEPT_CHANGES):
        memory.put("n", f"k{number}", "rice")
    assert keys(memory, "n", "tea", 1) == ["first"]


def test_a_loaded_namespace_is_not_read_again(store, monkeypatch):
    memory = memory_of(store, Words())
    memory.put("n", "a", "rice")
    memory.search("n", "tea")
    monkeypatch.setattr(store, "scan", None)
    memory.put(("n", "below"), "b", "tea")
    assert keys(memory, "n", "tea") == ["b", "a"]


def test_older_entries_are_embedded_once_and_keep_their_expiry(store, other):
    memory_of(store).put("n", "old", "green tea", ttl=timedelta(hours=1))
    first, second = Words(), Words()
    assert keys(memory_of(store, first), "n", "tea") == keys(memory_of(other, second), "n", "tea") == ["old"]
    assert (first.seen.count("green tea"), second.seen.count("green tea")) == (1, 0)
    assert 0 < store.time_left('memory["n"]', "old") <= 3600
    assert Archive(other).memory.get("n", "old") == "green tea"


@pytest.mark.parametrize("count", [1, 400])
def test_entries_that_have_expired_make_way_for_the_next_best(count, monkeypatch):
    memory = memory_of(None, Words())
    memory.put("n", "lasting", "tea and rice")
    for number in range(count):
        memory.put("n", f"k{number}", "tea", ttl=60)
    assert keys(memory, "n", "tea", 1) != ["lasting"]
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert keys(memory, "n", "tea", 1) == ["lasting"]


def test_an_expired_entry_is_no_hit(store):
    memory = memory_of(store, Words())
    memory.search("n", "tea")
    memory.put("n", "k", "tea", ttl=0.05)
    memory.search("n", "tea")
    wait_until(lambda: memory.get("n", "k") is None)
    assert keys(memory, "n", "tea") == []


def test_another_model_of_the_same_size_embeds_again(store):
    memory_of(store, Words()).put("n", "k", "tea")
    (hit,) = memory_of(store, Words(salt="new")).search("n", "tea")
    assert hit.score == pytest.approx(1)


def test_a_value_is_kept_while_the_model_is_down(caplog):
    words = Words()
    memory = memory_of(None, words)
    memory.search("n", "tea")
    words.broken = True
    memory.put("n", "k", "tea")
    assert memory.get("n", "k") == "tea" and "embed failed" in caplog.text
    with pytest.raises(ConnectionError):
        memory.search("n", "tea")
    words.broken = False
    assert keys(memory, "n", "tea") == ["k"]


def test_a_value_that_is_overwritten_while_it_is_embedded_stays_overwritten(store):
    words, writer = Words(), memory_of(store)

    def embed(texts):
        if "old tea" in texts:
            writer.put("n", "k", "new tea")
        return words(texts)

    writer.put("n", "k", "old tea")
    assert [hit.value for hit in memory_of(store, embed).search("n", "tea")] == [writer.get("n", "k")] == ["new tea"]


def test_vectors_are_encrypted_with_their_values(tmp_path):
    def stored_bytes(name, key):
        with Archive(open_store(tmp_path / name, create=True, key=key), embed=lambda texts: [[1, 1, 1, 1]]) as archive:
            archive.memory.put("n", "k", "tea")
            assert keys(archive.memory, "n", "tea") == ["k"]
            archive.store.close()
        return b"".join(file.read_bytes() for file in tmp_path.glob(f"{name}*") if file.is_file())

    vector = struct.pack("<4f", *[0.5] * 4)
    assert vector in stored_bytes("plain.db", None)
    assert vector not in stored_bytes("sealed.db", generate_key())


def test_a_langgraph_store_searches_by_meaning():
    store = MemoryAsStore(memory_of(None, Words()))
    for key, text, year in [("a", "rice", 1), ("b", "tea", 2), ("c", "tea and rice", 1)]:
        store.put(("n",), key, {"text": text, "year": year})
    assert [item.key for item in store.search(("n",), query="tea", limit=1)] == ["b"]
    assert [item.key for item in store.search(("n",), query="tea", limit=1, filter={"year": 1})] == ["c"]


@dataclass
class Fact:
    about: str
    year: int


def test_a_tool_searches_with_an_async_embedding_function():
    words = Words()

    async def embed(texts):
        return iter(words(texts))

    async def recall(query: str, ctx: Context) -> str:
        return (await ctx.memory.asearch("facts", query, limit=1))[0].value.about

    runtime = Runtime(tool_loop(ScriptedModel([ToolCall("recall", {"query": "tea"}), "Done."]), [recall]), embed=embed)
    runtime.memory.put("facts", "a", Fact("rice", 2030))
    runtime.memory.put("facts", "b", Fact("green tea", 2031))
    assert asyncio.run(runtime.arun("Go")).state["messages"][2].content == "green tea"
    assert words.seen.count("about: green tea\nyear: 2031") == 1


@pytest.mark.parametrize(
    ("embed", "query", "limit", "message"),
    [
        (None, "tea", 1, r"Runtime\(embed=fn\)"),
        ("minilm", "tea", 1, "embed must be a function"),
        (lambda texts: [1.0, 2.0], "tea", 1, r"for 1 texts, got the shape \(2,\)"),
        (lambda texts: {"data": []}, "tea", 1, "got a dict"),
        (lambda texts: [[float("nan")]], "tea", 1, "NaN"),
        (lambda texts: [[1.0] * len(texts[0])], "tea", 1, "vectors of one size"),
        (Words(), " ", 1, "query must be text"),
        (Words(), "tea", -1, "limit must be"),
    ],
)
def test_mistakes(embed, query, limit, message):
    with pytest.raises(StateError, match=message):
        memory_of(None, embed).search("n", query, limit=limit)
