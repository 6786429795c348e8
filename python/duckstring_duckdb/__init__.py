"""The duckstring extension for DuckDB, which keeps tables up to date from their inputs' changes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import duckdb

__all__ = ["connect", "extension_path"]


def extension_path() -> str:
    """The file to `LOAD` in any DuckDB client that allows unsigned extensions."""
    return str(Path(__file__).with_name("duckstring.duckdb_extension"))


def connect(
    database: str | os.PathLike[str] = ":memory:",
    read_only: bool = False,
    config: Mapping[str, Any] | None = None,
) -> duckdb.DuckDBPyConnection:
    """Like `duckdb.connect`, with the extension loaded."""
    settings = {"allow_unsigned_extensions": True, **(config or {})}
    connection = duckdb.connect(os.fspath(database), read_only=read_only, config=settings)
    try:
        connection.load_extension(extension_path())
    except duckdb.Error:
        connection.close()
        raise
    return connection
