"""`expire`: when rows go, what waits for a total, and what never comes back."""

import os

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

DAILY = "SELECT day, count(*) AS n FROM sale GROUP BY day"
OLD = "expire := 'day < (SELECT v FROM today) - 5'"
CLOSED = "freeze := 'day < (SELECT v FROM today) - {}'"


def sales(start, stop, day="i // 10"):
    return f"""SELECT i::INT AS id, ({day})::INT AS day, (i % 2)::INT AS shop
               FROM range({start}, {stop}) r(i)"""


def rows(con, sql):
    return con.execute(sql).fetchall()


def refresh(con, today=None, options=""):
    if today is not None:
        con.execute(f"UPDATE today SET v = {today}")
    return {run["name"]: run for run in call(con, f"CALL trickle_refresh({options})")}


def view(con, name, query, *options):
    con.execute(f"CALL trickle_view('{name}', {', '.join([literal(query), *options])})")


def first_day(con, name="sale"):
    return rows(con, f"SELECT min(day) FROM {name}")[0][0]


@pytest.fixture
def db(con):
    con.execute("CREATE TABLE today AS SELECT 0 AS v")
    return con


def load(con, inlet="append", key=", pk := 'id'", source=None):
    source = source or sales(0, 100)
    con.execute(f"CALL trickle_{inlet}('sale', {literal(source)}, {OLD}{key})")


@pytest.mark.parametrize("key", ["", ", pk := 'id'"], ids=["bag", "keyed"])
@pytest.mark.parametrize("inlet", ["append", "merge"])
def test_each_kind_of_view_takes_an_expiry_in_its_own_way(db, inlet, key):
    load(db, inlet, key)
    view(db, "totals", DAILY, CLOSED.format(2))
    view(db, "recent", DAILY)
    view(db, "archive", "SELECT id, day FROM sale", "mode := 'append'")
    view(db, "shops", "SELECT shop FROM sale", "mode := 'append'")
    runs = refresh(db, 7)
    assert [(it["strategy"], it["deleted"]) for it in runs.values()] == [
        ("incremental", 0),
        ("incremental", 2),
        ("incremental", 0),
        ("skipped", 0),
        ("incremental", 20),
    ]
    assert [first_day(db, it) for it in ("sale", "recent", "totals", "archive")] == [2, 2, 0, 0]
    assert not rows(db, "FROM archive__droplog UNION ALL BY NAME FROM shops__droplog")

    more = sales(100, 104, 9) + " UNION ALL FROM sale" * (inlet == "merge")
    load(db, inlet, key, more)
    refresh(db, 8, "strategy := 'full'")
    refresh(db, 9, "strategy := 'full'")
    counts = [rows(db, f"SELECT count(*) FROM {it}")[0][0] for it in ("sale", "archive", "shops")]
    assert counts == [64, 104, 104]
    assert rows(db, "SELECT sum(n) FROM totals") == [(104,)]
    assert rows(db, "FROM trickle_verify_all() WHERE NOT ok") == []


def test_only_a_refresh_of_the_whole_database_expires_rows_and_not_in_a_transaction(db):
    load(db)
    view(db, "totals", DAILY, CLOSED.format(2))
    refresh(db, 20, "name := 'totals'")
    db.execute("BEGIN")
    with pytest.raises(duckdb.Error, match="expiring rows cannot be done inside a transaction"):
        refresh(db, options="on_error := 'continue'")
    db.execute("ROLLBACK")
    assert first_day(db) == 0
    db.execute("CALL trickle_append('sale', 'FROM sale LIMIT 0', expire := '')")
    assert list(refresh(db)) == ["totals"] and first_day(db) == 0


def test_a_long_gap_between_refreshes_loses_no_total(db):
    load(db, source=sales(0, 10))
    view(db, "totals", DAILY, CLOSED.format(2))
    load(db, source=sales(10, 400))
    assert refresh(db, 100)["sale"]["deleted"] == 400
    assert rows(db, "SELECT count(*), sum(n) FROM totals") == [(40, 400)]


