"""The tables of a PostgreSQL store, the functions that write them, and setting both up.

A batch of writes is one call of a function: one round trip and one transaction, with plans that the server keeps.
Each function may be called twice with the same arguments, which is how a lost reply is settled:

- A lease's fence is a random number that its writer chose, so a repeated claim knows its own work. Unlike a counter,
  it is not given out again by a database that has been set back in time.
- A commit says how long the thread should be, so a repeated one finds it longer and adds nothing.
- A thread remembers the fences that were taken from their writers. One that is gone and not among them was released.
"""

from stepgraph.errors import StoreError
from stepgraph.stores.base import FORMAT_VERSION
from stepgraph.stores.postgres_link import Link

TABLES = """
CREATE TABLE {s}.threads (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, thread text COLLATE "C" NOT NULL UNIQUE,
    length integer NOT NULL DEFAULT 0, fence bigint, expires timestamptz, ousted bigint[] NOT NULL DEFAULT '{{}}',
    status text, created float8, updated float8, metadata text, graph text, error bytea, pauses bytea
) WITH (fillfactor = 70);
CREATE INDEX threads_by_time ON {s}.threads (updated);
CREATE INDEX threads_by_status ON {s}.threads (status, updated);
CREATE INDEX threads_with_pauses ON {s}.threads (updated) WHERE pauses IS NOT NULL;
CREATE TABLE {s}.entries (key bigint, number integer, data bytea NOT NULL, PRIMARY KEY (key, number));
CREATE TABLE {s}.snapshots (key bigint PRIMARY KEY, length integer NOT NULL, data bytea NOT NULL);
CREATE TABLE {s}.items (
    space bytea, key text COLLATE "C", expires timestamptz, value bytea NOT NULL, PRIMARY KEY (space, key)
);
CREATE INDEX items_by_expiry ON {s}.items (expires) WHERE expires IS NOT NULL;
CREATE TABLE {s}.stepgraph_format AS SELECT {version} AS version;
"""

# A stricter setting of the server, such as waiting for a standby to apply, is left as it is.
SYNC = """
IF NOT durable OR current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', durable::text, true);
END IF;
"""

CLAIM = """
CREATE FUNCTION {s}.claim(claims jsonb, lease interval, durable boolean)
RETURNS TABLE (busy boolean, granted {s}.threads) LANGUAGE plpgsql AS $$
DECLARE c record;
BEGIN
    {sync}
    FOR c IN SELECT * FROM jsonb_to_recordset(claims) AS (thread text, make boolean, steal boolean, fence bigint) LOOP
        UPDATE {s}.threads t
        SET ousted = CASE WHEN t.fence <> c.fence THEN (t.fence || t.ousted)[:32] ELSE t.ousted END,
            fence = c.fence, expires = clock_timestamp() + lease
        WHERE t.thread = c.thread AND (c.make OR t.status IS NOT NULL)
            AND (c.steal OR t.fence IS NULL OR t.fence = c.fence OR t.expires < clock_timestamp())
        RETURNING * INTO granted;
        IF NOT FOUND AND c.make THEN
            INSERT INTO {s}.threads (thread, fence, expires) VALUES (c.thread, c.fence, clock_timestamp() + lease)
            ON CONFLICT DO NOTHING RETURNING * INTO granted;
        END IF;
        busy := c.make;
        IF NOT FOUND AND NOT c.make THEN
            busy := NOT c.steal AND EXISTS (
                SELECT FROM {s}.threads t
                WHERE t.thread = c.thread AND (t.status IS NOT NULL OR t.expires >= clock_timestamp())
            );
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
"""

# `first`, `error`, `pauses` and `snapshot` are places in `blobs`. A bare release needs no right length, since it
# may follow a commit whose outcome its writer never learned.
COMMIT = """
CREATE FUNCTION {s}.commit(commits jsonb, blobs bytea[], lease interval, durable boolean, again boolean)
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE c record; seen {s}.threads;
BEGIN
    {sync}
    FOR c IN SELECT * FROM jsonb_to_recordset(commits) AS (
        key bigint, fence bigint, length integer, first integer, count integer, release boolean, snapshot integer,
        status text, created float8, updated float8, metadata text, graph text, error integer, pauses integer
    ) LOOP
        UPDATE {s}.threads t
        SET length = t.length + c.count, fence = CASE WHEN NOT c.release THEN c.fence END,
            expires = CASE WHEN NOT c.release THEN clock_timestamp() + lease END
        WHERE t.key = c.key AND t.fence = c.fence
            AND (t.length = c.length OR (c.release AND c.count = 0 AND c.status IS NULL));
        IF NOT FOUND THEN
            SELECT * INTO seen FROM {s}.threads t WHERE t.key = c.key;
            RETURN NEXT CASE
                WHEN seen.fence = c.fence THEN
                    CASE WHEN again AND seen.length = c.length + c.count THEN 'made' ELSE 'astray' END
                WHEN again AND c.release AND c.fence <> ALL (coalesce(seen.ousted, '{{}}'))
                    AND coalesce(seen.length, 0) >= c.length + c.count THEN 'made'
                ELSE 'lost' END;
            CONTINUE;
        END IF;
        INSERT INTO {s}.entries SELECT c.key, c.length + place - 1, data
        FROM unnest(blobs[c.first : c.first + c.count - 1]) WITH ORDINALITY AS added (data, place);
        IF c.status IS NOT NULL THEN
            UPDATE {s}.threads t SET (status, created, updated, metadata, graph, error, pauses) =
                (c.status, c.created, c.updated, c.metadata, c.graph, blobs[c.error], blobs[c.pauses])
            WHERE t.key = c.key;
        ELSIF c.release THEN
            DELETE FROM {s}.threads t WHERE t.key = c.key AND t.length = 0;
        END IF;
        IF c.snapshot IS NOT NULL THEN
            INSERT INTO {s}.snapshots VALUES (c.key, c.length + c.count, blobs[c.snapshot])
            ON CONFLICT (key) DO UPDATE SET length = excluded.length, data = excluded.data;
        END IF;
        RETURN NEXT 'made';
    END LOOP;
END $$;
"""

