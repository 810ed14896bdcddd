"""The SQL that a node of a cluster runs in the server.

Everything that takes a lock is a procedure that ends with its own COMMIT. A plain statement is
committed by a later message of the protocol, so a node that is paused or cut off could hold its
locks for ever. The procedures are temporary and belong to one connection, so nodes of two versions
can work side by side.

Locks are taken in one order: the fences by class name, the stripes by number, and then rows. A
commit shares the fence locks of its classes, and taking shards holds one exclusively. Two nodes
never wait for the same row, because an entity's rows are guarded by its fence, and a table's rows
by their stripe.
"""

from reactor.store._backends.postgres.backend import bounded_data
from reactor.store._backends.postgres.lone import HAS_STANDBYS, STORE_LOCK, TABLES
from reactor.store._backends.postgres.writes import applying


def lock_of(what: str) -> str:
    """Return the key of an advisory lock, given an SQL expression that names it in this store."""
    return f"hashtext('reactor ' || {what}), hashtext(coalesce(current_schema(), ''))"


# Whether the `node` of a row has no session. The key of a session's lock is the first 63 bits of
# the number in its name.
HAS_NO_SESSION = """pg_try_advisory_xact_lock_shared(
    (('x' || left(right(node, 32), 16))::bit(64) >> 1)::bigint
)"""

# A cluster's additions to the store, which a lone program can ignore.
# - `generation` is the store's generation when this cluster opened it.
# - `run` rises whenever a node joins and finds no other node.
# - A letter's `shard` has the number of shards in its upper half, to show an outdated label.
# - `written` is the id of the transaction that wrote a row, or made the last deletion in a bucket.
#   It shows whether a reader's snapshot has that change.
# - A reservation with no `stop` is of one key.
# - The columns may be there without the tables, which Reactor 0.2.0 could put in another schema.
ADDITIONS = """
CREATE TABLE reactor_cluster (
    name text NOT NULL, shards integer NOT NULL, generation bigint NOT NULL, run bigint NOT NULL,
    ready timestamptz NOT NULL, store uuid NOT NULL
);
ALTER TABLE reactor_cluster REPLICA IDENTITY FULL;
INSERT INTO reactor_cluster VALUES ('', 0, -1, 0, now(), gen_random_uuid());
CREATE TABLE reactor_nodes (
    node text PRIMARY KEY, commits bigint NOT NULL, conflicts integer[] NOT NULL,
    seen timestamptz NOT NULL
);
CREATE TABLE reactor_shards (
    name text COLLATE "C", shard integer, token bigint NOT NULL, spared bigint[] NOT NULL,
    node text NOT NULL, run bigint NOT NULL, PRIMARY KEY (name, shard)
);
CREATE TABLE reactor_deletions (
    name text COLLATE "C", bucket integer, written xid8 NOT NULL, PRIMARY KEY (name, bucket)
);
CREATE UNLOGGED TABLE reactor_turns (
    node text, since double precision, until timestamptz NOT NULL, PRIMARY KEY (node, since)
);
CREATE UNLOGGED TABLE reactor_reserved (
    node text, since double precision, name text COLLATE "C", start bytea, stop bytea,
    FOREIGN KEY (node, since) REFERENCES reactor_turns ON DELETE CASCADE
);
CREATE INDEX reactor_reserved_keys ON reactor_reserved (name, start) WHERE stop IS NULL;
CREATE INDEX reactor_reserved_ranges ON reactor_reserved (name, start) WHERE stop IS NOT NULL;
CREATE SEQUENCE reactor_letters;
ALTER TABLE reactor_records
    ADD IF NOT EXISTS shard integer NOT NULL DEFAULT 0, ADD IF NOT EXISTS written xid8;
CREATE INDEX IF NOT EXISTS reactor_due_in_shard ON reactor_records (shard, name, due)
    WHERE due IS NOT NULL;
"""

