"""The database functions of a PostgreSQL store. In each template, `{s}` is the schema's quoted name.

A batch of writes is one call of a function: one round trip and one transaction, with plans that the server keeps.
If the reply is lost, the function is called once more with the same arguments and `again` set:

- A lease's token is a random number that its writer chose, so a repeated claim knows its own work. Unlike a counter,
  it is not given out again by a database that has been set back in time. Posts and swaps have tokens too.
- A commit says how long the thread should be, so a repeated one finds it longer and adds nothing.
- A thread remembers the tokens that were taken from their writers. One that is gone and not among them was released.
"""

from stepgraph.stores.sql import HEAD_COLUMNS, reported_status

IS_HELD = "coalesce(expires >= now(), false)"
"""The condition that a thread has a live writer."""

IDENTITY = "key || '@' || extract(epoch FROM pg_postmaster_start_time())"
"""After a failover the database may have lost entries, and have others in their place. So no position outlasts one."""

HEAD = """thread text, status text, created float8, updated float8, metadata text, graph text, error bytea,
    pauses bytea, queue text, due float8, paused_since float8, title bytea, waiting integer"""
"""The columns in which a function returns a head."""

# A stricter setting of the server, such as waiting for a standby to apply, is left as it is.
#
# The first call may have committed on the primary alone, and the server waits for a synchronous standby only in a
# transaction that writes. So a repeat always writes something.
BEGIN = """BEGIN
    IF NOT durable OR current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', durable::text, true);
    END IF;
    IF again AND durable THEN
        UPDATE {s}.stepgraph_format SET version = version;
    END IF;"""

CLAIM = """
CREATE FUNCTION {s}.claim(claims jsonb, lease interval, durable boolean, again boolean)
RETURNS TABLE (busy boolean, key bigint, length integer, posted bigint, identity text, ousted bigint[], {head})
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE c record;
{begin}
    FOR c IN SELECT * FROM jsonb_to_recordset(claims) AS (thread text, make boolean, steal boolean, token bigint) LOOP
        UPDATE {s}.threads t
        SET ousted = CASE WHEN t.token <> c.token THEN (t.token || t.ousted)[:32] ELSE t.ousted END,
            token = c.token, expires = clock_timestamp() + lease
        WHERE t.thread = c.thread AND (c.make OR t.status IS NOT NULL)
            AND (c.steal OR t.token IS NULL OR t.token = c.token OR t.expires < clock_timestamp())
        RETURNING {identity}, {granted} INTO identity, {granted};
        IF NOT FOUND AND c.make THEN
            INSERT INTO {s}.threads (thread, token, expires) VALUES (c.thread, c.token, clock_timestamp() + lease)
            ON CONFLICT DO NOTHING RETURNING {identity}, {granted} INTO identity, {granted};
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

RELEASE = """
CREATE FUNCTION {s}.release(name text, held bigint, durable boolean, again boolean)
RETURNS void LANGUAGE plpgsql AS $$
{begin}
    DELETE FROM {s}.threads WHERE thread = name AND token = held AND status IS NULL;
    UPDATE {s}.threads SET token = NULL, expires = NULL WHERE thread = name AND token = held;
