"""Keeps sources as plain tables and folders, changed as other programs would change them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from .history import FAMILY, Row, Source, Step, Write, values
from .operations import VIEWS, Operator

if TYPE_CHECKING:
    from .check import Playback

# How each kind of file is written, and the start of a call that reads it with fixed types.
FORMATS = {
    "parquet": ("FORMAT parquet", "read_parquet('{glob}'"),
    "csv": (r"nullstr '\N'", r"read_csv('{glob}', header = true, nullstr = '\N', types = {types}"),
    "json": ("FORMAT json", "read_json('{glob}', format = 'newline_delimited', columns = {types}"),
}
FILLER_ID = -7
FOLDER_COLUMN = "k"


class Outsider(Operator):
    def __init__(self, writer: Playback, members: Sequence[Playback], directory: Path) -> None:
        super().__init__(writer, members, directory)
        self.with_gaps: set[str] = set()  # The tables whose rows a checkpoint may move.
        self.folders: dict[str, dict[Path, list[Row]]] = {}

    def play(self, step: Step) -> None:
        for write in step.writes:
            self.write(write)
        random = Random(repr(step.writes))
        checkpoints, reopens = random.random() < 0.3, random.random() < 0.25
        if checkpoints:
            self.run(f"CHECKPOINT {VIEWS}")
        if reopens:
            self.attach(VIEWS, self.detach(VIEWS))
            self.use()
        for name in self.with_gaps if checkpoints or reopens else []:
            self.states[name].rewrites += 1

    def write(self, write: Write) -> None:
        state = self.states[write.source]
        if not state.source.storage:
            return super().write(write)
        is_new, before = not state.runs, Counter(state.rows)
        state.write(write)
        random, after = Random(repr(write)), Counter(state.rows)
        gone, come = list((before - after).elements()), list((after - before).elements())
        is_disturbed = bool(gone)
        if state.source.storage != "table":
            is_disturbed = self.change_files(state.source, gone, come, random)
        elif is_new or random.random() < 0.15:
            is_disturbed = True
            rows = values(state.source.columns, random.sample(state.rows, len(state.rows)))
            self.run(f"CREATE OR REPLACE TABLE {write.source} AS {rows}")
        elif random.random() < 0.1:
            is_disturbed = True
            self.with_gaps.add(write.source)
            rows = values(state.source.columns, state.rows)
            self.run(f"TRUNCATE {write.source}; INSERT INTO {write.source} {rows}")
        else:
            self.with_gaps.add(write.source)
            self.change_table(state.source, gone, come, random)
        state.rewrites += is_disturbed
        self.note_moved([write.source])

    def change_table(
        self, source: Source, gone: list[Row], come: list[Row], random: Random
    ) -> None:
        table, names = source.name, [name for name, _ in source.columns]
        statements = []
        for row in gone:
            old = values(source.columns, [row])
            same = " AND ".join(f"t.{name} IS NOT DISTINCT FROM o.{name}" for name in names)
            slot = f"SELECT max(t.rowid) AS slot FROM {table} t JOIN ({old}) o ON {same}"
            if not come or random.random() < 0.3:
                statements.append(f"DELETE FROM {table} WHERE rowid = ({slot})")
                continue
            new = f"(FROM ({slot}), ({values(source.columns, [come.pop()])})) n"
            change = "SET " + ", ".join(f"{name} = n.{name}" for name in names)
            update = f"UPDATE {table} {change} FROM {new} WHERE {table}.rowid = slot"
            merge = f"MERGE INTO {table} USING {new} ON {table}.rowid = slot"
            statements.append(random.choice([update, f"{merge} WHEN MATCHED THEN UPDATE {change}"]))
        for row in come:
            # Rows that come and go spread the others over several blocks.
            filler = f"SELECT {FILLER_ID} AS id FROM range({random.choice([0, 150])})"
            statements.append(f"INSERT INTO {table} BY NAME {filler}")
            statements.append(f"INSERT INTO {table} {values(source.columns, [row])}")
        self.run("; ".join([*statements, f"DELETE FROM {table} WHERE id = {FILLER_ID}"]))

    def change_files(
        self, source: Source, gone: list[Row], come: list[Row], random: Random
    ) -> bool:
        """Returns whether any file was rewritten or removed."""
        files, folder = self.folders.setdefault(source.name, {}), self.directory / source.name
        is_new, touched, known = not files, set(), set(files)
        names, types = [name for name, _ in source.columns], dict(source.columns)
        # The folders hold either a column of the source, or one that no view reads.
        is_by_column = Random(f"{self.writer.history.seed // FAMILY} {source.name}").random() < 0.6
        adds_to_files = random.random() < 0.5

        def folder_of(row: Row | None) -> Path:
            if not is_by_column:
                return folder / f"day={random.randint(1, 2)}"
            return folder / f"{FOLDER_COLUMN}={row[names.index(FOLDER_COLUMN)] if row else 0}"

        def new_file(parent: Path) -> Path:
            self.made += 1
            name = f"{random.randint(0, 9)}_{self.made}.{source.storage}"
            files[file := parent / name] = []
            touched.add(file)
            return file

        for row in gone:
            file = next(file for file, rows in files.items() if row in rows)
            files[file].remove(row)
            touched.add(file)
        for row in come:
            parent = folder_of(row)
            near = [
                it for it in files if it.parent == parent and (adds_to_files or it not in known)
            ]
            file = random.choice(near) if near and random.random() < 0.6 else new_file(parent)
            files[file].append(row)
            touched.add(file)
        if not files:
            new_file(folder_of(None))
        options, reader = FORMATS[source.storage]
        for file in sorted(touched):
            file.parent.mkdir(parents=True, exist_ok=True)
            if not files[file] and len(files) > 1:
                del files[file]
                file.unlink()
                continue
            replaced = file.stat() if file.exists() else None
            self.run(f"COPY ({values(source.columns, files[file])}) TO '{file}' ({options})")
            # It keeps its time as under `cp -p`, gets another, or is too young for it to tell.
            if replaced and random.random() < 0.5:
                os.utime(file, ns=(replaced.st_atime_ns, replaced.st_mtime_ns))
            elif random.random() < 0.8:
                self.made += 1
                os.utime(file, (self.made, self.made))
        if is_new:
            read = reader.format(glob=f"{folder}/*/*.{source.storage}", types=types)
            read += f", hive_types = {{{FOLDER_COLUMN!r}: {types[FOLDER_COLUMN]!r}}}" * is_by_column
            self.run(f"CREATE VIEW {source.name} AS SELECT {', '.join(names)} FROM {read})")
        return bool(touched & known)
