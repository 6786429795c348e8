"""What a view depends on besides its sources' rows: where they are stored, macros in a reader's
options, settings and DuckDB's version."""

import json
import os
import sys
from itertools import count

import duckdb
import pytest
from support import assert_same_rows, call, connect, run

pytestmark = pytest.mark.once

TIMES = count(1_000_000)
IS_2 = duckdb.__version__ >= "2"


def define(con, name, query, options=""):
    [report] = call(con, f"CALL trickle_view('{name}', ?{options})", [query])
    assert_same_rows(con, f"FROM {name}", query)
    return report


def refresh(con, name, query):
    [report] = call(con, f"CALL trickle_refresh(name := '{name}')")
    assert_same_rows(con, f"FROM {name}", query)
    return report["strategy"]


def is_stale(con, name):
    return call(con, "SELECT stale FROM trickle_tables() WHERE name = ?", [name])[0]["stale"]


def save(con, file, rows):
    """Writes a file with a time of its own that is long past."""
    con.execute(f"COPY ({rows}) TO '{file}'")
    os.utime(file, (time := next(TIMES), time))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


ROWS = "SELECT i AS id, i % 2 AS k FROM range(6) r(i)"
PROMISED = [
    "SELECT id FROM {t} LIMIT 2",
    "SELECT id FROM {t} OFFSET 4",
    "SELECT id FROM {t} LIMIT 50%",
    "SELECT id, n FROM {t} POSITIONAL JOIN range(6) r(n)",
    "SELECT id, row_number() OVER () AS n FROM {t}",
    "SELECT id, lag(id) OVER () AS n FROM (FROM {t} WHERE id <> 3)",
    "SELECT id, sum(id) OVER (ROWS UNBOUNDED PRECEDING) AS n FROM {t}",
    "SELECT id FROM {t} QUALIFY row_number() OVER () <= 2",
    "SELECT n, sum(id) AS id FROM (FROM {t} LIMIT 2), one GROUP BY n",
    "WITH c AS (FROM {t}) SELECT id, row_number() OVER () AS n FROM c",
]
USUAL = [
    "SELECT k, first(id) AS a, last(id) AS z FROM {t} GROUP BY k",
    "SELECT list(id) AS ids, string_agg(id) AS text FROM {t}",
    "SELECT k, json_group_array(id) AS ids FROM {t} GROUP BY k",
    "SELECT DISTINCT ON (k) k, id FROM {t}",
    "SELECT id, row_number() OVER (PARTITION BY k) AS n FROM {t}",
]
BY_ROWID = [
    "SELECT id, rowid AS place FROM {t}",
    "SELECT id, a.rowid AS place, n FROM {t} a, one",
    "SELECT place, n FROM (SELECT id * 10 + rowid AS place FROM {t}), one",
    "SELECT id, 9 AS rowid FROM {t} WHERE rowid % 6 = 0",
    "SELECT (SELECT max(id * rowid) FROM {t}) AS n FROM (SELECT 1 AS rowid)",
]
CASES = [("plain", query) for query in PROMISED + USUAL + BY_ROWID]
CASES += [("csv", query) for query in PROMISED + USUAL]
CASES += [("trickle", query) for query in PROMISED + BY_ROWID]
CASES += [
    ("parquet", "SELECT id, file_row_number AS place FROM {t}"),
    ("parquet", "SELECT place, n FROM (SELECT id * 10 + file_row_number AS place FROM {t}), one"),
]


