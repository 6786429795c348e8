"""The database's life around our calls: closing, read-only use, threads and interrupts."""

import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from support import CLI, EXTENSION, call, connect, literal, run


def scalar(con, sql):
    return con.execute(sql).fetchall()[0][0]


@pytest.fixture
def stored(tmp_path):
    """A closed database in which the Trickle t has had two runs."""
    path = tmp_path / "shop.duckdb"
    with connect(path) as con:
        con.execute("CALL trickle_merge('t', 'SELECT 1 AS id, 1 AS v', pk := 'id')")
        con.execute("CALL trickle_merge('t', 'SELECT 1 AS id, 2 AS v')")
    return path


def test_closing_frees_the_file_which_needs_no_extension(stored):
    assert not stored.with_suffix(".duckdb.wal").exists()
    sql = "SELECT v, (SELECT count(*) FROM t__changelog) FROM t__window(NULL, NULL)"
    assert run(CLI, "-csv", "-noheader", stored, "-c", sql).strip() == "2,3"
    with connect(stored) as con:
        assert call(con, "CALL trickle_merge('t', 'SELECT 1 AS id, 3 AS v')")[0]["updated"] == 1


def test_closing_in_the_middle_of_a_window_frees_the_file(stored):
    with connect(stored) as con:
        con.execute("CALL trickle_append('big', 'FROM range(1000000)')")
        assert con.execute("FROM trickle_window('big')").fetchone() == (0, 1, True)
    assert run(CLI, "-csv", "-noheader", stored, "-c", "SELECT v FROM t").strip() == "2"


def test_read_only(stored):
    with connect(stored, access_mode="read_only") as con:
        assert scalar(con, "SELECT v FROM trickle_window('t')") == 2
        assert scalar(con, "SELECT ok FROM trickle_verify('t')")
        with pytest.raises(duckdb.Error, match="read-only"):
            call(con, "CALL trickle_merge('t', 't')")


def test_a_renamed_file_works_under_another_name(stored, con):
    moved = stored.rename(stored.with_name("moved.duckdb"))
    con.execute(f"ATTACH {literal(moved)} AS other")
    con.execute("CALL trickle_merge('t', 'SELECT 7 AS namesake')")
    assert call(con, "CALL trickle_upsert('other.t', 'SELECT 2 AS id, 2 AS v')")[0]["inserted"] == 1
    assert scalar(con, "SELECT count(*) FROM other.t__changelog") == 4


def test_the_write_ahead_log_replays(tmp_path):
    with connect(tmp_path / "a.duckdb") as con:
        con.execute("CALL trickle_merge('t', 'SELECT range AS id FROM range(9)', pk := 'id')")
        con.execute("CALL trickle_merge('t', 'SELECT range + 0.5 AS id, 1 AS v FROM range(5)')")
        con.execute("CALL trickle_append('a', 't')")
        con.execute("CALL trickle_append('a', 'SELECT 1 AS w', on_schema_change := 'replace')")
        for end in ["duckdb", "duckdb.wal"]:
            shutil.copy(tmp_path / f"a.{end}", tmp_path / f"b.{end}")
    with connect(tmp_path / "b.duckdb") as con:
        assert scalar(con, "SELECT sum(id) FROM t") == 12.5
        assert scalar(con, "SELECT t.ok AND a.ok FROM trickle_verify('t') t, trickle_verify('a') a")


def test_the_log_and_the_catalog_stay_bounded(tmp_path):
    wal, sizes = tmp_path / "a.duckdb.wal", []
    objects = "SELECT count(*) FROM information_schema.tables"
    with connect(tmp_path / "a.duckdb", wal_autocheckpoint="200KB") as con:
        for step in range(120):
            rows = f"SELECT range AS id, {step} AS v FROM range(500)"
            con.execute(f"CALL trickle_merge('t', '{rows}', pk := 'id', retain_n := 3)")
            sizes.append(wal.stat().st_size if wal.exists() else 0)
            if step == 0:
                objects_at_first = scalar(con, objects)
        assert max(sizes) < 400_000
        assert scalar(con, objects) == objects_at_first
        assert scalar(con, "SELECT count(*) FROM _duckstring.catalog") < 60
        assert scalar(con, "SELECT count(*) FROM trickle_history('t')") == 100
        assert scalar(con, "SELECT count(*) FROM t__changelog") == 3000


