"""What TPC-H and TPC-DS share: each query is a view, timed beside its recompute."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial

from .measure import Bound, Result, WrongResult, literal, median, timed
from .rule import REFRESHES, Runs
from .sides import Duckstring
from .tpch_data import Query


def compare_queries(
    side: Duckstring,
    section: str,
    queries: list[Query],
    change: Callable[[int], object],
    mean: float | None,
) -> Iterator[Result]:
    """`change` writes the sources for a round. `mean` is the target for the speed-ups."""
    runs = {query.name: Runs() for query in queries}
    for query in queries:
        side.con.execute(query.setup or "SELECT 1")
    side.con.execute("CHECKPOINT")
    for number in range(1 + REFRESHES):
        if number:
            change(number - 1)
        for query in queries:
            define = f"trickle_view('{query.name}', {literal(query.select)})"
            call = f"trickle_refresh(name := '{query.name}')" if number else define
            runs[query.name].ours.append(timed(partial(side.call, call)))
        # Every third round is enough for a median, and has the last.
        for query in queries if number % 3 == 0 else []:
            rebuild = f"CREATE OR REPLACE TABLE recomputed AS {query.select}"
            runs[query.name].rebuilds.append(timed(partial(side.con.execute, rebuild)))
            check_rows(side, query)

    changed = {name: it for name, it in runs.items() if median(it.judged()).strategy != "skipped"}
    for name, it in changed.items():
        yield it.bound(section, name.upper())
    if changed:
        speedups = [it.rebuild() / median(it.judged()).ms for it in changed.values()]
        found = statistics.geometric_mean(speedups)
        label = f"Speed-up of the {len(speedups)} queries that read a changed table, geometric mean"
        measured = f"{found:.2f}×, from {min(speedups):.2f}× to {max(speedups):.1f}×"
        target = (f"at least {mean:g}×", found >= mean) if mean else ("", None)
        yield Bound(section, label, measured, *target)


def check_rows(side: Duckstring, query: Query) -> None:
    def is_close(a: object, e: object) -> bool:
        if isinstance(a, float) and isinstance(e, float):
            return math.isclose(a, e) or (math.isnan(a) and math.isnan(e))
        return a == e

    def rows(table: str) -> list[tuple[object, ...]]:
        # Rounding must not decide the order.
        def key(row: tuple[object, ...]) -> str:
            return repr([f"{it:.6g}" if isinstance(it, float) else it for it in row])

        return sorted(side.con.execute(f"FROM {table}").fetchall(), key=key)

    actual, expected = rows(query.name), rows("recomputed")
    pairs = zip(actual, expected, strict=False)
    if len(actual) != len(expected) or not all(all(map(is_close, a, e)) for a, e in pairs):
        raise WrongResult(f"{query.name} differs from a recompute")