END $$;
"""

# `first`, `error`, `pauses`, `title`, `snapshot` and `blob` are places in `blobs`. A bare release needs no right
# length, since it may follow a commit whose outcome its writer never learned. A commit with no entries leaves the
# length as it is, so the thread keeps the `stamp` of one that changes the inbox among its `posts`. A thread that
# a deferred lease makes keeps that lease's token there.
COMMIT = """
CREATE FUNCTION {s}.commit(lease interval, commits jsonb, blobs bytea[], durable boolean, again boolean)
RETURNS TABLE (outcome text, now_waiting integer, now_posted bigint, new_key bigint, new_identity text)
LANGUAGE plpgsql AS $$
DECLARE c record; item record; found_row {s}.threads; data bytea;
{begin}
    FOR c IN SELECT * FROM jsonb_to_recordset(commits) AS (
        key bigint, token bigint, length integer, first integer, count integer, release boolean, snapshot integer,
        status text, created float8, updated float8, metadata text, graph text, error integer, pauses integer,
        queue text, due float8, paused_since float8, title integer,
        seen bigint, stamp bigint, taken text[], inbox jsonb, rewritten jsonb, new_thread text
    ) LOOP
        IF c.new_thread IS NOT NULL THEN
            INSERT INTO {s}.threads (thread, token, posts) VALUES (c.new_thread, c.token, ARRAY[c.token])
            ON CONFLICT DO NOTHING;
            SELECT key, {identity} INTO new_key, new_identity FROM {s}.threads
            WHERE thread = c.new_thread AND c.token = ANY (posts);
            c.key := new_key;
        END IF;
        UPDATE {s}.threads t
        SET length = t.length + c.count, token = CASE WHEN NOT c.release THEN c.token END,
            expires = CASE WHEN NOT c.release THEN clock_timestamp() + lease END
        WHERE t.key = c.key AND t.token = c.token AND (c.stamp IS NULL OR c.stamp <> ALL (t.posts))
            AND (t.length = c.length OR (c.release AND c.count = 0 AND c.status IS NULL AND c.stamp IS NULL))
        RETURNING t.waiting, t.posted INTO now_waiting, now_posted;
        IF NOT FOUND THEN
            SELECT * INTO found_row FROM {s}.threads t WHERE t.key = c.key;
            now_waiting := coalesce(found_row.waiting, 0);
            now_posted := coalesce(found_row.posted, 0);
            outcome := CASE
                WHEN found_row.token = c.token THEN
                    CASE WHEN again AND found_row.length = c.length + c.count THEN 'made' ELSE 'diverged' END
                WHEN again AND c.release AND c.token <> ALL (coalesce(found_row.ousted, '{{}}'))
                    AND coalesce(found_row.length, 0) >= c.length + c.count THEN 'made'
                ELSE 'lost' END;
            RETURN NEXT;
            CONTINUE;
        END IF;
        FOR place IN 0 .. c.count - 1 LOOP
            data := blobs[c.first + place];
            INSERT INTO {s}.entries VALUES (c.key, c.length + place, data);
        END LOOP;
        IF c.rewritten IS NOT NULL THEN
            UPDATE {s}.entries e SET data = blobs[r.blob]
            FROM jsonb_to_recordset(c.rewritten) AS r (number integer, blob integer)
            WHERE e.key = c.key AND e.number = r.number;
            DELETE FROM {s}.snapshots p WHERE p.key = c.key;
        END IF;
        IF c.status IS NOT NULL THEN
            UPDATE {s}.threads t
            SET (status, created, updated, metadata, graph, error, pauses, paused_since, title) = (
                    c.status, c.created, c.updated, c.metadata, c.graph, blobs[c.error], blobs[c.pauses],
                    c.paused_since, blobs[c.title]
                ),
                queue = coalesce(c.queue, t.queue),
                due = CASE WHEN c.seen <> t.posted THEN least(t.due, c.due) ELSE c.due END
            WHERE t.key = c.key;
        ELSIF c.release THEN
            DELETE FROM {s}.threads t WHERE t.key = c.key AND t.length = 0;
        END IF;
        IF c.snapshot IS NOT NULL THEN
            INSERT INTO {s}.snapshots VALUES (c.key, c.length + c.count, blobs[c.snapshot])
            ON CONFLICT (key) DO UPDATE SET length = excluded.length, data = excluded.data;
        END IF;
        IF c.stamp IS NOT NULL THEN
            WITH removed AS (DELETE FROM {s}.inbox i WHERE i.key = c.key AND i.name = ANY (c.taken) RETURNING 1)
            SELECT now_waiting - count(*) INTO now_waiting FROM removed;
            FOR item IN SELECT * FROM jsonb_to_recordset(c.inbox) AS (name text, blob integer) LOOP
                UPDATE {s}.inbox i SET value = blobs[item.blob] WHERE i.key = c.key AND i.name = item.name;
                IF NOT FOUND THEN
                    INSERT INTO {s}.inbox (key, name, value) VALUES (c.key, item.name, blobs[item.blob]);
                    now_waiting := now_waiting + 1;
                    now_posted := now_posted + 1;
                END IF;
            END LOOP;
            UPDATE {s}.threads t SET waiting = now_waiting, posted = now_posted, posts = (c.stamp || t.posts)[:32]
            WHERE t.key = c.key;
        END IF;
        outcome := 'made';
        RETURN NEXT;
    END LOOP;
