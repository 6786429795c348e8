"""What a history is, and the SQL that plays it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

# A row holds SQL literals, so that NULL and NaN equal themselves as they do in a change.
Row = tuple[str, ...]

# This many consecutive seeds draw their own views and refreshes over the same writes.
FAMILY = 20

NON_FINITE = ("'nan'", "'inf'", "'-inf'")
# All positive: a sum in which large values cancel depends on the order of its rows.
HUGE = ("1e9", "1e18", "1e100")


@dataclass(frozen=True)
class Source:
    name: str
    columns: tuple[tuple[str, str], ...]
    mode: str
    key: tuple[str, ...]
    dated: bool  # Written at explicit freshness, which a replay needs.
    storage: str = ""  # "table" or a file format, unless it is a Trickle.
    options: str = ""  # For its first write.

    def key_of(self, row: Row) -> Row:
        return tuple(v for (name, _), v in zip(self.columns, row, strict=True) if name in self.key)


@dataclass(frozen=True)
class Write:
    """One inlet call. It stays valid whatever is removed before it, which shrinking relies on."""

    source: str
    method: str  # merge and apply hold the whole next state; upsert, delete and append a batch.
    rows: tuple[Row, ...]
    replay: bool = False


@dataclass(frozen=True)
class Operation:
    """Like a write, it stays valid whatever is removed before it."""

    kind: str  # A method of `Operator`, or a form of export.
    target: str  # A database or a source.


@dataclass(frozen=True)
class Step:
    writes: tuple[Write, ...]
    refresh: str | None  # "" for every view, a view's name, or None to skip the refresh.
    operations: tuple[Operation, ...] = ()  # They come before the writes.
    clock: str = ""  # The instant at which it runs, if the history has a clock.
    keep: str = ""  # What views are made to keep from now on, if that is forced.


@dataclass(frozen=True)
class View:
    name: str
    query: str
    kind: str = "merge"  # merge, append, first_write_wins, accumulate, or sql for a plain view.
    options: str = ""
    # Rewrites of the query that keep its answer well defined, tried when shrinking.
    simpler: tuple[tuple[str, str], ...] = ()
    strategy: str = "strategy := 'incremental'"
    columns: tuple[str, ...] = ()
    inexact: tuple[str, ...] = ()  # The columns that have rounding error.

    def reads(self, name: str) -> bool:
        return re.search(rf"\b{name}\b", self.query) is not None

    def definition(self) -> str:
        if self.kind == "sql":
            return f"CREATE VIEW {self.name} AS {self.query}"
        options = f"{self.options}, {self.strategy}"
        if self.kind == "accumulate":
            return f"CALL trickle_accumulate('{self.name}'{options})"
        return f"CALL trickle_view('{self.name}', $${self.query}$${options})"


@dataclass(frozen=True)
class History:
    profile: str
    seed: int
    sources: tuple[Source, ...]
    views: tuple[View, ...]
    steps: tuple[Step, ...]  # The first loads the sources and defines the views.
    threads: int = 1
    layout: str = ""  # Which files hold what, if there are operations.
    zone: str = "UTC"
    is_large: bool = field(default=False, kw_only=True)
    rows: int = 0  # The size of its tables, if SQL makes their rows.


def values(columns: Iterable[tuple[str, str]], rows: Iterable[Row]) -> str:
    """A SELECT of exactly these rows and types."""
    columns = list(columns)
    body = ", ".join(f"({', '.join(_cell(v) for v in row)})" for row in rows)
    if not body:
        return f"SELECT {', '.join(f'NULL::{t} {n}' for n, t in columns)} WHERE false"
    casts = ", ".join(f"{n}::{t} {n}" for n, t in columns)
    return f"SELECT {casts} FROM (VALUES {body}) _({', '.join(n for n, _ in columns)})"


def _cell(literal: str) -> str:
    return f"{literal}::DOUBLE" if literal in NON_FINITE else literal


@dataclass(frozen=True, eq=False)
class Change:
    """A write that changed a source. It equals no other."""

    rewrites: bool  # Whether it took back rows that no log keeps.


class SourceState:
    """What a source must hold after each write."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.rows: list[Row] = []
        self.before_last_run: list[Row] = []
        self.runs = 0
        self.changes: tuple[Change, ...] = ()
        # How often a plain table or folder may have done more than grow.
        self.rewrites = 0

    def replays(self, write: Write) -> bool:
        return write.replay and self.source.dated and self.runs > 0

    def write(self, write: Write) -> str:
        """Applies the write, and returns the call that must do the same."""
        source = self.source
        if not self.replays(write):
            self.before_last_run = self.rows
            self.runs += 1
        method = source.mode if self.runs == 1 else write.method
        base, batch, columns = self.before_last_run, list(write.rows), source.columns
        keys = {source.key_of(row) for row in batch}
        others = [row for row in base if source.key_of(row) not in keys]
        if method == "append":
            known = {source.key_of(row): row for row in base} if source.key else {}
            batch = [row for row in batch if known.get(source.key_of(row), row) == row]
            self.rows = base + [row for row in batch if source.key_of(row) not in known]
        elif method == "upsert":
            self.rows = others + batch
        elif method == "delete":
            self.rows = others
            batch = [source.key_of(row) for row in batch]
            columns = tuple(column for column in columns if column[0] in source.key)
        else:
            self.rows = batch
        if method == "apply":
            weights = Counter(self.rows)
            weights.subtract(base)
            batch = [(*row, str(weight)) for row, weight in weights.items() if weight]
            columns = (*columns, ("_duckstring_d", "BIGINT"))

        options = f", pk := {list(source.key)}" if source.key and self.runs == 1 else ""
        options += source.options * (self.runs == 1)
        if source.dated:
            options += f", f := TIMESTAMPTZ '2020-01-{self.runs:02} 00:00:00+00'"
        return f"CALL trickle_{method}('{source.name}', $${values(columns, batch)}$${options})"
