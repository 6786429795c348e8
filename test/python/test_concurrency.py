"""Views with state under many connections, open transactions, nesting and prepared calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pipeline
import pytest
from pipeline import REFRESH
from support import assert_same_rows, call, connect, literal

UPSERT = "CALL trickle_upsert('orders', 'SELECT {} AS id, 19 AS sku, {} AS quantity')".format


def scalar(con, sql):
    return con.execute(sql).fetchall()[0][0]


def everything(con):
    """What any write would alter. The record of a failed run has no changes."""
    objects = "SELECT table_schema, table_name FROM information_schema.tables ORDER BY ALL"
    runs = "SELECT serial FROM _duckstring.catalog WHERE changes <> '{}' ORDER BY ALL"
    return call(con, objects), call(con, runs)


@pytest.fixture
def shop(con):
    pipeline.build(con)
    call(con, pipeline.writes(1)[1])
    return con


@pytest.mark.parametrize("threads", [1, 4])
def test_eight_connections_write_refresh_and_read(tmp_path, threads, soak):
    rounds, start = 30 if soak else 2, threading.Barrier(8)

    def write(own, number, turn):
        call(own, UPSERT(1000 + 8 * turn + number, 1))
        call(own, UPSERT(5000 + turn, 2))
        event = f"SELECT {1000 + 8 * turn + number} AS id, 1 AS sku"
        call(own, f"COPY ({event}) TO 'trickle:events' (FORMAT trickle_append)")
        call(own, f"INSERT INTO stock VALUES ({1000 + turn}, {number}, 0, '2200-01-01')")

    def refresh(own, number, turn):
        call(own, pipeline.writes(8 * turn + number)[1])
        assert {run["strategy"] for run in call(own, REFRESH)} <= {"incremental", "skipped"}

    def read(own, number, turn):
        assert scalar(own, "SELECT (SELECT sum(amount) FROM sales) = sum(total) FROM totals")
        assert scalar(own, "SELECT count(*) FROM trickle_window('totals')") == 4
        assert scalar(own, "SELECT ok FROM trickle_verify('totals')")
        assert len(call(own, "FROM trickle_tables()")) == len(pipeline.TRICKLES)

    def work(number):
        with con.cursor() as own:
            start.wait()
            for turn in range(rounds):
                [write, refresh, read][number % 3](own, number, turn)

    with connect(tmp_path / "shop.duckdb", threads=threads, wal_autocheckpoint="50KB") as con:
        pipeline.build(con)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        pipeline.assert_whole(con)
        assert scalar(con, "SELECT count(*) FROM orders__changelog WHERE id >= 1000") == 4 * rounds
        assert scalar(con, "SELECT count(*) FROM running WHERE id >= 1000") == 3 * rounds


def test_two_databases_with_the_same_definitions_stay_apart():
    def work(size):
        with connect() as con:
            pipeline.build(con, size)
            pipeline.advance(con, 1, size)
            pipeline.assert_whole(con)
            return scalar(con, "SELECT count(*) FROM ranked")

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [40, 70])) == [40, 70]


def test_a_refresh_commits_apart_from_an_open_transaction(shop):
    call(shop, "BEGIN")
    before = call(shop, "FROM totals ORDER BY ALL")
    assert call(shop, "CALL trickle_refresh(name := 'totals')")[-1]["strategy"] == "incremental"
    assert call(shop, "FROM totals ORDER BY ALL") == before
    call(shop, "ROLLBACK")
    assert call(shop, "FROM totals ORDER BY ALL") != before
    assert_same_rows(shop, "FROM totals", pipeline.VIEWS["totals"])


def test_a_conflict_with_an_open_transaction_fails_whole(shop):
    before = everything(shop)
    with shop.cursor() as other:
        call(other, "BEGIN")
        call(other, "DELETE FROM totals")
        with pytest.raises(duckdb.Error, match=r"(?i)conflict"):
            call(shop, REFRESH)
        call(other, "ROLLBACK")
    assert everything(shop) == before
    pipeline.assert_whole(shop)


def test_a_writer_nested_in_another_call_is_refused(shop):
    inner = "SELECT name FROM trickle_refresh()"
    call(shop, f"CREATE VIEW hidden AS {inner}")
    call(shop, f"CREATE MACRO counted() AS (SELECT count(*) FROM ({inner}))")
    before = everything(shop)
    for outer in [
        f"trickle_merge('x', {literal(inner)})",
        f"trickle_view('x', {literal(inner)})",
        "trickle_view('x', 'FROM hidden')",
        "trickle_view('x', 'SELECT id, counted() AS n FROM orders')",
        "trickle_accumulate('x', 'hidden', along := 'name', metrics := {n: 'count()'})",
        "trickle_accumulate('x', 'orders', along := 'id', metrics := {n: 'lag(id, counted())'})",
    ]:
        with pytest.raises(duckdb.Error, match="a writer cannot run inside|must be a whole number"):
            call(shop, f"CALL {outer}")
        assert everything(shop) == before, outer


def test_a_reader_may_be_a_views_source(shop):
    define = """CALL trickle_view('changes', $$
        SELECT count(*) AS n FROM trickle_window('orders') $$)"""
    call(shop, define)
    call(shop, UPSERT(1000, 1))
    call(shop, define)
    assert scalar(shop, "FROM changes") == 301


def test_a_prepared_call_runs_each_time(shop):
    call(shop, "PREPARE again AS FROM trickle_refresh()")
    for quantity in [1, 2]:
        call(shop, UPSERT(1000, quantity))
        assert call(shop, "EXECUTE again")[0]["strategy"] == "incremental"
        pipeline.assert_views_equal_a_recompute(shop)
    assert call(shop, "EXECUTE again")[0]["strategy"] == "skipped"


def test_binding_a_call_writes_nothing(shop, tmp_path):
    before = everything(shop)
    for function in [
        "trickle_refresh()",
        "trickle_merge('x', 'orders')",
        "trickle_view('x', 'FROM orders')",
        "trickle_join('x', 'orders', 'products', keys := 'sku')",
        "trickle_drop('ranked')",
        f"trickle_publish('totals', {literal(tmp_path / 'out')})",
    ]:
        for prefix in ["EXPLAIN", "DESCRIBE", "PREPARE unused AS"]:
            call(shop, f"{prefix} FROM {function}")
    call(shop, "EXPLAIN COPY orders TO 'trickle:x' (FORMAT trickle_merge)")
    call(shop, "FROM trickle_explain('totals', sql := true)")
    assert everything(shop) == before
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["execute", "sql"])
def test_a_call_runs_once_though_its_rows_are_not_fetched(con, method):
    getattr(con, method)("CALL trickle_append('t', 'SELECT 1 AS x')")
    with con.cursor() as other:
        assert scalar(other, "SELECT count(*) FROM t") == 1
    assert con.sql("SELECT count(*) FROM t").fetchall() == [(1,)]
