"""Times duckstring beside a recompute and the Python reference, and checks every result."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import duckdb

from . import report
from .catalog import GROUPS, ON_REQUEST, run_group
from .measure import Comparison, Result, Settings, WrongResult
from .tpch_data import ROOT

NAMES = [name for names in GROUPS.values() for name in names]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", metavar="NAME", help=f"a name or its start: {', '.join(NAMES)}")
    add("--rows", type=int, default=10_000_000, help="order lines")
    add("--rounds", type=int, default=5, help="refreshes behind each median")
    add("--no-reference", action="store_true")
    add("--no-recompute", action="store_true", help="leave it out where it is only a baseline")
    add("--tpch-scale", type=float, default=1)
    add("--queries", "--tpch-queries", nargs="+", type=int, default=[], metavar="N")
    add("--output", type=Path, default=ROOT / "build/bench", help="for report.md and sweep.svg")
    args = parser.parse_args()
    for start in args.only or []:
        if not any(name.startswith(start) for name in NAMES):
            parser.error(f"no workload starts with {start!r}; choose from {', '.join(NAMES)}")
    return args


def main() -> int:
    args = arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    default_extension = ROOT / "build/release/duckstring.duckdb_extension"
    chosen = [name for name in NAMES if name.startswith(tuple(args.only or []))]
    chosen = chosen or [name for name in NAMES if name not in ON_REQUEST]
    results: list[Result] = []
    failures = []
    with tempfile.TemporaryDirectory(dir=args.output) as scratch:
        settings = Settings(
            extension=Path(os.environ.get("DUCKSTRING_EXTENSION", default_extension)).resolve(),
            scratch=Path(scratch).resolve(),
            only=frozenset(chosen),
            rows=args.rows,
            rounds=args.rounds,
            reference=not args.no_reference,
            recompute=not args.no_recompute,
            tpch_scale=args.tpch_scale,
            queries=tuple(args.queries),
        )
        for group, names in GROUPS.items():
            if settings.only.isdisjoint(names):
                continue
            started = time.monotonic()
            # A process each, so that no group inherits another's memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                try:
                    results += pool.submit(run_group, group, settings).result()
                except (WrongResult, duckdb.Error, BrokenProcessPool) as error:
                    failures.append(f"**{group.__name__} failed:** {error}\n")
            print(f"{group.__name__}: {time.monotonic() - started:.0f} s", file=sys.stderr)

    parts = [report.method(settings) + "\n", report.markdown(results), *failures]
    text = "\n".join([*parts, report.tally(results)])
    (args.output / "report.md").write_text(text + "\n")
    print(text)
    if points := [r for r in results if isinstance(r, Comparison) and r.share]:
        report.draw_sweep(points, args.output / "sweep.svg")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
