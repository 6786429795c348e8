"""DuckDB's own extensions are on PyPI only for a DuckDB with an older version of the C API."""

from importlib.resources import files

import duckdb
from support import EXTENSION, literal

from scripts.build_extension import C_API_VERSION

# That DuckDB has every function that the extension calls.
OLDER_API_VERSION = "v1.2.0"


def copy_of_extension(folder):
    """A copy of the build that asks for the older API, in its footer and in its code."""
    copy = folder / EXTENSION.name
    content = EXTENSION.read_bytes()
    copy.write_bytes(content.replace(C_API_VERSION.encode(), OLDER_API_VERSION.encode()))
    return copy


def path_of(name):
    """That of one of DuckDB's extensions in its Python package."""
    folder = files(f"duckdb_extension_{name}") / f"extensions/v{duckdb.__version__}"
    return folder / f"{name}.duckdb_extension"


def load(con, name):
    con.execute(f"LOAD {literal(path_of(name))}")
