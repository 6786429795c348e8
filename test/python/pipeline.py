"""A small pipeline with a join, an aggregate, a window and a running sum, and its oracle."""

from support import assert_same_rows, call, literal

VIEWS = {
    "sales": "SELECT id, category, quantity * price amount FROM orders JOIN products USING (sku)",
    "totals": "SELECT category, sum(amount) AS total, max(amount) AS top FROM sales GROUP BY ALL",
    "ranked": "SELECT id, rank() OVER (PARTITION BY category ORDER BY amount DESC) AS r FROM sales",
}
RUNNING = "SELECT id, sku, sum(id) OVER (PARTITION BY sku ORDER BY id) AS so_far FROM events"
TRICKLES = ["orders", "products", "events", *VIEWS, "running"]
REFRESH = "CALL trickle_refresh()"


def sources(step, size=300):
    """Each inlet's rows after `step`. A step inserts, updates and deletes a few."""
    return {
        "orders": f"""SELECT i AS id, i % 20 AS sku, 1 + (i + {step}) // 50 % 7 AS quantity
            FROM range({step}, {step + size}) r(i)""",
        "products": f"""SELECT i AS sku, 'c' || i % 4 AS category, (i + {step}) // 20 AS price
            FROM range(20) r(i)""",
        "events": f"SELECT i AS id, i % 5 AS sku FROM range({size + 3 * step}) r(i)",
    }


def writes(step, size=300, options=""):
    """The calls that bring each inlet to `step`."""
    return [
        f"CALL trickle_{'append' if name == 'events' else 'merge'}('{name}', {literal(rows)}, "
        f"pk := '{'sku' if name == 'products' else 'id'}'{options})"
        for name, rows in sources(step, size).items()
    ]


def build(con, size=300, options=""):
    statements = [
        *writes(0, size, options),
        *(f"CALL trickle_view('{v}', {literal(q)}, p := 1{options})" for v, q in VIEWS.items()),
        f"""CALL trickle_accumulate('running', 'events', along := 'id', by := 'sku',
            metrics := {{so_far: 'sum(id)'}}, p := 1{options})""",
    ]
    for statement in statements:
        call(con, statement)


def advance(con, step, size=300):
    for statement in [*writes(step, size), REFRESH]:
        call(con, statement)


def assert_logs_sum_to_tables(con):
    for name in ["orders", "products", *VIEWS, "running"]:
        net = f"""SELECT * EXCLUDE (_duckstring_d, _duckstring_f), sum(_duckstring_d)::INT AS n
            FROM {name}__changelog GROUP BY ALL HAVING n != 0"""
        assert_same_rows(con, net, f"SELECT *, 1 AS n FROM {name}")


def assert_views_equal_a_recompute(con):
    for name, query in {**VIEWS, "running": RUNNING}.items():
        assert_same_rows(con, f"FROM {name}", query)


def assert_whole(con):
    """Nothing was half written, and the views' state still serves an incremental refresh."""
    assert_logs_sum_to_tables(con)
    reports = call(con, REFRESH)
    assert len(reports) == 4
    assert {report["strategy"] for report in reports} <= {"incremental", "skipped"}, reports
    assert_views_equal_a_recompute(con)


def assert_verified(con):
    for name in TRICKLES:
        [verdict] = call(con, f"FROM trickle_verify('{name}')")
        assert verdict["ok"], (name, verdict)
