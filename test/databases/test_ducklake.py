"""Following a table of the real DuckLake extension."""

import random
import shutil

import duckdb
import pytest
from support import assert_same_rows, call, literal


@pytest.fixture(params=[0, 10], ids=["files", "inlined"])
def attach(tmp_path, request):
    lake = literal(f"ducklake:{tmp_path / 'lake.ducklake'}")
    return f"ATTACH {lake} AS lake (DATA_INLINING_ROW_LIMIT {request.param})"


@pytest.fixture
def con(connect, attach):
    with connect("ducklake") as con:
        con.execute(attach)
        con.execute("CREATE TABLE lake.src AS SELECT range AS id, 0 AS v FROM range(50)")
        yield con


def refresh(con, options=""):
    [report] = call(con, f"CALL trickle_refresh({options})")
    assert_same_rows(con, "SELECT COLUMNS(lambda c: c != '_duckstring_f') FROM t", "FROM lake.src")
    return report


@pytest.mark.parametrize("key", ["['id']", "NULL"])
def test_random_changes_are_read_incrementally(con, key):
    rng = random.Random(key)
    call(con, f"CALL trickle_follow('t', 'lake.src', pk := {key})")
    assert refresh(con)["strategy"] == "skipped"
    for step in range(1, 15):
        ran = ""
        for part in range(rng.randrange(1, 4)):
            first, some = step * 1000 + part * 100, f"id % {rng.choice([3, 17])} = {step % 3}"
            insert = (
                f"INSERT INTO lake.src SELECT {first} + range, 0 FROM range({step % 4 * 6 + 1})"
            )
            update = f"UPDATE lake.src SET v = v + 1 WHERE {some}"
            delete = f"DELETE FROM lake.src WHERE {some}"
            changes = [
                insert,
                update,
                delete,
                f"BEGIN; {insert}; {delete}; COMMIT",
                f"BEGIN; {update}; {update}; COMMIT",
                "CALL ducklake_flush_inlined_data('lake')",
                "CALL ducklake_merge_adjacent_files('lake')",
                "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.1)",
            ]
            ran += rng.choice(changes) + ";"
        con.execute(ran).fetchall()
        report = refresh(con)
        if report["strategy"] not in ("incremental", "skipped"):
            assert "rewrite" in ran
            assert "do not add up" in report["reason"]


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        (
            "DELETE FROM lake.src WHERE id < 20; INSERT INTO lake.src VALUES (1, 1); "
            "CALL ducklake_expire_snapshots('lake', older_than => now())",
            "expired",
        ),
        ("ALTER TABLE lake.src ADD COLUMN w INT DEFAULT 3", "columns changed"),
        ("ALTER TABLE lake.src DROP v; ALTER TABLE lake.src ADD v INT", "altered"),
        ("CREATE OR REPLACE TABLE lake.src AS SELECT 1::BIGINT AS id, 2 AS v", "replaced"),
    ],
)
def test_everything_is_read_after(con, statement, reason):
    call(con, "CALL trickle_follow('t', 'lake.src', pk := 'id')")
    con.execute(statement).fetchall()
    report = refresh(con)
    assert report["strategy"] == "full"
    assert reason in report["reason"]
    con.execute("UPDATE lake.src SET v = 9 WHERE id = 1")
    assert refresh(con)["strategy"] == "incremental"


@pytest.mark.parametrize("options", ["mode := 'merge'", "mode := 'append'", "sequence_by := 'v'"])
def test_a_replay_reads_from_the_snapshot_before_it(con, options):
    call(con, f"CALL trickle_follow('t', 'lake.src', pk := 'id', {options}, f := '2026-01-01')")
    for row in [50, 51]:
        con.execute(f"INSERT INTO lake.src VALUES ({row}, 1)")
        for _ in range(2):
            assert refresh(con, "f := '2026-01-02'")["strategy"] == "incremental"


