"""A follower's cursor runs inside PostgreSQL or SQLite, so that few rows cross over."""

import random
import re
import sqlite3
from contextlib import closing

import duckdb
import pytest
from support import assert_same_rows, call, literal

ROWS = 3000
# For each cursor, its type and its value in the row or the write `n`.
CURSORS = {
    "integer": ("BIGINT", lambda n: n),
    "double": ("DOUBLE PRECISION", lambda n: n / 7),
    "time": (
        "TIMESTAMP",
        lambda n: f"2020-01-01{' T'[n % 2]}{n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}",
    ),
    "text": ("TEXT", lambda n: rf"it's \ {n:05}"),
}
SOURCES = [
    'far."Odd ""t"""',
    """SELECT id, "a b" AS seen, x FROM far."Odd ""t\"\"" e WHERE e.x < 0.9""",
]


@pytest.fixture(params=["postgres", "sqlite"])
def far(request, connect, server, tmp_path):
    """A connection with the database `far`, and a function that runs a statement inside that."""

    def in_sqlite(sql):
        with closing(sqlite3.connect(tmp_path / "far.sqlite")) as other:
            other.executescript(sql)

    with connect(f"{request.param}_scanner") as con:
        if request.param == "sqlite":
            con.execute(f"ATTACH '{tmp_path}/far.sqlite' AS far (TYPE sqlite)")
            yield con, in_sqlite
        else:
            server.start()
            server.execute("DROP SCHEMA IF EXISTS public CASCADE; CREATE SCHEMA public")
            con.execute(f"ATTACH {literal(server.address)} AS far (TYPE postgres)")
            yield con, server.execute


def logged_refresh(con):
    """Its report, and the statements that it ran."""
    con.execute("CALL truncate_duckdb_logs(); CALL enable_logging('QueryLog', storage = 'memory')")
    [report] = call(con, "CALL trickle_refresh()")
    statements = [it for (it,) in con.execute("SELECT message FROM duckdb_logs").fetchall()]
    con.execute("CALL disable_logging()")
    return report, statements


@pytest.mark.parametrize("source", SOURCES, ids=["table", "select"])
@pytest.mark.parametrize("cursor", CURSORS)
def test_only_new_rows_and_keys_are_fetched(far, cursor, source):
    (con, execute), (kind, value), rng = far, CURSORS[cursor], random.Random(1)
    table = '"Odd ""t"""'

    def insert(pairs):
        def row(key, n):
            seen = "NULL" if n is None else literal(value(n))
            return f"({literal(key)}, {seen}, {rng.choice([1, -1]) * rng.random() ** 5 + 1e-9!r})"

        execute(f"INSERT INTO {table} VALUES {', '.join(row(*it) for it in pairs)}")

    execute(f'CREATE TABLE {table} (id TEXT, "a b" {kind}, x DOUBLE PRECISION)')
    for start in range(0, ROWS, 1000):
        insert((n, n) for n in range(start, start + 1000))
    name, rows = ("a b", f"FROM {source}") if source == SOURCES[0] else ("seen", source)
    define = (
        f"CALL trickle_follow('t', {literal(source)}, pk := 'id', cursor := '{name}', reconcile := "
    )
    call(con, define + "false)")
    insert([("none", None), *((f"new {n}", ROWS + n) for n in range(200))])
    report, statements = logged_refresh(con)
    assert report["strategy"] == "incremental"
    assert_same_rows(con, "FROM t", rows)
    reads = [it for it in statements if it.startswith("CREATE TEMP TABLE") and "Odd" in it]
    assert len(reads) == 1 and re.search("(postgres|sqlite)_query", reads[0])

    call(con, define + "true)")
    insert([(r"late '); DROP TABLE t; -- \' " + str(n), n) for n in range(5)])
    execute(f"DELETE FROM {table} WHERE id = '7' OR id = 'new 3'")
    report, statements = logged_refresh(con)
    assert report["strategy"] == "incremental"
    assert_same_rows(con, "FROM t", rows)
    assert sum(it.startswith("CREATE TEMP TABLE") and "_query(" in it for it in statements) == 2


def test_values_of_every_type_of_postgres(connect, server):
    server.start()
    server.execute("""DROP SCHEMA IF EXISTS public CASCADE; CREATE SCHEMA public;
        CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (a int, b text);
        CREATE TABLE plain (id int, n numeric, m numeric(9, 2), j jsonb, u uuid, i interval,
            ip inet, b bytea, l text[], c char(3), t timestamptz);
        CREATE TABLE own (id int, e mood); CREATE TABLE nested (id int, p pair, g int[][])""")
    values = {
        "plain": """1.1, 2.25, '{"a": 1}', gen_random_uuid(), '1 month',
            '10.0.0.1', 'x', '{a,NULL}', 'c', now()""",
        "own": "'glad'",
        "nested": "(1, 'b'), '{{1},{2}}'",
    }
    with connect("postgres_scanner") as con:
        con.execute(f"ATTACH {literal(server.address)} AS far (TYPE postgres)")
        for table, row in values.items():
            for key in range(3):
                server.execute(f"INSERT INTO {table} VALUES ({key}, {row})")
                [report] = call(
                    con,
                    f"CALL trickle_follow('{table}', 'far.{table}', pk := 'id', cursor := 'id')",
                )
                assert report["strategy"] == ("incremental" if key else "initial")
            assert_same_rows(con, f"FROM {table}", f"FROM far.{table}")


@pytest.mark.parametrize(
    "row",
    [
        "'2020-01-02', 1.0 / 3, x'00ff', 'a' || char(0), '2020-01-02'",
        "'2020-01-02 10:00:00+02:00', 1, NULL, '', NULL",
        "'2020-01-02T10:00:00.123Z', 1e300, x'', NULL, NULL",
        "1600000000, 5e-324, NULL, NULL, 2459000.5",
        "'2020-01-02', 'many', NULL, NULL, NULL",
    ],
)
def test_sqlite_gives_the_values_that_its_scanner_does(connect, tmp_path, row):
    def execute(sql):
        with closing(sqlite3.connect(tmp_path / "far.sqlite")) as other:
            other.executescript(sql)

    execute("""CREATE TABLE s (id INTEGER, seen TIMESTAMP, x REAL, b BLOB, v TEXT, d DATE);
               INSERT INTO s (id, seen) VALUES (0, '2020-01-01 10:00:00')""")
    with connect("sqlite_scanner") as con:
        con.execute(f"ATTACH '{tmp_path}/far.sqlite' AS far (TYPE sqlite)")
        call(
            con,
            "CALL trickle_follow('t', 'far.s', pk := 'id', cursor := 'seen', reconcile := false)",
        )
        execute(f"INSERT INTO s VALUES (1, {row})")
        if "many" in row:
            with pytest.raises(duckdb.Error, match="many"):
                con.execute("CALL trickle_refresh()")
        else:
            assert call(con, "CALL trickle_refresh()")[0]["inserted"] == 1
            assert_same_rows(con, "FROM t", "FROM far.s")