# Nodes join one at a time. Each then shares the lock that a lone program holds exclusively.
# Only a node that is alone migrates the store. It raises the generation too, so that a node of the
# older version which was only cut off cannot come back.
JOIN = f"""
CREATE PROCEDURE pg_temp.reactor_join(
    me text, my_name text, my_shards integer, my_lease float8, known_format integer,
    INOUT refusal text, INOUT found_format integer, INOUT found_name text,
    INOUT found_shards integer, INOUT my_generation bigint, INOUT my_run bigint, INOUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    is_alone boolean;
BEGIN
    PERFORM pg_advisory_xact_lock({lock_of("'join'")});
    is_alone := pg_try_advisory_xact_lock({STORE_LOCK});
    <<joining>> BEGIN
        refusal := 'program';
        EXIT joining WHEN NOT pg_try_advisory_xact_lock_shared({STORE_LOCK});
        IF to_regclass('reactor_store') IS NULL THEN {TABLES} END IF;
        refusal := 'format';
        SELECT format, generation INTO found_format, my_generation FROM reactor_store;
        EXIT joining WHEN found_format > known_format;
        IF to_regclass('reactor_cluster') IS NULL THEN {ADDITIONS} END IF;
        SELECT name, shards INTO found_name, found_shards FROM reactor_cluster
            WHERE generation = my_generation;
        IF (found_name, found_shards, found_format)
            IS DISTINCT FROM (my_name, my_shards, known_format)
        THEN
            refusal := CASE WHEN found_format < known_format THEN 'older' ELSE 'cluster' END;
            EXIT joining WHEN NOT is_alone;
            UPDATE reactor_store SET format = known_format, generation = greatest(
                generation + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint
            ) RETURNING generation, lease INTO my_generation, wait;
            UPDATE reactor_cluster SET name = my_name, shards = my_shards,
                generation = my_generation, ready = clock_timestamp() + wait * interval '1 s';
            DELETE FROM reactor_shards;
            DELETE FROM reactor_nodes;
        END IF;
        refusal := NULL;
        UPDATE reactor_store SET lease = greatest(lease, my_lease);
        UPDATE reactor_cluster SET run = run + is_alone::int
            RETURNING run, extract(epoch FROM ready - clock_timestamp()) INTO my_run, wait;
        DELETE FROM reactor_nodes WHERE seen < now() - interval '30 days' AND {HAS_NO_SESSION};
        DELETE FROM reactor_turns WHERE until < now() - interval '1 hour';
        INSERT INTO reactor_nodes VALUES (me, 0, '{{}}', now());
        PERFORM pg_advisory_lock_shared({STORE_LOCK});
    END;
    COMMIT;
END $$;

CREATE PROCEDURE pg_temp.reactor_rejoin(me text, my_run bigint) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock({lock_of("'join'")});
    UPDATE reactor_cluster SET run = greatest(run, my_run);
    INSERT INTO reactor_nodes VALUES (me, 0, '{{}}', now()) ON CONFLICT DO NOTHING;
    COMMIT;
END $$;

-- Any write waits until the synchronous standbys have all that was committed before it.
CREATE PROCEDURE pg_temp.reactor_confirm(me text, INOUT snapshot text) LANGUAGE plpgsql AS $$
BEGIN
    snapshot := pg_current_snapshot();
    UPDATE reactor_nodes SET seen = now() WHERE node = me AND {HAS_STANDBYS};
    COMMIT;
END $$;

CREATE PROCEDURE pg_temp.reactor_leave(me text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock({lock_of("'join'")});
    DELETE FROM reactor_turns WHERE node = me;
    DELETE FROM reactor_nodes WHERE node = me;
    UPDATE reactor_store SET lease = 0 WHERE NOT EXISTS (SELECT FROM reactor_nodes);
    COMMIT;
END $$;

CREATE PROCEDURE pg_temp.reactor_label(names text[], keys bytea[], labels integer[])
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock({lock_of("'join'")});
    UPDATE reactor_records r SET shard = c.label
        FROM unnest(names, keys, labels) AS c (name, key, label)
        WHERE r.name = c.name AND r.key = c.key AND r.shard <> c.label;
    COMMIT;
END $$;
"""

UNLABELLED = """
SELECT name, key FROM reactor_records WHERE due IS NOT NULL AND shard >= $1 AND shard < $2
ORDER BY shard LIMIT $3
"""