def test_a_dropped_table_is_an_error(con):
    call(con, "CALL trickle_follow('t', 'lake.src', pk := 'id')")
    con.execute("DROP TABLE lake.src")
    with pytest.raises(duckdb.Error, match="no table or view named lake.src"):
        refresh(con)
    assert len(call(con, "FROM t")) == 50


@pytest.mark.parametrize("writes", [1, 2, 3])
def test_a_restored_catalog_that_uses_its_snapshot_ids_again(con, attach, tmp_path, writes):
    def copy(source, target):
        con.execute("DETACH lake")
        shutil.copy(tmp_path / source, tmp_path / target)
        con.execute(attach)

    def insert(ids):
        for row in ids:
            con.execute(f"INSERT INTO lake.src VALUES ({row}, 0)")

    call(con, "CALL trickle_follow('t', 'lake.src', pk := 'id')")
    copy("lake.ducklake", "backup")
    insert([100, 101])
    assert refresh(con)["strategy"] == "incremental"
    copy("backup", "lake.ducklake")
    insert(range(200, 200 + writes))
    assert "restored" in refresh(con)["reason"]
    insert([300])
    assert refresh(con)["strategy"] == "incremental"


REWRITE = "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.01)"


@pytest.mark.parametrize("key", ["['id']", "NULL"])
def test_rewrites_that_narrow_the_bounds_of_the_values(con, key):
    con.execute("INSERT INTO lake.src SELECT 1000 + range, 500 FROM range(30)")
    con.execute("CREATE TABLE lake.other AS FROM lake.src")
    call(con, f"CALL trickle_follow('t', 'lake.src', pk := {key})")
    for statements, strategy in [
        (f"DELETE FROM lake.other WHERE id < 20; {REWRITE}", "incremental"),
        (f"DELETE FROM lake.src WHERE id >= 1000 OR id < 20; {REWRITE}", "full"),
        ("UPDATE lake.src SET v = 1 WHERE id % 2 = 0", "incremental"),
        (f"UPDATE lake.src SET v = 900 WHERE id < 45; {REWRITE}", "full"),
        ("DELETE FROM lake.src WHERE id < 40", "incremental"),
    ]:
        con.execute(statements).fetchall()
        assert refresh(con)["strategy"] == strategy


def test_a_flush_that_reports_the_deletions_before_a_rewrite_again(con):
    call(con, "CALL trickle_follow('t', 'lake.src', pk := 'id')")
    for statements in [
        "DELETE FROM lake.src WHERE id % 2 = 0",
        "DELETE FROM lake.src WHERE id = 1",
        REWRITE,
        "CALL ducklake_flush_inlined_data('lake'); INSERT INTO lake.src VALUES (2, 0)",
        "INSERT INTO lake.src VALUES (4, 0)",
    ]:
        con.execute(statements).fetchall()
        refresh(con)


def test_an_erased_key_stays_out(con):
    call(con, "CALL trickle_follow('t', 'lake.src', pk := 'id')")
    call(con, "CALL trickle_erase('t', 'SELECT 7 AS id')")
    for strategy in ["full", "incremental"]:
        con.execute("UPDATE lake.src SET v = v + 1 WHERE id < 10")
        [report] = call(con, "CALL trickle_refresh()")
        assert (report["strategy"], report["updated"], report["dropped"]) == (strategy, 9, 1)
    assert_same_rows(con, "FROM t", "FROM lake.src WHERE id <> 7")


def test_a_view_reads_a_table_through_a_view_of_the_lake(con):
    con.execute("CREATE VIEW lake.Small AS FROM lake.src WHERE id < 9")
    call(con, "CALL trickle_view('v', 'SELECT id, v FROM LAKE.MAIN.small')")
    con.execute("UPDATE lake.src SET v = 1 WHERE id % 2 = 0")
    call(con, "CALL trickle_refresh()")
    assert_same_rows(con, "FROM v", "FROM lake.small")
