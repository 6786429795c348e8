"""Truncations, markers for unchanged values and bare deletions: shuffled, batched and repeated."""

import random

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once

FEED = """pk := 'id', sequence_by := 'seq', delete_when := $$op = 'd'$$,
          truncate_when := $$op = 't'$$, unchanged := '?'"""
SEQUENCES = {
    "BIGINT": lambda n: n,
    "VARCHAR": lambda n: f"2026-03-01T10:{n:02}:00{'.0' * (n % 2)}Z",
}


def draw_events(rng, count):
    """Each is (id, text, blob, seq, op). A row with no op is from an initial load."""
    events = []
    for n in range(count):
        op = rng.choices(["u", None, "d", "t"], [14, 2, 3, 1])[0]
        text, blob = (rng.choice(["?", "?", "?", f"v{n}", f"v{n}", None]) for _ in range(2))
        key = None if op == "t" else rng.choice([None, 1, 2, 3])
        events.append((key, *((None, None) if op in ("d", "t") else (text, blob)), n, op))
    return events


def played(events):
    """The rows after each event has been applied once, in order."""
    rows = {}
    for key, *values, seq, op in sorted(set(events), key=lambda it: it[3]):
        old = rows.pop(key, (None, None, None)) if op != "t" else rows.clear()
        if op not in ("d", "t"):
            rows[key] = (*(b if a == "?" else a for a, b in zip(values, old, strict=False)), seq)
    return rows


def source(con, batch, kind):
    """A batch has only the columns that its events need."""
    con.execute(f"CREATE OR REPLACE TABLE e (id INT, text TEXT, blob BLOB, seq {kind}, op TEXT)")
    for key, text, blob, seq, op in batch:
        con.execute(
            "INSERT INTO e VALUES (?, ?, ?, ?, ?)", [key, text, blob, SEQUENCES[kind](seq), op]
        )
    ops = {it[4] for it in batch}
    columns = "seq, op" if ops == {"t"} else "id, seq, op" if ops <= {"d", "t"} else "*"
    return f"SELECT {'* EXCLUDE (op)' if ops == {None} else columns} FROM e"


def check(con, events, kind):
    rows = """SELECT id, COLUMNS('text|blob')::TEXT, seq
        FROM (FROM t UNION ALL BY NAME FROM e WHERE false)"""
    expected = {key: (a, b, SEQUENCES[kind](seq)) for key, (a, b, seq) in played(events).items()}
    assert {row[0]: row[1:] for row in con.execute(rows).fetchall()} == expected


