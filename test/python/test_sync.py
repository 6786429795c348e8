"""A table or a directory that `trickle_sync` keeps equal to a Trickle."""

import threading
from pathlib import Path

import duckdb
import pyarrow.parquet
import pytest
from differential.sync import KINDS, History
from differential.targets import Folder, Target
from support import EXTENSION, assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once

SETUP = f"LOAD {literal(EXTENSION)}"
TARGETS = {"table": Target, "folder": Folder, "file": lambda home: Folder(home, ())}


@pytest.mark.parametrize("kind", TARGETS)
def test_random_histories(tmp_path, kind, soak):
    first = list(TARGETS).index(kind) * 1000
    for seed in range(first, first + (200 if soak else 1 if kind == "file" else len(KINDS))):
        (home := tmp_path / str(seed)).mkdir()
        assert "incremental" in History(seed, home, TARGETS[kind](home), SETUP).play(5), seed


@pytest.mark.parametrize(("kind", "seed"), [("table", 1), ("folder", 0)])
def test_a_history_at_real_size(tmp_path, kind, seed):
    history = History(seed, tmp_path, TARGETS[kind](tmp_path), SETUP, size=260_000)
    assert history.play_briefly() == ["initial", "incremental", "incremental"]


@pytest.fixture
def db(con, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    upsert(con, "FROM range(9) r(i)")
    return con


def upsert(con, numbers, v="'old'"):
    rows = f"SELECT i AS id, i % 3 AS part, {v} AS v {numbers}"
    call(con, f"CALL trickle_upsert('t', {literal(rows)}, pk := 'id')")


def sync(con, target, options="", name="t"):
    [report] = call(con, f"CALL trickle_sync('{name}', {literal(target)}{options})")
    return report


def did(report):
    return [report[it] for it in ("strategy", "inserted", "updated", "deleted")]


BY_PART = ", partition_by := 'part'"


@pytest.mark.parametrize(("target", "options"), [("copy", ""), ("./gold/t", BY_PART)])
def test_what_it_reports(db, target, options):
    first = sync(db, target, options)
    assert list(first)[:2] + list(first)[-2:] == ["name", "target", "reason", "elapsed_ms"]
    assert (first["target"], did(first)) == (target, ["initial", 9, 0, 0])
    upsert(db, "FROM range(8, 11) r(i)", "'new'")
    call(db, "CALL trickle_delete('t', 'FROM range(3) r(id)')")
    assert did(sync(db, target)) == ["incremental", 2, 1, 3]
    assert did(sync(db, target)) == ["skipped", 0, 0, 0]
    assert did(sync(db, target, ", strategy := 'full'")) == ["full", 8, 0, 8]


def test_only_the_partitions_that_changed_are_written(db):
    sync(db, "./gold", BY_PART)
    before = {it: it.stat().st_ino for it in Path("gold").rglob("*.parquet")}
    upsert(db, "FROM range(4, 5) r(i)", "'new'")
    sync(db, "./gold")
    assert [it.parent.name for it in before if it.stat().st_ino != before[it]] == ["part=1"]


@pytest.mark.parametrize("options", ["", BY_PART, ", partition_by := ['v', 'part']"])
def test_pyarrow_reads_the_trickles_rows(db, options):
    def check():
        sync(db, "./gold", options)
        found = pyarrow.parquet.read_table("gold").to_pylist()
        assert sorted(found, key=lambda row: row["id"]) == call(db, "FROM t ORDER BY id")

    check()
    upsert(db, "FROM range(7, 12) r(i)", "['a/b c', 'NULL', 'é=%41'][1 + i % 3]")
    check()
    call(db, "CALL trickle_delete('t', 'FROM t WHERE part = 1')")
    check()
    call(db, "CALL trickle_delete('t', 'FROM t')")
    check()


def test_a_reader_sees_each_file_whole(db):
    upsert(db, "FROM range(60000) r(i)", "md5(i::TEXT)")
    sync(db, "./gold", BY_PART)
    counts, done = [], threading.Event()

    def read():
        while not done.is_set():
            for file in Path("gold").rglob("*.parquet"):
                content = pyarrow.BufferReader(file.read_bytes())
                counts.append(pyarrow.parquet.read_metadata(content).num_rows)
        counts.append("ended")

    thread = threading.Thread(target=read)
    thread.start()
    for number in range(4):
        upsert(db, "FROM range(3) r(i)", f"'{number}'")
        sync(db, "./gold")
    done.set()
    thread.join()
    assert set(counts) == {20000, "ended"}


def test_an_erased_value_leaves_files_and_the_names_of_folders(db):
    upsert(db, "FROM range(20, 21) r(i)", "'secret'")
    sync(db, "./gold", ", partition_by := 'v'")
    Path("gold/v=old/.duckstring-left").write_text("secret")
    call(db, "CALL trickle_erase('t', 'SELECT 20 AS id')")
    assert "erased" in sync(db, "./gold")["reason"]
    left = sorted(str(it) for it in Path("gold").rglob("*"))
    assert left == ["gold/_duckstring_sync.json", "gold/v=old", "gold/v=old/duckstring.parquet"]


def test_folders_tell_apart_what_a_collation_or_a_time_zone_would_not(con, tmp_path):
    rows = """SELECT s COLLATE NOCASE AS "a tag", TIMESTAMPTZ '2026-01-01 10:00:00+00' AS at, 1 AS n
              FROM unnest({}) u(s)""".format
    for zone, tags in [("UTC", ["a", "A"]), ("Asia/Tokyo", ["a", "A", "A"])]:
        con.execute(f"SET TimeZone = '{zone}'; CALL trickle_merge('t', {literal(rows(tags))})")
        sync(con, tmp_path, ", partition_by := ['a tag', 'at']")
    found = f"SELECT \"a tag\", count(*) FROM '{tmp_path}/**/*.parquet' GROUP BY 1 ORDER BY 1"
    assert con.execute(found).fetchall() == [("A", 2), ("a", 1)]


@pytest.mark.parametrize(
    ("before", "target", "options", "message"),
    [
        ("CREATE TABLE copy AS FROM t", "copy", "", "take_over"),
        ("CALL trickle_merge('u', 't'); CALL trickle_sync('u', 'copy')", "copy", "", "take_over"),
        ("CALL trickle_merge('u', 't'); CALL trickle_sync('u', './g')", "./g", "", "take_over"),
        (
            "CALL trickle_sync('t', 'copy'); CREATE OR REPLACE TABLE copy AS SELECT 1 AS mine",
            "copy",
            "",
            "take_over",
        ),
        ("CALL trickle_merge('u', 't')", "u", ", on_existing := 'take_over'", "is a Trickle"),
        ("CREATE VIEW w AS FROM t", "w", ", on_existing := 'take_over'", "is a view"),
        ("COPY t TO 'g' (FORMAT parquet, PARTITION_BY part)", "./g", BY_PART, "no sync has"),
        (
            "CALL trickle_sync('t', './g'); COPY t TO 'g/mine.parquet'",
            "./g",
            ", on_existing := 'take_over'",
            "mine.parquet",
        ),
        ("CALL trickle_sync('t', './g/inner')", "./g", "", "no sync has"),
        (
            "CALL trickle_sync('t', './g')",
            "./g",
            BY_PART,
            r"partition_by := \[\], and not \[part\]",
        ),
        ("SELECT 1", "copy", BY_PART, "is for a directory"),
        ("SELECT 1", "./g", ", partition_by := 'day'", "day is not among"),
        ("SELECT 1", "./g", ", partition_by := ['id', 'part', 'v']", "leave a column"),
        ("SELECT 1", "nowhere.main.copy", "", "not attached"),
        ("CREATE TABLE copy (id INT, part INT, v INT)", "copy", "", "cannot hold .* 'old'"),
        ("BEGIN; CREATE TABLE other (i INT)", "copy", "", "uncommitted"),
        ("CREATE TABLE copy AS FROM t; BEGIN", "copy", ", on_existing := 'take_over'", "COMMIT"),
        ("SET enable_external_access = false", "./g", "", "disabled"),
    ],
)
def test_a_refusal_changes_nothing(db, before, target, options, message):
    def everything():
        with db.cursor() as other:
            tables = other.execute("SELECT table_name, estimated_size FROM duckdb_tables()")
            return sorted(tables.fetchall()), sorted(Path().rglob("*"))

    db.execute(before)
    was = everything()
    with pytest.raises(duckdb.Error, match=message):
        sync(db, target, options)
    assert everything() == was


def test_a_table_of_the_users_keeps_its_types_and_constraints(db):
    db.execute("CREATE TABLE copy (v TEXT, id INT PRIMARY KEY, part SMALLINT)")
    db.execute("INSERT INTO copy VALUES ('mine', 1, 1)")
    assert did(sync(db, "copy", ", on_existing := 'take_over'")) == ["initial", 9, 0, 1]
    upsert(db, "FROM range(8, 10) r(i)", "'new'")
    assert did(sync(db, "copy")) == ["incremental", 1, 1, 0]
    assert call(db, "FROM copy ORDER BY id") == call(db, "FROM t ORDER BY id")
    assert call(db, "FROM duckdb_constraints() WHERE table_name = 'copy'")


def test_a_row_that_was_changed_in_the_target_does_not_stay_beside_its_successor(db):
    sync(db, "copy")
    db.execute("UPDATE copy SET id = 100 WHERE id = 1")
    upsert(db, "FROM range(1, 2) r(i)", "'new'")
    assert sync(db, "copy")["strategy"] == "full"
    assert_same_rows(db, "FROM copy", "FROM t")


def test_a_view_reads_a_target_in_its_own_database(tmp_path):
    with connect(tmp_path / "own.duckdb") as con:
        for number in range(3):
            upsert(con, f"FROM range({number + 3}) r(i)", f"'{number}'")
            sync(con, "copy")
            call(con, "CALL trickle_view('v', 'SELECT v, count(*) AS n FROM copy GROUP BY v')")
            assert call(con, "FROM v") == [{"v": str(number), "n": number + 3}]


def test_it_works_from_a_read_only_database_within_the_access_settings(tmp_path):
    with connect(tmp_path / "own.duckdb") as con:
        upsert(con, "FROM range(9) r(i)")
    with connect(tmp_path / "own.duckdb", access_mode="read_only") as con:
        (tmp_path / "in").mkdir()
        con.execute(f"ATTACH '{tmp_path}/far.duckdb' (READ_WRITE)")
        con.execute(
            f"SET allowed_directories = ['{tmp_path}/in']; SET enable_external_access = false"
        )
        assert sync(con, "far.copy")["inserted"] == 9
        assert sync(con, tmp_path / "in/gold", BY_PART)["inserted"] == 9
        with pytest.raises(duckdb.Error, match="disabled"):
            sync(con, tmp_path / "out")


@pytest.mark.parametrize("target", ["copy", "./gold"])
def test_a_newer_format_is_refused(db, target):
    sync(db, target)
    old, new = '"format_version":1', '"format_version":2'
    if target == "copy":
        db.execute("UPDATE _duckstring_sync SET state = replace(state, ?, ?)", [old, new])
    else:
        state = Path("gold/_duckstring_sync.json")
        state.write_text(state.read_text().replace(old, new))
    with pytest.raises(duckdb.Error, match="format 2.*upgrade"):
        sync(db, target)
