"""Syncs to a real PostgreSQL, DuckLake and SQLite."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from differential.sync import KINDS, History
from differential.targets import DuckLake, Sqlite, Target
from support import assert_same_rows, call, literal


class Postgres(Target):
    extension = "postgres_scanner"

    def __init__(self, home, server):
        super().__init__(home)
        self.server = server
        server.start()
        server.execute("DROP SCHEMA IF EXISTS public CASCADE; CREATE SCHEMA public")

    def attachment(self):
        return f"ATTACH {literal(self.server.address)} AS far (TYPE postgres)"

    def back_up(self):
        self.backup = self.server.dump()

    def restore(self):
        self.server.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        self.server.execute(self.backup)


@pytest.fixture(params=["postgres", "ducklake", "sqlite"])
def new_target(request, server):
    kinds = {
        "postgres": lambda home: Postgres(home, server),
        "ducklake": DuckLake,
        "sqlite": Sqlite,
    }
    return kinds[request.param]


def test_random_histories(tmp_path, new_target, loads, soak):
    for seed in range(100 if soak else len(KINDS)):
        (home := tmp_path / str(seed)).mkdir()
        target = new_target(home)
        assert "incremental" in History(seed, home, target, loads(target.extension)).play(4), seed


def test_a_history_at_real_size(tmp_path, new_target, loads):
    target = new_target(tmp_path)
    history = History(0, tmp_path, target, loads(target.extension), size=260_000)
    assert history.play_briefly() == ["initial", "incremental", "incremental"]


def upsert(con, rows):
    call(con, f"CALL trickle_upsert('t', {literal(rows)}, pk := 'id')")


def sync(con, target="far.copy", options=""):
    return call(con, f"CALL trickle_sync('t', {literal(target)}{options})")[0]["strategy"]


KEYS = [
    r"'x''); DROP TABLE kept; --\' || i",
    "md5(i::TEXT)::UUID",
    "DATE '2026-01-01' + i::INT",
    "i / 3",
    "(i / 4)::DECIMAL(9, 2)",
    "('\\x00' || i)::BLOB",
    "TIMESTAMPTZ '2026-01-01' + to_seconds(i)",
    "[i, i]",
    # These two are rounded in some databases, where the keys then fall together.
    "(1::HUGEINT << 100) + i",
    "make_timestamp_ns(i)",
]


def test_keys_of_any_type_and_names_that_need_quotes(connect, new_target, tmp_path):
    target, name = new_target(tmp_path), 'far."it\'s ""a"" Copy"'
    with connect(target.extension) as con:
        con.execute(f"{target.attachment()}; CREATE TABLE far.kept AS SELECT 1 AS n")
        for key in KEYS:
            upsert(con, f'SELECT {key} AS id, 0 AS "a ""v""" FROM range(5) r(i)')
            sync(con, name)
            upsert(con, f'SELECT {key} AS id, 1 AS "a ""v""" FROM range(3, 7) r(i)')
            assert sync(con, name) == "incremental" or key in KEYS[-2:], key
            assert_same_rows(con, f"FROM {name}", target.converted(con, "FROM t"))
            call(con, "CALL trickle_drop('t')")
        assert call(con, "FROM far.kept") == [{"n": 1}]


@pytest.fixture
def postgres(connect, server, tmp_path):
    target = Postgres(tmp_path, server)
    with connect(target.extension) as con:
        con.execute(target.attachment())
        upsert(con, "SELECT i AS id, 0 AS v FROM range(9) r(i)")
        sync(con)
        yield con


def test_a_sync_that_postgres_refuses_leaves_the_target_and_its_views(postgres, server):
    server.execute("CREATE VIEW shown AS SELECT id FROM copy; ALTER TABLE copy ADD CHECK (v < 5)")
    assert sync(postgres, options=", strategy := 'full'") == "full"
    for rows, message in [
        ("0 AS id, 7 AS v", "check constraint"),
        ("0 AS id, 1 AS v, 2 AS w", "depend"),
    ]:
        upsert(postgres, f"SELECT {rows}")
        with pytest.raises(duckdb.Error, match=message):
            sync(postgres)
        assert postgres.execute("SELECT count(*), max(v) FROM far.copy").fetchall() == [(9, 0)]
    server.execute("ALTER TABLE copy ADD w integer")
    assert sync(postgres) == "full"
    assert_same_rows(postgres, "FROM far.copy", "FROM t")
    assert len(call(postgres, "FROM far.shown")) == 9


def test_it_sees_what_was_done_in_postgres_since_it_was_attached(postgres, server):
    backup = server.dump()
    server.execute("DROP TABLE copy, _duckstring_sync")
    upsert(postgres, "SELECT 1 AS id, 1 AS v")
    assert sync(postgres) == "initial"
    server.execute("DROP TABLE copy, _duckstring_sync")
    server.execute(backup)
    assert sync(postgres) == "incremental"
    assert_same_rows(postgres, "FROM far.copy", "FROM t")


def test_two_processes_never_apply_one_change_twice(connect, server, tmp_path):
    target, file = Postgres(tmp_path, server), tmp_path / "own.duckdb"
    with connect(target.extension, file) as con:
        con.execute(target.attachment())
        upsert(con, "SELECT 0::BIGINT AS id")
        sync(con)
        upsert(con, "FROM range(1, 50000) r(id)")

    def run(number):
        (copy := tmp_path / f"copy{number}.duckdb").write_bytes(file.read_bytes())
        with connect(target.extension, copy) as con:
            con.execute(target.attachment())
            try:
                return sync(con)
            except duckdb.Error as error:
                return "refused" if "serialize" in str(error) else str(error)

    with ThreadPoolExecutor(2) as pool:
        outcomes = sorted(pool.map(run, range(2)))
    assert outcomes in (["incremental", "refused"], ["incremental", "skipped"])
    assert server.execute("SELECT count(*) FROM copy") == "50000"


def test_an_idle_sync_makes_no_snapshot(connect, tmp_path):
    with connect("ducklake") as con:
        con.execute(DuckLake(tmp_path).attachment())
        upsert(con, "SELECT 1 AS id")
        assert [sync(con), sync(con)] == ["initial", "skipped"]
        assert len(call(con, "FROM far.snapshots()")) == 2