# Sets the fence of some shards. A token from an earlier run of the cluster is ignored, because it
# may have come from another etcd.
TAKE = f"""
CREATE PROCEDURE pg_temp.reactor_take(
    me text, number bigint, my_run bigint, class text, wanted integer[], my_token bigint,
    my_spared bigint[], INOUT held_shard integer, INOUT held_token bigint
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock({lock_of("'fence ' || class")});
    SELECT shard, token INTO held_shard, held_token FROM reactor_shards
        WHERE name = class AND shard = ANY (wanted) AND token > my_token AND run >= my_run LIMIT 1;
    IF NOT FOUND THEN
        INSERT INTO reactor_shards
            SELECT DISTINCT class, shard, my_token, my_spared, me, run
            FROM unnest(wanted) AS shard, reactor_cluster
        ON CONFLICT (name, shard) DO UPDATE SET token = excluded.token, spared = excluded.spared,
            node = excluded.node, run = excluded.run;
        UPDATE reactor_nodes SET commits = number, seen = now() WHERE node = me;
    END IF;
    COMMIT;
END $$;
"""

# `reactor_lost` returns the positions, from 1, of the claims whose tokens are no longer accepted.
# `reactor_changed` returns the readers that have read a range which has changed since.
CHECKS = """
CREATE FUNCTION pg_temp.reactor_lost(classes text[], shards integer[], tokens bigint[])
RETURNS integer[] STABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT place FROM unnest(classes, shards, tokens) WITH ORDINALITY
            AS c (name, shard, token, place)
        WHERE NOT EXISTS (
            SELECT FROM reactor_shards s WHERE s.name = c.name AND s.shard = c.shard
                AND (s.token = c.token OR c.token = ANY (s.spared))
        )
    );
END $$;

CREATE FUNCTION pg_temp.reactor_changed(
    readers integer[], names text[], starts bytea[], stops bytea[], totals numeric[]
) RETURNS integer[] STABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT reader FROM unnest(readers, names, starts, stops, totals)
            AS c (reader, name, start, stop, total)
        WHERE total <> (
            SELECT coalesce(sum(version), 0) FROM reactor_records r
            WHERE r.name = c.name AND r.key >= c.start AND r.key < c.stop
        )
    );
END $$;
"""

