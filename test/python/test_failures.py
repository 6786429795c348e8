"""A pipeline that is killed, interrupted, or short of memory or disk loses and doubles nothing."""

import os
import random
import signal
import subprocess
import sys
import threading
import time

import duckdb
import pipeline
import pytest
from pipeline import REFRESH
from support import CLI, EXTENSION, ROOT, assert_same_rows, call, connect, literal, run


@pytest.fixture
def path(tmp_path):
    with connect(tmp_path / "shop.duckdb") as con:
        pipeline.build(con)
    return tmp_path / "shop.duckdb"


def run_until_killed(path, statements, rng):
    """Kills the CLI at a random moment, and returns how many statements it had acknowledged."""
    script = path.with_name("script.sql")
    checkpoints = f"SET wal_autocheckpoint = '{rng.choice(['1KB', '40KB', '16MB'])}'"
    script.write_text(
        f"LOAD {literal(EXTENSION)}; {checkpoints};\n.mode trash\n"
        + "".join(f"{statement};\n.print done\n" for statement in statements)
    )
    command = [CLI, "-unsigned", "-bail", path, "-cmd", f".read '{script}'"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as child:
        done, started = rng.randrange(1, 9), time.monotonic()
        for _ in range(done):
            assert child.stdout.readline() == "done\n"
        time.sleep(rng.random() * 2 * (time.monotonic() - started) / done)
        # The command is a launcher, with the real CLI as its child.
        os.killpg(child.pid, signal.SIGKILL)
        done += len(child.stdout.readlines())  # Returns once the CLI is gone.
    assert child.returncode == -signal.SIGKILL
    return done


def test_a_killed_process_keeps_exactly_the_calls_that_committed(path, soak):
    rng = random.Random(8)
    reached = dict.fromkeys(pipeline.sources(0), 0)
    for _ in range(200 if soak else 4):
        first = max(reached.values()) + 1
        steps = range(first, first + 6)
        statements = [sql for step in steps for sql in [*pipeline.writes(step), REFRESH]]
        effects = [(name, step) for step in steps for name in [*reached, None]]
        done = run_until_killed(path, statements, rng)
        reached |= {name: step for name, step in effects[:done] if name}
        with connect(path) as con:
            # The call in flight may have committed unacknowledged.
            for name, step in effects[done : done + 1]:
                missing = f"{pipeline.sources(step).get(name)} EXCEPT {data(name)}"
                if name and not call(con, missing):
                    reached[name] = step
            for name, step in reached.items():
                assert_same_rows(con, data(name), pipeline.sources(step)[name])
            last_runs = "SELECT DISTINCT f FROM trickle_tables() WHERE definition IS NOT NULL"
            assert len(call(con, last_runs)) in (1, 5), "a refresh committed some views only"
            pipeline.assert_whole(con)
    with connect(path) as con:
        pipeline.assert_verified(con)


def test_a_process_killed_during_a_pull_loses_and_doubles_nothing(tmp_path, soak):
    rng, path = random.Random(10), tmp_path / "feed.duckdb"
    with connect(path) as con:
        con.execute("CREATE TABLE events (n BIGINT, id BIGINT, op TEXT)")
        for statement in [
            "trickle_follow('every', 'events', pk := 'n', cursor := 'n', mode := 'append')",
            "trickle_follow('latest', 'events', pk := 'id', cursor := 'n', sequence_by := 'n', "
            "delete_when := $$op = 'd'$$)",
            "trickle_view('total', 'SELECT count(*) AS n FROM every')",
        ]:
            call(con, f"CALL {statement}")
    more = (
        "INSERT INTO events SELECT n, n % 701, if(n % 7 = 0, 'd', 'u') "
        "FROM (SELECT range + (SELECT count(*) FROM events) AS n FROM range(500))"
    )
    latest = "FROM (SELECT DISTINCT ON (id) * FROM {} ORDER BY n DESC) WHERE op = 'u'"
    for _ in range(100 if soak else 3):
        run_until_killed(path, [more, REFRESH] * 12, rng)
        with connect(path) as con:
            assert_same_rows(con, "FROM latest", latest.format(f"({data('every')})"))
            assert_same_rows(con, "FROM total", "SELECT count(*) AS n FROM every")
            strategies = {row["name"]: row["strategy"] for row in call(con, REFRESH)}
            assert strategies["every"] == strategies["latest"] == "incremental"
            assert_same_rows(con, data("every"), "FROM events")
            assert_same_rows(con, "FROM latest", latest.format("events"))


def data(name):
    return f"SELECT COLUMNS(lambda c: c != '_duckstring_f') FROM {name}"


def test_an_interrupt_at_any_moment(path, soak):
    rng, interrupted, step = random.Random(9), 0, 0
    with connect(path) as con:
        while interrupted < (200 if soak else 8):
            step += 1
            for statement in [*pipeline.writes(step), REFRESH]:
                timer = threading.Timer(rng.random() ** 2 * 0.2, con.interrupt)
                timer.start()
                try:
                    call(con, statement)
                except duckdb.Error as error:
                    assert "interrupt" in str(error).lower()
                    interrupted += 1
                timer.cancel()
                timer.join()
            pipeline.assert_whole(con)
    with connect(path) as con:
        pipeline.assert_verified(con)


def test_an_exhausted_memory_limit(path, soak):
    failed = []
    for step, megabytes in enumerate(range(1, 60) if soak else [1, 6, 12, 24], 1):
        with connect(path, temp_directory="") as con:
            call(con, f"SET memory_limit = '{megabytes}MB'")
            for statement in [*pipeline.writes(step), REFRESH]:
                try:
                    call(con, statement)
                except duckdb.Error as error:
                    assert "memory" in str(error).lower()
                    failed.append(statement)
            call(con, "SET memory_limit = '1GB'")
            pipeline.assert_whole(con)
    assert REFRESH in failed and len(set(failed)) > 1
    with connect(path) as con:
        pipeline.assert_verified(con)


FULL_DISK = """
import resource, sys
import duckdb, pipeline, support

path, first, limit, checkpoint = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
con = support.connect(path, wal_autocheckpoint=checkpoint)
unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, unlimited[1]))
try:
    for step in range(first, first + 20):
        pipeline.advance(con, step)
except duckdb.Error as error:
    print(error)
    # DuckDB shuts a database whose checkpoint failed. Otherwise it goes on once there is room.
    if checkpoint == "16MB":
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        pipeline.assert_whole(con)
"""


def test_a_full_disk(path, soak):
    rng = random.Random(10)
    for attempt in range(40 if soak else 3):
        limit, checkpoint = rng.randrange(1, 40_000), "16MB"
        if attempt % 3 == 2:
            limit, checkpoint = rng.randrange(100_000, 1_000_000), "1KB"
        arguments = [path, 1 + 20 * attempt, limit, checkpoint]
        printed = run(sys.executable, "-c", FULL_DISK, *arguments, cwd=ROOT / "test/python")
        assert "too large" in printed
        with connect(path) as con:
            pipeline.assert_whole(con)
    with connect(path) as con:
        pipeline.assert_verified(con)


@pytest.mark.skipif(duckdb.__version__.startswith("1."), reason="DuckDB 1.5 has no triggers")
@pytest.mark.parametrize("inlet", ["upsert", "merge"])
def test_a_write_whose_rows_do_not_add_up_changes_nothing(con, inlet):
    write = f"CALL trickle_{inlet}('t', 'FROM range({{}}) r(id)', pk := 'id')".format
    call(con, write(3))
    [(log,)] = con.execute("SELECT '_duckstring.log_' || id FROM _duckstring.catalog").fetchall()
    lose = "DELETE FROM main.t WHERE id = 0"
    con.execute(f"CREATE TRIGGER lose AFTER INSERT ON {log} FOR EACH STATEMENT {lose}")
    with pytest.raises(duckdb.Error, match="does not add up: DuckDB counts 4 rows .* should be 5"):
        call(con, write(5))
    assert con.execute("SELECT list(id ORDER BY id) FROM t").fetchall() == [([0, 1, 2],)]
    assert len(call(con, "FROM trickle_history('t')")) == 1
