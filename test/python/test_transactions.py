"""Calls made while the caller has a transaction open."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from support import call, connect

REMEDY = "COMMIT first, or use autocommit"


def rows(con, table):
    return con.execute(f"FROM {table} ORDER BY ALL").fetchall()


def catalog(con):
    return call(con, "FROM _duckstring.catalog ORDER BY ALL")


@pytest.fixture
def staged(con):
    """A Trickle with one row, a view of it that is stale, and an empty staging table."""
    con.execute("CREATE TABLE staging (id INT); CREATE TABLE log (line TEXT)")
    call(con, "CALL trickle_merge('t', 'SELECT 0 AS id', pk := 'id')")
    call(con, "CALL trickle_view('v', 'SELECT sum(id) FROM t', p := 1)")
    call(con, "CALL trickle_merge('t', 'SELECT 1 AS id')")
    return con


@pytest.mark.parametrize(
    "statement",
    [
        "CALL trickle_merge('t', 'staging')",
        "CALL trickle_append('new', 'staging')",
        "CALL trickle_upsert('t', 'SELECT 2 AS id')",
        "CALL trickle_delete('t', 'SELECT 1 AS id')",
        "CALL trickle_apply('t', 'SELECT 2 AS id, 1 AS _duckstring_d')",
        "COPY staging TO 'trickle:t' (FORMAT trickle_merge)",
        "COPY staging TO 'trickle:t' (FORMAT trickle_upsert)",
        "COPY staging TO 'trickle:new' (FORMAT trickle_append)",
        "CALL trickle_follow('new', 'staging')",
        "CALL trickle_draw('new', 'published')",
        "CALL trickle_erase('t', 'SELECT 1 AS id')",
        "CALL trickle_repair('t')",
        "CALL trickle_drop('v')",
        "CALL trickle_view('staging', 'FROM t', on_existing := 'take_over')",
        "CALL trickle_view('v', 'FROM t', on_existing := 'replace')",
    ],
)
def test_what_a_rollback_would_not_undo_is_refused(staged, statement):
    before = catalog(staged)
    staged.execute("BEGIN")
    with pytest.raises(duckdb.Error, match=REMEDY):
        call(staged, statement)
    staged.execute("ROLLBACK")
    assert (rows(staged, "t"), rows(staged, "staging")) == ([(1,)], [])
    assert catalog(staged) == before


def test_draining_a_queue_in_a_transaction_loses_nothing(con):
    con.execute("CREATE TABLE queue AS SELECT 1 AS id; BEGIN; INSERT INTO queue VALUES (2)")
    with pytest.raises(duckdb.Error, match=REMEDY):
        call(con, "CALL trickle_append('done', 'queue')")
    with pytest.raises(duckdb.Error, match="aborted"):
        con.execute("DELETE FROM queue")
    con.execute("ROLLBACK; INSERT INTO queue VALUES (2)")
    call(con, "CALL trickle_append('done', 'queue')")
    assert con.execute("SELECT id FROM done ORDER BY id").fetchall() == [(1,), (2,)]


DERIVING = [
    "CALL trickle_refresh()",
    "CALL trickle_view('v', 'SELECT sum(id) FROM t', p := 1, on_existing := 'take_over')",
    "CALL trickle_join('j', 't', 'staging', keys := 'id')",
    "CALL trickle_accumulate('a', 't', along := 'id', metrics := {n: 'count()'})",
]


@pytest.mark.parametrize(
    "before",
    [
        "BEGIN; FROM staging",
        "BEGIN; CREATE TEMP TABLE notes AS SELECT 1",
        "BEGIN; INSERT INTO log VALUES ('done'); COMMIT; BEGIN",
    ],
)
def test_views_run_in_a_transaction_that_has_not_written(staged, before):
    staged.execute(before)
    strategies = [call(staged, statement)[0]["strategy"] for statement in DERIVING]
    assert strategies == ["incremental", "skipped", "initial", "initial"]
    staged.execute("COMMIT")
    assert rows(staged, "v") == [(1,)]


@pytest.mark.parametrize("statement", DERIVING)
@pytest.mark.parametrize(
    "write", ["INSERT INTO staging VALUES (1)", "CREATE TABLE other.x (i INT)"]
)
def test_views_are_refused_once_it_has(staged, write, statement):
    staged.execute(f"ATTACH ':memory:' AS other; BEGIN; {write}")
    with pytest.raises(duckdb.Error, match=f"uncommitted writes.*{REMEDY}"):
        call(staged, statement)
    staged.execute("ROLLBACK")
    assert rows(staged, "v") == [(0,)]


def test_a_refresh_that_would_run_a_follower_is_refused(staged):
    call(staged, "CALL trickle_follow('followed', 'staging')")
    staged.execute("INSERT INTO staging VALUES (1); BEGIN")
    assert call(staged, "CALL trickle_refresh(name := 'v')")[0]["changed"]
    with pytest.raises(duckdb.Error, match=REMEDY):
        call(staged, "CALL trickle_refresh()")
    staged.execute("ROLLBACK")
    assert rows(staged, "followed") == []


def test_readers_work_after_a_write(staged):
    staged.execute("BEGIN; INSERT INTO log VALUES ('started')")
    assert staged.execute("SELECT id FROM trickle_window('t')").fetchall() == [(1,)]
    assert call(staged, "SELECT ok FROM trickle_verify('t')") == [{"ok": True}]
    assert len(call(staged, "FROM trickle_tables()")) == 2


def test_a_statement_may_store_the_report(staged):
    staged.execute("INSERT INTO log SELECT reason FROM trickle_merge('t', 'staging')")
    staged.execute("INSERT INTO log SELECT strategy FROM trickle_refresh()")
    assert (rows(staged, "t"), rows(staged, "v")) == ([], [(None,)])
    assert rows(staged, "log")[0] == ("a snapshot is compared with the whole table",)


@pytest.mark.parametrize(
    "statement",
    ["FROM trickle_verify('t')", "FROM trickle_window('t')"],
)
def test_a_call_ends_while_a_forced_checkpoint_waits_for_its_caller(tmp_path, statement):
    with connect(tmp_path / "a.duckdb") as con, con.cursor() as other:
        call(con, "CALL trickle_merge('t', 'SELECT 1 AS id')")
        con.execute("CREATE TABLE x AS SELECT 1 AS v; BEGIN; UPDATE x SET v = 2")
        # Interrupting the checkpoint ends a deadlock, so that a fault fails and does not hang.
        rescue = threading.Timer(60, other.interrupt)
        rescue.start()
        with ThreadPoolExecutor(1) as pool:
            checkpoint = pool.submit(other.execute, "FORCE CHECKPOINT")
            try:
                with pytest.raises(duckdb.Error, match=r"FORCE CHECKPOINT.*COMMIT or ROLLBACK"):
                    while not checkpoint.done():
                        time.sleep(0.2)
                        call(con, statement)
            finally:
                con.execute("ROLLBACK")
                rescue.cancel()
            checkpoint.result()
        assert call(con, "CALL trickle_merge('t', 'SELECT 3 AS id')")[0]["inserted"] == 1