# The first `plain` changes have the `writer` 0, and succeed or fail with the whole batch. The rest
# belong to proposals, each of which is left out if it has a conflict.
# A new letter gets its number here, because no node knows the order of all the nodes' commits.
# `thinned` and `buckets` name the buckets that have deletions. `prompts` are notifications.
_COMMIT = f"""
CREATE OR REPLACE PROCEDURE pg_temp.$name(
    me text, number bigint, classes text[], shards integer[], tokens bigint[],
    stripes integer[], to_write boolean[], sinces float8[],
    readers integer[], read_names text[], starts bytea[], stops bytea[], totals numeric[],
    plain integer, writers integer[], labels integer[], names text[], keys bytea[],
    expecteds bigint[], versions bigint[], schemas integer[], datas bytea[], dues float8[],
    thinned text[], buckets integer[],
    posters integer[], to_classes text[], to_shards integer[], prompts text[],
    INOUT lost integer[], INOUT refused integer[]
) LANGUAGE plpgsql AS $$
DECLARE
    class text;
    locked text;
    low integer := 1;
    high integer;
    is_whole boolean;
BEGIN
    FOREACH class IN ARRAY classes LOOP
        CONTINUE WHEN class = locked;
        locked := class;
        PERFORM pg_advisory_xact_lock_shared({lock_of("'fence ' || class")});
    END LOOP;
    lost := CASE WHEN classes = '{{}}' THEN '{{}}'
        ELSE pg_temp.reactor_lost(classes, shards, tokens) END;
    refused := '{{}}';
    IF lost <> '{{}}' THEN
        COMMIT;
        RETURN;
    END IF;

    FOR place IN 1 .. cardinality(stripes) LOOP
        IF to_write[place] THEN
            PERFORM pg_advisory_xact_lock({lock_of("'stripe ' || stripes[place]")});
        ELSE
            PERFORM pg_advisory_xact_lock_shared({lock_of("'stripe ' || stripes[place]")});
        END IF;
    END LOOP;
    IF readers <> '{{}}' THEN
        refused := pg_temp.reactor_changed(readers, read_names, starts, stops, totals);
    END IF;
    IF cardinality(names) > plain AND EXISTS (SELECT FROM reactor_turns) THEN
        refused := refused || ARRAY(
            SELECT DISTINCT writer
            FROM unnest(writers[plain + 1:], names[plain + 1:], keys[plain + 1:])
                AS c (writer, name, key)
            CROSS JOIN LATERAL (
                SELECT node, since FROM reactor_reserved
                    WHERE name = c.name AND start = c.key AND stop IS NULL
                UNION SELECT node, since FROM reactor_reserved
                    WHERE name = c.name AND start <= c.key AND c.key < stop
            ) AS r JOIN reactor_turns t USING (node, since)
            WHERE since < sinces[writer] AND t.until > clock_timestamp()
        );
    END IF;

    FOREACH high IN ARRAY ARRAY[plain, cardinality(names)] LOOP
        CONTINUE WHEN high < low;
        WITH c AS (
            SELECT name, expected, version, schema, $data AS data, due, shard,
                CASE WHEN expected = 0 AND (name ^@ 'tell:' OR name ^@ 'failed:') THEN
                    overlay(key PLACING int8send(nextval('reactor_letters')) FROM length(key) - 7)
                ELSE key END AS key,
                pg_current_xact_id() AS written
            FROM unnest(
                writers[low:high], labels[low:high], names[low:high], keys[low:high],
                expecteds[low:high], versions[low:high], schemas[low:high], datas[low:high],
                dues[low:high]
            ) WITH ORDINALITY
                AS c (writer, shard, name, key, expected, version, schema, data, due, nth)
            WHERE writer <> ALL (refused)
        ), {applying("shard", "written")}
        SELECT count(*) = (SELECT count(*) FROM c WHERE expected >= 0) INTO is_whole FROM (
            TABLE updated UNION ALL TABLE deleted UNION ALL TABLE inserted
        ) AS done WHERE expected >= 0;
        IF NOT is_whole THEN
            RAISE division_by_zero;
        END IF;
        low := high + 1;
    END LOOP;
    IF thinned <> '{{}}' THEN
        INSERT INTO reactor_deletions SELECT *, pg_current_xact_id() FROM unnest(thinned, buckets)
        ON CONFLICT (name, bucket) DO UPDATE SET written = excluded.written;
    END IF;
    IF names <> '{{}}' THEN
        IF writers <@ refused THEN  -- nothing to keep, so the stripes are not held for a sync
            SET LOCAL synchronous_commit = off;
        END IF;
        UPDATE reactor_nodes SET commits = number, conflicts = refused, seen = now()
            WHERE node = me;
    END IF;
    COMMIT;

    -- Apart, as a commit that notifies has all others that do so wait for its sync. An owner that
    -- is not seen here yet will sweep after it has taken the shard, and find the letter.
    IF prompts <> '{{}}' THEN
        SET LOCAL synchronous_commit = off;
        PERFORM pg_notify(s.node, c.prompt)
            FROM unnest(posters, to_classes, to_shards, prompts) AS c (poster, name, shard, prompt)
            JOIN reactor_shards s USING (name, shard)
            WHERE s.node <> me AND poster <> ALL (refused);
        COMMIT;
    END IF;
END $$;
"""

COMMIT = _COMMIT.replace("$name", "reactor_commit").replace("$data", "data")

# A batch that is too large for one message first has its data staged in a table of the session's,
# chunk by chunk and under no lock. This variant of the procedure then commits it all at once.
# The procedure is never dropped, because older servers do not look it up again for a prepared CALL.
BEGIN_STAGING = """
DROP TABLE IF EXISTS pg_temp.reactor_staged;
CREATE TEMP TABLE reactor_staged (nth bigint PRIMARY KEY, data bytea);
""" + _COMMIT.replace("$name", "reactor_commit_staged").replace(
    "$data", "(SELECT s.data FROM pg_temp.reactor_staged s WHERE s.nth = low + c.nth - 1)"
)
STAGE = """
INSERT INTO pg_temp.reactor_staged
SELECT $1::bigint + nth, data FROM unnest($2::bytea[]) WITH ORDINALITY AS c (data, nth)
"""
END_STAGING = "TRUNCATE pg_temp.reactor_staged"

