"""Plays histories through the extension, and checks each step against the oracle."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from .clock import SWEEPS, may_have_moved, stopped
from .history import HUGE, NON_FINITE, Change, History, Step, View, Write, values
from .keeping import KEEP, explains, keeping, may_run_unasked
from .operations import Operator
from .oracle import (
    Connection,
    Result,
    Rows,
    Twin,
    Undefined,
    bag,
    difference,
    read,
    scratch_database,
)
from .plain import Outsider
from .tuning import ALL_IS_LARGE, UNLOGGED, thresholds

# DuckDB 1.5 compresses 0.0 and -0.0 in one column as if they were one value.
LOSES_SIGNS = duckdb.__version__.startswith("1.5.")


class Mismatch(Exception):
    """The extension is wrong. `summary` is the same for failures of one kind."""

    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(summary)
        self.summary, self.detail = summary, detail
        self.script: list[str] = []


def may_lose_a_sign(rows: Rows) -> bool:
    columns = (set(map(repr, column)) for column in zip(*rows, strict=True))
    return LOSES_SIGNS and any({"0.0", "-0.0"} <= it for it in columns)


def found_lost_sign(reason: str) -> bool:
    """Whether a checksum showed it. A failed run that is put down to it may be a wrong delta."""
    return LOSES_SIGNS and "sign of a zero in its" in reason


@dataclass
class Progress:
    """What is known of one view."""

    view: View
    rows: Rows = field(default_factory=list)
    # The history of each source that it reads directly, as of its last run.
    read: dict[str, tuple[Change, ...]] = field(default_factory=dict)
    sources_written: bool = False
    clock: str = ""
    keep: str = ""  # As of its last run that did any work.
    rewrites: int = 0  # Those of its sources, as of its last run.
    # The changes that it has yet to read of views with no history. A replaced table counts twice.
    unlogged_changes: int = 0


class Playback:
    """One history. The others of its family have their views in the same database."""

    def __init__(self, subject: Connection, twin: Twin, history: History, alone: bool) -> None:
        self.subject, self.twin, self.history, self.alone = subject, twin, history, alone
        self.views = {view.name: Progress(view) for view in history.views if view.kind != "sql"}
        self.script = [f"SET threads = {history.threads}; SET TimeZone = '{history.zone}'"]
        self.script += [f"-- {ALL_IS_LARGE}=1"] * history.is_large
        self.clock = self.keep = ""
        self.verdict: Mismatch | Undefined | None = None
        self.suffix = ""  # What renames have added to the name of the last view.

    def present_name(self, name: str) -> str:
        return name + self.suffix * (name == self.history.views[-1].name)

    def attempt(self, work: Callable[..., None], *arguments: object) -> None:
        if self.verdict is None:
            try:
                work(*arguments)
            except Undefined as reason:
                self.verdict = reason
            except Mismatch as failure:
                self.verdict, failure.script = failure, list(self.script)

    def advance(self, number: int) -> None:
        step = self.history.steps[number]
        if step.clock != self.clock:
            self.clock = step.clock
            self.script.append(f"-- DUCKSTRING_CLOCK={step.clock}")
        if step.keep != self.keep:
            self.keep = step.keep
            self.script.append(f"-- {KEEP}={step.keep}")
        if number == 0:
            self.define()
        elif step.refresh is not None:
            self.refresh(step)

    def check_sources(self) -> None:
        for name, state in self.twin.states.items():
            mode = state.source.storage or state.source.mode
            rows = self.table(name, mode == "append").rows
            expected = read(self.twin.con, values(state.source.columns, state.rows))
            if bag(rows) != bag(expected.rows):
                raise Mismatch("wrong source rows", f"{name}: {rows}, not {expected.rows}")
            if mode == "merge":
                self.check_changelog(name, rows)

    def check_changelogs(self) -> None:
        for name, progress in self.views.items():
            if progress.view.kind in ("merge", "accumulate"):
                self.check_changelog(self.present_name(name), progress.rows)

    def query(self, sql: str) -> Result:
        try:
            return read(self.subject, sql)
        except duckdb.Error as error:
            # DuckDB's optimizer failed, and `strategy := 'incremental'` allows no other way.
            if "Failed to bind column reference" in str(error) and "recomputes it" in str(error):
                raise Undefined(str(error).splitlines()[0]) from error
            raise Mismatch(f"error: {str(error).splitlines()[0]}", str(error)[:600]) from error

    def call(self, sql: str) -> list[dict[str, Any]]:
        self.script.append(sql)
        result = self.query(sql)
        names = [name for name, _ in result.columns]
        return [dict(zip(names, row, strict=True)) for row in result.rows]

    def table(self, name: str, append: bool) -> Result:
        return self.query(f"SELECT *{' EXCLUDE (_duckstring_f)' * append} FROM {name}")

    def upstream(self, view: View, through_trickles: bool) -> set[str]:
        names = {name for name in self.twin.states if view.reads(name)}
        for other in self.history.views:
            if view.reads(other.name):
                is_open = through_trickles or other.kind == "sql"
                names |= {other.name} | (
                    self.upstream(other, through_trickles) if is_open else set()
                )
        return names

    def write(self, write: Write, family: Sequence[Playback]) -> None:
        state = self.twin.states[write.source]
        before, replay = Counter(state.rows), state.replays(write)
        (report,) = self.call(state.write(write))
        after = Counter(state.rows)
        self.twin.stale.add(write.source)
        if not replay:
            check_counts(
                report, (after - before).total(), (before - after).total(), state.runs == 1
            )
        # Neither an append Trickle nor a first load keeps what a replay retracts.
        rewritten = (
            replay and before != after and (state.source.mode == "append" or state.runs == 1)
        )
        if before != after or not state.changes:
            state.changes += (Change(rewritten),)
        for member in family:
            member.script.append(self.script[-1])
            member.note_write(write.source)

    def note_write(self, source: str) -> None:
        for progress in self.views.values():
            progress.sources_written |= source in self.upstream(progress.view, True)

    def may_recompute(self, progress: Progress) -> bool:
        """Whether a source's history does not lead on from what the view has read."""
        if progress.unlogged_changes > 1:
            return True
        for name, read_then in progress.read.items():
            now, count = self.twin.states[name].changes, len(read_then)
            if now[:count] != read_then or any(change.rewrites for change in now[count:]):
                return True
        return False

    def allowed_by_clock(self, progress: Progress, report: dict[str, Any]) -> set[str]:
        """Only the clock in every row, or on both sides of a join, may cause a recompute."""
        view, reason = progress.view, report["reason"] or ""
        read = self.upstream(view, False)
        seen = [it for it in self.history.views if it.kind == "sql" and it.name in read]
        query = " ".join(it.query for it in (view, *seen))
        if not (
            self.clock and may_have_moved(query, self.history.zone, progress.clock, self.clock)
        ):
            return set()
        causes = ["on both sides of a join", *["is in every row"] * (SWEEPS in query)]
        recomputed = [part for part in reason.split("; ") if "bounds no column" not in part]
        if all(part.endswith(tuple(causes)) for part in recomputed):
            return {"incremental", "partial", "full"}
        return {"incremental"}

    def rewrites(self, view: View) -> int:
        sources = self.upstream(view, False) & set(self.twin.states)
        return sum(self.twin.states[name].rewrites for name in sources)

    def allowed_by_keeping(self, progress: Progress, report: dict[str, Any]) -> set[str]:
        is_rewritten = progress.rewrites != self.rewrites(progress.view)
        is_explained = explains(progress.keep, self.keep, report["reason"] or "", is_rewritten)
        is_due = may_run_unasked(progress.keep) and self.history.profile == "plain"
        if not (is_explained and (is_due or progress.sources_written or self.clock)):
            return set()
        # Parts that were rewritten, or only moved, may be computed again with no other.
        return {"full"} if self.keep.endswith("none") else {"full", "partial", "incremental"}

    def define(self) -> None:
        for view in self.history.views:
            expected = self.twin.recompute(view)
            if expected is None:
                raise Undefined(f"overflows from the start\n{view.query}")
            reports = self.call(view.definition())
            if view.kind != "sql":
                self.judge(self.views[view.name], reports[-1], expected, {"initial"})

    def refresh(self, step: Step) -> None:
        due, argument = list(self.views), ""
        if step.refresh in self.views or not self.alone:
            target = step.refresh or due[-1]
            wanted = {target} | self.upstream(self.views[target].view, True)
            due = [name for name in due if name in wanted]
            argument = f"name := '{self.present_name(target)}'"
        expected = {name: self.twin.recompute(self.views[name].view) for name in due}
        try:
            reports = self.call(f"CALL trickle_refresh({argument})")
        except Mismatch as failure:
            # Whether a recompute overflows too depends on which groups its plan evaluates.
            overflowed = None in expected.values() or "out of range" in failure.detail.lower()
            if not (overflowed and self.twin.holds(NON_FINITE)):
                raise
            self.script[-1] = f"-- Overflows, as a recompute may: {self.script[-1]}"
            return
        by_name = {report["name"].split(".")[-1]: report for report in reports}
        if sorted(by_name) != sorted(map(self.present_name, due)):
            raise Mismatch("wrong views refreshed", f"{list(by_name)}, not {due}")
        for name in due:
            progress = self.views[name]
            allowed = {"skipped", "incremental"} if progress.sources_written else {"skipped"}
            allowed |= {"full"} if self.may_recompute(progress) else set()
            report = by_name[self.present_name(name)]
            allowed |= self.allowed_by_clock(progress, report)
            if self.keep.endswith("none"):
                allowed &= {"skipped"}
            allowed |= self.allowed_by_keeping(progress, report)
            self.judge(progress, report, expected[name], allowed)
            for other in self.views.values():
                if report["changed"] and name in self.upstream(other.view, False):
                    other.sources_written = True
                    weight = 2 if report["inserted"] is None else 1
                    other.unlogged_changes += weight * (UNLOGGED in progress.view.options)

    def judge(
        self, progress: Progress, report: dict[str, Any], expected: Result | None, allowed: set[str]
    ) -> None:
        view = progress.view
        is_append = view.kind in ("append", "first_write_wins")
        actual = self.table(self.present_name(view.name), is_append)
        if expected:
            self.check_rows(progress, actual, expected)
        reason = report["reason"] or ""
        lost_a_sign = "by hand" in reason and may_lose_a_sign(progress.rows)
        if report["strategy"] not in allowed and not (lost_a_sign or found_lost_sign(reason)):
            summary = f"strategy {report['strategy']}: {report['reason']}"
            raise Mismatch(summary, f"{view.name}: expected {' or '.join(sorted(allowed))}")
        before, after = bag(progress.rows), bag(actual.rows)
        is_replaced = UNLOGGED in view.options and report["strategy"] != "incremental"
        if not (lost_a_sign or (is_replaced and report["inserted"] is None)):
            added, removed = (after - before).total(), (before - after).total()
            check_counts(report, added, removed, "initial" in allowed)
        sources = self.upstream(view, False) & set(self.twin.states)
        histories = {name: self.twin.states[name].changes for name in sources}
        keep = progress.keep if report["strategy"] == "skipped" else self.keep
        self.views[view.name] = Progress(
            view, actual.rows, histories, clock=self.clock, keep=keep, rewrites=self.rewrites(view)
        )

    def check_rows(self, progress: Progress, actual: Result, recomputed: Result) -> None:
        view, expected = progress.view, recomputed
        if actual.columns != expected.columns:
            raise Mismatch(
                "wrong columns", f"{view.name}: {actual.columns}, not {expected.columns}"
            )
        if view.kind == "first_write_wins":
            written = {row[0] for row in progress.rows}
            added = [row for row in recomputed.rows if row[0] not in written]
            expected = Result(recomputed.columns, progress.rows + added)
        if found := difference(actual.rows, expected, self.twin.holds(HUGE + NON_FINITE)):
            self.twin.confirm(view, recomputed)
            self.script.append(f"FROM {self.present_name(view.name)}")
            raise Mismatch("wrong rows", f"{view.name}: {found}")

    def check_changelog(self, name: str, rows: Rows) -> None:
        sql = (
            f"SELECT _duckstring_d, * EXCLUDE (_duckstring_d, _duckstring_f) FROM {name}__changelog"
        )
        weights = bag(rows)
        for entry in self.query(sql).rows:
            weights[repr(entry[1:])] -= entry[0]
        if unlogged := {row: weight for row, weight in weights.items() if weight}:
            self.script.append(f"FROM {name}__changelog")
            raise Mismatch("changelog does not sum to the table", f"{name}: lacks {unlogged}")


