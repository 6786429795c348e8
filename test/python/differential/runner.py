"""Runs many seeds, across processes, and reports their failures."""

from __future__ import annotations

import multiprocessing
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import duckdb
from support import connect

from . import ageing
from .check import Mismatch, check
from .history import FAMILY, History
from .live import check as live
from .oracle import Undefined, check_definition
from .profiles import generate
from .shrink import shrink

BATCH = 5 * FAMILY


@dataclass(frozen=True)
class Options:
    profile: str
    jobs: int = 1
    keep_going: bool = False
    without: tuple[str, ...] = ()
    generator_only: bool = False
    show: int = 2  # Reproducers for each kind of failure; only these are shrunk.


@dataclass(frozen=True)
class Finding:
    seed: int
    kind: str
    text: str


@dataclass
class Outcome:
    passed: int = 0
    failures: list[Finding] = field(default_factory=list)
    undefined: list[Finding] = field(default_factory=list)


class Tester:
    """Connections that last for many histories."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.reconnect()

    def reconnect(self) -> None:
        self.plain = duckdb.connect(config={"threads": 1})
        if self.options.profile == "clock" and duckdb.__version__.startswith("1.5."):
            # Its statistics take a date for midnight in UTC, whatever the time zone.
            self.plain.execute("SET disabled_optimizers = 'statistics_propagation'")
        self.subject = self.plain if self.options.generator_only else connect()

    def play(self, family: list[History]) -> list[Mismatch | Undefined | None]:
        if family[0].rows:
            return live.check(family)
        try:
            if self.options.generator_only:
                return [check_definition(self.plain, history) for history in family]
            if family[0].profile in ageing.PROFILES:
                return [ageing.check(self.subject, history) for history in family]
            return check(self.subject, self.plain, family)
        except duckdb.Error as error:
            # An internal error invalidates its database, so that even the clean-up fails.
            self.reconnect()
            if len(family) > 1:
                return [self.play([history])[0] for history in family]
            if is_invalidated_by_oracle(self.plain, family[0]):
                self.reconnect()
                return [Undefined(str(error))]
            failure = Mismatch(f"database left unusable: {str(error).splitlines()[0]}", str(error))
            failure.script = [view.definition() for view in family[0].views]
            return [failure]

    def reproducer(self, finding: Finding) -> str:
        best = finding.text

        def still_fails(history: History) -> bool:
            nonlocal best
            [verdict] = self.play([history])
            if isinstance(verdict, Mismatch) and kind_of(verdict.summary) == finding.kind:
                best = script(history, verdict)
                return True
            return False

        history = generate(self.options.profile, finding.seed, self.options.without)
        shrink(history, still_fails, 30 if history.profile == "large" else 400)
        return best


def is_invalidated_by_oracle(plain: duckdb.DuckDBPyConnection, history: History) -> bool:
    """Whether plain DuckDB breaks on the history with no extension."""
    try:
        check_definition(plain, history)
    except duckdb.Error:
        return True
    return False


def kind_of(message: str) -> str:
    """The message without what varies between histories."""
    return re.sub(r"\d+", "N", message.splitlines()[0])[:160]


def script(history: History, failure: Mismatch) -> str:
    comments = [f"{history.profile} seed {history.seed}", *failure.detail.splitlines()]
    return "\n".join([*(f"-- {line}" for line in comments), *(f"{s};" for s in failure.script)])


def is_ambiguous_view(history: History, failure: Mismatch) -> bool:
    """Whether it is only that DuckDB 1.5 prints an SQL view so that it must be recomputed."""
    stored = (view.query for view in history.views if view.kind == "sql")
    return (
        duckdb.__version__.startswith("1.5.")
        and "whose text cannot be read" in failure.summary
        and any(re.search("(RIGHT|FULL) JOIN", query) for query in stored)
    )


def run_batch(options: Options, seeds: Sequence[int]) -> Outcome:
    tester, outcome = Tester(options), Outcome()
    for _, members in groupby(seeds, lambda seed: seed // FAMILY):
        family = [generate(options.profile, seed, options.without) for seed in members]
        for history, verdict in zip(family, tester.play(family), strict=True):
            if isinstance(verdict, Mismatch) and is_ambiguous_view(history, verdict):
                verdict = Undefined(verdict.summary)
            if isinstance(verdict, Undefined):
                kind = kind_of(str(verdict).split(": missing")[0])
                text = f"-- {options.profile} seed {history.seed}: {verdict}"
                outcome.undefined.append(Finding(history.seed, kind, text))
            elif verdict:
                kind, text = kind_of(verdict.summary), script(history, verdict)
                outcome.failures.append(Finding(history.seed, kind, text))
            else:
                outcome.passed += 1
        if outcome.failures and not options.keep_going:
            break
    return outcome


def run_batches(options: Options, seeds: Sequence[int]) -> Iterator[Outcome]:
    size = FAMILY if options.profile == "large" else BATCH
    batches = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    if options.jobs == 1:
        yield from map(partial(run_batch, options), batches)
        return
    pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(partial(run_batch, options), batches)
    finally:
        pool.shutdown(cancel_futures=True)


def run(options: Options, seeds: Sequence[int]) -> Outcome:
    os.environ["DUCKSTRING_VALIDATE"] = "1"
    total = Outcome()
    for outcome in run_batches(options, seeds):
        total.passed += outcome.passed
        total.failures += outcome.failures
        total.undefined += outcome.undefined
        if total.failures and not options.keep_going:
            break
    return total


def grouped(findings: list[Finding]) -> list[list[Finding]]:
    groups = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: len(finding.text)):
        groups[finding.kind].append(finding)
    return sorted(groups.values(), key=len, reverse=True)


def report(options: Options, outcome: Outcome) -> str:
    """Failures by kind, the commonest kind and the shortest reproducer first."""
    lines = []
    for label, findings in (("FAILED", outcome.failures), ("NOT JUDGED", outcome.undefined)):
        for group in grouped(findings):
            seeds = " ".join(str(finding.seed) for finding in group[:12])
            lines.append(f"== {label} x{len(group)}: {group[0].kind} (seeds {seeds})")
            shown = group[: options.show]
            if findings is outcome.failures:
                lines += sorted((Tester(options).reproducer(f) + "\n" for f in shown), key=len)
            elif options.generator_only:
                lines += [finding.text for finding in shown]
    counts = f"{len(outcome.failures)} failed, {len(outcome.undefined)} not judged"
    return "\n".join([*lines, f"{options.profile}: {outcome.passed} passed, {counts}"])