@pytest.mark.parametrize("is_chained", [False, True])
def test_the_rows_of_unfrozen_totals_wait_and_the_others_go(db, is_chained):
    load(db)
    view(db, "staged", "SELECT id, day + 0 AS day FROM sale", "changelog := false")
    view(db, "totals", DAILY.replace("sale", "staged" if is_chained else "sale"), CLOSED.format(8))
    run = refresh(db, 10)["sale"]
    assert run["reason"] == (
        "20 rows expired; 30 rows could not expire yet, because that would change rows of totals "
        "that are not yet frozen"
    )
    assert first_day(db) == 2 and rows(db, "SELECT sum(n) FROM totals") == [(100,)]


def test_rows_that_a_view_filters_out_do_not_wait_for_it(db):
    load(db)
    view(db, "totals", DAILY.replace("GROUP", "WHERE shop = 0 GROUP"), CLOSED.format(99))
    assert refresh(db, 10)["sale"]["deleted"] == 25


@pytest.mark.parametrize(("frame", "first"), [("2 PRECEDING", 5), ("UNBOUNDED PRECEDING", 0)])
def test_rows_that_cannot_be_told_apart_go_or_wait_together(db, frame, first):
    load(db)
    query = f"SELECT day, sum(n) OVER (ORDER BY day RANGE {frame}) AS n FROM ({DAILY})"
    view(db, "totals", query, CLOSED.format(2))
    view(db, "recent", DAILY)
    before = rows(db, "FROM totals ORDER BY day")
    run = refresh(db, 10)["sale"]
    assert ("totals" in run["reason"]) == (first == 0)
    assert [first_day(db), first_day(db, "recent")] == [first, first]
    assert rows(db, "FROM totals ORDER BY day") == before


def test_rows_wait_for_a_view_that_has_failed(db):
    load(db)
    db.execute("CREATE TABLE rate AS SELECT '1' AS r")
    view(
        db, "totals", "SELECT day, sum(r::INT) AS n FROM sale, rate GROUP BY day", CLOSED.format(2)
    )
    db.execute("UPDATE rate SET r = 'x'")
    runs = refresh(db, 10, "on_error := 'continue'")
    assert runs["totals"]["strategy"] == "failed" and first_day(db) == 0
    assert runs["sale"]["reason"] == "50 rows could not expire yet, because totals has failed"


def test_an_expiry_that_fails_a_view_is_itself_the_failure(db):
    load(db)
    view(db, "check", "SELECT if(count(*) > 60, 1, error('too few')) AS ok FROM sale")
    with pytest.raises(duckdb.Error, match="too few"):
        refresh(db, 10)
    runs = refresh(db, options="on_error := 'continue'")
    assert [it["strategy"] for it in runs.values()] == ["skipped", "failed"] and first_day(db) == 0


def test_rows_wait_for_a_view_in_another_attached_database(db):
    load(db)
    db.execute("ATTACH ':memory:' AS other")
    view(db, "other.totals", DAILY.replace("sale", "memory.sale"), "freeze := 'day < 1'")
    view(db, "other.archive", "SELECT id, day FROM memory.sale", "mode := 'append'")
    assert "totals" in refresh(db, 10)["sale"]["reason"] and first_day(db) == 1
    refresh(db, options="name := ['other.totals', 'other.archive']")
    assert [first_day(db, f"other.{it}") for it in ("totals", "archive")] == [0, 0]


def test_a_thaw_after_an_expiry_needs_a_replacement(db):
    load(db)
    view(db, "staged", "FROM sale")
    query = DAILY.replace("sale", "staged")
    view(db, "totals", query, CLOSED.format(2))
    refresh(db, 10)
    with pytest.raises(duckdb.Error, match="on_existing := 'replace'"):
        view(db, "totals", query, "freeze := ''")
    view(db, "totals", query, "freeze := ''", "on_existing := 'replace'")
    assert_same_rows(db, "FROM totals", query)


