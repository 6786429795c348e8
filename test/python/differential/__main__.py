"""Run from test/python: `python -m differential --profile nested --seeds 0:1000`."""

from __future__ import annotations

import argparse
import sys
import time

from .live.generate import PROFILES as LIVE
from .profiles import PROFILES
from .runner import Options, report, run


def seed_range(text: str) -> range:
    first, _, end = text.partition(":")
    return range(int(first), int(end) if end else int(first) + 1)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    add = parser.add_argument
    add("--profile", choices=PROFILES, required=True)
    add("--seeds", type=seed_range, default=range(150), help="A:B (B excluded), or one seed")
    add("--jobs", type=int, default=1)
    add("--keep-going", action="store_true", help="do not stop at the first failure")
    add("--show", type=int, default=2, help="reproducers to shrink for each kind of failure")
    add("--without", nargs="+", default=[], metavar="CONSTRUCT", help="such as asof or replay")
    add("--generator-only", action="store_true", help="check that each query has one answer")
    args = parser.parse_args()
    if args.generator_only and args.profile in LIVE:
        parser.error(f"--generator-only is not for {' or '.join(LIVE)}")

    options = Options(
        args.profile,
        args.jobs,
        args.keep_going,
        tuple(args.without),
        args.generator_only,
        args.show,
    )
    started = time.monotonic()
    outcome = run(options, args.seeds)
    elapsed = time.monotonic() - started
    print(f"{report(options, outcome)} in {elapsed:.1f} s")
    return 1 if outcome.failures or not outcome.passed else 0


if __name__ == "__main__":
    sys.exit(main())
