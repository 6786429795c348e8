"""The three ways to keep a result current, behind one interface, each in its own file."""

from __future__ import annotations

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import duckdb

from . import shop
from .measure import Settings, Timing, check, literal, repeat, scalar

Change = Callable[["Side"], object]


class Side(ABC):
    name: str
    tolerance = 1e-9

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.directory = Path(tempfile.mkdtemp(dir=settings.scratch))
        self.path = str(self.directory / "bench.duckdb")
        self.connect()
        self.keys = shop.INTEGER_KEYS
        self.lines = self.repricings = 0

    def connect(self) -> None:
        self.con = duckdb.connect(self.path, config={"allow_unsigned_extensions": True})
        self.con.execute("SET enable_progress_bar = false")

    @contextmanager
    def closed(self) -> Iterator[str]:
        """Lends its file to another process."""
        self.con.close()
        yield self.path
        self.connect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.con.close()
        shutil.rmtree(self.directory)

    @abstractmethod
    def merge(self, table: str, query: str, key: list[str]) -> object:
        """Makes `table` hold the complete state `query`."""

    @abstractmethod
    def append(self, table: str, query: str, key: list[str]) -> object: ...

    @abstractmethod
    def refresh(self, view: shop.View) -> object:
        """Builds the view, or brings it up to date, and commits."""

    def load(self, rows: int, keys: shop.Keys = shop.INTEGER_KEYS) -> None:
        self.keys = keys
        self.reprice(0)
        self.add_lines(rows)

    def build(self, view: shop.View) -> None:
        self.refresh(view)
        self.con.execute("CHECKPOINT")

    def drop(self, view: shop.View) -> None:
        self.con.execute(f"DROP TABLE {view.name}")

    def add_lines(self, count: int) -> None:
        lines = shop.order_lines(self.keys, self.lines, self.lines + count)
        self.append("order_line", lines, list(self.keys.order))
        self.lines += count

    def reprice(self, count: int) -> None:
        self.repricings += count
        self.merge("product", shop.products(self.keys, self.repricings), list(self.keys.product))

    def time_refresh(self, view: shop.View, change: Change) -> Timing:
        return repeat(self.settings.rounds, lambda: change(self), lambda: self.refresh(view))

    def verify(self, view: shop.View) -> None:
        check(self.con, view.name, view.query, view.key, self.tolerance)

    def megabytes_stored(self) -> float:
        self.con.execute("CHECKPOINT")
        size = "SELECT max(used_blocks * block_size) FROM pragma_database_size()"
        return float(scalar(self.con, size)) / 1e6


class Duckstring(Side):
    name = "duckstring"

    def __init__(self, settings: Settings, strategy: str = "auto") -> None:
        super().__init__(settings)
        self.strategy = strategy
        self.defined: set[str] = set()

    def connect(self) -> None:
        super().connect()
        self.con.execute(f"LOAD {literal(self.settings.extension)}")

    def build(self, view: shop.View) -> None:
        if view.lines_option:
            self.call(f"trickle_append('order_line', 'FROM order_line LIMIT 0'{view.lines_option})")
        super().build(view)

    def call(self, function: str) -> str:
        """Runs a writer, and returns the strategy it reports."""
        cursor = self.con.execute(f"CALL {function}")
        position = [column[0] for column in cursor.description].index("strategy")
        return str(cursor.fetchall()[-1][position])

    def merge(self, table: str, query: str, key: list[str]) -> str:
        return self.call(f"trickle_merge('{table}', {literal(query)}, pk := {key})")

    def append(self, table: str, query: str, key: list[str]) -> str:
        return self.call(f"trickle_append('{table}', {literal(query)}, pk := {key})")

    def refresh(self, view: shop.View) -> str:
        if view.name in self.defined:
            return self.call(f"trickle_refresh(name := '{view.name}')")
        self.defined.add(view.name)
        return self.call(f"{view.call}, strategy := '{self.strategy}')")

    def drop(self, view: shop.View) -> None:
        self.con.execute(f"CALL trickle_drop('{view.name}')").fetchall()
        self.defined.remove(view.name)


class Recompute(Side):
    name = "recompute"

    def merge(self, table: str, query: str, key: list[str]) -> None:
        self.con.execute(f"CREATE OR REPLACE TABLE {table} AS {query}")

    def append(self, table: str, query: str, key: list[str]) -> None:
        self.con.execute(f"CREATE TABLE IF NOT EXISTS {table} AS FROM ({query}) LIMIT 0")
        self.con.execute(f"INSERT INTO {table} {query}")

    def refresh(self, view: shop.View) -> None:
        self.merge(view.name, view.query, view.key)

    def verify(self, view: shop.View) -> None:
        """Nothing to do: a recompute is what the others are checked against."""


class Reference(Side):
    """The `duckstring-trickle` package, through its public API."""

    name = "reference"
    tolerance = 1e-6

    def run(self, pipeline: str) -> Any:
        import trickle

        return trickle.run(self.con, pipeline=pipeline)

    def merge(self, table: str, query: str, key: list[str]) -> None:
        with self.run("sources") as run:
            run.merge_table(table, self.con.sql(query), pk=key)

    def append(self, table: str, query: str, key: list[str]) -> None:
        with self.run("sources") as run:
            run.append_table(table, self.con.sql(query), pk=key)

    def refresh(self, view: shop.View) -> None:
        with self.run(view.name) as run:
            assert view.reference, f"{view.name} has no form for the reference"
            view.reference(run)


def sides(settings: Settings, recompute: bool = True, reference: bool = True) -> list[type[Side]]:
    wanted: dict[type[Side], bool] = {
        Duckstring: True,
        Recompute: recompute and settings.recompute,
        Reference: reference and settings.reference,
    }
    return [side for side, included in wanted.items() if included]
