"""Files that were cut off, replaced in disguise, or left behind by a job."""

import gzip
import json
import os

import duckdb
import pytest
from support import assert_same_rows, call, literal

LONG_AGO = 1_700_000_000
RECORDS = [{"id": n, "v": f"{n * 7919 % 1000:03}x"} for n in range(6)]


def save(con, file, rows):
    """Writes in place, and gives every file the same time, as `cp -p` would."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(rows, str):
        made = file.with_name(f"made.{file.name}")
        con.execute(f"COPY ({rows}) TO {literal(made)}")
        rows = made.read_bytes()
        made.unlink()
    file.write_bytes(rows)
    os.utime(file, (LONG_AGO, LONG_AGO))


def strategies(con):
    return dict(con.execute("SELECT name, strategy FROM trickle_refresh()").fetchall())


@pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
def test_a_json_array_is_refused_wherever_it_is_cut(con, tmp_path, name):
    file, text = tmp_path / name, json.dumps(RECORDS[:2], indent=1).encode()
    pack = gzip.compress if name.endswith(".gz") else bytes
    merge = f"CALL trickle_merge('t', {literal(file)}, pk := 'id')"
    file.write_bytes(pack(text))
    con.execute(merge)
    for end in range(len(text)):
        file.write_bytes(pack(text[:end]))
        with pytest.raises(duckdb.Error):
            con.execute(merge)
    assert con.execute("SELECT count(*) FROM t").fetchall() == [(2,)]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.zst", "a.jsonl.gz", "a.json"])
def test_every_way_in_refuses_a_file_that_is_cut_off(con, tmp_path, name):
    file, path = tmp_path / name, literal(tmp_path / f"*{name[1:]}")
    whole = "SELECT 'x' || hash(range) AS v FROM range(20000)"
    save(con, file, json.dumps(RECORDS).encode() if name == "a.json" else whole)
    reader = "read_csv" if "csv" in name else "read_json"
    calls = [
        f"trickle_merge('by_path', {path})",
        f"trickle_merge('by_query', $$FROM {reader}([{path}])$$)",
        f"trickle_follow('follower', {path})",
        f"trickle_view('view', $$FROM {path}$$)",
    ]
    for each in calls:
        con.execute(f"CALL {each}")
    before = con.execute("SELECT name, rows FROM trickle_tables(check_stale := false)").fetchall()
    content = file.read_bytes()
    end = content.index(b"},") + 2 if name == "a.json" else len(content) // 2
    save(con, file, content[:end])
    for each in calls:
        with pytest.raises(duckdb.Error, match="(?i)cut off|gzip|end of data"):
            con.execute(f"CALL {each}")
    after = con.execute("SELECT name, rows FROM trickle_tables(check_stale := false)").fetchall()
    assert after == before


@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
@pytest.mark.parametrize("caches_footers", [False, True])
def test_a_file_of_the_same_size_and_time_is_read(con, tmp_path, kind, caches_footers):
    con.execute(f"SET parquet_metadata_cache = {caches_footers}")
    path = literal(tmp_path / f"*.{kind}")
    save(con, tmp_path / f"a.{kind}", "SELECT 1 AS id, 11 AS v")
    save(con, tmp_path / f"b.{kind}", "SELECT 2 AS id, 22 AS v")
    con.execute(f"CALL trickle_view('v', $$SELECT id, v FROM {path} WHERE v > 0$$, p := 1)")
    reader = f"read_{kind}({path}, filename := true)"
    named = f"SELECT v, parse_filename(filename) AS file, filename FROM {reader}"
    con.execute(f"CALL trickle_view('named', $${named}$$)")
    con.execute(f"CALL trickle_follow('f', {path}, pk := 'id')")
    assert set(strategies(con).values()) == {"skipped"}
    file = tmp_path / f"b.{kind}"
    for value in (33, 44):
        size = file.stat().st_size
        save(con, file, f"SELECT 2 AS id, {value} AS v")
        assert file.stat().st_size == size
        done = strategies(con)
        assert (done["v"], done["f"]) == ("incremental", "incremental")
        for name in "vf":
            assert con.execute(f"FROM {name} ORDER BY id").fetchall() == [(1, 11), (2, value)]
        assert (value, file.name, str(file)) in con.execute("FROM named").fetchall()
    assert set(strategies(con).values()) == {"skipped"}
    file.unlink()
    strategies(con)
    assert con.execute("FROM f").fetchall() == [(1, 11)]


@pytest.mark.parametrize("column", ["last_modified", "size", "content", "filename"])
def test_hive_folders_may_have_any_name(con, tmp_path, column):
    path = literal(tmp_path / "*/*.parquet")
    for day in (1, 2):
        save(con, tmp_path / f"{column}=2026-03-0{day}/a.parquet", f"SELECT {day} AS id")
        if day == 1:
            con.execute(f"CALL trickle_view('v', $$FROM {path}$$)")
            con.execute(f"CALL trickle_follow('f', {path})")
        strategies(con)
        assert_same_rows(con, "FROM v", f"FROM {path}")
        assert_same_rows(con, "FROM f", f"FROM {path}")
    outbox = literal(tmp_path / f"{column}=1/outbox")
    con.execute(f"CALL trickle_publish('f', {outbox}); CALL trickle_draw('drawn', {outbox})")
    assert_same_rows(con, "FROM drawn", "FROM f")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_wildcards_leave_out_what_jobs_leave_behind(con, tmp_path, kind):
    out = tmp_path / ".project/out"
    names = ["a", "_day/b", "_temporary/0/c", ".tmp/d", "day/.e"]
    for number, name in enumerate(names):
        save(con, out / f"{name}.{kind}", f"SELECT {number} AS id")

    def ids(writer, pattern):
        path = literal(out / f"{pattern}.{kind}")
        source = f"$$FROM {path}$$" if writer == "view" else path
        con.execute("CALL trickle_drop('t', if_exists := true)")
        con.execute(f"CALL trickle_{writer}('t', {source}, pk := 'id')")
        return [row["id"] for row in call(con, "FROM t ORDER BY id")]

    for writer in ("merge", "append", "upsert", "follow"):
        assert ids(writer, "**/*") == [0, 1]
    assert ids("view", "**/*") == [0, 1, 2, 3, 4]
    assert ids("follow", "_temporary/**/*") == [2]
    assert ids("merge", ".tmp/*") == [3]
    assert ids("merge", "*/.*") == [4]
    with pytest.raises(duckdb.Error, match="matches only files like"):
        ids("merge", "day/*")
