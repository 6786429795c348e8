"""A view takes the changes of a DuckLake table from its snapshots, and keeps no mirror."""

import random
import shutil

import pytest
from support import assert_same_rows, call, literal

VIEWS = {
    "totals": """SELECT id % 7 AS k, count(*) AS n, sum(v) AS v, count(DISTINCT s) AS s
        FROM lake.src GROUP BY ALL""",
    "joined": """SELECT a.id, b.v, d.name
        FROM lake.src a JOIN lake.src b ON a.id = b.id + 1 JOIN dim d ON d.v = a.v""",
    "ranked": """SELECT id, v FROM lake.src
        QUALIFY rank() OVER (PARTITION BY id % 5 ORDER BY v DESC, id) < 3""",
    "counted": "SELECT count(*) AS n FROM lake.src",
}


def rows(start, stop):
    return f"SELECT i AS id, (i % 3)::INT AS v, 's' || i % 11 AS s FROM range({start}, {stop}) r(i)"


@pytest.fixture
def open_lake(connect, tmp_path):
    def open_lake(size, inlined=0, options=", strategy := 'incremental'"):
        con = connect("ducklake", tmp_path / "own.duckdb")
        con.execute(f"""ATTACH 'ducklake:{tmp_path}/lake.ducklake' AS lake
                (DATA_INLINING_ROW_LIMIT {inlined});
            CREATE TABLE lake.src AS {rows(0, size)}; CREATE TABLE lake.other (i INT);
            CALL trickle_merge('dim',
                $$SELECT i::INT AS v, 'n' || i AS name FROM range(4) r(i)$$)""")
        for name, query in VIEWS.items():
            call(con, f"CALL trickle_view('{name}', {literal(query)}{options})")
        return con

    return open_lake


def refresh(con):
    reports = call(con, "CALL trickle_refresh()")
    for name, query in VIEWS.items():
        assert not call(
            con, f"(FROM {name} EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL FROM {name})"
        )
    assert not call(con, "FROM duckdb_tables() WHERE table_name LIKE 'mirror%'")
    return reports


@pytest.mark.parametrize(
    ("size", "inlined", "steps"), [(60, 0, 16), (60, 10, 16), (300_000, 10, 4)]
)
def test_random_changes(open_lake, monkeypatch, size, inlined, steps, soak):
    if size < 1000 and inlined:
        monkeypatch.setenv("DUCKSTRING_ALL_IS_LARGE", "1")
    rng = random.Random(size + inlined)
    with open_lake(size, inlined) as con:
        for step in range(1, steps * (20 if soak else 1)):
            ran = ""
            for part in range(rng.randrange(1, 4)):
                first, some = (
                    size + step * 1000 + part * 100,
                    f"id % {rng.choice([5, 17])} = {step % 3}",
                )
                insert = f"INSERT INTO lake.src {rows(first, first + step % 4 * 6 + 1)}"
                update = f"UPDATE lake.src SET v = v + 1 WHERE {some}"
                delete = f"DELETE FROM lake.src WHERE {some}"
                changes = [
                    insert,
                    update,
                    delete,
                    f"DELETE FROM lake.src WHERE id = {rng.randrange(size)}",
                    f"BEGIN; {insert}; {delete}; COMMIT",
                    f"BEGIN; {update}; {update}; COMMIT",
                    "CALL ducklake_flush_inlined_data('lake')",
                    "CALL ducklake_merge_adjacent_files('lake')",
                    "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.1)",
                ]
                ran += rng.choice(changes) + ";"
            con.execute(ran).fetchall()
            for report in refresh(con):
                assert (
                    report["strategy"] in ("incremental", "skipped")
                    or "do not add up" in report["reason"]
                )


@pytest.mark.parametrize(
    ("statement", "strategy", "reason"),
    [
        ("INSERT INTO lake.other VALUES (1)", "skipped", ""),
        (
            "DELETE FROM lake.src WHERE id < 20; DELETE FROM lake.src WHERE id = 30; "
            "CALL ducklake_expire_snapshots('lake', older_than => now())",
            "full",
            "expired",
        ),
        ("ALTER TABLE lake.src DROP v; ALTER TABLE lake.src ADD v INT", "full", ""),
        (f"CREATE OR REPLACE TABLE lake.src AS {rows(5, 65)}", "full", "replaced"),
    ],
)
def test_what_a_refresh_does_after(open_lake, statement, strategy, reason):
    with open_lake(60) as con:
        con.execute(statement).fetchall()
        for report in refresh(con):
            assert report["strategy"] == strategy and reason in (report["reason"] or "")
        con.execute("DELETE FROM lake.src WHERE id = 40")
        assert {it["strategy"] for it in refresh(con)} == {"incremental"}


def test_a_restored_catalog_that_uses_its_snapshot_ids_again(open_lake, tmp_path):
    def copy(source, target):
        con.execute("DETACH lake")
        shutil.copy(tmp_path / source, tmp_path / target)
        con.execute(f"ATTACH 'ducklake:{tmp_path}/lake.ducklake' AS lake")

    with open_lake(60) as con:
        copy("lake.ducklake", "backup")
        con.execute(f"INSERT INTO lake.src {rows(100, 101)}")
        refresh(con)
        copy("backup", "lake.ducklake")
        con.execute(f"INSERT INTO lake.src {rows(200, 201)}")
        assert all("restored" in it["reason"] for it in refresh(con))


def test_a_few_deleted_rows_are_found_by_their_places(open_lake):
    with open_lake(300_000, inlined=10) as con:
        con.execute(f"INSERT INTO lake.src {rows(300_000, 300_100)}")
        refresh(con)
        con.execute(
            "UPDATE lake.src SET v = 3 WHERE id = 7; DELETE FROM lake.src WHERE id = 300009"
        )
        con.execute("CALL enable_logging('QueryLog', storage = 'memory')")
        assert {it["strategy"] for it in refresh(con)} == {"incremental"}
        assert not any("table_deletions" in it["message"] for it in call(con, "FROM duckdb_logs"))


def test_auto_recomputes_a_large_change_and_explains_what_it_keeps(open_lake):
    with open_lake(300_000, options="") as con:
        con.execute("UPDATE lake.src SET v = 1")
        assert {it["strategy"] for it in refresh(con)} == {"full"}
        plan = call(con, "FROM trickle_explain('totals', sql := true)")
        assert any("from the lake's snapshots" in it["plan"] for it in plan)
        assert call(con, "FROM trickle_verify('totals')")[0]["ok"]
        assert_same_rows(con, "FROM totals", VIEWS["totals"])
