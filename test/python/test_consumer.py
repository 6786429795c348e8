"""The manual's recipe for a consumer that keeps its own position."""

import re
import shutil

import pytest
from support import ROOT, assert_same_rows, connect

MANUAL = (ROOT / "docs/readers.md").read_text()
[RECIPE] = re.findall(r"(?s)```sql\n(CREATE TABLE IF NOT EXISTS shelf .*?)```", MANUAL)


def write(con, inlet, day, items):
    rows = f"SELECT unnest({items}::TEXT[]) AS item, {day} AS n"
    con.execute(f"CALL trickle_{inlet}('s.stock', $${rows}$$, pk := 'item', f := '2026-03-0{day}')")


def consume(con):
    """Returns whether it read everything."""
    con.execute(RECIPE.replace("'stock'", "'s.stock'"))
    assert_same_rows(con, "FROM shelf", "SELECT item, n FROM s.stock")
    return con.execute("SELECT bool_or(_duckstring_full) FROM change").fetchone()[0]


@pytest.mark.parametrize("inlet", ["merge", "append"])
def test_it_follows_replays_and_restores(tmp_path, inlet):
    con, file, backup = connect(), tmp_path / "s.duckdb", tmp_path / "backup"
    con.execute(f"ATTACH '{file}'")
    write(con, inlet, 1, ["tea"])
    assert consume(con) is True
    con.execute("DETACH s")
    shutil.copy(file, backup)
    con.execute(f"ATTACH '{file}'")

    write(con, inlet, 2, [] if inlet == "append" else ["jam"])
    assert not consume(con)
    for replayed in (["oil"], ["oil", "salt"]):
        write(con, inlet, 2, replayed)
        assert consume(con) is True
    write(con, inlet, 3, ["rice"])
    assert consume(con) is False
    assert consume(con) is None

    con.execute("DETACH s")
    shutil.copy(backup, file)
    con.execute(f"ATTACH '{file}'")
    for day in range(2, 8):
        write(con, inlet, day, [f"item {day}"])
    assert consume(con) is True
    write(con, inlet, 7, [])
    consume(con)


def test_a_token_that_is_made_up_is_refused(con):
    con.execute("CALL trickle_merge('t', 'SELECT 1 AS id')")
    with pytest.raises(Exception, match="token must be one that trickle_tables"):
        con.execute("FROM trickle_window('t', previous_f := '2026-01-01', token := 'x')")
