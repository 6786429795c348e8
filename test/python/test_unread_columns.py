"""A source column that a view does not read comes, goes or changes type without a recompute."""

import random

import pytest
from support import assert_same_rows, call

QUERIES = {
    "narrow": "SELECT k, sum(x) AS x FROM t GROUP BY k",
    "wide": "SELECT COLUMNS(lambda c: c <> '_duckstring_f') FROM t",
}
EXTRAS = ["", ", id AS extra", ", id::DOUBLE AS extra", ", id::TEXT AS extra", ", 1 AS other"]


def refresh(con):
    return {run["name"]: run for run in call(con, "CALL trickle_refresh()")}


@pytest.mark.parametrize("kind", ["plain", "merge", "upsert", "append", "view"])
def test_only_the_views_that_read_a_column_recompute(con, kind, soak):
    rng = random.Random(kind)

    def write(turn, extra):
        ids = f"{3 * turn}, {3 * turn + 3}" if kind == "append" else f"{turn % 3}, 9"
        rows = f"SELECT id, id % 3 AS k, id * {turn} AS x{extra} "
        rows += f"FROM (SELECT range::INT AS id FROM range({ids}))"
        if kind == "plain":
            con.execute(f"CREATE OR REPLACE TABLE t AS {rows}")
        elif kind == "view":
            con.execute(f"CALL trickle_view('t', $${rows}$$, pk := 'id')")
        else:
            policy = "'replace', retain_n := 3"
            con.execute(
                f"CALL trickle_{kind}('t', $${rows}$$, pk := 'id', on_schema_change := {policy})"
            )

    write(0, "")
    for name, query in QUERIES.items():
        con.execute(f"CALL trickle_view('{name}', $${query}$$, strategy := 'incremental')")
    for turn in range(1, 200 if soak else 8, 2):
        write(turn, rng.choice(EXTRAS))
        if rng.random() < 0.5:
            write(turn + 1, rng.choice(EXTRAS))
        assert refresh(con)["narrow"]["strategy"] == "incremental"
        for name, query in QUERIES.items():
            assert_same_rows(con, f"FROM {name}", query)
        if kind not in ("plain", "append"):
            assert call(con, "FROM trickle_verify('t')")[0]["ok"]
            assert_same_rows(con, "FROM t__window(NULL, NULL) SELECT id, x", "FROM t SELECT id, x")


def test_evolving_and_altering_leave_a_view_that_has_no_work_alone(con):
    con.execute("""
        CREATE TABLE u AS SELECT 1 AS id, 1 AS y, 1 AS z;
        CALL trickle_merge('t', 'SELECT 1 AS id, 1 AS x, 1 AS w', pk := 'id');
        CALL trickle_view('v', 'SELECT x, y FROM t JOIN u USING (id)');
        CALL trickle_upsert('t', 'SELECT 1 AS id, 1 AS x, 1::BIGINT << 40 AS w, 1 AS n LIMIT 0');
        ALTER TABLE u DROP z;
        ALTER TABLE u ADD note TEXT""")
    assert refresh(con)["v"]["strategy"] == "skipped"
    con.execute("ALTER TABLE u ALTER y TYPE BIGINT")
    assert refresh(con)["v"]["reason"] == "the schema of a source changed"


def test_a_column_that_went_and_came_back_is_not_the_one_that_was_read(con):
    write = "CALL trickle_upsert('t', 'SELECT {}', pk := 'id', on_schema_change := 'replace')"
    con.execute(write.format("1 AS id, 5 AS x"))
    con.execute("CALL trickle_view('v', 'SELECT id, x FROM t', p := 1)")
    con.execute(write.format("2 AS id"))
    con.execute(write.format("3 AS id, 7 AS x"))
    assert refresh(con)["v"]["strategy"] == "full"
    assert_same_rows(con, "FROM v", "FROM t")


def test_an_unread_column_can_change_what_a_position_means(con):
    query = "SELECT p.second, q.b, q.c FROM t p(first, second), t q"
    con.execute("CREATE TABLE t AS SELECT 1 AS a, 2 AS b, 3 AS c")
    con.execute(f"CALL trickle_view('v', '{query}'); ALTER TABLE t DROP a")
    refresh(con)
    assert_same_rows(con, "FROM v", query)
