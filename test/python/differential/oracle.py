"""The right answers, from plain DuckDB, and how rows are compared with them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb

from .expressions import FRAGILE_PREFIX
from .history import HUGE, NON_FINITE, History, SourceState, View, values

Connection = duckdb.DuckDBPyConnection
Rows = list[tuple[Any, ...]]
TOLERANCE = 1e-9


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

    def __init__(self, con: Connection, family: Sequence[History]) -> None:
        self.con = con
        self.states = {source.name: SourceState(source) for source in family[0].sources}
        self.stale = set(self.states)
        self.undefined = [view for history in family for view in history.views[:-1]]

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
            for upstream in [other for other in self.undefined if view.reads(other.name)]:
                self.con.execute(f"CREATE VIEW {upstream.name} AS {upstream.query}")
                self.undefined.remove(upstream)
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


def check_definition(plain: Connection, history: History) -> Undefined | None:
    """Checks the generator, not the extension: each query has one answer at each step."""
    with scratch_database(plain):
        twin = Twin(plain, [history])
        try:
            for step in history.steps:
                for write in step.writes:
                    twin.states[write.source].write(write)
                for view in history.views:
                    if expected := twin.recompute(view):
                        twin.confirm(view, expected)
                twin.stale = set(twin.states)
        except Undefined as reason:
            return reason
    return None
