"""What a view or follower reads is known however it names it: for ordering, and for dropping."""

import duckdb
import pytest
from support import assert_same_rows, call, connect

pytestmark = pytest.mark.once

# Each reads the view `m`, or the SQL view `staged` over it.
HIDDEN = {
    "versions": "SELECT k, v, valid_to IS NULL AS is_current FROM trickle_versions('m')",
    "renamed": "SELECT k, v, since FROM trickle_versions('m', valid_from = 'since')",
    "as_of": "FROM trickle_as_of('m', 'infinity')",
    "windows": """SELECT k, v FROM trickle_window('m', shape := 'upserts') UNION ALL
        SELECT k, -v FROM trickle_window('m', previous_f := TIMESTAMP '2026-03-01')""",
    "macro": "SELECT k, v FROM m__window('2026-03-01', NULL)",
    "changelog": "SELECT k, count(*) AS n FROM m__changelog GROUP BY k",
    "table": "FROM query_table('staged')",
    "text": "FROM query('SELECT max(v) AS top FROM sta' || 'ged WHERE v > 2')",
    "parameter": "FROM (FROM named('staged') USING SAMPLE 100%)",
    "histogram": "FROM histogram_values(staged, v)",
    "pivot": "PIVOT staged ON v USING count(*) GROUP BY k",
    "pivot_list": "PIVOT (SELECT 3 AS v) ON v IN (SELECT v FROM staged) USING count(*)",
    "pivot_cte": """WITH a AS (SELECT v FROM staged)
        PIVOT (FROM a WHERE v IN (FROM a WHERE (v > 0))) ON v USING count(*)""",
    "past": "FROM past",
    "pivot_past": "PIVOT past ON v USING count(*) GROUP BY k",
}


def load(con, day):
    rows = f"SELECT i AS k, if(i = 0, 1, {day}) AS v FROM range({day + 1}) r(i)"
    con.execute(f"CALL trickle_merge('t', '{rows}', pk := 'k', f := '2026-03-0{day}')")


def refresh(con, day, name=None):
    named = f", name := '{name}'" if name else ""
    return call(con, f"CALL trickle_refresh(f := '2026-03-0{day}'{named})")


@pytest.fixture
def base(con):
    load(con, 1)
    con.execute("""
        CALL trickle_view('m', 'FROM t', f := '2026-03-01', retain_n := 2);
        CREATE VIEW staged AS FROM m;
        CREATE VIEW past AS SELECT k, v FROM trickle_versions('m');
        CREATE MACRO named(name) AS TABLE FROM query_table(name)""")
    return con


@pytest.mark.parametrize("kind", HIDDEN)
def test_a_view_runs_after_what_it_reads_in_any_way(base, kind):
    query = HIDDEN[kind]
    for name in "az":
        base.execute(f"CALL trickle_view('{name}', $${query}$$, f := '2026-03-01')")
    for day in (2, 3, 4):
        load(base, day)
        assert call(base, "SELECT stale FROM trickle_tables(name := 'a')") == [{"stale": True}]
        reports = refresh(base, day, "a" if day == 3 else None)
        assert [run["name"] for run in reports] == ["m", "a", "z"][: 2 if day == 3 else 3]
        for run in reports[1:]:
            expected = base.execute(query).fetchall()
            assert sorted(map(repr, base.execute(f"FROM {run['name']}").fetchall())) == sorted(
                map(repr, expected)
            )
    with pytest.raises(duckdb.Error, match="depend on it: a, z"):
        base.execute("CALL trickle_drop('m')")


@pytest.mark.parametrize("source", ["past", "SELECT k, v FROM query_table('staged')"])
def test_a_follower_runs_after_what_it_reads_and_is_dropped_with_it(base, source):
    base.execute(f"CALL trickle_follow('a', $${source}$$, f := '2026-03-01')")
    load(base, 2)
    assert [run["name"] for run in refresh(base, 2)] == ["m", "a"]
    assert_same_rows(base, "FROM a", "FROM past" if source == "past" else "FROM m")
    with pytest.raises(duckdb.Error, match="depend on it: m, a"):
        base.execute("CALL trickle_drop('t')")
    dropped = base.execute("CALL trickle_drop('t', cascade := true)").fetchall()
    assert dropped == [("t",), ("m",), ("a",)]


def test_a_follower_of_a_table_keeps_it_from_being_dropped_until_it_follows_another(base):
    base.execute("CALL trickle_follow('a', 'm')")
    with pytest.raises(duckdb.Error, match="depend on it: a"):
        base.execute("CALL trickle_drop('m')")
    base.execute("CALL trickle_follow('a', 't'); CALL trickle_drop('m')")


