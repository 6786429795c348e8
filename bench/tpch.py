"""The 22 TPC-H queries as views, while orders come and go with their lines."""

from __future__ import annotations

import math
import resource
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from .measure import (
    Bound,
    Comparison,
    Result,
    Settings,
    Timing,
    WrongResult,
    literal,
    median,
    timed,
)
from .sides import Duckstring
from .tpch_data import KEYS, ROOT, generate

# Orders fall into 1,000 buckets. Each round inserts one that was held back and deletes another.
BUCKET = {"orders": "hash(o_orderkey) % 1000", "lineitem": "hash(l_orderkey) % 1000"}


def tpch(settings: Settings) -> Iterator[Result]:
    directory = ROOT / "build" / "tpch" / f"{settings.tpch_scale:g}"
    queries = generate(settings.tpch_scale, directory)
    queries = [queries[number - 1] for number in settings.tpch_queries] or queries
    files = {table: f"FROM {literal(directory / f'{table}.parquet')}" for table in KEYS}
    text = " ".join(query.setup + query.select for query in queries)
    tables = [table for table in KEYS if table in text]
    timings: dict[tuple[str, str], list[Timing]] = defaultdict(list)

    with Duckstring(settings) as side:
        for table in tables:
            kept = f" WHERE {BUCKET[table]} >= {settings.rounds}" if table in BUCKET else ""
            side.merge(table, files[table] + kept, KEYS[table])
        for query in queries:
            if query.setup:
                side.con.execute(query.setup)
            side.call(f"trickle_view('{query.name}', {literal(query.select)})")
        side.con.execute("CHECKPOINT")

        for number in range(settings.rounds):
            for table in (table for table in tables if table in BUCKET):
                change = f"""
                    SELECT *, if({BUCKET[table]} = {number}, 1, -1)::BIGINT AS _duckstring_d
                    {files[table]} WHERE {BUCKET[table]} IN ({number}, {999 - number})"""
                side.call(f"trickle_apply('{table}', {literal(change)})")
            for query in queries:
                refresh = partial(side.call, f"trickle_refresh(name := '{query.name}')")
                timings[query.name, "duckstring"].append(timed(refresh))
            for query in queries:
                rebuild = f"CREATE OR REPLACE TABLE recomputed AS {query.select}"
                timings[query.name, "recompute"].append(timed(partial(side.con.execute, rebuild)))
                check_rows(side, query.name)

    section, speedups, reached = f"TPC-H at scale {settings.tpch_scale:g}", [], []
    for query in queries:
        medians = {name: median(timings[query.name, name]) for name in ("duckstring", "recompute")}
        speedups.append(medians["recompute"].ms / medians["duckstring"].ms)
        if medians["duckstring"].strategy != "skipped":
            reached.append(speedups[-1])
        yield Comparison(section, query.name.upper(), medians, {"recompute": 0.7})
    mean = statistics.geometric_mean(speedups)
    label = f"Geometric mean of {len(queries)} speed-ups"
    yield Bound(section, label, f"{mean:.2f}×", "at least 2×", mean >= 2)
    if 0 < len(reached) < len(queries):
        label = f"The same for the {len(reached)} queries that read a changed table"
        yield Bound(section, label, f"{statistics.geometric_mean(reached):.2f}×")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    yield Bound(section, "Peak memory, loading and recomputes included", f"{peak / 1e9:.1f} GB")


def check_rows(side: Duckstring, view: str) -> None:
    # Only a result of one row starts with an inexact column, so both sort alike.
    actual, expected = (
        side.con.execute(f"FROM {table} ORDER BY ALL").fetchall() for table in (view, "recomputed")
    )
    same = len(actual) == len(expected) and all(
        math.isclose(a, e) if isinstance(a, float) and isinstance(e, float) else a == e
        for ours, theirs in zip(actual, expected, strict=True)
        for a, e in zip(ours, theirs, strict=True)
    )
    if not same:
        raise WrongResult(f"{view} differs from a recompute")
