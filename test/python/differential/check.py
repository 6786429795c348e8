"""Plays a history through the extension and through plain DuckDB, and compares."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import duckdb

from .expressions import FRAGILE_PREFIX
from .history import HUGE, NON_FINITE, History, SourceState, Step, View, Write, values

Connection = duckdb.DuckDBPyConnection
Rows = list[tuple[Any, ...]]
TOLERANCE = 1e-9


class Mismatch(Exception):
    """The extension is wrong. `summary` is the same for failures of one kind."""

    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(summary)
        self.summary, self.detail = summary, detail
        self.script: list[str] = []


class Undefined(Exception):
    """Plain DuckDB has no one answer: it refuses the query, or disagrees with itself."""


@dataclass
class Result:
    columns: list[tuple[str, str]]
    rows: Rows


def read(con: Connection, sql: str) -> Result:
    cursor = con.execute(sql)
    return Result([(c[0], str(c[1])) for c in cursor.description], cursor.fetchall())


def bag(rows: Rows) -> Counter[str]:
    """Rows by their exact spelling: NaN equals NaN, and 0.0 differs from -0.0."""
    return Counter(map(repr, rows))


def close(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        both_nan = math.isnan(a) and math.isnan(b)
        return both_nan or math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return bool(a == b)


def difference(actual: Rows, expected: Result, hostile: bool) -> str:
    """Describes the rows that differ; empty when none does."""
    if bag(actual) == bag(expected.rows):
        return ""
    judged = [
        position
        for position, (name, _) in enumerate(expected.columns)
        if not (hostile and name.startswith(FRAGILE_PREFIX))
    ]
    missing, extra = list(expected.rows), []
    for row in actual:
        matches = (n for n, r in enumerate(missing) if all(close(row[i], r[i]) for i in judged))
        if (match := next(matches, None)) is None:
            extra.append(row)
        else:
            del missing[match]
    return f"missing {missing[:6]}, unexpected {extra[:6]}" if missing or extra else ""


@contextmanager
def scratch_database(con: Connection) -> Iterator[None]:
    """An empty database, for far less than a new connection costs."""
    con.execute("ATTACH ':memory:' AS history; USE history")
    try:
        yield
    finally:
        con.execute("USE memory; DETACH history")


class Twin:
    """The same sources as plain tables, and the views as plain views, without the extension."""

    def __init__(self, con: Connection, history: History) -> None:
        self.con, self.views = con, history.views
        self.states = {source.name: SourceState(source) for source in history.sources}
        self.stale = set(self.states)
        self.defined = False

    def holds(self, literals: Sequence[str]) -> bool:
        return any(v in literals for s in self.states.values() for row in s.rows for v in row)

    def load(self, name: str, direction: int = 1) -> None:
        state = self.states[name]
        rows = values(state.source.columns, state.rows[::direction])
        self.con.execute(f"CREATE OR REPLACE TABLE {name} AS {rows}")

    def recompute(self, view: View) -> Result | None:
        """None while plain DuckDB overflows on a hostile float."""
        try:
            while self.stale:
                self.load(self.stale.pop())
            if not self.defined:
                for upstream in self.views[:-1]:
                    self.con.execute(f"CREATE VIEW {upstream.name} AS {upstream.query}")
                self.defined = True
            return read(self.con, view.query)
        except duckdb.Error as error:
            if isinstance(error, duckdb.OutOfRangeException) and self.holds(NON_FINITE):
                return None
            raise Undefined(f"{str(error).splitlines()[0]}\n{view.query}") from error

    def confirm(self, view: View, expected: Result) -> None:
        """Asks again with the rows reversed and the optimiser off."""
        for name in self.states:
            self.load(name, -1)
        self.con.execute("PRAGMA disable_optimizer")
        try:
            again = self.recompute(view)
        finally:
            self.con.execute("PRAGMA enable_optimizer")
            self.stale = set(self.states)
        if again and (found := difference(again.rows, expected, self.holds(HUGE + NON_FINITE))):
            raise Undefined(f"two answers: {found}\n{view.query}")


def check_definition(plain: Connection, history: History) -> None:
    """Checks the generator, not the extension: each query has one answer at each step."""
    with scratch_database(plain):
        twin = Twin(plain, history)
        for step in history.steps:
            for write in step.writes:
                twin.states[write.source].write(write)
            for view in history.views:
                if expected := twin.recompute(view):
                    twin.confirm(view, expected)
            twin.stale = set(twin.states)


@dataclass
class Progress:
    """What is known of one view."""

    view: View
    rows: Rows = field(default_factory=list)
    may_recompute: bool = False
    sources_written: bool = False


class Playback:
    def __init__(self, subject: Connection, plain: Connection, history: History) -> None:
        self.subject, self.history = subject, history
        self.twin = Twin(plain, history)
        self.views = {view.name: Progress(view) for view in history.views if view.kind != "sql"}
        self.script: list[str] = []

    def run(self) -> None:
        for number, step in enumerate(self.history.steps):
            for write in step.writes:
                self.write(write)
            if number == 0:
                self.define()
            elif step.refresh is not None:
                self.refresh(step)
        for name, state in self.twin.states.items():
            rows = self.table(name, state.source.mode != "merge").rows
            expected = read(self.twin.con, values(state.source.columns, state.rows))
            if bag(rows) != bag(expected.rows):
                raise Mismatch("wrong source rows", f"{name}: {rows}, not {expected.rows}")
            if state.source.mode == "merge":
                self.check_changelog(name, rows)
        for name, progress in self.views.items():
            if progress.view.kind in ("merge", "accumulate"):
                self.check_changelog(name, progress.rows)

    def query(self, sql: str) -> Result:
        try:
            return read(self.subject, sql)
        except duckdb.Error as error:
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
            if view.reads(other.name) and (through_trickles or other.kind == "sql"):
                names |= {other.name} | self.upstream(other, through_trickles)
        return names

    def write(self, write: Write) -> None:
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
        for progress in self.views.values():
            progress.sources_written |= write.source in self.upstream(progress.view, True)
            progress.may_recompute |= rewritten and write.source in self.upstream(
                progress.view, False
            )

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
        if step.refresh in self.views:
            wanted = {step.refresh} | self.upstream(self.views[step.refresh].view, True)
            due, argument = [name for name in due if name in wanted], f"name := '{step.refresh}'"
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
        if sorted(by_name) != sorted(due):
            raise Mismatch("wrong views refreshed", f"{list(by_name)}, not {due}")
        for name in due:
            progress = self.views[name]
            allowed = {"skipped", "incremental"} if progress.sources_written else {"skipped"}
            allowed |= {"full"} if progress.may_recompute else set()
            self.judge(progress, by_name[name], expected[name], allowed)

    def judge(
        self, progress: Progress, report: dict[str, Any], expected: Result | None, allowed: set[str]
    ) -> None:
        view = progress.view
        actual = self.table(view.name, view.kind in ("append", "first_write_wins"))
        if expected:
            self.check_rows(progress, actual, expected)
        if report["strategy"] not in allowed:
            summary = f"strategy {report['strategy']}: {report['reason']}"
            raise Mismatch(summary, f"{view.name}: expected {' or '.join(sorted(allowed))}")
        before, after = bag(progress.rows), bag(actual.rows)
        check_counts(
            report, (after - before).total(), (before - after).total(), "initial" in allowed
        )
        self.views[view.name] = Progress(view, actual.rows)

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
            self.script.append(f"FROM {view.name}")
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


def check(subject: Connection, plain: Connection, history: History) -> Mismatch | None:
    """The first thing the extension gets wrong. Raises `Undefined` if nothing can be judged."""
    playback = Playback(subject, plain, history)
    with scratch_database(subject), scratch_database(plain):
        subject.execute(f"SET threads = {history.threads}")
        try:
            playback.run()
        except Mismatch as failure:
            failure.script = [f"SET threads = {history.threads}", *playback.script]
            return failure
    return None