def test_an_idle_refresh_skips_a_view_of_a_history(base):
    base.execute(f"CALL trickle_view('a', $${HIDDEN['versions']}$$, f := '2026-03-01')")
    load(base, 2)
    assert refresh(base, 2)[1]["strategy"] in ("incremental", "full")
    assert {run["strategy"] for run in refresh(base, 3)} == {"skipped"}


@pytest.mark.parametrize("query", ["FROM trickle_versions('m')", "FROM query_table('m')"])
def test_a_hidden_reader_gets_new_columns_in_the_same_refresh(base, query):
    base.execute(f"CALL trickle_view('a', $${query}$$)")
    base.execute("CALL trickle_merge('t', 'SELECT 1 AS k, 2 AS v, 3 AS w'); CALL trickle_refresh()")
    assert_same_rows(base, "FROM a", query)


def test_a_history_that_cannot_be_read_as_it_stands_is_refused(base):
    for query, message in [
        ("FROM system.main.trickle_versions('m')", "without a schema"),
        ("FROM trickle_window('m') UNION FROM trickle_window('m', shape = 'upserts')", "with :="),
    ]:
        base.execute(f"CALL trickle_view('a', $${query}$$)")
        with pytest.raises(duckdb.Error, match=message):
            base.execute("CALL trickle_refresh()")


@pytest.mark.parametrize("query", ["FROM query_table('a')", "FROM trickle_as_of('m', 'infinity')"])
def test_a_hidden_cycle_is_refused(base, query):
    base.execute("CALL trickle_view('a', 'FROM m')")
    with pytest.raises(duckdb.Error, match="would form a cycle"):
        base.execute(f"CALL trickle_view('m', $${query}$$)")


def test_views_of_a_droplog_count_each_conflict_once(con):
    def conflict(version):
        con.execute(f"CALL trickle_merge('t', 'SELECT 1 AS k, {version} AS v', pk := 'k')")

    conflict(0)
    con.execute("CALL trickle_view('m', 'FROM t', mode := 'append', fail_on_conflict := false)")
    for version in range(1, 6):
        conflict(version)
        con.execute("CALL trickle_refresh()")
    query = "SELECT count(*) AS n FROM m__droplog"
    for name in "az":
        con.execute(f"CALL trickle_view('{name}', '{query}', p := 1)")
    for version, options in [(6, ""), (7, "strategy := 'full'"), (7, ""), (8, "")]:
        conflict(version)
        reports = call(con, f"CALL trickle_refresh({options})")
        for name in "az":
            assert_same_rows(con, f"FROM {name}", query)
    assert [run["strategy"] for run in reports[1:]] == ["incremental"] * 2


@pytest.mark.parametrize("function, source", [("view", "FROM t"), ("follow", "t")])
def test_views_of_changelogs_lose_trimmed_rows_at_once(con, function, source):
    load(con, 1)
    queries = {}
    for name, reader in ["ma", "nb", "mz"]:
        options = "pk := 'k', f := '2026-03-01', retain_n := 2"
        con.execute(f"CALL trickle_{function}('{name}', '{source}', {options})")
        queries[reader] = f"SELECT k, v, _duckstring_d AS d FROM {name}__changelog"
        con.execute(f"CALL trickle_view('{reader}', '{queries[reader]}', f := '2026-03-01')")
    for day in range(2, 6):
        load(con, day)
        refresh(con, day)
        for name, query in queries.items():
            assert_same_rows(con, f"FROM {name}", query)


def test_a_word_in_a_query_is_no_dependency(con, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    con.execute(f"""
        CREATE TABLE plain AS SELECT 1 AS header;
        CALL trickle_follow('header', 'plain');
        CALL trickle_view('v', $$FROM read_csv('{tmp_path}/a.csv', header = true)$$);
        CALL trickle_view('w', $$SELECT header FROM query('SELECT header FROM plain')$$)""")
    for name in "vw":
        reports = call(con, f"CALL trickle_refresh(name := '{name}')")
        assert [run["name"] for run in reports] == [name]
    con.execute("CALL trickle_drop('header')")


@pytest.mark.parametrize("is_locked", [False, True])
def test_an_empty_view_with_an_odd_name_is_found(is_locked):
    with connect(threads=1) as con:
        con.execute("""
            CREATE SCHEMA "s.x";
            CALL trickle_merge('t', 'SELECT 0 AS k');
            CALL trickle_view('"s.x"."z "" z"', 'FROM t WHERE k > 0');
            CREATE VIEW staged AS FROM "s.x"."z "" z" WHERE k > 0""")
        con.execute(f"SET lock_configuration = {is_locked}")
        con.execute("""
            CALL trickle_view('a', $$FROM query_table('staged')$$);
            CALL trickle_merge('t', 'SELECT 1 AS k');
            CALL trickle_refresh(name := 'a')""")
        assert con.execute("FROM a").fetchall() == [(1,)]
