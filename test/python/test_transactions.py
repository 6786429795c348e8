"""Calls made while the caller has a transaction open."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from support import call, connect, literal

WARNING = "uncommitted writes to memory"


def rows(con, table):
    return con.execute(f"FROM {table} ORDER BY ALL").fetchall()


@pytest.fixture
def staged(con):
    """A Trickle with one row, and an empty staging table."""
    con.execute("CREATE TABLE staging (id INT); CREATE VIEW seen AS FROM staging")
    con.execute("CREATE MACRO hidden() AS TABLE FROM staging; CREATE TABLE log (line TEXT)")
    call(con, "CALL trickle_merge('t', 'SELECT 1 AS id', pk := 'id')")
    return con


@pytest.mark.parametrize("source", ["staging", "FROM staging", "seen", "FROM hidden()"])
def test_a_merge_from_uncommitted_rows_is_refused_and_writes_nothing(staged, source):
    staged.execute("BEGIN; INSERT INTO staging VALUES (1), (2)")
    with pytest.raises(duckdb.Error, match=r"delete every row.*COMMIT.*COPY"):
        call(staged, f"CALL trickle_merge('t', '{source}')")
    staged.execute("ROLLBACK")
    assert rows(staged, "t") == [(1,)]
    assert len(rows(staged, "trickle_history('t')")) == 1


def test_a_merge_that_changes_the_columns_is_refused_too(staged):
    staged.execute("BEGIN; INSERT INTO staging VALUES (1)")
    source = "SELECT id, 1 AS more FROM staging"
    with pytest.raises(duckdb.Error, match="delete every row"):
        call(staged, f"CALL trickle_merge('t', '{source}', on_schema_change := 'replace')")


def test_both_remedies_work(staged):
    staged.execute("BEGIN; INSERT INTO staging VALUES (2)")
    staged.execute("COPY staging TO 'trickle:t' (FORMAT trickle_merge)")
    staged.execute("INSERT INTO staging VALUES (3); COMMIT")
    assert rows(staged, "t") == [(2,)]
    assert WARNING not in call(staged, "CALL trickle_merge('t', 'staging')")[0]["reason"]
    assert rows(staged, "t") == [(2,), (3,)]


def test_after_an_unrelated_write_calls_work_and_warn(staged):
    staged.execute("BEGIN; INSERT INTO log VALUES ('started')")
    for sql in [
        "trickle_merge('t', 'SELECT 2 AS id')",
        "trickle_upsert('t', 'SELECT 3 AS id')",
        "trickle_view('v', 'SELECT sum(id) FROM t')",
        "trickle_refresh()",
        "trickle_merge('still_empty', 'staging')",
        "trickle_merge('still_empty', 'staging')",
    ]:
        assert WARNING in call(staged, f"CALL {sql}")[0]["reason"]
    assert staged.execute("SELECT count(*) FROM trickle_window('t')").fetchall() == [(2,)]
    staged.execute("COMMIT")
    assert (rows(staged, "v"), rows(staged, "log")) == ([(5,)], [("started",)])


@pytest.mark.parametrize(
    "before",
    [
        "BEGIN; FROM staging",
        "BEGIN; CREATE TEMP TABLE notes AS SELECT 1",
        "BEGIN; INSERT INTO log VALUES ('done'); COMMIT; BEGIN",
        "ATTACH ':memory:' AS other; BEGIN; CREATE TABLE other.log AS SELECT 1",
    ],
)
def test_a_merge_may_empty_a_trickle_when_nothing_is_hidden_from_it(staged, before):
    staged.execute(before)
    [done] = call(staged, "CALL trickle_merge('t', 'staging')")
    assert done["deleted"] == 1
    assert "uncommitted" not in done["reason"]


def test_a_statement_that_stores_the_report_hides_nothing(staged):
    staged.execute("INSERT INTO log SELECT reason FROM trickle_merge('t', 'staging')")
    assert rows(staged, "t") == []
    assert rows(staged, "log") == [("a snapshot is compared with the whole table",)]


def test_copy_and_files_may_empty_a_trickle(staged, tmp_path):
    file = literal(tmp_path / "empty.parquet")
    call(staged, "CALL trickle_merge('u', 't')")
    staged.execute(f"COPY staging TO {file}; BEGIN; INSERT INTO log VALUES ('started')")
    staged.execute("COPY staging TO 'trickle:t' (FORMAT trickle_merge)")
    call(staged, f"CALL trickle_merge('u', {file})")
    staged.execute("COMMIT")
    assert rows(staged, "t") == rows(staged, "u") == []


@pytest.mark.parametrize(
    "statement",
    ["CALL trickle_merge('t', 'SELECT 2 AS id')", "FROM trickle_window('t')"],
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
