"""Each statement costs about a millisecond, so a small refresh must not gain any unnoticed."""

import os
import re
import subprocess

import pytest
from support import CLI, EXTENSION, call, connect, literal

LINES = "SELECT range AS id, range % 100 AS product, 1 + range % 4 AS qty FROM range({}, {})".format
PRODUCTS = "SELECT range AS product, range % 5 AS category, range + 2 AS price FROM range(100)"
QUERY = "SELECT category, sum(qty * price) FROM line JOIN product USING (product) GROUP BY ALL"
# How the tables are made, and how a line is added.
TRICKLES = (
    f"""CALL trickle_append('line', '{LINES(0, 100_000)}', pk := 'id');
        CALL trickle_merge('product', '{PRODUCTS}', pk := 'product')""",
    "CALL trickle_append('line', '{}')",
)
PLAIN = (
    f"CREATE TABLE line AS {LINES(0, 100_000)}; CREATE TABLE product AS {PRODUCTS}",
    "INSERT INTO line {}",
)


@pytest.mark.parametrize(
    ("tables", "most"), [(TRICKLES, 10), (PLAIN, 16)], ids=["trickles", "plain"]
)
def test_a_join_and_an_aggregate_take_in_one_row(tmp_path, tables, most):
    create, add = tables
    script = [f"LOAD {literal(EXTENSION)}", create, f"CALL trickle_view('v', '{QUERY}')"]
    for line in range(100_000, 100_003):
        script += [add.format(LINES(line, line + 1)), "CALL trickle_refresh()"]
    done = subprocess.run(
        [CLI, "-unsigned", "-bail", tmp_path / "db", "-c", ";".join(script)],
        env={**os.environ, "DUCKSTRING_TRACE": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    refresh = done.stderr.rsplit(" ms  BEGIN", 1)[1].split(" ms  COMMIT")[0]
    assert '"strategy":"incremental"' in refresh
    assert len(re.findall(r"(?m)^ +[\d.]+ ms  ", refresh)) <= most


@pytest.mark.parametrize("options", ["", ", mode := 'append'", ", strategy := 'full'"])
@pytest.mark.parametrize("tables", [TRICKLES, PLAIN], ids=["trickles", "plain"])
def test_listing_the_statements_runs_none(tmp_path, tables, options):
    create, add = tables
    with connect(tmp_path / "db") as con:
        con.execute(f"{create}; CALL trickle_view('v', 'SELECT id, qty FROM line'{options})")
        con.execute(add.format(LINES(-1, 0)))
    for read_only in ({"access_mode": "read_only"}, {}):
        with connect(tmp_path / "db", **read_only) as con:
            lines = con.execute("FROM trickle_explain('v', sql := true)").fetchall()
            assert any(re.match(r'INSERT INTO "db"."main"."v"', line) for (line,) in lines)
            assert not (tmp_path / "db.wal").exists()
    with connect(tmp_path / "db") as con:
        assert call(con, "CALL trickle_refresh()")[0]["inserted"] == 1