# The commit of a lone step, in less than half the time. What is not plainly in order is left to `commit`.
APPEND = """
CREATE FUNCTION {s}.append(
    id bigint, held bigint, place integer, data bytea, lease interval, durable boolean, again boolean
) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    {sync}
    UPDATE {s}.threads SET length = place + 1, expires = clock_timestamp() + lease
    WHERE key = id AND fence = held AND length = place;
    IF NOT FOUND THEN
        RETURN (SELECT {s}.commit(jsonb_build_array(jsonb_build_object(
            'key', id, 'fence', held, 'length', place, 'first', 1, 'count', 1, 'release', false
        )), ARRAY[data], lease, durable, again));
    END IF;
    INSERT INTO {s}.entries VALUES (id, place, data);
    RETURN 'made';
END $$;
"""

# It gives the fences that are no longer good. A locked row is being committed to, which renews it as well.
RENEW = """
CREATE FUNCTION {s}.renew(keys bigint[], fences bigint[], lease interval) RETURNS SETOF bigint LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    UPDATE {s}.threads SET expires = clock_timestamp() + lease WHERE key = ANY (ARRAY(
        SELECT key FROM {s}.threads
        WHERE key = ANY (keys) AND fence = ANY (fences) AND expires < clock_timestamp() + lease * 0.8
        FOR UPDATE SKIP LOCKED
    ));
    RETURN QUERY SELECT unnest(fences) EXCEPT SELECT fence FROM {s}.threads WHERE key = ANY (keys);
END $$;
"""

REMOVE = """
CREATE FUNCTION {s}.remove(keys bigint[], fences bigint[], durable boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE gone bigint[];
BEGIN
    {sync}
    WITH removed AS (DELETE FROM {s}.threads WHERE key = ANY (keys) AND fence = ANY (fences) RETURNING key)
    SELECT array_agg(key) INTO gone FROM removed;
    DELETE FROM {s}.entries WHERE key = ANY (gone);
    DELETE FROM {s}.snapshots WHERE key = ANY (gone);
END $$;
"""

# Dropping two expired values for each put keeps up with them.
PUT = """
CREATE FUNCTION {s}.put(place bytea, name text, data bytea, ttl float8, durable boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    {sync}
    IF data IS NULL THEN
        DELETE FROM {s}.items WHERE space = place AND key = name;
    ELSE
        INSERT INTO {s}.items VALUES (place, name, now() + make_interval(secs => ttl), data)
        ON CONFLICT (space, key) DO UPDATE SET expires = excluded.expires, value = excluded.value;
    END IF;
    DELETE FROM {s}.items WHERE (space, key) IN (
        SELECT space, key FROM {s}.items WHERE expires <= now() ORDER BY expires LIMIT 2 FOR UPDATE SKIP LOCKED
    );
END $$;
"""

IS_SET_UP = "EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'stepgraph_format')"

# Processes that start together take turns. CREATE SCHEMA IF NOT EXISTS would need a right that its owner may lack.
SET_UP = f"""
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
DO $setup$ BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('stepgraph'), hashtext('{{name}}'));
    IF {IS_SET_UP} THEN RETURN; END IF;
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{{name}}') THEN CREATE SCHEMA {{s}}; END IF;
    {TABLES}{CLAIM}{COMMIT}{APPEND}{RENEW}{REMOVE}{PUT}
EXCEPTION WHEN duplicate_table THEN
    RAISE 'the schema {{s}} is in use by another program (%). It was left as it is. Name another schema', SQLERRM;
END $setup$
"""


def adopt(link: Link, name: str, create: bool) -> None:
    """Make sure that the schema holds a store that we can read. `name` must be safe to put between quotes."""
    ((encoding, is_set_up),) = link.run(f"SELECT getdatabaseencoding(), {IS_SET_UP.format(name=name)}")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"{link.name} has the encoding {encoding}. Use a database created with ENCODING 'UTF8'.")
    if not is_set_up and not create:
        raise StoreError(f"There is no store in the schema {name!r} of {link.name}: no run has been stored there.")
    if not is_set_up:
        link.run(SET_UP.format(name=name, s=f'"{name}"', sync=SYNC, version=FORMAT_VERSION))
    ((version,),) = link.run(f'SELECT version FROM "{name}".stepgraph_format')
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{link.name} has format version {version}, and this stepgraph reads up to {FORMAT_VERSION}. "
            "Upgrade stepgraph. The store was left as it is."
        )
