"""What an operator does between refreshes: copy, restore, rename, swap, export and import."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from .history import Operation, SourceState, Step, Write

if TYPE_CHECKING:
    from .check import Playback, Progress

VIEWS = "history"
# The databases of each layout. In "copies", t1 starts as the t0 of a copied file.
LAYOUTS = {"together": [VIEWS], "apart": [VIEWS, "store"], "copies": [VIEWS, "store", "clone"]}
# Without `nullstr`, DuckDB 1.5 imports empty text as NULL, and so changes the sources themselves.
EXPORTS = {"export_csv": r"FORMAT csv, nullstr '\N'", "export_parquet": "FORMAT parquet"}


@dataclass
class Backup:
    file: Path
    states: dict[str, SourceState]
    views: list[tuple[dict[str, Progress], str]]


class Operator:
    """Keeps a family's databases in files, and makes its writes and operations."""

    def __init__(self, writer: Playback, members: Sequence[Playback], directory: Path) -> None:
        self.writer, self.members, self.directory = writer, members, directory
        self.states, self.databases = writer.twin.states, LAYOUTS[writer.history.layout]
        self.homes = dict.fromkeys(self.states, self.databases[:2][-1])
        self.files: dict[str, Path] = {}
        self.backups: dict[str, Backup] = {}
        self.aside: str | None = None
        self.made = 0

    def run(self, sql: str) -> None:
        self.writer.call(sql)
        for member in self.members:
            member.script.append(sql)

    def new_file(self, original: Path | None = None) -> Path:
        self.made += 1
        file = self.directory / f"file{self.made}"
        if original:
            shutil.copy(original, file)
            for playback in (self.writer, *self.members):
                playback.script.append(f".shell cp {original} {file}")
        return file

    def use(self, first: str = VIEWS) -> None:
        path = ",".join(f"{database}.main" for database in dict.fromkeys([first, *self.files]))
        self.run(f"USE {first}; SET search_path = '{path}'")

    def attach(self, database: str, file: Path) -> None:
        self.files[database] = file
        self.run(f"ATTACH '{file}' AS {database} (BLOCK_SIZE 16384)")

    def detach(self, database: str) -> Path:
        self.run(f"USE memory; DETACH {database}")
        return self.files[database]

    def open(self) -> None:
        for database in self.databases:
            self.attach(database, self.new_file())
        self.use()

    def close(self) -> None:
        self.writer.subject.execute("USE memory")
        for database in (*self.files, "target"):
            self.writer.subject.execute(f"DETACH DATABASE IF EXISTS {database}")

    def rename(self, database: str, old: str, new: str) -> None:
        self.run(f"ALTER TABLE IF EXISTS {database}.{old} RENAME TO {new}")

    def write(self, write: Write) -> None:
        name = write.source
        is_copy = name == "t1" and "clone" in self.files and "t0" in self.states
        if is_copy and not self.states[name].runs:
            self.fork()
        state, table = self.states[name], "aside" if name == self.aside else name
        state.source = replace(state.source, name=f"{self.homes[name]}.{table}")
        self.writer.write(write, self.members)

    def fork(self) -> None:
        self.detach("clone")
        self.attach("clone", self.new_file(self.detach("store")))
        self.attach("store", self.files["store"])
        self.use()
        self.rename("clone", "t0", "t1")
        self.states["t1"], self.homes["t1"] = copy(self.states["t0"]), "clone"

    def play(self, step: Step) -> None:
        """All of a step but its refresh."""
        for operation in step.operations:
            self.carry_out(operation)
        for write in step.writes:
            self.write(write)
        if self.aside:
            self.rename(self.homes[self.aside], "aside", self.aside)
            self.aside = None

    def settle(self) -> None:
        """Lets the changelogs follow renames that no write has followed."""
        for database in self.databases:
            self.touch(database)

    def touch(self, database: str) -> None:
        self.run(f"CALL trickle_merge('{database}.touched', 'SELECT 1 AS id')")

    def note_moved(self, names: Sequence[str]) -> None:
        self.writer.twin.stale.update(names)
        for member in self.members:
            for name in names:
                member.note_write(name)

    def carry_out(self, operation: Operation) -> None:
        if operation.target in (*self.databases, *self.states):
            if operation.kind in EXPORTS:
                self.export(operation.target, EXPORTS[operation.kind])
            else:
                getattr(self, operation.kind)(operation.target)
            self.use()

    def copy_file(self, database: str) -> None:
        self.attach(database, self.new_file(self.detach(database)))

    def copy_database(self, database: str) -> None:
        file = self.new_file()
        self.run(f"ATTACH '{file}' AS target (BLOCK_SIZE 16384)")
        self.run(f"COPY FROM DATABASE {database} TO target; DETACH target")
        self.detach(database)
        self.attach(database, file)

    def export(self, database: str, options: str) -> None:
        # DuckDB cannot import a view whose table has been renamed.
        self.touch(database)
        dump = self.new_file()
        self.run(f"EXPORT DATABASE {database} TO '{dump}' ({options})")
        self.detach(database)
        self.attach(database, self.new_file())
        self.use(database)
        self.run(f"IMPORT DATABASE '{dump}'")

    def back_up(self, database: str) -> None:
        file = self.new_file(self.detach(database))
        self.attach(database, self.files[database])
        states = {n: copy(state) for n, state in self.states.items() if self.homes[n] == database}
        views = [({n: copy(p) for n, p in m.views.items()}, m.suffix) for m in self.members]
        self.backups[database] = Backup(file, states, views)

    def restore(self, database: str) -> None:
        if backup := self.backups.pop(database, None):
            self.detach(database)
            self.attach(database, backup.file)
            self.states.update(backup.states)
            if database == VIEWS:
                for member, views in zip(self.members, backup.views, strict=True):
                    member.views, member.suffix = views
            self.note_moved(list(self.states if database == VIEWS else backup.states))

    def swap_files(self, _: str) -> None:
        """Attaches the two copies under each other's names."""
        if "clone" in self.files:
            store, clone = self.detach("store"), self.detach("clone")
            self.attach("store", clone)
            self.attach("clone", store)
            other = {"store": "clone", "clone": "store", VIEWS: VIEWS}
            self.homes = {name: other[home] for name, home in self.homes.items()}
            self.backups = {other[name]: backup for name, backup in self.backups.items()}

    def swap_tables(self, _: str) -> None:
        """Gives t0 and t1, which have one shape, each other's names."""
        if {"t0", "t1"} <= set(self.states):
            first, second = self.homes["t0"], self.homes["t1"]
            self.rename(first, "t0", "swapping")
            self.rename(second, "t1", "t0")
            self.rename(first, "swapping", "t1")
            self.homes.update(t0=second, t1=first)
            self.states.update(t0=self.states["t1"], t1=self.states["t0"])
            if first != second:
                # Restoring only one of the two would give both tables one name.
                self.backups = {k: backup for k, backup in self.backups.items() if k == VIEWS}
            self.note_moved(["t0", "t1"])

    def replace_table(self, name: str) -> None:
        """Loads all but one of a source's rows under a new name, and renames that into place."""
        old, home = self.states[name], self.homes[name]
        self.states[name] = SourceState(replace(old.source, name=f"{home}.fresh"))
        self.writer.write(Write(name, old.source.mode, tuple(old.rows[1:])), self.members)
        self.run(f"DROP TABLE {home}.{name}")
        self.rename(home, "fresh", name)

    def take_over(self, name: str) -> None:
        """Starts a source afresh with all but one of its rows, at times over a plain copy."""
        old, table = self.states[name], f"{self.homes[name]}.{name}"
        if len(old.rows) % 2:
            self.run(f"CREATE OR REPLACE TABLE {table} AS FROM {table}")
        options = old.source.options
        source = replace(old.source, name=table, options=f"{options}, on_existing := 'replace'")
        state = self.states[name] = SourceState(source)
        self.writer.write(Write(name, source.mode, tuple(old.rows[1:])), self.members)
        state.source = replace(source, options=options)

    def rename_source(self, name: str) -> None:
        """The source goes by another name during this step's writes."""
        self.rename(self.homes[name], name, "aside")
        self.aside = name

    def rename_views(self, _: str) -> None:
        for member in self.members:
            name = member.history.views[-1].name
            old = member.present_name(name)
            member.suffix += "_renamed"
            self.rename(VIEWS, old, member.present_name(name))
