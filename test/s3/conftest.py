import os

import duckdb
import older_api
import pytest
from mock_store import MockStore
from support import literal


@pytest.fixture(scope="session")
def extension(tmp_path_factory):
    return older_api.copy_of_extension(tmp_path_factory.mktemp("extension"))


@pytest.fixture
def store():
    with MockStore() as server:
        yield server
        server.shutdown()


@pytest.fixture
def connect(extension, store, tmp_path, monkeypatch):
    """Opens a database that knows no store but the mock, and no credentials."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "DUCKDB_S3_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    config = {
        "allow_unsigned_extensions": True,
        "autoinstall_known_extensions": False,
        "secret_directory": str(tmp_path),
    }
    opened = []

    def open_database():
        con = duckdb.connect(config=config)
        opened.append(con)
        older_api.load(con, "httpfs")
        con.execute(f"LOAD {literal(extension)}")
        con.execute(
            f"SET GLOBAL s3_endpoint = '{store.endpoint}'; SET GLOBAL s3_url_style = 'path'; "
            "SET GLOBAL s3_use_ssl = false; SET GLOBAL http_retries = 0"
        )
        return con

    yield open_database
    for con in opened:
        con.close()
