"""Settings, timing, results and the check against a recompute."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

Connection = duckdb.DuckDBPyConnection


@dataclass(frozen=True)
class Settings:
    extension: Path
    scratch: Path
    only: frozenset[str]
    rows: int
    rounds: int
    reference: bool
    recompute: bool
    tpch_scale: float
    queries: tuple[int, ...]


@dataclass(frozen=True)
class Timing:
    ms: float
    strategy: str = ""


@dataclass(frozen=True)
class Comparison:
    """A refresh beside the baselines. Targets are the least speed-up over each."""

    section: str
    label: str
    timings: dict[str, Timing]
    targets: dict[str, float] = field(default_factory=dict)
    share: float | None = None  # Places it on the sweep's chart.

    def speedup(self, baseline: str) -> float | None:
        timing = self.timings.get(baseline)
        return timing.ms / self.timings["duckstring"].ms if timing else None

    def verdicts(self) -> dict[str, bool]:
        ratios = {baseline: self.speedup(baseline) for baseline in self.targets}
        return {baseline: r >= self.targets[baseline] for baseline, r in ratios.items() if r}


@dataclass(frozen=True)
class Bound:
    """Any other figure, with its verdict if it has a target."""

    section: str
    label: str
    measured: str
    target: str = ""
    met: bool | None = None


Result = Comparison | Bound


class WrongResult(Exception):
    pass


def at_most(
    label: str,
    value: float,
    base: float,
    limit: float | None,
    section: str = "Other bounds",
    unit: str = "ms",
) -> Bound:
    measured = f"{value / base:.2f}× ({figure(value)} against {figure(base)} {unit})"
    if limit is None:
        return Bound(section, label, measured)
    return Bound(section, label, measured, f"at most {limit:g}×", value <= limit * base)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def timed(work: Callable[[], object]) -> Timing:
    """If `work` returns text, that is the strategy it used."""
    started = time.perf_counter()
    outcome = work()
    ms = (time.perf_counter() - started) * 1000
    return Timing(ms, outcome if isinstance(outcome, str) else "")


def median(timings: Sequence[Timing]) -> Timing:
    strategies = ", ".join(sorted({timing.strategy for timing in timings}))
    return Timing(statistics.median(timing.ms for timing in timings), strategies)


def repeat(rounds: int, prepare: Callable[[], object], work: Callable[[], object]) -> Timing:
    """The median time of `work`, each time after an untimed `prepare`."""
    timings = []
    for _ in range(rounds):
        prepare()
        timings.append(timed(work))
    return median(timings)


def literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def scalar(con: Connection, sql: str) -> Any:
    return con.execute(sql).fetchall()[0][0]


def check(
    con: Connection, table: str, query: str, key: Sequence[str], tolerance: float = 1e-9
) -> None:
    """Raises unless `table` holds the rows of `query`, in which `key` is unique."""
    relation = con.sql(query)
    types = dict(zip(relation.columns, map(str, relation.types), strict=True))
    stored = con.sql(f"FROM {table}")
    floats = {n for n, t in zip(stored.columns, stored.types, strict=True) if str(t) == "DOUBLE"}
    equal = ["a.present", "e.present"]
    for name in (name for name in types if name not in key):
        a, e = f'a."{name}"', f'e."{name}"'
        close = f" OR abs({a} - {e}) <= {tolerance} * abs({e})" if name in floats else ""
        equal.append(f"({a} IS NOT DISTINCT FROM {e}{close})")
    on = " AND ".join(f'a."{name}" IS NOT DISTINCT FROM e."{name}"' for name in key) or "true"
    pairs, wrong = con.execute(f"""
        SELECT count(*), count(*) FILTER (({" AND ".join(equal)}) IS NOT TRUE)
        FROM (SELECT *, true AS present FROM {table}) a
        FULL JOIN (SELECT *, true AS present FROM ({query})) e ON {on}""").fetchall()[0]
    # A row stored twice would pair twice, and pass the comparison above.
    surplus = pairs - scalar(con, f"SELECT count(*) FROM ({query})")
    if wrong or surplus:
        raise WrongResult(f"{table} differs from a recompute in {max(wrong, surplus):,} rows")
