import os
from importlib.resources import files

import duckdb
import pytest
from mock_store import MockStore
from support import EXTENSION, literal

from scripts.build_extension import C_API_VERSION

# This DuckDB has every function that the extension calls, under an older version of the C API.
OLDER_API_VERSION = "v1.2.0"
HTTPFS = files("duckdb_extension_httpfs") / f"extensions/v{duckdb.__version__}"


@pytest.fixture(scope="session")
def extension(tmp_path_factory):
    """A copy of the build that asks for the older API, in its footer and in its code."""
    copy = tmp_path_factory.mktemp("extension") / EXTENSION.name
    content = EXTENSION.read_bytes()
    copy.write_bytes(content.replace(C_API_VERSION.encode(), OLDER_API_VERSION.encode()))
    return copy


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
        con.execute(f"LOAD {literal(HTTPFS / 'httpfs.duckdb_extension')}")
        con.execute(f"LOAD {literal(extension)}")
        con.execute(
            f"SET GLOBAL s3_endpoint = '{store.endpoint}'; SET GLOBAL s3_url_style = 'path'; "
            "SET GLOBAL s3_use_ssl = false; SET GLOBAL http_retries = 0"
        )
        return con

    yield open_database
    for con in opened:
        con.close()
