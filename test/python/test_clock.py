"""Views that read the clock take in only the rows that its move affects."""

import time

import duckdb
import pytest
from support import assert_same_rows, call

START = "2026-03-08 12:00:00+00"


@pytest.fixture
def refresh_at(con, monkeypatch):
    """Refreshes `v` at an instant, and checks it against its query with that instant written in."""
    monkeypatch.setenv("DUCKSTRING_CLOCK", START)
    con.execute(f"""
        SET TimeZone = 'America/New_York';
        CALL trickle_merge('t', $$
            SELECT i AS id, i % 3 AS k, TIMESTAMPTZ '{START}' + to_hours(i - 50) AS seen,
                CASE WHEN i % 10 > 0 THEN seen END AS closed FROM range(100) r(i)$$, pk := 'id')""")

    def refresh(instant, query=None):
        monkeypatch.setenv("DUCKSTRING_CLOCK", instant)
        [report] = call(con, "CALL trickle_refresh()")
        query = query or call(con, "FROM trickle_tables() WHERE name = 'v'")[0]["definition"]
        query = query.replace("current_date", "now()::DATE")
        assert_same_rows(con, "FROM v", query.replace("now()", f"(TIMESTAMPTZ '{instant}')"))
        return report

    return refresh


def define(con, query, options=", strategy := 'incremental'"):
    con.execute(f"CALL trickle_view('v', $${query}$${options})")


def test_duckdbs_own_clock_is_recorded_exactly(con):
    names = "now() current_timestamp get_current_timestamp() transaction_timestamp() localtimestamp"
    names += (
        " current_localtimestamp() current_time get_current_time() localtime current_date today()"
    )
    items = ", ".join(
        f"CASE WHEN id = 1 THEN {it} END AS c{n}" for n, it in enumerate(names.split())
    )
    con.execute("SET TimeZone = 'Asia/Kathmandu'")
    con.execute("CALL trickle_merge('t', 'SELECT range AS id FROM range(3)')")
    define(con, f"SELECT {items} FROM t")
    for _ in range(2):
        time.sleep(0.002)
        before = con.execute("SELECT now()").fetchall()[0][0]
        [run] = call(con, "CALL trickle_refresh()")
        # A bag retracts by value, which fails unless the old clock is what it was.
        assert (run["strategy"], run["inserted"], run["deleted"]) == ("incremental", 1, 1)
        assert con.execute("SELECT max(c0) FROM v").fetchall()[0][0] >= before
    [listed] = call(con, "SELECT stale, sources FROM trickle_tables() WHERE name = 'v'")
    assert listed == {"stale": False, "sources": ["t"]}
    assert "reads the clock" in call(con, "FROM trickle_verify('v')")[0]["detail"]


@pytest.mark.parametrize(
    ("query", "changed"),
    [
        ("SELECT id FROM t WHERE seen > now() - INTERVAL 10 HOUR", 3),
        ("SELECT id FROM t WHERE now() BETWEEN seen AND closed + INTERVAL 5 HOUR", 6),
        ("SELECT id, coalesce(closed, now()) - seen AS open FROM t", 10),
        ("WITH p AS (SELECT now() AS t) SELECT id FROM t, p WHERE seen < p.t", 3),
        ("SELECT k, count(*) FILTER (seen < now()) AS n FROM t GROUP BY k", 3),
        ("SELECT seen < now() AS past, median(id) AS m FROM t GROUP BY ALL", 2),
        ("SELECT k FROM t GROUP BY k HAVING median(seen) >= now()", 1),
        ("SELECT a.id, b.id AS b FROM t a LEFT JOIN t b ON a.id = b.id AND a.seen < now()", 3),
    ],
)
def test_a_move_changes_only_the_rows_that_it_affects(con, refresh_at, query, changed):
    define(con, query, ", p := 0")
    assert refresh_at(START)["strategy"] == "skipped"
    for instant in ("2026-03-08 15:00:00+00", START):
        run = refresh_at(instant)
        assert (run["strategy"], run["reason"]) == ("incremental", None)
        assert run["inserted"] + run["updated"] + run["deleted"] == changed


@pytest.mark.parametrize(
    ("query", "at_midnight"),
    [
        ("SELECT id FROM t WHERE seen::DATE = now()::DATE", "incremental"),
        ("SELECT id, current_date - seen::DATE AS days FROM plain", "full"),
        ("SELECT k, sum(current_date - seen::DATE) AS days FROM t GROUP BY k", "full"),
        (
            "SELECT day, count(id) AS n FROM generate_series(current_date - 9, now()::DATE,"
            " INTERVAL 1 DAY) s(day) LEFT JOIN t ON day = seen::DATE GROUP BY day",
            "partial",
        ),
    ],
)
def test_the_date_costs_nothing_until_midnight_in_the_views_zone(
    con, refresh_at, monkeypatch, query, at_midnight
):
    con.execute("CREATE TABLE plain AS FROM t")
    define(con, query, "")
    assert refresh_at("2026-03-09 03:59:59.999999+00")["strategy"] == "skipped"
    con.execute("DELETE FROM plain WHERE id = 50; CALL trickle_delete('t', 'SELECT 50 AS id')")
    assert refresh_at("2026-03-09 03:00:00+00")["strategy"] == "incremental"
    assert "and a recompute" in call(con, "FROM trickle_verify('v')")[0]["detail"]
    monkeypatch.setenv("DUCKSTRING_CLOCK", "2026-03-09 04:00:00+00")
    assert call(con, "FROM trickle_tables() WHERE name = 'v'")[0]["stale"]
    assert refresh_at("2026-03-09 04:00:00+00")["strategy"] == at_midnight


