import shutil
import sys

import pytest
from project import Project
from support import EXTENSION, IS_OLDEST, ROOT


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run every test on the oldest DuckDB too")


def pytest_runtest_setup(item):
    if IS_OLDEST and item.get_closest_marker("once") and not item.config.getoption("--soak"):
        pytest.skip("runs on the latest DuckDB, and on this one under --soak")


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """The Python package as a wheel lays it out, around the extension under test."""
    package = tmp_path_factory.mktemp("site") / "duckstring_duckdb"
    shutil.copytree(ROOT / "python/duckstring_duckdb", package)
    (package / EXTENSION.name).symlink_to(EXTENSION)
    sys.path.append(str(package.parent))


@pytest.fixture
def example(plugin, tmp_path, monkeypatch):
    """A copy of the package and its example project, for a user with an empty home directory."""
    generated = shutil.ignore_patterns("dbt_packages", "target", "*.duckdb", "package-lock.yml")
    shutil.copytree(ROOT / "dbt", tmp_path / "repository/dbt", ignore=generated)
    directory = tmp_path / "repository/dbt/example"
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    return Project(directory)


@pytest.fixture
def project(example):
    """A project with the package installed and no models."""
    for folder in ("models", "seeds"):
        shutil.rmtree(example.directory / folder)
    example.write("dbt_project.yml", "{name: shop, profile: shop, config-version: 2}")
    example.dbt("deps")
    return example


@pytest.fixture(params=[1, 4], ids=["one_thread", "four_threads"])
def shop(project, request):
    """A project with a source `raw.orders` and a staging view of it."""
    project.edit("profiles.yml", "threads: 4", f"threads: {request.param}")
    project.sql("""
        CREATE SCHEMA raw;
        CREATE TABLE raw.orders AS
        SELECT i AS id, i % 4 AS customer, 10 * i AS amount, i AS version,
            TIMESTAMP '2026-01-01' + to_days(i) AS placed FROM range(40) r(i)""")
    tables = "[{name: orders, config: {event_time: placed}}]"
    project.write("models/sources.yml", f"sources: [{{name: raw, tables: {tables}}}]")
    project.model("stg_orders", "from {{ source('raw', 'orders') }}", materialized="view")
    return project
