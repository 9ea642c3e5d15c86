"""The tables of a PostgreSQL store. In each template, `{s}` is the schema's quoted name."""

from stepgraph.stores.base import FORMAT_VERSION
from stepgraph.stores.sql import THREAD_INDEXES

# `token` and `expires` are the lease's. `ousted` has the latest tokens that were taken from their writers, and `posts`
# the tokens of the latest posts. An error is kept as bytes, since a text column has no room for NUL.
THREADS = """
CREATE TABLE {s}.threads (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, thread text COLLATE "C" NOT NULL UNIQUE,
    length integer NOT NULL DEFAULT 0, token bigint, expires timestamptz, ousted bigint[] NOT NULL DEFAULT '{{}}',
    status text, created float8, updated float8, metadata text, graph text, error bytea, pauses bytea,
    queue text, due float8, paused_since float8, title bytea,
    waiting integer NOT NULL DEFAULT 0, posted bigint NOT NULL DEFAULT 0, posts bigint[] NOT NULL DEFAULT '{{}}'
) WITH (fillfactor = 70);
"""

INBOX = """
CREATE TABLE {s}.inbox (
    key bigint, name text COLLATE "C", arrival bigint GENERATED ALWAYS AS IDENTITY, value bytea NOT NULL,
    PRIMARY KEY (key, name)
);
"""

# A space's name has no limit, and an index entry has. So `space` is a digest, and only the name's start is indexed.
INDEXED_CHARACTERS = 400
INDEXES = f"""
{THREAD_INDEXES.format(threads="{s}.threads")}
CREATE INDEX items_by_space ON {{s}}.items (left(space_name, {INDEXED_CHARACTERS}));
"""

TABLES = f"""
{THREADS}
CREATE TABLE {{s}}.entries (key bigint, number integer, data bytea NOT NULL, PRIMARY KEY (key, number));
CREATE TABLE {{s}}.snapshots (key bigint PRIMARY KEY, length integer NOT NULL, data bytea NOT NULL);
{INBOX}
CREATE TABLE {{s}}.items (
    space bytea, name text COLLATE "C", expires timestamptz, value bytea NOT NULL, space_name text COLLATE "C",
    token bigint, PRIMARY KEY (space, name)
);
CREATE INDEX items_by_expiry ON {{s}}.items (expires) WHERE expires IS NOT NULL;
{INDEXES}
CREATE TABLE {{s}}.stepgraph_format (version integer PRIMARY KEY);
INSERT INTO {{s}}.stepgraph_format VALUES ({FORMAT_VERSION});
"""