def test_the_clock_is_seen_inside_sql_views_and_macros(con, refresh_at):
    con.execute("""
        CREATE MACRO is_recent(x) AS x > ago(INTERVAL 10 HOUR);
        CREATE VIEW past AS FROM t WHERE seen <= current_timestamp""")
    define(con, "SELECT id FROM past WHERE is_recent(seen)")
    same = "SELECT id FROM t WHERE seen <= now() AND seen > now() - INTERVAL 10 HOUR"
    run = refresh_at("2026-03-08 14:00:00+00", same)
    assert (run["strategy"], run["inserted"], run["deleted"]) == ("incremental", 2, 2)


def test_what_costs_more_is_declared(con, refresh_at):
    with pytest.raises(duckdb.Error, match=r"now\(\) is in every row"):
        define(con, "SELECT id, now() - seen AS age FROM t")
    define(con, "SELECT id FROM t WHERE now() - seen < INTERVAL 1 DAY")
    run = refresh_at("2026-03-08 15:00:00+00")
    assert run["strategy"] == "incremental" and "bounds no column" in run["reason"]


def test_a_row_meets_no_clock_and_no_branch_that_the_query_keeps_from_it(con, refresh_at):
    define(
        con,
        """SELECT id, CASE WHEN id < 0 THEN error('at ' || now()) WHEN id > 99 THEN
               (now()::DATE - seen::DATE)::UTINYINT END AS days,
               CASE WHEN id = 1 THEN if(id = 1, '2026-03-09', 'x' || id)::DATE > now() END AS soon
           FROM t""",
    )
    later = "2026-03-12 12:00:00+00"
    con.execute(f"""CALL trickle_upsert('t', $$
        SELECT 100 AS id, 1 AS k, TIMESTAMPTZ '{later}' AS seen, seen AS closed$$)""")
    assert refresh_at(later)["strategy"] == "incremental"


@pytest.mark.parametrize(
    ("ty", "value"),
    [("TIMESTAMPTZ", "x"), ("TIMESTAMP", "x"), ("DATE", "x"), ("TIMESTAMP", "x::DATE")],
)
def test_the_range_reaches_the_scan_in_the_columns_own_type(con, refresh_at, ty, value):
    rows = f"SELECT id, (seen + to_days(9 * (id - 50)))::TIMESTAMP::{ty} AS x FROM t"
    con.execute(f"CALL trickle_merge('u', $${rows}$$)")
    define(con, f"SELECT id FROM u WHERE {value} > now()")
    con.execute("CALL enable_logging('QueryLog')")
    assert refresh_at("2026-03-19 12:00:00+00")["deleted"] == 1
    logged = con.execute("SELECT message FROM duckdb_logs WHERE type = 'QueryLog'").fetchall()
    [select] = {m.split(" AS ", 1)[1] for (m,) in logged if "IS NOT TRUE" in m and '"u"' in m}
    select = select.replace("now()", "TIMESTAMPTZ '2026-03-19 12:00:00+00'")
    plan = con.execute(f"EXPLAIN (FORMAT json) {select}").fetchall()[0][1].replace(" ", "")
    assert "x>" in plan and "x<" in plan


@pytest.mark.parametrize(
    "condition",
    [
        "d <= now()",
        "now() BETWEEN ts::DATE AND now()",
        "coalesce(d, tz) < TIMESTAMPTZ '2026-03-08 03:00:00+00'",
        "d IN (SELECT tz - INTERVAL 1 HOUR FROM u) IS NOT TRUE",
        "EXISTS (FROM u WHERE u.tz - INTERVAL 3 HOUR > t.d)",
        "late::TIMETZ < TIMETZ '12:00:00+00'",
    ],
)
def test_a_date_begins_in_the_time_zone_however_few_rows_have_it(con, monkeypatch, condition):
    """DuckDB 1.5's statistics put each of these on the wrong side, as they go by UTC."""
    monkeypatch.setenv("DUCKSTRING_CLOCK", "2026-03-08 03:00:00+00")
    con.execute("""
        SET TimeZone = 'America/New_York';
        CREATE TABLE t (d DATE, ts TIMESTAMP, tz TIMESTAMPTZ, late TIMESTAMPTZ);
        CREATE TABLE u AS SELECT TIMESTAMPTZ '2026-03-08 06:00:00+00' AS tz""")
    define(con, f"SELECT d FROM t WHERE {condition}", ", p := 1")
    con.execute("INSERT INTO t VALUES ('2026-03-08', '2026-03-08', NULL, '2026-03-07 22:00:00')")
    [run] = call(con, "CALL trickle_refresh()")
    assert (run["strategy"], call(con, "FROM v")) == ("incremental", [])
    monkeypatch.setenv("DUCKSTRING_KEEP", "nothing;none")
    con.execute("INSERT INTO t FROM t")
    [run] = call(con, "CALL trickle_refresh()")
    assert (run["strategy"], call(con, "FROM v")) == ("full", [])
