import pytest
from support import IS_OLDEST, connect


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the long version of each test")


def pytest_runtest_setup(item):
    if IS_OLDEST and item.get_closest_marker("once") and not item.config.getoption("--soak"):
        pytest.skip("runs on the latest DuckDB, and on this one under --soak")


@pytest.fixture(scope="session")
def soak(request):
    """True under `make soak`: a test then tries many more, or larger, cases."""
    return request.config.getoption("--soak")


@pytest.fixture
def con():
    """A fresh in-memory database with the extension loaded. One thread is quicker here."""
    with connect(threads=1) as connection:
        yield connection
