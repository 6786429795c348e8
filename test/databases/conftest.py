import os
from pathlib import Path

import duckdb
import older_api
import pytest
from postgres_server import PostgresServer
from support import literal


@pytest.fixture(scope="session")
def connect(tmp_path_factory):
    """Opens a database with duckstring and one of DuckDB's own extensions."""
    extension = older_api.copy_of_extension(tmp_path_factory.mktemp("extension"))

    def open_database(other, path=":memory:"):
        config = {"allow_unsigned_extensions": True, "autoinstall_known_extensions": False}
        con = duckdb.connect(str(path), config=config)
        older_api.load(con, other)
        con.execute(f"LOAD {literal(extension)}")
        return con

    return open_database


@pytest.fixture(scope="session")
def server():
    with pytest.MonkeyPatch.context() as patch:
        # These could send a client to another server.
        for name in [name for name in os.environ if name.startswith("PG")]:
            patch.delenv(name)
        with PostgresServer(Path(os.environ["POSTGRES_BIN"])) as server:
            yield server