def check_counts(report: dict[str, Any], added: int, removed: int, first: bool) -> None:
    """Holds with or without a key, since an update is one row added and one removed."""
    counts = {name: report[name] for name in ("changed", "inserted", "updated", "deleted")}
    detail = f"{report['name']}: {counts}, but {added} rows came and {removed} went"
    updated = report["updated"]
    if (report["inserted"] + updated, report["deleted"] + updated) != (added, removed):
        raise Mismatch("wrong counts", detail)
    if report["changed"] != bool(added or removed) and (added or not first):
        raise Mismatch("wrong changed flag", detail)


def check(
    subject: Connection, plain: Connection, family: Sequence[History]
) -> list[Mismatch | Undefined | None]:
    """For each history, the first thing that the extension gets wrong, or why it was not judged.

    The histories must have the same writes, which are made once.
    """
    twin = Twin(plain, family)
    members = [Playback(subject, twin, history, len(family) == 1) for history in family]
    writer = Playback(subject, twin, family[0], alone=False)
    with scratch_database(plain), thresholds(family[0].is_large), ExitStack() as stack:
        subject.execute(writer.script[0])
        plain.execute(f"SET TimeZone = '{family[0].zone}'")
        operator = None
        if family[0].layout:
            kind = Outsider if family[0].profile == "plain" else Operator
            operator = kind(writer, members, Path(stack.enter_context(TemporaryDirectory())))
            stack.callback(operator.close)
            operator.open()
        else:
            stack.enter_context(scratch_database(subject))
        for number, step in enumerate(family[0].steps):
            if operator:
                writer.attempt(operator.play, step)
            else:
                for write in step.writes:
                    writer.attempt(writer.write, write, members)
            with stopped(plain, step.clock), keeping(step.keep):
                for member in members:
                    member.attempt(member.advance, number)
        if operator:
            writer.attempt(operator.settle)
        writer.attempt(writer.check_sources)
        for member in members:
            member.attempt(member.check_changelogs)
    return [writer.verdict or member.verdict for member in members]
