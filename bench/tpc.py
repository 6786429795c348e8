"""What TPC-H and TPC-DS share: each query is a view, timed beside its recompute."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from .measure import Bound, Comparison, Result, Timing, WrongResult, literal, median, timed
from .sides import Duckstring
from .tpch_data import Query


def compare_queries(
    side: Duckstring,
    section: str,
    queries: list[Query],
    change: Callable[[int], object],
    mean: float,
    worst: float,
) -> Iterator[Result]:
    """`change` writes the sources for a round. `mean` and `worst` are the targets."""
    timings: dict[tuple[str, str], list[Timing]] = defaultdict(list)
    for query in queries:
        if query.setup:
            side.con.execute(query.setup)
        side.call(f"trickle_view('{query.name}', {literal(query.select)})")
    side.con.execute("CHECKPOINT")
    for number in range(side.settings.rounds):
        change(number)
        for query in queries:
            refresh = partial(side.call, f"trickle_refresh(name := '{query.name}')")
            timings[query.name, "duckstring"].append(timed(refresh))
        for query in queries:
            rebuild = f"CREATE OR REPLACE TABLE recomputed AS {query.select}"
            timings[query.name, "recompute"].append(timed(partial(side.con.execute, rebuild)))
            check_rows(side, query)

    speedups = []
    for query in queries:
        medians = {name: median(timings[query.name, name]) for name in ("duckstring", "recompute")}
        if medians["duckstring"].strategy != "skipped":
            speedups.append(medians["recompute"].ms / medians["duckstring"].ms)
            yield Comparison(section, query.name.upper(), medians, {"recompute": worst})
    if speedups:
        found = statistics.geometric_mean(speedups)
        label = f"Geometric mean of the {len(speedups)} queries that read a changed table"
        yield Bound(section, label, f"{found:.2f}×", f"at least {mean:g}×", found >= mean)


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
