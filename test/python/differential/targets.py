"""The kinds of target that a sync history can have."""

from __future__ import annotations

import shutil
from pathlib import Path

from support import literal

from .oracle import Connection


class Target:
    """Keeps all that it has in `home`, so that a copy of that is a backup."""

    name = "far.copy"
    options = ""
    # The extension of DuckDB's that it needs.
    extension = ""

    def __init__(self, home: Path) -> None:
        self.home, self.backup = home / "target", home / "target_backup"
        self.home.mkdir()

    def attachment(self) -> str:
        return f"ATTACH {literal(self.home / 'far.duckdb')} AS far"

    def back_up(self) -> None:
        shutil.rmtree(self.backup, ignore_errors=True)
        shutil.copytree(self.home, self.backup)

    def restore(self) -> None:
        shutil.rmtree(self.home)
        shutil.copytree(self.backup, self.home)

    def rows(self, con: Connection, columns: list[str]) -> str:
        return f"FROM {self.name}"

    def converted(self, con: Connection, rows: str) -> str:
        """The rows as DuckDB's own CREATE TABLE AS leaves them there."""
        con.execute(f"CREATE OR REPLACE TABLE far.expected AS {rows}")
        return "FROM far.expected"

    def lose_a_row(self, con: Connection) -> bool:
        doomed = f"id = (SELECT min(id) FROM {self.name})"
        return con.execute(f"DELETE FROM {self.name} WHERE {doomed}").fetchall() != [(0,)]


class Sqlite(Target):
    extension = "sqlite_scanner"

    def attachment(self) -> str:
        return f"ATTACH {literal(self.home / 'far.sqlite')} AS far (TYPE sqlite)"


class DuckLake(Target):
    extension = "ducklake"

    def attachment(self) -> str:
        return f"ATTACH {literal(f'ducklake:{self.home}/far.ducklake')} AS far"


class Folder(Target):
    def __init__(self, home: Path, by: tuple[str, ...] = ("day", "tag")) -> None:
        super().__init__(home)
        self.name, self.by = str(self.home / "gold" / "copy"), by
        self.options = f", partition_by := {list(by)}"

    def attachment(self) -> str:
        return "SELECT 1"

    def rows(self, con: Connection, columns: list[str]) -> str:
        files = literal(f"{self.name}/**/*.parquet")
        types = ", hive_types = {day: DATE, tag: VARCHAR}" * bool(self.by)
        return f"SELECT {', '.join(columns)} FROM read_parquet({files}{types})"

    def converted(self, con: Connection, rows: str) -> str:
        file = literal(self.home.with_name("expected.parquet"))
        con.execute(f"COPY ({rows}) TO {file}")
        return f"FROM {file}"

    def lose_a_row(self, con: Connection) -> bool:
        min(Path(self.name).rglob("*.parquet")).unlink()
        return True