def batches(rng, events):
    order = [*events, *rng.choices(events, k=len(events) // 3)]
    rng.shuffle(order)
    while order:
        size = rng.choice([1, 1, 2, 8])
        yield order[:size]
        order = order[size:]


@pytest.mark.parametrize("way", ["upsert", "files", "cursor"])
def test_shuffled_repeated_and_rebatched_feeds(tmp_path, way, soak):
    for seed in range(200 if soak else 4):
        rng, kind = random.Random(f"{way} {seed}"), list(SEQUENCES)[seed % 2]
        (inbox := tmp_path / str(seed)).mkdir()
        seen, options = [], f"{FEED}, on_schema_change := 'fill'"
        with connect(threads=1) as con:
            for number, batch in enumerate(batches(rng, draw_events(rng, 24))):
                rows, f = source(con, batch, kind), f"f := '{2030 + number}-01-01'"
                if way == "upsert":
                    if number and rng.random() < 0.3:
                        # A replay takes back all that this call remembered.
                        late = f"{SEQUENCES[kind](59)!r}::{kind}"
                        other = f"SELECT * REPLACE ({late} AS seq) FROM e LIMIT 1"
                        call(con, f"CALL trickle_upsert('t', {literal(other)}, {options}, {f})")
                    write = f"trickle_upsert('t', {literal(rows)}, {options}, {f})"
                elif way == "files":
                    for old in inbox.iterdir():
                        old.unlink()
                    con.execute(f"COPY ({rows}) TO '{inbox}/{number}.parquet'")
                    write = f"trickle_follow('t', '{inbox}/*.parquet', {options})"
                else:
                    con.execute(
                        "INSERT INTO log FROM e" if number else "CREATE TABLE log AS FROM e"
                    )
                    write = f"trickle_follow('t', 'log', cursor := 'seq', {options})"
                [report] = call(con, f"CALL {write}")
                # Files with a column that is new are all read again.
                assert report["strategy"] != "full" or "other columns" in report["reason"], seed
                seen += batch
                check(con, seen, kind)
            assert call(con, "FROM trickle_verify('t')")[0]["ok"]


def test_a_feed_at_real_size(tmp_path):
    """Each key has four events: a value, a marker, a deletion for some keys, and a marker."""
    with connect(tmp_path / "own.duckdb", threads=2) as con:
        con.execute("""CREATE TABLE e AS
            SELECT id, if(n = 0, md5(id::TEXT), '?') AS v, n * 150000 + id AS seq,
                if(n = 2 AND id % 5 = 0, 'd', 'u') AS op FROM range(150000) a(id), range(4) b(n)
            UNION ALL SELECT NULL, NULL, 1000, 't'""")
        for part in range(3):
            call(con, f"CALL trickle_upsert('t', 'FROM e WHERE hash(seq) % 3 = {part}', {FEED})")
        expected = """SELECT id, CASE WHEN id % 5 > 0 AND id >= 1000 THEN md5(id::TEXT) END AS v
                      FROM range(150000) r(id)"""
        assert_same_rows(con, "SELECT id, v FROM t", expected)


def upsert(con, rows, options=FEED, columns="id, v, seq, op"):
    source = literal(f"FROM (VALUES {rows}) AS e({columns})")
    call(con, f"CALL trickle_upsert('t', {source}, {options})")
    return con.execute("SELECT id, v FROM t ORDER BY ALL").fetchall()


def test_a_marker_with_no_sequence_keeps_the_stored_value(con):
    upsert(con, "(1, 'a', 1, 'u'), (2, '?', 1, 'u')", "pk := 'id', unchanged := '?'")
    assert upsert(con, "(1, '?', 0, 'u'), (3, 'c', 0, 'u')", "pk := 'id'") == [
        (1, "a"),
        (2, None),
        (3, "c"),
    ]


def test_what_a_feed_remembers_follows_wider_types_an_erasure_and_a_drop(con):
    upsert(con, "(NULL, NULL, 2, 't'), (1, '?', 9, 'u'), (77, '?', 9, 'u')")
    late = "(5000000000, 'new', 5000000000, 'u'), (2, 'gone', 1, 'u'), (1, 'late', 3, 'u')"
    assert upsert(con, late) == [(1, "late"), (77, None), (5000000000, "new")]
    call(con, "CALL trickle_erase('t', 'SELECT 77 AS id')")
    [(markers,)] = con.execute(
        "SELECT table_name FROM duckdb_tables() WHERE table_name LIKE 'markers%'"
    ).fetchall()
    assert call(con, f"SELECT DISTINCT id FROM _duckstring.{markers}") == [{"id": 1}]
    call(con, "CALL trickle_drop('t')")
    assert not call(con, "FROM duckdb_tables() WHERE table_name SIMILAR TO '(markers|trunc).*'")


@pytest.mark.parametrize(
    ("rows", "columns", "options", "message"),
    [
        ("(2, 5, 'd'), (3, 5, 'u')", "id, seq, op", FEED, "lacks the column v"),
        ("(5, 'd')", "seq, op", FEED, "lacks the column id"),
        ("(NULL, 't')", "seq, op", FEED, "NULL sequence"),
        ("(1, 'b', 1, 'u')", "id, v, seq, op", FEED, "two different events"),
        (
            "(1, 'b', 2, 'u')",
            "id, v, seq, op",
            "truncate_when := 'all_gone'",
            "truncate_when must be",
        ),
    ],
)
def test_a_bad_batch_writes_nothing(con, rows, columns, options, message):
    upsert(con, "(1, '?', 1, 'u')")
    with pytest.raises(duckdb.Error, match=message):
        upsert(con, rows, options, columns)
    assert con.execute("SELECT id, v FROM t").fetchall() == [(1, None)]


def test_a_column_of_a_condition_may_be_missing_once_it_was_seen(con):
    with pytest.raises(duckdb.Error, match="op"):
        upsert(con, "(1, 'a', 1)", columns="id, v, seq")
    with pytest.raises(duckdb.Error, match="needs sequence_by"):
        upsert(con, "(1, 'a', 1, 'u')", "pk := 'id', truncate_when := 'true'")
    upsert(con, "(1, 'a', 1, 'u')")
    assert upsert(con, "(2, 'b', 1)", columns="id, v, seq") == [(1, "a"), (2, "b")]


def test_a_text_sequence_that_cannot_be_ordered_against_a_truncation_is_refused(con):
    upsert(con, "(1, 'a', '10', 'u')")
    with pytest.raises(duckdb.Error, match="'9' and '10' beside a truncation"):
        upsert(con, "(NULL, NULL, '9', 't')")


@pytest.mark.parametrize(
    "write",
    [
        "trickle_append('t', '{}', pk := 'id')",
        "trickle_upsert('t', '{}', pk := 'id')",
        "trickle_follow('t', '{}', pk := 'id', mode := 'append')",
        "trickle_follow('t', '{}', pk := 'id', sequence_by := 'seq')",
        "trickle_follow('t', '{}', pk := 'id')",
        "trickle_merge('t', '{}', pk := 'id')",
    ],
)
def test_an_empty_inbox_is_skipped_where_rows_stay(con, tmp_path, write):
    statement, file = "CALL " + write.format(tmp_path / "*.csv"), tmp_path / "1.csv"
    with pytest.raises(duckdb.Error, match="No files"):
        con.execute(statement)
    file.write_text("id,seq\n1,1\n")
    con.execute(statement)
    file.rename(tmp_path / ".1.csv")
    if "merge" in write or write == "trickle_follow('t', '{}', pk := 'id')":
        with pytest.raises(duckdb.Error, match="matches only"):
            con.execute(statement)
    else:
        reports = call(con, statement) + call(con, "CALL trickle_refresh()")
        assert {it["strategy"] for it in reports} == {"skipped"}
    assert con.execute("SELECT id FROM t").fetchall() == [(1,)]
