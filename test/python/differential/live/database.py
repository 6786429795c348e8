"""The database under test: its file, the script of what was done to it, and a second connection."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

import duckdb
from support import call, connect

from ..check import Mismatch
from ..history import History
from ..tuning import ALL_IS_LARGE
from .events import scatter

Report = dict[str, Any]
BALLAST = "ballast"  # The second connection's own table.


def failure(error: Exception, prefix: str = "error") -> Mismatch:
    return Mismatch(f"{prefix}: {str(error).splitlines()[0]}", str(error)[:600])


class Database:
    def __init__(self, file: Path, history: History) -> None:
        self.file, self.threads = file, history.threads
        # Each line with the seed that it belongs to, or None if it belongs to the whole family.
        self.lines: list[tuple[int | None, str]] = []
        self.owner: int | None = None
        self.note(*[f"-- {ALL_IS_LARGE}=1"] * history.is_large)
        self.open()

    def note(self, *lines: str) -> None:
        self.lines += [(self.owner, line) for line in lines]

    def script(self, seed: int) -> list[str]:
        return [line for owner, line in self.lines if owner in (None, seed)]

    def open(self) -> None:
        self.con = connect(self.file, threads=self.threads)
        self.note(f".open {self.file.name}\nLOAD duckstring; SET threads = {self.threads}")
        self.run("SET TimeZone = 'UTC'")

    def reopen(self) -> None:
        self.con.close()
        self.open()

    def run(self, sql: str) -> list[Report]:
        self.note(sql)
        return call(self.con, sql)

    def make_ballast(self) -> None:
        rows = "SELECT i AS id, md5(i::TEXT) AS s FROM range(60000) r(i)"
        self.run(f"CREATE TABLE {BALLAST} AS {rows}")

    @contextmanager
    def rival(self, tables: Sequence[str], is_slow: bool, random: Random) -> Iterator[None]:
        """Meanwhile another connection checkpoints in a loop, and writes.

        It moves rows of `tables` to their ends, which changes no result. A slow first checkpoint
        is still under way when a call has read its table and not yet written.
        """
        other, done, errors = self.con.cursor(), threading.Event(), list[duckdb.Error]()
        delay = 0 if is_slow else random.choice([0, 0, 0.005, 0.02, 0.08])
        writes = [f"UPDATE {BALLAST} SET s = md5(s) WHERE id = 7"]
        for table in tables:
            some = f"FROM {table} WHERE {scatter(random.randrange(60_000), 500)} = 0"
            writes.append(
                f"BEGIN; CREATE OR REPLACE TEMP TABLE moved AS {some}; DELETE {some}; "
                f"INSERT INTO {table} FROM moved; COMMIT"
            )
        random.shuffle(writes)
        if is_slow:
            self.run(f"UPDATE {BALLAST} SET s = md5(s)")
        self.note(f"-- During the next call, another connection loops: CHECKPOINT; {writes[0]}")

        def loop() -> None:
            turn = 0
            while not done.wait(0.03 if turn else delay):
                try:
                    checkpoint(other)
                    other.execute(writes[turn % len(writes)])
                except duckdb.Error as error:
                    errors.append(error)
                    return
                turn += 1

        thread = threading.Thread(target=loop)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            other.close()
        if errors:
            raise failure(errors[0], "error on the other connection")


def checkpoint(con: duckdb.DuckDBPyConnection) -> None:
    try:
        con.execute("CHECKPOINT")
    except duckdb.TransactionException as error:
        # DuckDB refuses it while another transaction writes.
        if "Cannot CHECKPOINT" not in str(error):
            raise