def test_expired_rows_leave_the_history_and_readers_start_again(db, tmp_path):
    load(db, "merge", ", pk := 'id', f := '2026-01-01'")
    db.execute(
        "CALL trickle_upsert('sale', 'SELECT id, day, 5 AS shop FROM sale', f := '2026-01-02')"
    )
    db.execute("CALL trickle_delete('sale', 'SELECT unnest([1, 99]) AS id', f := '2026-01-03')")
    db.execute(f"ATTACH ':memory:' AS out; CALL trickle_publish('sale', '{tmp_path}')")
    db.execute(
        f"CALL trickle_sync('sale', 'out.copy'); CALL trickle_draw('out.drawn', '{tmp_path}')"
    )
    refresh(db, 10)
    versions = "SELECT min(day), count(*) FROM trickle_versions('sale')"
    assert rows(db, versions) == [(5, 100)]
    for reader in [
        "trickle_window('sale', previous_f := '2026-01-03')",
        "sale__window('2026-01-03', NULL)",
    ]:
        assert rows(db, f"SELECT count(*), bool_and(_duckstring_full) FROM {reader}") == [
            (49, True)
        ]
    db.execute(f"CALL trickle_sync('sale', 'out.copy'); CALL trickle_publish('sale', '{tmp_path}')")
    db.execute(f"CALL trickle_draw('out.drawn', '{tmp_path}')")
    for copy in ("copy", "drawn"):
        assert_same_rows(db, f"FROM out.{copy}", "FROM sale")
    # The refresh ran at the present time, and the inlet goes on with its own.
    [run] = call(db, f"CALL trickle_upsert('sale', '{sales(200, 201)}', f := '2026-01-04')")
    assert run["reason"] is None and rows(db, versions) == [(5, 101)]


FOLLOWERS = {
    "whole": "'raw', pk := 'id'",
    "bag": "'raw'",
    "cursor": "'raw', pk := 'id', cursor := 'id'",
    "append": "'raw', pk := 'id', mode := 'append'",
    "append_cursor": "'raw', pk := 'id', mode := 'append', cursor := 'id'",
    "feed": "'raw', pk := 'id', sequence_by := 'day', cursor := 'id'",
    "files": "'*.csv', pk := 'id'",
    "bag_files": "'*.parquet'",
    "append_files": "'*.csv', pk := 'id', mode := 'append'",
    "published": "'./out'",
}


