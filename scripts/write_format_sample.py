"""Writes an archive of databases and published directories that use every kind of state."""

from __future__ import annotations

import argparse
import contextlib
import tarfile
import tempfile
from pathlib import Path

import duckdb

FORMATS = Path(__file__).resolve().parents[1] / "test/formats"
DATABASES = ["sample", "later", "bounded"]


def write_sample(extension: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in DATABASES:
            with duckdb.connect(
                f"{name}.duckdb", config={"allow_unsigned_extensions": True}
            ) as con:
                con.load_extension(str(extension))
                for statement in con.extract_statements((FORMATS / f"{name}.sql").read_text()):
                    con.execute(statement).fetchall()
        with tarfile.open(archive, "w:xz") as packed:
            for path in sorted(Path().iterdir()):
                packed.add(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extension", type=Path)
    parser.add_argument("archive", type=Path, help="the .tar.xz to write")
    args = parser.parse_args()
    write_sample(args.extension.resolve(), args.archive.resolve())
