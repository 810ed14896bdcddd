"""The statements that apply a batch of changes.

A whole batch is one statement, and so one round trip. Each clause costs the server time even if no
change needs it, so a lone program's statement has only the clauses that its batch needs.
"""

import functools

from reactor.store._backends.paging import DELETES, INSERTS, REPLACES, UPDATES

COLUMNS = {
    "name": "text",
    "key": "bytea",
    "expected": "bigint",
    "version": "bigint",
    "schema": "int",
    "data": "bytea",
    "due": "float8",
}
# The names of the clauses that return the `expected` of each change that they have applied.
CHECKED = {UPDATES: "updated", DELETES: "deleted", INSERTS: "inserted"}


def _clauses(more: tuple[str, ...], on_conflict: str) -> dict[int, str]:
    """Return the `WITH` clause for each kind of change in `c`, which has `more` extra columns."""
    values = ("version", "schema", "data", "due", *more)
    inserting = f"INSERT INTO reactor_records SELECT name, key, {', '.join(values)} FROM c"
    return {
        UPDATES: f"""updated AS (
    UPDATE reactor_records r SET {", ".join(f"{each} = c.{each}" for each in values)}
    FROM c WHERE r.name = c.name AND r.key = c.key AND r.version = c.expected AND c.data IS NOT NULL
    RETURNING c.expected
)""",
        DELETES: """deleted AS (
    DELETE FROM reactor_records r USING c
    WHERE r.name = c.name AND r.key = c.key AND c.expected IN (r.version, -1) AND c.data IS NULL
    RETURNING c.expected
)""",
        INSERTS: f"""inserted AS (
    {inserting} WHERE expected = 0 AND data IS NOT NULL {on_conflict} RETURNING 0 AS expected
)""",
        REPLACES: f"""replaced AS (
    {inserting} WHERE expected = -1 AND data IS NOT NULL ON CONFLICT (name, key)
    DO UPDATE SET {", ".join(f"{each} = excluded.{each}" for each in values)}
)""",
    }


def applying(*more: str) -> str:
    """Return the `WITH` clauses that apply the changes in `c`, which has `more` extra columns."""
    return ", ".join(_clauses(more, "ON CONFLICT DO NOTHING").values())


@functools.cache
def statement(kinds: int, is_one_row: bool) -> str:
    """Return a lone program's statement for changes of these `paging.kinds_of`.

    Its parameters are the seven columns, as arrays unless there is one row; the generation; the
    commit's number; and how many changes expect a version, or no row. Unless this program still
    owns the store and that many have found what they expect, the statement fails: it divides by
    zero, or an insert violates the primary key.
    """
    columns = list(enumerate(COLUMNS.items(), 1))
    if is_one_row:
        source = ", ".join(f"${n}::{kind} AS {name}" for n, (name, kind) in columns)
    else:
        arrays = ", ".join(f"${n}::{kind}[]" for n, (_, kind) in columns)
        source = f"* FROM unnest({arrays}) AS c ({', '.join(COLUMNS)})"
    clauses = [clause for kind, clause in _clauses((), "").items() if kind & kinds]
    counts = [
        f"(SELECT count(*) FROM {name} WHERE expected >= 0)"
        for kind, name in CHECKED.items()
        if kind & kinds
    ]
    return f"""
WITH c AS (SELECT {source}), {", ".join(clauses)}, owned AS (
    UPDATE reactor_store SET commits = $9
    WHERE generation = $8 AND {" + ".join(counts) or 0} = $10::bigint RETURNING 0
)
SELECT 1 / count(*) FROM owned
"""
