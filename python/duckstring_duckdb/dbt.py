"""The dbt-duckdb plugin that loads the extension."""

from __future__ import annotations

from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin
from duckdb import DuckDBPyConnection

from . import extension_path


class Plugin(BasePlugin):
    def update_connection_config(self, creds: Any, config: dict[str, Any]) -> None:
        config["allow_unsigned_extensions"] = True

    def configure_connection(self, conn: DuckDBPyConnection) -> None:
        conn.load_extension(extension_path())
