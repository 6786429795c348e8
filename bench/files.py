"""Text files, whose every value is checked against its column's type."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from .measure import Result, Settings, Timing, at_most, check, literal, median, timed
from .sides import Duckstring, Recompute


def csv_load(settings: Settings) -> Iterator[Result]:
    rows = settings.rows // 10
    file = literal(settings.scratch / "orders.csv")
    orders = f"""
        SELECT i AS id, 'customer ' || hash(i) % 50000 AS customer, hash(i, 1) % 20 AS quantity,
            (hash(i, 2) % 100000 / 100)::DECIMAL(9, 2) AS price,
            TIMESTAMP '2026-01-01' + to_seconds(i * 7) AS ordered,
            ['new', 'paid', 'sent'][1 + i % 3] AS status
        FROM range({rows}) r(i)"""
    with Duckstring(settings) as ours, Recompute(settings) as plain:
        plain.con.execute(f"COPY ({orders}) TO {file}")
        loads = {
            ours: f"CALL trickle_merge('orders', {file}, pk := 'id')",
            plain: f"CREATE TABLE orders AS FROM {file}",
        }
        timings: dict[str, list[Timing]] = {side.name: [] for side in loads}
        for _ in range(settings.rounds):
            for side, load in loads.items():
                side.con.execute("DROP TABLE IF EXISTS orders; CHECKPOINT")
                timings[side.name].append(timed(partial(side.con.execute, load)))
        check(ours.con, "orders", f"FROM {file}", ["id"])
    time, plain_time = (median(side).ms for side in timings.values())
    label = f"First load of a {rows:,}-row CSV file against `CREATE TABLE AS`"
    yield at_most(label, time, plain_time, None)
