"""Views over every type, over long histories, and as trickle_explain shows them."""

import random
import re

import duckdb
import pytest
from support import CLI, EXTENSION, assert_same_rows, call, literal, run

SHAPES = [
    "SELECT id, c FROM t WHERE c IS NOT NULL",
    "SELECT a.id, b.c FROM t a JOIN t b USING (c)",
    "SELECT a.id, b.c FROM t a LEFT JOIN t b ON a.c = b.c AND a.id < b.id",
    "SELECT c, count(*) AS n, max(id) AS id FROM t GROUP BY c",
    "SELECT id % 2 AS odd, min(c) AS low, arg_max(c, id) AS latest FROM t GROUP BY ALL",
    "SELECT c, sum(id) OVER (PARTITION BY c ORDER BY id) AS n FROM t",
    "SELECT lag(c) OVER w AS previous, max(c) OVER w AS high FROM t WINDOW w AS (ORDER BY id)",
    "SELECT id, c FROM t ORDER BY c, id LIMIT 2",
]
TYPES = duckdb.sql("FROM test_all_types()").columns
COMMON = ["uhugeint", "time_tz", "bit", "small_enum", "union", "map", "fixed_int_array", "struct"]


@pytest.mark.parametrize("column", TYPES)
def test_type_passes_through(con, column, soak):
    if not soak and column not in COMMON:
        pytest.skip("runs under --soak")
    con.execute(f'CREATE TABLE kinds AS SELECT "{column}" AS c FROM test_all_types()')
    for step, rows in enumerate(
        ["(1, 0), (2, 2)", "(1, 0), (2, 2), (3, 1), (4, 0)", "(2, 1), (4, 0)"]
    ):
        source = f"SELECT id, c FROM (VALUES {rows}) v(id, n) JOIN kinds ON kinds.rowid = n"
        con.execute("CALL trickle_merge('t', ?, pk := 'id')", [source])
        for number, query in enumerate(SHAPES):
            [done] = call(con, "CALL trickle_view(?, ?, p := 1)", [f"v{number}", query])
            assert done["strategy"] == ("incremental" if step else "initial"), (query, done)
            assert_same_rows(con, f"FROM v{number}", query)


def test_a_group_updated_again_and_again_does_not_drift(con, soak):
    rng = random.Random(4)
    query = """SELECT g, sum(x) AS total, avg(x) AS mean, var_samp(x) AS spread,
        regr_slope(x, id) AS slope, product(1 + x / (1 + abs(x)) / 2) AS factor, max(x) AS high
        FROM t GROUP BY g"""
    upsert = "CALL trickle_upsert('t', ?, pk := 'id')"
    tame = "SELECT i::INT AS id, 1 AS g, i / 7 AS x FROM range({}) r(i)"
    con.execute(upsert, [tame.format(20)])
    con.execute("CALL trickle_view('v', ?, p := 1)", [query])
    for _ in range(10_000 if soak else 60):
        x = rng.uniform(-1, 1) * 10 ** rng.choice([0, 9, 18, 100])
        con.execute(upsert, [f"SELECT {rng.randrange(5)} AS id, 1 AS g, {x:e} AS x"])
        assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
    con.execute(upsert, [tame.format(5)])
    assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
    assert_same_rows(con, "FROM v", query, rel_tol=1e-9)


PIPELINE = """
CALL trickle_append('order_line', 'SELECT 1 order_id, 1 product_id, 1 store_id, 2 quantity',
    pk := 'order_id');
CALL trickle_merge('product', $$SELECT 1 product_id, 'tea' category, 2.5 unit_price$$,
    pk := 'product_id');
CALL trickle_merge('store', 'SELECT 1 store_id, 1 region_id', pk := 'store_id');
CREATE TABLE region AS SELECT 1 region_id, 'north' AS region;
CALL trickle_view('priced_line', $$
    SELECT order_id, store_id, category, round(quantity * unit_price, 2) AS revenue
    FROM order_line JOIN product USING (product_id) WHERE quantity > 0 AND category LIKE 't%'$$);
CALL trickle_view('best_seller', $$
    SELECT region, category, sum(revenue) AS revenue, avg(revenue) AS mean, count(*) AS lines
    FROM priced_line JOIN store USING (store_id) LEFT JOIN region USING (region_id)
    GROUP BY region, category
    QUALIFY rank() OVER (PARTITION BY region ORDER BY sum(revenue) DESC) <= 3$$);
"""
PLAN = """\
best_seller: merge view, key region, category
└─ Filter rank() <= 3
   └─ Stage 2: Window rank() per region
      │ · ranks new rows beside the kept ones; reads a partition again if
      │   a kept row goes
      │ · keeps its result in the view's own table
      └─ Compute revenue, mean
         └─ Stage 1: Group by region, category
            │ · merges the change into its groups
            │ · keeps count(*), count(revenue), sum(revenue)
            └─ Left join on region_id
               │ · rejoins the changed keys; no state
               ├─ Inner join on store_id
               │  │ · joins each change to the other inputs; no state
               │  ├─ priced_line: a Trickle view
               │  └─ store: a merge Trickle
               └─ region: a plain table
                    · changed blocks are compared with a mirror of
                      region_id, region (1 row)

priced_line: merge view, key order_id
└─ Compute revenue
   └─ Inner join on product_id
      │ · joins each change to the other inputs; no state
      ├─ Filter quantity > 0
      │  └─ order_line: an append Trickle
      └─ Filter category LIKE 't%'
         └─ product: a merge Trickle
"""


def test_explain_reads_well_in_80_columns():
    script = f"LOAD {literal(EXTENSION)}; {PIPELINE} FROM trickle_explain('best_seller');"
    printed = run(CLI, "-unsigned", "-cmd", ".maxwidth 80", "-c", script)
    for line in PLAN.splitlines():
        assert f"│ {line} " in printed


def test_explain_shows_the_plan_and_its_statements(con):
    con.execute(PIPELINE)
    plan = "SELECT string_agg(plan || '\n', '') FROM trickle_explain('best_seller', sql := ?)"
    assert con.execute(plan, [False]).fetchone() == (PLAN,)
    [statements] = con.execute(plan, [True]).fetchone()
    for written in ("stage_", "best_seller", "log_", "catalog"):
        assert re.search(rf'INSERT INTO \S+"{written}', statements), written
