"""Views of each partition's first rows, over several row groups."""

import pytest
from support import assert_same_rows, call, literal

EVENTS = """
    SELECT i AS id, nullif(hash(i) % 5000, 7) AS k, nullif(hash(i, 1) % 90, 0) AS score,
        (['a', 'B', 'b', 'C'][1 + (hash(i, 2) % 4)::INT] || i % 9) COLLATE NOCASE AS word
    FROM range({}) r(i)"""
QUERIES = [
    "FROM event QUALIFY row_number() OVER (PARTITION BY k ORDER BY id DESC) = 1",
    "SELECT id FROM event QUALIFY row_number() OVER (PARTITION BY k ORDER BY score, id) <= 2",
    "SELECT DISTINCT ON (k) k, id FROM event ORDER BY k, word DESC, id",
    "FROM event QUALIFY rank() OVER (PARTITION BY k ORDER BY score DESC NULLS FIRST) < 3",
    """SELECT score, count(*) AS n FROM (
        FROM event QUALIFY dense_rank() OVER (PARTITION BY k ORDER BY word) = 2) GROUP BY score""",
    """SELECT k % 10 AS k, sum(score) AS score FROM (
        FROM event QUALIFY row_number() OVER (PARTITION BY k ORDER BY id DESC) = 1) GROUP BY ALL""",
]
CHANGES = [
    f"INSERT INTO event {EVENTS.format('260000, 261000')}",
    "UPDATE event SET score = score + 1, word = 'z' WHERE id % 300 = 0",
    "DELETE FROM event WHERE id > 259500 OR id < 500 OR k = 9",
]


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_new_rows_are_ranked_and_lost_ones_replaced(con, query):
    con.execute(f"CREATE TABLE event AS {EVENTS.format(260_000)}")
    call(con, f"CALL trickle_view('v', {literal(query)}, strategy := 'incremental')")
    assert "GroupTopK" in str(con.execute("FROM trickle_explain('v', plan := true)").fetchall())
    for change in CHANGES:
        con.execute(change)
        assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
        # DuckDB has a rewrite of its own for these, which the view's statements meet too.
        con.execute("SET disabled_optimizers = 'top_n_window_elimination'")
        assert_same_rows(con, "FROM v", f"FROM ({query})")
        con.execute("RESET disabled_optimizers")
