import os
from pathlib import Path

import duckdb
import older_api
import pytest
from postgres_server import PostgresServer
from support import literal


@pytest.fixture(scope="session")
def loads(tmp_path_factory):
    """The statements that load one of DuckDB's own extensions, and duckstring."""
    extension = older_api.copy_of_extension(tmp_path_factory.mktemp("extension"))
    return lambda other: f"LOAD {literal(older_api.path_of(other))}; LOAD {literal(extension)}"


@pytest.fixture(scope="session")
def connect(loads):
    def open_database(other, path=":memory:"):
        config = {"allow_unsigned_extensions": True, "autoinstall_known_extensions": False}
        return duckdb.connect(str(path), config=config).execute(loads(other))

    return open_database


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run many more random histories")


@pytest.fixture
def soak(request):
    return request.config.getoption("--soak")


@pytest.fixture(scope="session")
def server():
    with pytest.MonkeyPatch.context() as patch:
        # These could send a client to another server.
        for name in [name for name in os.environ if name.startswith("PG")]:
            patch.delenv(name)
        with PostgresServer(Path(os.environ["POSTGRES_BIN"])) as server:
            yield server
