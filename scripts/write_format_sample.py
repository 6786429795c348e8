"""Writes an archive of a database and published directories that use every kind of state."""

from __future__ import annotations

import argparse
import contextlib
import tarfile
import tempfile
from pathlib import Path

import duckdb

FORMATS = Path(__file__).resolve().parents[1] / "test/formats"
SCRIPTS = ["sample.sql", "sample_2.sql"]


def write_sample(extension: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        with duckdb.connect("sample.duckdb", config={"allow_unsigned_extensions": True}) as con:
            con.load_extension(str(extension))
            sql = "".join((FORMATS / script).read_text() for script in SCRIPTS)
            for statement in con.extract_statements(sql):
                con.execute(statement).fetchall()
        with tarfile.open(archive, "w:xz") as packed:
            packed.add("sample.duckdb")
            packed.add("published")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extension", type=Path)
    parser.add_argument("archive", type=Path, help="the .tar.xz to write")
    args = parser.parse_args()
    write_sample(args.extension.resolve(), args.archive.resolve())
