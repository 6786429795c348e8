"""A small pipeline with each kind of source and of state, and its oracle."""

from support import assert_same_rows, call, literal

VIEWS = {
    "sales": "SELECT id, category, quantity * price amount FROM orders JOIN products USING (sku)",
    "totals": "SELECT category, sum(amount) AS total, max(amount) AS top FROM sales GROUP BY ALL",
    "ranked": "SELECT id, rank() OVER (PARTITION BY category ORDER BY amount DESC) AS r FROM sales",
}
RUNNING = "SELECT id, sku, sum(id) OVER (PARTITION BY sku ORDER BY id) AS so_far FROM events"
USABLE = """SELECT category, count(DISTINCT shelf) AS shelves FROM stock JOIN products USING (sku)
    WHERE expires > now() GROUP BY ALL"""
LATEST = "SELECT max(id) AS id, sku FROM events GROUP BY sku"
REFRESHED = {**VIEWS, "running": RUNNING, "usable": USABLE, "sku_latest": LATEST}
TRICKLES = ["orders", "products", "events", *REFRESHED]
REFRESH = "CALL trickle_refresh()"


def sources(step, size=300):
    """Each source's rows after `step`. A step inserts, updates and deletes a few."""
    return {
        "orders": f"""SELECT i AS id, i % 20 AS sku, 1 + (i + {step}) // 50 % 7 AS quantity
            FROM range({step}, {step + size}) r(i)""",
        "products": f"""SELECT i AS sku, 'c' || i % 4 AS category, (i + {step}) // 20 AS price
            FROM range(20) r(i)""",
        "events": f"SELECT i AS id, i % 5 AS sku FROM range({size + 3 * step}) r(i)",
        "stock": f"""SELECT i // 3 AS shelf, i % 20 AS sku, {step} * (i = {step})::INT AS moved,
            make_date(2000 + 200 * (i % 2), 1, 1) AS expires
            FROM range({step}, {step + size}) r(i)""",
    }


def writes(step, size=300, options=""):
    """The statements that bring each source to `step`."""
    inlets = sources(step, size)
    plain = f"CREATE OR REPLACE TABLE stock AS {inlets.pop('stock')}"
    return [
        f"CALL trickle_{'append' if name == 'events' else 'merge'}('{name}', {literal(rows)}, "
        f"pk := '{'sku' if name == 'products' else 'id'}'{options})"
        for name, rows in inlets.items()
    ] + [plain]


def build(con, size=300, options=""):
    statements = [
        *writes(0, size, options),
        *(f"CALL trickle_view('{v}', {literal(q)}, p := 1{options})" for v, q in VIEWS.items()),
        f"""CALL trickle_accumulate('running', 'events', along := 'id', by := 'sku',
            metrics := {{so_far: 'sum(id)'}}, p := 1{options})""",
        f"""CALL trickle_view('usable', {literal(USABLE)}, p := 1, cluster_by := 'category',
            changelog := false{options})""",
        f"""CALL trickle_follow('sku_latest', 'SELECT id, sku FROM events', pk := 'sku',
            cursor := 'id', sequence_by := 'id'{options})""",
    ]
    for statement in statements:
        call(con, statement)


def advance(con, step, size=300):
    for statement in [*writes(step, size), REFRESH]:
        call(con, statement)


def assert_logs_sum_to_tables(con):
    for name in ["orders", "products", *VIEWS, "running", "sku_latest"]:
        net = f"""SELECT * EXCLUDE (_duckstring_d, _duckstring_f), sum(_duckstring_d)::INT AS n
            FROM {name}__changelog GROUP BY ALL HAVING n != 0"""
        assert_same_rows(con, net, f"SELECT *, 1 AS n FROM {name}")


def assert_views_equal_a_recompute(con):
    for name, query in REFRESHED.items():
        assert_same_rows(con, f"FROM {name}", query)


def assert_whole(con):
    """Nothing was half written, and the views' state still serves an incremental refresh."""
    assert_logs_sum_to_tables(con)
    reports = call(con, REFRESH)
    assert len(reports) == len(REFRESHED)
    assert {report["strategy"] for report in reports} <= {"incremental", "skipped"}, reports
    assert_views_equal_a_recompute(con)


def assert_verified(con):
    for name in TRICKLES:
        [verdict] = call(con, f"FROM trickle_verify('{name}')")
        assert verdict["ok"], (name, verdict)
