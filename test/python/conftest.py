import pytest
from support import connect


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the long version of each test")


@pytest.fixture(scope="session")
def soak(request):
    """True under `make soak`: a test then tries many more, or larger, cases."""
    return request.config.getoption("--soak")


@pytest.fixture
def con():
    """A fresh in-memory database with the extension loaded. One thread is quicker here."""
    with connect(threads=1) as connection:
        yield connection
