"""Queries up to the stated limits are maintained, and those past them are refused by name."""

import duckdb
import pytest
from support import assert_same_rows, call


def joined(count, how=""):
    joins = "".join(f" {how} JOIN t t{n} ON t{n}.id = t{n - 1}.next" for n in range(1, count))
    return f"SELECT t0.id, t{count - 1}.x FROM t t0{joins}"


def nested(depth, step):
    query = "SELECT id, x FROM t"
    for _ in range(depth):
        query = step.format(query)
    return query


def doubled(depth):
    """Each CTE reads the one before it twice."""
    step = "c{1} AS (SELECT a.id, (a.x + b.x) % 9 AS x FROM c{0} a JOIN c{0} b USING (id))"
    steps = ", ".join(step.format(n, n + 1) for n in range(depth))
    return f"WITH c0 AS MATERIALIZED (FROM t), {steps} FROM c{depth}"


def aliased(depth):
    """Each alias reads the one before it twice."""
    steps = ", ".join(f"(a{n} + a{n}) % 9 AS a{n + 1}" for n in range(depth))
    return f"SELECT x AS a0, {steps} FROM t"


def load(con, step):
    rows = f"SELECT i AS id, (i + 1) % 4 AS next, (i + {step}) // 4 AS x FROM range(4) r(i)"
    call(con, "CALL trickle_merge('t', ?, pk := 'id')", [rows])


WITHIN = {
    "20 joins": joined(20),
    "20 left joins": joined(20, "LEFT"),
    "12 full joins": joined(12, "FULL"),
    "100 subqueries": nested(100, "SELECT id, x + 1 AS x FROM ({})"),
    "15 aggregates": nested(15, "SELECT id, max(x) AS x FROM ({}) GROUP BY id"),
    "15 INs": nested(15, "SELECT id, x FROM t WHERE id IN (SELECT id + x FROM ({}))"),
    "60 sums": "SELECT x" + " + x" * 60 + " AS total FROM t",
    "200 unions": " UNION ALL ".join(["FROM t"] * 200),
    "25 doublings": doubled(25),
    "8 aliases": aliased(8),
    "long list": f"FROM t WHERE x IN ({', '.join(map(str, range(1, 5000)))})",
}
PAST = {
    "length": (f"SELECT '{'x' * 2**20}' FROM t", "longer than"),
    "joins": (joined(65), "more than 64 tables"),
    "subqueries": (nested(600, "FROM ({})"), "nests too deeply|depth"),
    "expression": ("SELECT x" + " + x" * 5000 + " FROM t", "nests too deeply|depth"),
    "aliases": (aliased(40), "expands to"),
}


@pytest.mark.parametrize("case", WITHIN)
def test_within_the_limits(con, case):
    for step, strategy in enumerate(["initial", "incremental"]):
        load(con, step)
        [run] = call(con, "CALL trickle_view('v', ?, p := 1)", [WITHIN[case]])
        assert run["strategy"] == strategy
    assert_same_rows(con, "FROM v", WITHIN[case])


@pytest.mark.parametrize("case", PAST)
def test_past_the_limits(con, case):
    load(con, 0)
    query, message = PAST[case]
    with pytest.raises(duckdb.Error, match=message):
        call(con, "CALL trickle_view('v', ?)", [query])
    assert len(call(con, "FROM trickle_tables()")) == 1


def test_sql_views_that_double_are_refused(con):
    load(con, 0)
    for level in range(12):
        call(con, f"CREATE VIEW s{level} AS FROM t")
    for level in reversed(range(1, 12)):
        twice = f"FROM s{level - 1} UNION ALL FROM s{level - 1}"
        call(con, f"CREATE OR REPLACE VIEW s{level} AS {twice}")
    with pytest.raises(duckdb.Error, match="expands to more than 2000"):
        call(con, "CALL trickle_view('v', 'FROM s11')")