# Reserves ranges. It also renews the node's turns that are named, and ends its others.
RESERVE = """
CREATE PROCEDURE pg_temp.reactor_reserve(
    me text, turns float8[], lease float8, sinces float8[], names text[], starts bytea[],
    stops bytea[]
) LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    DELETE FROM reactor_turns WHERE node = me AND since <> ALL (turns);
    INSERT INTO reactor_turns SELECT me, unnest(turns), clock_timestamp() + lease * interval '1 s'
        ON CONFLICT (node, since) DO UPDATE SET until = excluded.until;
    INSERT INTO reactor_reserved SELECT me, * FROM unnest(sinces, names, starts, stops);
    COMMIT;
END $$;
"""

PROCEDURES = JOIN + TAKE + CHECKS + COMMIT + RESERVE


def _is_newer_than(snapshot: str) -> str:
    return (
        f"NOT pg_visible_in_snapshot(written, {snapshot}::pg_snapshot)"
        " AND pg_visible_in_snapshot(written, (SELECT pg_current_snapshot()))"
    )


def _has_deletion_since(snapshot: str) -> str:
    return f"""EXISTS (
        SELECT FROM reactor_deletions d
        WHERE d.name = w.name AND d.bucket BETWEEN w.low AND w.high AND {_is_newer_than(snapshot)}
    )"""


# Reads many ranges in one snapshot, and says whether each has a change that its reader's snapshot
# lacks. The last column says whether it has a change that the synchronous standbys may lack.
def _read_tables(is_unconfirmed: str) -> str:
    return f"""
WITH w AS MATERIALIZED (
    SELECT *, {_has_deletion_since("w.snapshot")} AS is_thinned
    FROM unnest(
        $1::text[], $2::bytea[], $3::bytea[], $4::int[], $5::int[], $6::int[], $7::text[]
    ) WITH ORDINALITY AS w (name, start, stop, most, low, high, snapshot, place)
)
SELECT key, version, schema, {bounded_data("place, key")}, due, place, is_thinned,
    {_is_newer_than("w.snapshot")}, (SELECT pg_current_snapshot()::text), {is_unconfirmed}
FROM w LEFT JOIN LATERAL (
    SELECT * FROM reactor_records r WHERE r.name = w.name AND r.key >= w.start AND r.key < w.stop
    ORDER BY key LIMIT w.most
) AS r ON true
ORDER BY place, key
"""


READ_TABLES = _read_tables(
    HAS_STANDBYS
)  # quicker to plan, for use while there are no synchronous standbys
READ_TABLES_WITH_STANDBYS = _read_tables(
    f"{HAS_STANDBYS} AND ({_is_newer_than('$8::text')} OR {_has_deletion_since('$8::text')})"
)

# The letters that are due first. Each shard has its own limit, and the last column is the earliest
# time at which a letter that those limits have left out may be due.
DUE = """
SELECT key, due, min(due) FILTER (WHERE place = $6) OVER ()
FROM unnest($5::int[]) AS label, LATERAL (
    SELECT key, due, row_number() OVER (ORDER BY due) AS place FROM (
        SELECT key, due FROM reactor_records
        WHERE shard = label AND name = $1 AND due > $2 AND due <= $3 ORDER BY due LIMIT $6
    ) AS first
) AS r ORDER BY due LIMIT $4
"""

# The given shards whose owner has died: it has not left the cluster, but has no session.
ABANDONED = f"""
WITH others AS MATERIALIZED (
    SELECT node, {HAS_NO_SESSION} AS has_died FROM reactor_nodes WHERE node <> $1
)
SELECT shard FROM reactor_shards JOIN others USING (node)
WHERE name = $2 AND shard = ANY ($3) AND has_died
"""
