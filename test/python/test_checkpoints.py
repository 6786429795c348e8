"""A checkpoint by another connection renumbers rows, which mirrors and stages find by rowid."""

import threading
from contextlib import contextmanager, suppress

import duckdb
import pytest
from support import call, connect
from test_real_size import differences

ROWS = "SELECT range AS id, 0 AS x FROM range(250000)"


@contextmanager
def checkpoint_at(con, database, statement):
    """Has another connection checkpoint as soon as a statement like this one has begun."""
    con.execute("CALL truncate_duckdb_logs(); CALL enable_logging('QueryLog', storage = 'memory')")
    stop = threading.Event()

    def wait():
        with con.cursor() as other:
            seen = "FROM duckdb_logs WHERE contains(message, ?) LIMIT 1"
            while not stop.is_set() and not other.execute(seen, [statement]).fetchall():
                pass
            with suppress(duckdb.TransactionException):
                other.execute(f"CHECKPOINT {database}")

    thread = threading.Thread(target=wait)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        con.execute("CALL disable_logging()")


@pytest.fixture
def db(tmp_path):
    with connect(tmp_path / "own.duckdb", threads=2) as con:
        con.execute(f"ATTACH '{tmp_path}/other.duckdb'; SET wal_autocheckpoint = '10GB'")
        yield con


def refresh(con, name):
    return call(con, f"CALL trickle_refresh(name := '{name}')")[0]["strategy"]


@pytest.mark.parametrize("database", ["own", "other"])
def test_a_plain_table_and_its_mirror(db, database):
    table = f"{database}.t"
    query = f"SELECT id % 7 AS k, sum(x) AS x, count(*) AS n FROM {table} GROUP BY k"
    db.execute(f"CREATE TABLE {table} AS {ROWS}")
    call(db, "CALL trickle_view('v', ?, strategy := 'incremental')", [query])
    db.execute(f"CHECKPOINT {database}; DELETE FROM {table} WHERE id < 240000")
    refresh(db, "v")
    db.execute(f"DELETE FROM {table} WHERE id % 1000 = 0; INSERT INTO {table} VALUES (-1, 1)")
    with checkpoint_at(db, database, "_duckstring_block_digest"):
        assert refresh(db, "v") == "incremental"
    assert differences(db, "v", query) == 0
    assert refresh(db, "v") == "skipped"


def test_the_groups_of_a_stage(db):
    query = "SELECT id, sum(x) AS x FROM t GROUP BY id"
    call(db, f"CALL trickle_merge('t', '{ROWS}', pk := 'id')")
    call(db, "CALL trickle_view('v', ?, strategy := 'incremental')", [query])
    db.execute("CHECKPOINT; CALL trickle_delete('t', 'FROM range(240000) r(id)')")
    refresh(db, "v")
    for x in 1, 2:
        db.execute(f"CALL trickle_upsert('t', 'SELECT id, {x} AS x FROM t WHERE id % 2 = 0')")
        with checkpoint_at(db, "own", "rowid AS slot"):
            assert refresh(db, "v") == "incremental"
        assert differences(db, "v", query) == 0


TOTALS = "SELECT id % 7 AS k, sum(x) AS x FROM t GROUP BY k"


@pytest.fixture
def watched(db):
    """Its last calls have needed no look at the rows of `t`."""
    call(db, f"CALL trickle_merge('t', '{ROWS}', pk := 'id')")
    call(db, "CALL trickle_view('v', ?, strategy := 'incremental')", [TOTALS])
    assert [refresh(db, "v") for _ in range(2)] == ["skipped"] * 2
    return db


def is_checked(con):
    lines = con.execute("FROM trickle_explain('v', profile := true)").fetchall()
    return any("check for edits" in line for (line,) in lines)


def test_an_edit_is_noticed_while_its_commit_is_still_checkpointing(watched):
    with watched.cursor() as other:
        watched.execute("SET debug_checkpoint_sleep_ms = 400; SET checkpoint_threshold = '1KB'")
        thread = threading.Thread(target=other.execute, args=["UPDATE t SET x = 1"])
        thread.start()
        while watched.execute("SELECT max(x) FROM t").fetchall() == [(0,)]:
            pass
        assert refresh(watched, "v") == "full"
        thread.join()
    assert differences(watched, "v", TOTALS) == 0


def test_an_idle_connection_and_our_own_checkpoint_cost_no_check(watched):
    with watched.cursor() as other:
        other.execute("SELECT 1")
        watched.execute("CALL trickle_upsert('t', 'SELECT 1::BIGINT AS id, 1 AS x')")
        assert refresh(watched, "v") == "incremental"
        assert not is_checked(watched)
    watched.execute("SET checkpoint_threshold = '1KB'")
    watched.execute("CALL trickle_upsert('t', 'SELECT 2::BIGINT AS id, 1 AS x')")
    watched.execute("RESET checkpoint_threshold")
    assert refresh(watched, "v") == "incremental"
    assert not is_checked(watched)
    watched.execute("SET checkpoint_threshold = '1KB'; UPDATE t SET x = 2 WHERE id = 9")
    assert refresh(watched, "v") == "full"


def test_an_edit_that_our_own_checkpoint_takes_in_is_noticed(watched):
    def edit():
        with watched.cursor() as other:
            other.execute("DELETE FROM t WHERE id = 5")
            other.execute("SET checkpoint_threshold = '1KB'")
        return 1

    watched.create_function("edit", edit, [], "INTEGER", side_effects=True)
    watched.execute("CALL trickle_append('u', 'SELECT edit() AS n')")
    assert refresh(watched, "v") == "full"
    assert differences(watched, "v", TOTALS) == 0