END $$;
"""

# The commit of a lone step, in less than half the time. What is not plainly in order is left to `commit`.
APPEND = """
CREATE FUNCTION {s}.append(
    lease interval, id bigint, held bigint, place integer, data bytea, durable boolean, again boolean,
    OUT outcome text, OUT now_waiting integer, OUT now_posted bigint
) LANGUAGE plpgsql AS $$
{begin}
    UPDATE {s}.threads SET length = place + 1, expires = clock_timestamp() + lease
    WHERE key = id AND token = held AND length = place
    RETURNING 'made', waiting, posted INTO outcome, now_waiting, now_posted;
    IF FOUND THEN
        INSERT INTO {s}.entries VALUES (id, place, data);
    ELSE
        SELECT c.outcome, c.now_waiting, c.now_posted INTO outcome, now_waiting, now_posted
        FROM {s}.commit(lease, jsonb_build_array(jsonb_build_object(
            'key', id, 'token', held, 'length', place, 'first', 1, 'count', 1, 'release', false
        )), ARRAY[data], durable, again) c;
    END IF;
END $$;
"""

# The steps of many threads, in less than half the time. What is not plainly in order is left to `append`. The settings
# make the update look each row up by its key, and lock the rows in the order given.
APPEND_ALL = """
CREATE FUNCTION {s}.append_all(
    lease interval, keys bigint[], tokens bigint[], lengths integer[], blobs bytea[], durable boolean, again boolean
) RETURNS TABLE (outcome text, now_waiting integer, now_posted bigint) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE made record; waiting_at integer[]; posted_at bigint[];
{begin}
    FOR made IN WITH updated AS (
        UPDATE {s}.threads t SET length = t.length + 1, expires = clock_timestamp() + lease
        FROM unnest(keys, tokens, lengths, blobs) WITH ORDINALITY AS c (key, token, length, data, place)
        WHERE t.key = c.key AND t.token = c.token AND t.length = c.length
        RETURNING c.*, t.waiting, t.posted
    ), added AS (
        INSERT INTO {s}.entries SELECT key, length, data FROM updated
    ) SELECT place, waiting, posted FROM updated LOOP
        waiting_at[made.place] := made.waiting;
        posted_at[made.place] := made.posted;
    END LOOP;
    FOR i IN 1 .. cardinality(keys) LOOP
        outcome := 'made';
        now_waiting := waiting_at[i];
        now_posted := posted_at[i];
        IF now_posted IS NULL THEN
            SELECT * INTO outcome, now_waiting, now_posted
            FROM {s}.append(lease, keys[i], tokens[i], lengths[i], blobs[i], durable, again);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
"""

# It returns the tokens that are no longer good. A locked row is being written to, and is left for the next time.
RENEW = """
CREATE FUNCTION {s}.renew(lease interval, keys bigint[], tokens bigint[]) RETURNS SETOF bigint LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    UPDATE {s}.threads SET expires = clock_timestamp() + lease WHERE key = ANY (ARRAY(
        SELECT key FROM {s}.threads
        WHERE key = ANY (keys) AND token = ANY (tokens) AND expires < clock_timestamp() + lease * 0.8
        FOR UPDATE SKIP LOCKED
    ));
    RETURN QUERY SELECT unnest(tokens) EXCEPT SELECT token FROM {s}.threads WHERE key = ANY (keys);