@pytest.mark.parametrize("threads", [1, 4])
def test_connections_that_write_at_once_take_turns(threads):
    def work(number):
        with con.cursor() as own:
            for _ in range(3):
                call(own, "CALL trickle_upsert('t', 'SELECT 1 AS id', pk := 'id')")
                call(own, f"CALL trickle_append('log', 'SELECT {number} AS n')")
                assert scalar(own, "SELECT count(*) FROM trickle_window('t')") == 1

    with connect(threads=threads) as con:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        assert con.execute("SELECT id, _duckstring_d FROM t__changelog").fetchall() == [(1, 1)]
        assert scalar(con, "SELECT count(DISTINCT _duckstring_f) FROM log") == 24


def test_two_databases_in_one_process_stay_apart():
    with connect() as first, connect() as second:
        first.execute("CALL trickle_merge('t', 'SELECT 1 AS x')")
        assert call(second, "CALL trickle_merge('t', 'SELECT 2 AS y')")[0]["strategy"] == "initial"
        assert scalar(first, "SELECT x FROM trickle_window('t')") == 1


def test_an_interrupt_stops_an_endless_source(con):
    con.execute("CALL trickle_merge('t', 'SELECT 1::HUGEINT AS x')")
    done = threading.Event()

    def keep_interrupting():
        while not done.is_set():
            time.sleep(0.2)
            con.interrupt()

    thread = threading.Thread(target=keep_interrupting)
    thread.start()
    try:
        with pytest.raises(duckdb.Error, match=r"(?i)interrupt"):
            call(con, "CALL trickle_merge('t', 'SELECT sum(range) AS x FROM range(1e15::BIGINT)')")
    finally:
        done.set()
        thread.join()
    assert not call(con, "CALL trickle_merge('t', 'SELECT 1 AS x')")[0]["changed"]


def test_file_restrictions_bind_our_connection(con, tmp_path):
    for folder in ["open", "shut"]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text("id\n1\n")
    con.execute(f"SET allowed_directories = [{literal(tmp_path / 'open')}]")
    con.execute("SET enable_external_access = false; SET lock_configuration = true")
    assert call(con, f"CALL trickle_merge('t', {literal(tmp_path / 'open/a.csv')})")[0]["changed"]
    with pytest.raises(duckdb.Error, match="disabled by configuration"):
        call(con, f"CALL trickle_merge('t', {literal(tmp_path / 'shut/a.csv')})")


def test_errors_show_none_of_our_sql(con):
    for source in ["SELECT nope FROM range(1)", "SELECT 'x'::INTEGER AS x"]:
        with pytest.raises(duckdb.Error) as raised:
            call(con, f"CALL trickle_merge('t', {literal(source)})")
        assert "trickle_merge('t')" in str(raised.value)
        assert not any(word in str(raised.value) for word in ["LINE", "CREATE", "_duckstring"])


def test_the_kept_connections_of_an_untested_release():
    script = f"""
import duckdb
con = duckdb.connect(config={{"allow_unsigned_extensions": True}})
con.execute("LOAD {literal(EXTENSION)}; CREATE SCHEMA s")
for step in range(6):
    con.execute("USE memory." + ("s" if step % 2 else "main"))
    con.execute(f"CALL trickle_merge('t', 'SELECT {{step}} AS x')")
    con.execute("FROM trickle_window('t') LIMIT 1").fetchall()
print(con.execute("FROM memory.main.t, memory.s.t").fetchall())
"""
    environment = {**os.environ, "DUCKSTRING_KEEP_CONNECTIONS": "1"}
    assert run(sys.executable, "-c", script, env=environment).strip() == "[(4, 5)]"


def test_deleted_rows_do_not_pile_up(tmp_path):
    slots = "SELECT max(estimated_size) FROM duckdb_tables()"
    query = "SELECT id, sum(v) AS v FROM t GROUP BY id"
    with connect(tmp_path / "a.duckdb") as con:
        for step in range(36):
            rows = f"SELECT range AS id, {step} AS v FROM range(10000)"
            call(con, f"CALL trickle_merge('t', '{rows}', pk := 'id', retain_n := 1)")
            [done] = call(con, f"CALL trickle_view('v', '{query}', p := 1, retain_n := 1)")
            assert done["strategy"] == ("incremental" if step else "initial")
            if step == 0:
                call(con, "COMMENT ON TABLE v IS 'kept'")
        assert scalar(con, slots) < 200_000
        assert scalar(con, "SELECT max(comment) FROM duckdb_tables()") == "kept"
        assert scalar(con, "SELECT ok FROM trickle_verify('v')")
