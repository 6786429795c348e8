"""Memory, connections and exceptions at the boundary. A fault here ends a whole process."""

import os
import sys
from pathlib import Path
from textwrap import dedent

from support import run


def in_own_process(script, *arguments, **environment):
    """What `script` prints, with freed memory overwritten."""
    environment = {
        **os.environ,
        "MALLOC_PERTURB_": "165",
        "PYTHONPATH": str(Path(__file__).parent),
        **environment,
    }
    script = "import sys, duckdb\nfrom support import *\n" + dedent(script)
    return run(sys.executable, "-c", script, *arguments, env=environment, timeout=300).strip()


def test_an_ungrouped_exact_sum_frees_its_states_safely():
    script = """
    con = connect()
    rows = "SELECT range AS id, range::DOUBLE AS x FROM range(400000)"
    call(con, f"CALL trickle_merge('t', '{rows}', pk := 'id')")
    call(con, "CALL trickle_view('v', 'SELECT sum(x) FROM t', p := 1)")
    call(con, "CALL trickle_upsert('t', 'SELECT 0 AS id, 0.5::DOUBLE AS x')")
    print(call(con, "CALL trickle_refresh()")[0]["strategy"], *con.execute("FROM v").fetchone())
    """
    assert in_own_process(script) == f"incremental {sum(range(400000)) + 0.5}"


def test_kept_connections_always_return_to_their_pool():
    script = """
    con, failures = connect(threads=4), set()
    con.execute("CALL trickle_append('big', 'FROM range(100000)')")
    on_workers = " UNION ALL ".join(["FROM trickle_drop('none', if_exists := true)"] * 4)
    for step in range(100):
        con.execute(f"SELECT count(*) FROM ({on_workers})").fetchall()
        call(con, f"CALL trickle_merge('t', 'SELECT {step} AS x')")
        con.execute("FROM trickle_window('big') LIMIT 1").fetchall()
        try:
            call(con, "CALL trickle_merge('t', 'SELECT error(''no good'') AS x')")
        except duckdb.Error as error:
            failures.add(str(error).rpartition(": ")[2])
    print(*con.execute("FROM t").fetchone(), *failures)
    """
    assert in_own_process(script, DUCKSTRING_KEEP_CONNECTIONS="1") == "99 no good"


def test_a_pooled_connection_keeps_nothing_of_its_last_caller():
    script = """
    con = connect()
    source = literal("SELECT current_setting('parquet_metadata_cache') AS x")
    with con.cursor() as other:
        other.execute("SET SESSION parquet_metadata_cache = true")
        call(other, f"CALL trickle_merge('theirs', {source})")
    call(con, f"CALL trickle_merge('ours', {source})")
    print(*con.execute("FROM theirs, ours").fetchone())
    """
    assert in_own_process(script, DUCKSTRING_KEEP_CONNECTIONS="1") == "True False"


def test_an_invalidated_database_gives_its_error(tmp_path):
    script = """
    con = connect()
    con.execute(f"ATTACH {literal(sys.argv[1])} AS broken")
    call(con, "CALL trickle_merge('broken.t', 'SELECT 1 AS x')")
    con.execute("SET debug_checkpoint_abort = 'before_header'")
    for sql in [
        "CHECKPOINT broken",
        "CALL trickle_merge('broken.t', 'SELECT 2 AS x')",
        "CALL trickle_merge('t', 'broken.t')",
        "FROM trickle_window('broken.t')",
        "COPY (SELECT 2 AS x) TO 'trickle:broken.t' (FORMAT trickle_merge)",
    ]:
        try:
            call(con, sql)
        except duckdb.Error as error:
            print(str(error).splitlines()[0])
    print(call(con, "CALL trickle_merge('t', 'SELECT 1 AS x')")[0]["strategy"])
    """
    _, *errors, last = in_own_process(script, tmp_path / "broken.duckdb").splitlines()
    assert ["invalidated" in error and "{" not in error for error in errors] == [True] * 4
    assert last == "initial"