@pytest.mark.parametrize("kind, query", CASES)
def test_the_same_rows_in_another_order(con, kind, query):
    def write(rows):
        if kind == "plain":
            con.execute(f"CREATE OR REPLACE TABLE t AS {rows}")
        elif kind == "trickle":
            con.execute(f"CALL trickle_merge('t', '{rows} LIMIT 0', pk := 'id')")
            con.execute(f"CALL trickle_merge('t', '{rows}')")
        else:
            save(con, f"t.{kind}", rows)

    query = query.format(t="t" if kind in ("plain", "trickle") else f"'t.{kind}'")
    con.execute("CALL trickle_merge('one', 'SELECT 1 AS n')")
    write(ROWS)
    define(con, "v", query)
    assert refresh(con, "v", query) == "skipped"
    for rows in f"{ROWS} ORDER BY id DESC", f"{ROWS} WHERE id > 0 ORDER BY k, id":
        write(rows)
        assert is_stale(con, "v")
        refresh(con, "v", query)
        assert refresh(con, "v", query) == "skipped"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, list(id ORDER BY id) AS ids, first(id ORDER BY -id) AS z FROM t GROUP BY k",
        "SELECT k, any_value(k) AS same FROM t GROUP BY k",
        "SELECT id, sum(id) OVER () AS total, row_number() OVER (ORDER BY id) AS n FROM t",
        "SELECT DISTINCT ON (k) k, id FROM t ORDER BY k, id",
        "SELECT id FROM t ORDER BY id LIMIT 2",
        "SELECT id AS filename FROM t WHERE filename > 1",
    ],
)
def test_a_query_that_takes_no_order_is_maintained(con, query):
    con.execute(f"CREATE TABLE t AS {ROWS}")
    define(con, "v", query)
    con.execute("CREATE OR REPLACE TABLE t AS FROM t ORDER BY id DESC")
    assert refresh(con, "v", query) == "skipped"
    con.execute("INSERT INTO t VALUES (-1, 1)")
    assert refresh(con, "v", query) == "incremental"


@pytest.mark.parametrize("is_trickle", [False, True])
def test_a_checkpoint_that_renumbers_rows_changes_a_view_of_rowids(is_trickle):
    query = "SELECT n, place FROM one, (SELECT max(rowid) AS place FROM t)"
    with connect("db", threads=1) as con:
        con.execute("CREATE TABLE t AS FROM range(130000) r(id)")
        con.execute("CALL trickle_merge('one', 'SELECT 1 AS n')")
        if is_trickle:
            con.execute(
                "CALL trickle_upsert('t', 'FROM t LIMIT 0', pk := 'id', on_existing := 'take_over')"
            )
            con.execute("CALL trickle_delete('t', 'FROM t WHERE id < 129000')")
        else:
            con.execute("DELETE FROM t WHERE id < 129000")
        define(con, "v", query)
        con.execute("CHECKPOINT")
        refresh(con, "v", query)


@pytest.mark.parametrize("ending", ["csv", "parquet", "json"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, filename FROM '*.{}'",
        "SELECT id, file_index FROM '*.{}'",
        "SELECT n, name FROM one, (SELECT id || f.filename AS name FROM read_{0}('*.{0}') f)",
        "SELECT id, 'b' AS filename FROM '*.{}' WHERE filename LIKE 'a%'",
    ],
)
def test_a_file_is_renamed(con, ending, query):
    query = query.format(ending)
    con.execute("CALL trickle_merge('one', 'SELECT 1 AS n')")
    save(con, f"a.{ending}", "SELECT 1 AS id")
    save(con, f"b.{ending}", "SELECT 2 AS id")
    define(con, "v", query)
    assert refresh(con, "v", query) == "skipped"
    os.rename(f"a.{ending}", f"c.{ending}")
    assert refresh(con, "v", query) == "full"


@pytest.mark.parametrize(
    "source",
    [
        "read_csv('a.csv', nullstr = missing())",
        "read_csv('a.csv', nullstr := [indirect()])",
        "read_csv('a.csv', nullstr := by_default())",
        "staged",
    ],
)
def test_a_macro_in_a_readers_option_is_edited(con, source):
    save(con, "a.csv", "FROM (VALUES (1, 'x'), (2, 'y'), (3, 'z')) v(id, name)")
    con.execute("""
        CREATE MACRO missing() AS 'x';
        CREATE MACRO indirect() AS missing();
        CREATE MACRO by_default(text := missing()) AS text;
        CREATE VIEW staged AS FROM read_csv('a.csv', nullstr = missing())""")
    query = f"SELECT id, name FROM {source}"
    define(con, "v", query)
    con.execute("CREATE OR REPLACE MACRO missing() AS 'y'")
    refresh(con, "v", query)
    assert refresh(con, "v", query) == "skipped"


