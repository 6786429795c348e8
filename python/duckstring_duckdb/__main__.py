"""Prints the extension's path, for `LOAD` in the DuckDB CLI."""

from . import extension_path

print(extension_path())