@pytest.mark.parametrize("kind", FOLLOWERS)
def test_a_follower_does_not_bring_expired_rows_back(db, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def provide(stop):
        db.execute(f"CREATE OR REPLACE TABLE raw AS {sales(0, stop)}")
        db.execute("COPY raw TO 'raw.csv'; COPY raw TO 'raw.parquet'")
        if kind == "published":
            db.execute(
                "CALL trickle_merge('src', 'raw', pk := 'id'); CALL trickle_publish('src', 'out')"
            )

    provide(100)
    db.execute(f"CALL trickle_follow('sale', {FOLLOWERS[kind]}, {OLD})")
    view(db, "totals", DAILY, CLOSED.format(2))
    assert refresh(db, 8)["sale"]["deleted"] == 30
    for today, stop, options in [(8, 100, ""), (9, 110, ""), (9, 110, "strategy := 'full'")]:
        had = rows(db, "SELECT max(id) + 1, min(day) FROM sale")[0]
        provide(stop)
        run = refresh(db, today, options)["sale"]
        assert (run["inserted"], run["deleted"]) == (stop - had[0], 10 * (today - 5 - had[1]))
        assert rows(db, "SELECT count(*), min(day) FROM sale") == [
            (stop - 10 * (today - 5), today - 5)
        ]
    assert rows(db, "SELECT sum(n) FROM totals") == [(110,)]
    assert rows(db, "FROM trickle_verify_all() WHERE NOT ok") == []


def test_files_are_not_read_again_after_an_expiry(db, tmp_path):
    db.execute(f"COPY ({sales(0, 100)}) TO '{tmp_path}/a.parquet'")
    os.utime(tmp_path / "a.parquet", (1, 1))
    db.execute(f"CALL trickle_follow('sale', '{tmp_path}/*.parquet', pk := 'id', {OLD})")
    refresh(db, 8)
    assert "written by another call" not in (refresh(db)["sale"]["reason"] or "")
    db.execute(f"CALL trickle_follow('sale', '{tmp_path}/*.parquet', expire := '')")
    assert first_day(db) == 0


def test_an_expired_key_of_a_feed_keeps_its_sequence(db):
    def send(*events):
        listed = ", ".join(map(str, events))
        source = literal(f"FROM (VALUES {listed}) v(id, day, lsn)")
        db.execute(
            f"CALL trickle_upsert('sale', {source}, pk := 'id', sequence_by := 'lsn', {OLD})"
        )

    send((1, 0, 5), (2, 0, 5), (3, 0, 5))
    refresh(db, 10)
    send((1, 9, 4), (2, 0, 5), (3, 9, 6))
    assert rows(db, "FROM sale") == [(3, 9, 6)]


def test_an_append_view_still_refuses_a_real_deletion(db):
    load(db, "merge")
    view(db, "archive", "FROM sale", "mode := 'append'")
    refresh(db, 6)
    db.execute("CALL trickle_delete('sale', 'SELECT 99 AS id')")
    with pytest.raises(duckdb.Error, match="conflict on id = 99"):
        refresh(db)


def test_an_append_trickle_may_expire_by_arrival(db):
    old = "expire := $$_duckstring_f < '2026-01-02'$$"
    for day in (1, 2):
        db.execute(
            f"CALL trickle_append('sale', '{sales(day, day + 1)}', f := '2026-01-0{day}', {old})"
        )
    assert refresh(db)["sale"]["deleted"] == 1 and rows(db, "SELECT id FROM sale") == [(2,)]


@pytest.mark.parametrize(
    "statement",
    [
        "trickle_merge('sale', 'sale', expire := 'dya < 3')",
        "trickle_merge('sale', 'sale', expire := '1; DROP TABLE today')",
        "trickle_merge('sale', 'SELECT id FROM sale', on_schema_change := 'replace')",
        "trickle_follow('copy', 'sale', expire := 'day < random()')",
    ],
)
def test_a_condition_that_no_refresh_could_use_is_refused_at_once(db, statement):
    load(db, "merge")
    with pytest.raises(duckdb.Error, match="expire (must be a condition|cannot use)"):
        db.execute(f"CALL {statement}")
    assert refresh(db, 6)["sale"]["deleted"] == 10


@pytest.mark.parametrize("inlet", ["append", "upsert"])
def test_expiry_at_real_size(inlet, tmp_path):
    path, day = tmp_path / "real.duckdb", "i // 20000"
    by_shop = "SELECT shop, count(*) AS n, min(id) AS first FROM sale GROUP BY shop"
    for today in range(20, 24):
        with connect(path, threads=4) as con:
            if today == 20:
                con.execute("CREATE TABLE today AS SELECT 0 AS v")
                load(con, inlet, source=sales(0, 400_000, day))
                view(con, "totals", DAILY, CLOSED.format(2))
                view(con, "by_shop", by_shop, "strategy := 'incremental'")
                view(con, "archive", "SELECT id FROM sale WHERE shop = 0", "mode := 'append'")
            for start in (0, 10_000):
                load(
                    con,
                    inlet,
                    source=sales(20_000 * today + start, 20_000 * today + start + 10_000, day),
                )
                runs = refresh(con, today - 13)
                assert runs["by_shop"]["strategy"] == "incremental"
                assert not any("by hand" in (it["reason"] or "") for it in runs.values())
            assert first_day(con) == today - 18
            assert_same_rows(con, "FROM by_shop", by_shop)
            total = 20_000 * (today + 1)
            assert rows(con, "SELECT sum(n), 2 * (SELECT count(*) FROM archive) FROM totals") == [
                (total, total)
            ]
            assert rows(con, "FROM trickle_verify_all() WHERE NOT ok") == []