END $$;
"""

REMOVE = """
CREATE FUNCTION {s}.remove(keys bigint[], tokens bigint[], durable boolean, again boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE gone bigint[];
{begin}
    WITH removed AS (DELETE FROM {s}.threads WHERE key = ANY (keys) AND token = ANY (tokens) RETURNING key)
    SELECT array_agg(key) INTO gone FROM removed;
    DELETE FROM {s}.entries WHERE key = ANY (gone);
    DELETE FROM {s}.snapshots WHERE key = ANY (gone);
    DELETE FROM {s}.inbox WHERE key = ANY (gone);
END $$;
"""

# It returns NULL for an unknown thread. Locking the row is a write, so a duplicate waits for the standby too.
POST = """
CREATE FUNCTION {s}.post(
    target text, item text, data bytea, wake float8, stamp bigint, durable boolean, again boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE id bigint; is_made boolean;
{begin}
    SELECT key, stamp = ANY (posts) INTO id, is_made FROM {s}.threads
    WHERE thread = target AND status IS NOT NULL FOR UPDATE;
    IF NOT FOUND OR is_made THEN
        RETURN is_made;
    END IF;
    INSERT INTO {s}.inbox (key, name, value) VALUES (id, item, data) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE {s}.threads
    SET waiting = waiting + 1, posted = posted + 1, due = least(due, wake), posts = (stamp || posts)[:32]
    WHERE key = id;
    RETURN true;
END $$;
"""

ASSIGN = """
CREATE FUNCTION {s}.assign(target text, new_queue text, wake float8, durable boolean, again boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
{begin}
    UPDATE {s}.threads SET queue = new_queue, due = least(due, wake) WHERE thread = target AND status IS NOT NULL;
    RETURN FOUND;
END $$;
"""

# Dropping two expired values for each put keeps up with them.
PUT = """
CREATE FUNCTION {s}.put(
    place bytea, place_name text, item text, data bytea, ttl float8, durable boolean, again boolean
) RETURNS void LANGUAGE plpgsql AS $$
{begin}
    IF data IS NULL THEN
        DELETE FROM {s}.items WHERE space = place AND name = item;
    ELSE
        INSERT INTO {s}.items VALUES (place, item, now() + make_interval(secs => ttl), data, place_name)
        ON CONFLICT (space, name) DO UPDATE
        SET expires = excluded.expires, value = excluded.value, space_name = place_name, token = NULL;
    END IF;
    DELETE FROM {s}.items WHERE (space, name) IN (
        SELECT space, name FROM {s}.items WHERE expires <= now() ORDER BY expires LIMIT 2 FOR UPDATE SKIP LOCKED
    );
END $$;
"""

SWAP = """
CREATE FUNCTION {s}.swap(
    place bytea, place_name text, item text, expected bytea, data bytea, stamp bigint, durable boolean, again boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
{begin}
    DELETE FROM {s}.items WHERE space = place AND name = item AND expires <= now();
    IF expected IS NULL AND data IS NULL THEN
        RETURN NOT EXISTS (SELECT FROM {s}.items WHERE space = place AND name = item);
    ELSIF expected IS NULL THEN
        INSERT INTO {s}.items VALUES (place, item, NULL, data, place_name, stamp) ON CONFLICT DO NOTHING;
    ELSIF data IS NULL THEN
        DELETE FROM {s}.items WHERE space = place AND name = item AND value = expected;
    ELSE
        UPDATE {s}.items SET value = data, token = stamp WHERE space = place AND name = item AND value = expected;
    END IF;
    RETURN FOUND OR EXISTS (SELECT FROM {s}.items WHERE space = place AND name = item AND token = stamp);
END $$;
"""

# Planning this query takes several times as long as running it, so it is a function too.
LOAD = """
CREATE FUNCTION {s}.load(name text, known_identity text, known_length integer)
RETURNS TABLE (identity text, length integer, continues boolean, snapshot bytea, entries bytea[], {head})
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY SELECT identity, t.length, continues, p.data, ARRAY(
        SELECT data FROM {s}.entries e
        WHERE e.key = t.key AND number >= CASE WHEN continues THEN known_length ELSE coalesce(p.length, 0) END
        ORDER BY number
    ), thread, {status}, {head_columns}
    FROM (
        SELECT *, {identity} AS identity, {identity} = known_identity AND length >= known_length AS continues
        FROM {s}.threads WHERE thread = name AND status IS NOT NULL
    ) t LEFT JOIN {s}.snapshots p ON p.key = t.key AND NOT continues;
END $$;
"""

CLEAR = """
CREATE FUNCTION {s}.clear(places bytea[], durable boolean, again boolean) RETURNS void LANGUAGE plpgsql AS $$
{begin}
    DELETE FROM {s}.items WHERE space = ANY (places);
END $$;
"""


def function_definitions(quoted_schema: str) -> str:
    """The statements that create all the functions."""
    templates = (
        CLAIM + RELEASE + COMMIT + APPEND + APPEND_ALL + RENEW + REMOVE + POST + ASSIGN + PUT + SWAP + LOAD + CLEAR
    )
    return templates.format(
        s=quoted_schema,
        begin=BEGIN.format(s=quoted_schema),
        identity=IDENTITY,
        head=HEAD,
        head_columns=HEAD_COLUMNS,
        status=reported_status(IS_HELD),
        granted=f"key, length, posted, ousted, thread, status, {HEAD_COLUMNS}",
    )