@pytest.mark.parametrize("is_generated_at_first", [True, False])
def test_each_view_reads_a_generated_column_in_its_own_zone(con, is_generated_at_first):
    zones = {"east": "Asia/Tokyo", "west": "America/Los_Angeles"}
    query = "SELECT day, count(*) AS n FROM t GROUP BY day"

    def create(day):
        con.execute(f"""
            CREATE OR REPLACE TABLE t (seen TIMESTAMPTZ, day DATE {day});
            INSERT INTO t (seen)
            SELECT TIMESTAMPTZ '2026-03-01 00:00:00+00' + to_hours(i) FROM range(24) r(i)""")

    create("AS (seen::DATE)" if is_generated_at_first else "")
    for name, zone in zones.items():
        con.execute(f"SET TimeZone = '{zone}'")
        define(con, name, query)
    create("AS (seen::DATE)")
    for turn in range(3):
        con.execute("INSERT INTO t VALUES ('2026-03-01 20:00:00+00')")
        strategies = {report["strategy"] for report in call(con, "CALL trickle_refresh()")}
        assert strategies == {"incremental"} or not (turn or is_generated_at_first)
        for name, zone in zones.items():
            con.execute(f"SET TimeZone = '{zone}'")
            assert_same_rows(con, f"FROM {name}", query)


SETTINGS = [
    ("TimeZone", "Asia/Tokyo", "(TIMESTAMPTZ '2026-03-01 20:00:00+00' + to_days(id))::DATE"),
    ("integer_division", "true", "(id / 2)::DOUBLE"),
    ("default_collation", "nocase", "name = 'ABC'"),
    ("default_null_order", "nulls_first", "list_sort([id, NULL])"),
    ("preserve_identifier_case", "false", "to_json(struct_pack(Id := id))"),
]
if IS_2:
    SETTINGS += [
        ("regex_match_operator_semantics", "full", "name ~ 'a.'"),
        ("json_geometry_format", "geojson", "to_json(('POINT(1 ' || id || ')')::GEOMETRY)"),
    ]
MORE = "CALL trickle_upsert('t', $$SELECT {} AS id, 'abc' AS name$$, pk := 'id')"


@pytest.mark.parametrize("scope", ["SESSION", "GLOBAL"])
@pytest.mark.parametrize("name, value, expression", SETTINGS)
def test_a_view_has_the_settings_of_the_call_that_last_defined_it(
    con, scope, name, value, expression
):
    query = f"SELECT id, {expression} AS x FROM t"
    [(usual,)] = con.execute(f"SELECT current_setting('{name}')").fetchall()
    con.execute(MORE.format(1))
    define(con, "v", query, ", p := 1")
    before = con.execute("FROM v").fetchall()
    con.execute(f"SET {scope} {name} = '{value}'")
    assert "settings" in define(con, "v", query, ", p := 1")["reason"]
    assert con.execute("FROM v").fetchall() != before
    assert define(con, "v", query, ", p := 1")["strategy"] == "skipped"

    con.execute(f"SET {scope} {name} = '{usual}'; {MORE.format(3)}")
    assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
    con.execute(f"SET {scope} {name} = '{value}'")
    assert_same_rows(con, "FROM v", query)


@pytest.mark.parametrize("cursor", ["", ", cursor := 'id'"])
def test_a_follower_has_the_settings_of_the_call_that_last_defined_it(con, cursor):
    query = "SELECT id, moment::DATE AS day FROM seen"
    con.execute("""CREATE TABLE seen AS SELECT range AS id,
        TIMESTAMPTZ '2026-03-01 00:00:00+00' + to_hours(range) AS moment FROM range(24)""")
    for zone in ["UTC", "Asia/Tokyo"]:
        con.execute(f"SET TimeZone = '{zone}'")
        call(con, f"CALL trickle_follow('f', '{query}', pk := 'id'{cursor})")
        assert_same_rows(con, "FROM f", query)


@pytest.mark.skipif(not IS_2, reason="DuckDB 1.5 has no such setting")
def test_division_by_zero_stays_allowed(con):
    query = "SELECT id, 6 // (id % 2) AS x FROM t"
    con.execute(f"{MORE.format(2)}; SET SESSION error_on_division_by_zero = false")
    define(con, "v", query)
    con.cursor().execute(f"{MORE.format(4)}; CALL trickle_refresh()")
    assert_same_rows(con, "FROM v", query)


