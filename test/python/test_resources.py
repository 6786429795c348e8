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
    call(con, "CALL trickle_view('v', 'SELECT sum(x) FROM t')")
    call(con, "CALL trickle_upsert('t', 'SELECT 0 AS id, 0.5::DOUBLE AS x')")
    print(call(con, "CALL trickle_refresh()")[0]["strategy"], *con.execute("FROM v").fetchone())
    """
    assert in_own_process(script) == f"incremental {sum(range(400000)) + 0.5}"


def test_kept_connections_always_return_to_their_pool():
    script = """
    con, failures = connect(threads=4), set()
    con.execute("CALL trickle_append('big', 'FROM range(100000)')")
    for step in range(100):
        con.execute(f"CREATE OR REPLACE TABLE r AS FROM trickle_merge('t', 'SELECT {step} AS x')")
        con.execute("FROM trickle_window('big') LIMIT 1").fetchall()
        try:
            call(con, "CALL trickle_merge('t', 'SELECT error(''no good'') AS x')")
        except duckdb.Error as error:
            failures.add(str(error).rpartition(": ")[2])
    print(*con.execute("FROM t").fetchone(), *failures)
    """
    assert in_own_process(script, DUCKSTRING_KEEP_CONNECTIONS="1") == "99 no good"
