"""Results as Markdown tables and a chart."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import duckdb

from .measure import Bound, Comparison, Result, Settings, figure, scalar

BASELINES = ("recompute", "reference")
COLOURS = {"duckstring": "#0072b2", "recompute": "#666666", "reference": "#d55e00"}


def method(settings: Settings) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    threads = scalar(duckdb.connect(), "SELECT current_setting('threads')")
    return (
        f"{model[1] if model else platform.machine()}, {threads} threads, {memory:.0f} GiB, "
        f"{platform.system()}, DuckDB {duckdb.__version__}. {settings.rows:,} order lines. "
        f"Medians of {settings.rounds} refreshes on database files, commit included."
    )


def verdict(met: bool | None) -> str:
    return {True: "met", False: "**missed**", None: ""}[met]


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    """A Markdown table without its empty columns."""
    kept = [n for n in range(len(header)) if any(row[n] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return [*(f"| {' | '.join(line[n] for n in kept)} |" for line in lines), ""] if rows else []


def comparison_row(result: Comparison) -> list[str]:
    cells = [result.label, result.timings["duckstring"].strategy]
    for side in COLOURS:
        cells.append(f"{figure(result.timings[side].ms)} ms" if side in result.timings else "")
    for baseline in BASELINES:
        speedup, met = result.speedup(baseline), result.verdicts().get(baseline)
        target = "" if met is None else f" (target {result.targets[baseline]:g}×, {verdict(met)})"
        cells.append(f"{figure(speedup)}×{target}" if speedup else "")
    return cells


def markdown(results: Sequence[Result]) -> str:
    header = ["Workload", "Strategy", "duckstring", "Recompute", "Reference"]
    header += [f"Against {baseline}" for baseline in BASELINES]
    lines = []
    for section in dict.fromkeys(result.section for result in results):
        members = [result for result in results if result.section == section]
        comparisons = [comparison_row(r) for r in members if isinstance(r, Comparison)]
        bounds = [
            [r.label, r.measured, r.target, verdict(r.met)] for r in members if isinstance(r, Bound)
        ]
        lines += [f"### {section}", "", *table(header, comparisons)]
        lines += table(["Figure", "Measured", "Target", "Verdict"], bounds)
    return "\n".join(lines)


def tally(results: Sequence[Result]) -> str:
    verdicts = [r.met for r in results if isinstance(r, Bound) and r.met is not None]
    verdicts += [m for r in results if isinstance(r, Comparison) for m in r.verdicts().values()]
    return f"{sum(verdicts)} of {len(verdicts)} targets met."


def draw_sweep(points: Sequence[Comparison], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    chart = Figure(figsize=(7, 4), layout="constrained")
    axes = chart.subplots()
    shares = [100 * (point.share or 0) for point in points]
    for side in points[0].timings:
        times = [point.timings[side].ms for point in points]
        axes.loglog(shares, times, marker="o", color=COLOURS[side], label=side)
    axes.set(title=points[0].section, xlabel="Rows changed", ylabel="Refresh time")
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.yaxis.set_major_formatter("{x:,g} ms")
    axes.grid(alpha=0.3)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "duckstring"}):
        chart.savefig(path, metadata={"Date": None})