def edit_record(con, state):
    """Makes the record of the last view to be made look as if another version had written it."""
    con.execute(
        """UPDATE _duckstring.catalog
           SET changes = json_merge_patch(changes, ?), serial = serial + 1
           WHERE serial = (SELECT max(serial) FROM _duckstring.catalog)""",
        [json.dumps({"state": state})],
    )


def test_a_view_is_recomputed_once_under_another_version():
    query = "SELECT id FROM t WHERE name ~ 'a.'"
    with connect("db") as con:
        con.execute(MORE.format(1))
        define(con, "v", query, ", p := 1")
        edit_record(con, {"signature": {"duckdb_version": "v0.0.1"}})
    with connect("db") as con:
        assert is_stale(con, "v")
        [report] = call(con, "CALL trickle_refresh()")
        assert (report["strategy"], "version of DuckDB" in report["reason"]) == ("full", True)
        con.execute(MORE.format(2))
        assert refresh(con, "v", query) == "incremental"


def test_a_setting_that_a_record_lacks_is_not_taken_from_the_caller():
    query = "SELECT id, (id / 2)::DOUBLE AS half FROM t"
    with connect("db") as con:
        con.execute(MORE.format(1))
        define(con, "v", query, ", p := 1")
        edit_record(con, {"settings": {"values": {"integer_division": None}}})
    with connect("db") as con:
        for turn, scope in (3, "SESSION"), (5, "GLOBAL"):
            con.execute(f"SET {scope} integer_division = true; {MORE.format(turn)}")
            assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
            con.execute(f"RESET {scope} integer_division")
            assert_same_rows(con, "FROM v", query)


def test_the_modifiers_of_a_star_cause_no_recompute_in_a_new_process():
    stars = [
        "* EXCLUDE (a, b, c, d)",
        "* EXCLUDE (t.a, t.b, t.c)",
        "* RENAME (a AS w, b AS x, c AS y, d AS z)",
        "* REPLACE (a + 1 AS a, b + 1 AS b, c + 1 AS c)",
    ]
    with connect("db") as con:
        con.execute("CREATE TABLE t AS SELECT 1 AS id, 1 AS a, 2 AS b, 3 AS c, 4 AS d")
        for at, star in enumerate(stars):
            con.execute(f"CREATE VIEW s{at} AS SELECT {star} FROM t")
            con.execute(f"CREATE MACRO m{at}() AS TABLE SELECT {star} FROM t")
            define(con, f"of_view{at}", f"SELECT id, count(*) AS n FROM s{at} GROUP BY id")
            define(con, f"of_macro{at}", f"FROM m{at}()")
            define(con, f"in_part{at}", f"SELECT count(*) AS n FROM (SELECT {star} FROM t LIMIT 9)")
    script = """
import sys; from support import connect
with connect(sys.argv[1]) as con:
    con.execute("SET enable_progress_bar = false")
    con.execute("SELECT name, reason FROM trickle_refresh() WHERE strategy <> 'skipped'")
    print(con.fetchall())
"""
    for _ in range(2):
        path = os.path.abspath("db")
        assert run(sys.executable, "-c", script, path, cwd=os.path.dirname(__file__)) == "[]\n"


def test_a_bad_value_fails_only_the_views_that_read_its_column(con):
    reader = "read_csv('*.csv', types = {'n': 'INT'})"
    names, numbers = f"SELECT name FROM {reader}", f"SELECT n FROM {reader}"
    save(con, "a.csv", "SELECT 'x' || i AS name, i AS n FROM range(9) r(i)")
    define(con, "names", names)
    define(con, "numbers", numbers)
    for file in "b.csv", "c.csv":
        save(con, file, "SELECT 'y' AS name, 'many' AS n")
        with pytest.raises(duckdb.Error, match="many"):
            con.execute("CALL trickle_refresh(name := 'numbers')")
        assert refresh(con, "names", names) == "incremental"
    for file in "b.csv", "c.csv":
        save(con, file, "SELECT 'y' AS name, 7 AS n")
    refresh(con, "numbers", numbers)
    assert refresh(con, "names", names) == "skipped"
