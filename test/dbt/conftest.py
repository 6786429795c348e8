import shutil

import pytest
from project import Project
from support import EXTENSION, ROOT


@pytest.fixture
def example(tmp_path, monkeypatch):
    """A copy of the package and its example project, for a user with an empty home directory."""
    generated = shutil.ignore_patterns("dbt_packages", "target", "*.duckdb", "package-lock.yml")
    shutil.copytree(ROOT / "dbt", tmp_path / "repository/dbt", ignore=generated)
    directory = tmp_path / "repository/dbt/example"
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.setenv("DUCKSTRING_EXTENSION", str(EXTENSION))
    return Project(directory)


@pytest.fixture
def project(example):
    """A project with the package installed and no models."""
    for folder in ("models", "seeds"):
        shutil.rmtree(example.directory / folder)
    example.write("dbt_project.yml", "{name: shop, profile: shop, config-version: 2}")
    example.dbt("deps")
    return example
