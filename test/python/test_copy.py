"""COPY … TO 'trickle:name': an inlet fed by the caller's own connection."""

import sys

import duckdb
import pytest
from support import assert_same_rows, call, connect, run


@pytest.fixture
def con(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with connect() as con:
        yield con


def copy(con, query, options, name="t"):
    return con.execute(f"COPY ({query}) TO 'trickle:{name}' (FORMAT {options})").fetchone()[0]


def last_run(con):
    runs = call(con, "FROM trickle_history('t') ORDER BY f DESC")
    return tuple(runs[0][count] for count in ("inserted", "updated", "deleted", "dropped"))


@pytest.mark.parametrize(
    "library, constructor",
    [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")],
)
def test_data_frames_are_merged(con, tmp_path, library, constructor):
    make = getattr(__import__(library), constructor)
    for data in [
        {"id": [1, 2, 3], "Unit Price": [1.5, None, 3.0], 'a "long" name, größe': list("abc")},
        {"Unit Price": [1.5, 2.0, 4.0], "id": [1, 2, 4], 'a "long" name, größe': list("abd")},
    ]:
        con.register("frame", make(data))
        con.execute("COPY frame TO 'trickle:t' (FORMAT trickle_merge, pk 'id')")
        assert_same_rows(con, "FROM t", "SELECT id, * EXCLUDE id FROM frame")
    assert last_run(con) == (1, 1, 1, 0)
    assert not list(tmp_path.iterdir())


def test_temp_tables_are_seen(con):
    con.execute("CREATE TEMP TABLE a AS SELECT 1 AS id; CREATE TABLE b (id INT)")
    con.execute("INSERT INTO b VALUES (2)")
    assert copy(con, "FROM a UNION ALL FROM b", "trickle_merge") == 2
    assert_same_rows(con, "FROM t", "SELECT unnest([1, 2]) AS id")


@pytest.mark.parametrize("key", ["['a', 'b']", "(a, b)", "('a', 'b')"])
def test_upsert_on_a_composite_key(con, key):
    copy(con, "FROM (VALUES (1, 1, 'x'), (1, 2, 'y')) v(a, b, c)", f"trickle_upsert, pk {key}")
    copy(con, "SELECT 1 AS a, 2 AS b, 'z' AS c", "trickle_upsert")
    assert_same_rows(con, "FROM t", "FROM (VALUES (1, 1, 'x'), (1, 2, 'z')) v(a, b, c)")


def test_the_inlets_options_apply(con):
    con.execute("SET TimeZone = 'Asia/Tokyo'")
    options = "retain_n 3, retain_t INTERVAL 9 DAY, f '2026-03-01 09:00:00'"
    copy(con, "SELECT 1 AS id, 1 AS v", f"trickle_append, pk id, {options}")
    assert_same_rows(
        con, "SELECT _duckstring_f f FROM t", "SELECT TIMESTAMPTZ '2026-03-01 00:00:00Z' f"
    )
    with pytest.raises(duckdb.Error, match="conflict"):
        copy(con, "SELECT 1 AS id, 2 AS v", "trickle_append")
    copy(con, "SELECT 1 AS id, 2 AS v", "trickle_append, fail_on_conflict false, log_drops")
    assert con.execute("SELECT v FROM t__droplog").fetchall() == [(2,)]
    with pytest.raises(duckdb.Error, match="new column w"):
        copy(con, "SELECT 2 AS id, 2 AS v, 3 AS w", "trickle_append, on_schema_change 'fail'")


def test_no_rows_empty_the_trickle(con):
    copy(con, "FROM range(3)", "trickle_merge")
    assert copy(con, "FROM range(3) WHERE false", "trickle_merge") == 0
    assert last_run(con) == (0, 0, 3, 0)


def test_a_trickle_can_feed_itself_from_a_prepared_copy(con):
    con.execute("CREATE SCHEMA s; USE s")
    copy(con, "SELECT 1 AS n", "trickle_merge, column_names ['id']", '"a/b"')
    con.execute("""PREPARE p AS COPY (SELECT id + 1 AS id FROM "a/b")
        TO 'trickle:"a/b"' (FORMAT trickle_merge)""")
    con.execute(
        "EXECUTE p; EXECUTE p; EXPLAIN COPY (SELECT 9 id) TO 'trickle:x' (FORMAT trickle_merge)"
    )
    assert con.execute('FROM memory.s."a/b"').fetchall() == [(3,)]
    assert con.execute("SELECT name FROM trickle_tables()").fetchall() == [("a/b",)]


def test_every_type_arrives(con):
    con.execute("CREATE TABLE source AS SELECT *, '[1]'::JSON AS j FROM test_all_types()")
    copy(con, "FROM source", "trickle_merge")
    assert_same_rows(con, "FROM t", "FROM source")


def test_more_rows_than_memory_holds(tmp_path):
    rows = "SELECT i AS id, repeat('x', 200) || i AS text FROM range(600000) r(i)"
    with connect(tmp_path / "d.db", memory_limit="120MB", threads=1) as con:
        assert copy(con, rows, "trickle_append") == 600000
        digest = "SELECT sum(hash(id, text)) AS digest FROM"
        assert_same_rows(con, f"{digest} t", f"{digest} ({rows})")


@pytest.mark.parametrize(
    "query, options, message",
    [
        ("SELECT 5 AS id FROM range(2)", "", "trickle:t.*duplicate key.*5"),
        ("SELECT if(i < 9999, i, error('late')) AS id FROM range(10000) r(i)", "", "late"),
        ("SELECT 2 AS id", ", log_drops true", "no option log_drops"),
        ("SELECT 2 AS id", ", retain_n 'x'", "retain_n must be"),
        ("SELECT 2 AS id", ", column_names ['a', 'b']", "2 names for 1 columns"),
        ("SELECT 2 AS id", ", per_thread_output true", "PER_THREAD_OUTPUT"),
        ("SELECT 2 AS id, 3 AS g", ", partition_by g", "PARTITION_BY"),
    ],
)
def test_a_failed_copy_changes_nothing(con, query, options, message):
    copy(con, "SELECT 1 AS id", "trickle_merge, pk 'id'")
    with pytest.raises(duckdb.Error, match=message):
        copy(con, query, f"trickle_merge{options}")
    assert con.execute("FROM t").fetchall() == [(1,)]


def test_a_file_is_never_the_target(con, tmp_path):
    (tmp_path / "t").write_text("precious")
    with pytest.raises(duckdb.Error, match="must be 'trickle:name'"):
        con.execute("COPY (SELECT 1) TO 't' (FORMAT trickle_merge)")
    copy(con, "SELECT 1 AS id", "trickle_merge")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_the_file_is_released_after_a_failed_copy(tmp_path):
    with connect(tmp_path / "d.db") as con:
        copy(con, "SELECT 1 AS id", "trickle_merge")
        with pytest.raises(duckdb.Error, match="late"):
            copy(
                con,
                "SELECT if(i < 9999, i, error('late')) id FROM range(10000) r(i)",
                "trickle_merge",
            )
    script = "import duckdb, sys; print(duckdb.connect(sys.argv[1]).sql('FROM t').fetchall())"
    assert run(sys.executable, "-c", script, tmp_path / "d.db").strip() == "[(1,)]"
