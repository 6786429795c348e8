"""Faults that show only with a database file, several threads and several row groups."""

import threading
from contextlib import contextmanager, suppress

import duckdb
import pytest
from support import call, connect

# The faults are races, which one trial can miss.
TRIALS = range(3)


@pytest.fixture
def db(tmp_path):
    with connect(tmp_path / "large.duckdb", threads=2) as con:
        yield con


def differences(con, table, query):
    both = f"(FROM {table} EXCEPT ALL {query}) UNION ALL ({query} EXCEPT ALL FROM {table})"
    return con.execute(f"SELECT count(*) FROM ({both})").fetchall()[0][0]


@contextmanager
def meanwhile(con, statement):
    """Runs `statement(n)` in a loop on another connection, and gives each n that committed."""
    stop, begun, committed = threading.Event(), threading.Event(), []

    def loop():
        with con.cursor() as other:
            while not stop.is_set():
                with suppress(duckdb.TransactionException):
                    other.execute(statement(len(committed)))
                    committed.append(len(committed))
                begun.set()

    thread = threading.Thread(target=loop)
    thread.start()
    begun.wait(60)
    try:
        yield committed
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("strategy", ["auto", "incremental"])
def test_a_view_follows_an_update_of_every_row(db, strategy):
    query = "SELECT id, 2 * x AS x FROM plain"
    db.execute("CREATE TABLE plain AS SELECT range AS id, 0 AS x FROM range(130000)")
    call(db, f"CALL trickle_view('doubled', '{query}', strategy := '{strategy}')")
    for _ in TRIALS:
        db.execute("UPDATE plain SET x = x + 1")
        [run] = call(db, "CALL trickle_refresh()")
        assert run["strategy"] == {"auto": "full"}.get(strategy, strategy)
        assert differences(db, "doubled", query) == 0


@pytest.mark.parametrize("inlet", ["append", "upsert", "merge"])
def test_an_empty_table_that_is_taken_over_fills_at_once(db, inlet):
    db.execute("CREATE TABLE batch AS SELECT range AS id FROM range(400000)")
    for trial in TRIALS:
        db.execute(f"CREATE TABLE t{trial} (id BIGINT)")
        options = "pk := 'id', on_existing := 'take_over'"
        [run] = call(db, f"CALL trickle_{inlet}('t{trial}', 'batch', {options})")
        assert run["inserted"] == 400000
        assert differences(db, f"(SELECT id FROM t{trial})", "FROM batch") == 0


def test_a_snapshot_merges_while_another_connection_checkpoints(db):
    db.execute("SET wal_autocheckpoint = '10GB'")
    for trial in TRIALS:
        name, kept = f"t{trial}", "SELECT range AS id, {} AS x FROM range(240000, 400000)".format
        call(
            db,
            f"CALL trickle_merge('{name}', 'SELECT range id, 0 x FROM range(400000)', pk := 'id')",
        )
        db.execute("CHECKPOINT")
        call(db, f"CALL trickle_delete('{name}', 'SELECT range AS id FROM range(240000)')")
        snapshot = kept("(range % 1000 = 0)::INT")
        with meanwhile(db, lambda _: "CHECKPOINT"):
            [run] = call(db, f"CALL trickle_merge('{name}', '{snapshot}')")
        assert (run["inserted"], run["updated"], run["deleted"]) == (0, 160, 0)
        assert differences(db, name, snapshot) == 0


@pytest.mark.parametrize("inlet", ["upsert", "append"])
def test_a_take_over_loses_no_row_that_another_connection_commits(db, inlet):
    for trial in TRIALS:
        name = f"t{trial}"
        db.execute(f"CREATE TABLE {name} AS SELECT range AS id FROM range(100000)")
        options = "pk := 'id', on_existing := 'take_over'"
        take = f"CALL trickle_{inlet}('{name}', 'SELECT 100000 AS id', {options})"
        with meanwhile(db, f"INSERT INTO {name} (id) VALUES (-1 - {{}})".format) as committed:
            try:
                call(db, take)
            except duckdb.Error as error:
                assert "another connection" in str(error) or "onflict" in str(error)
        assert call(db, f"SELECT count(*) AS n FROM {name} WHERE id < 0") == [{"n": len(committed)}]
        call(db, take)
        assert call(db, f"SELECT count(*) AS n FROM {name}") == [{"n": 100001 + len(committed)}]


def test_a_write_that_deletes_rows_may_also_sort_the_table(db):
    rows = "SELECT range AS id, {} - range AS k FROM range({}, {})".format
    call(db, f"CALL trickle_merge('t', '{rows(0, 0, 10)}', pk := 'id', cluster_by := 'k')")
    call(db, f"CALL trickle_upsert('t', '{rows(1, 5, 130000)}')")
    assert db.execute("FROM t LIMIT 1").fetchall() == [(129999, -129998)]
    assert call(db, "SELECT ok FROM trickle_verify('t')") == [{"ok": True}]


def test_a_table_with_an_index_is_taken_over(db):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, x INT); CREATE INDEX by_x ON t (x)")
    db.execute("INSERT INTO t VALUES (1, 1)")
    call(db, "CALL trickle_upsert('t', 'SELECT 2 id, 2 x', pk := 'id', on_existing := 'take_over')")
    assert db.execute("FROM t ORDER BY id").fetchall() == [(1, 1), (2, 2)]
