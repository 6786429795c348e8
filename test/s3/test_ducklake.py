"""Following the real DuckLake extension, which PyPI has for the same DuckDB as httpfs."""

import random
from importlib.resources import files

import duckdb
import pytest
from support import assert_same_rows, call, literal

DUCKLAKE = files("duckdb_extension_ducklake") / f"extensions/v{duckdb.__version__}"


@pytest.fixture(params=[0, 10], ids=["files", "inlined"])
def con(extension, tmp_path, request):
    config = {"allow_unsigned_extensions": True, "autoinstall_known_extensions": False}
    with duckdb.connect(config=config) as con:
        con.execute(f"LOAD {literal(DUCKLAKE / 'ducklake.duckdb_extension')}")
        con.execute(f"LOAD {literal(extension)}")
        lake = literal(f"ducklake:{tmp_path / 'lake.ducklake'}")
        con.execute(f"ATTACH {lake} AS lake (DATA_INLINING_ROW_LIMIT {request.param})")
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
