"""Away from the checkout, the packaged extension installs by name and runs the README's example."""

import os
import sys

import duckdb
import pytest
from manual import readme_example
from support import CLI, EXTENSION, ROOT, literal, run

VERSION = duckdb.__version__
EVERY_TRICKLE_VERIFIES = """
import duckdb
with duckdb.connect("shop.duckdb", config={"allow_unsigned_extensions": True}) as con:
    con.execute("LOAD duckstring")
    names = [name for (name,) in con.sql("SELECT name FROM trickle_tables()").fetchall()]
    print({con.execute("SELECT ok FROM trickle_verify(?)", [n]).fetchone()[0] for n in names})
"""
RUN_SCRIPT = """
import duckdb, sys
with duckdb.connect("shop.duckdb", config={"allow_unsigned_extensions": True}) as con:
    for statement in con.extract_statements(sys.stdin.read()):
        con.execute(statement).fetchall()
"""
CLIENTS = {
    "cli": [CLI, "-unsigned", "-bail", "shop.duckdb"],
    "python": [sys.executable, "-c", RUN_SCRIPT],
}


def run_readme_example(client, repository, home):
    """Acts as a new user, whose home directory holds no extension yet."""
    home.mkdir()
    user = {"cwd": home, "env": {**os.environ, "HOME": str(home)}}
    install = f"INSTALL duckstring FROM {literal(repository)}; LOAD duckstring;\n"
    run(*CLIENTS[client], input=install + readme_example(), **user)
    assert run(sys.executable, "-c", EVERY_TRICKLE_VERIFIES, **user).strip() == "{True}"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    directory = tmp_path_factory.mktemp("repository")
    run(sys.executable, ROOT / "scripts/build_repository.py", EXTENSION, directory, VERSION)
    return directory


@pytest.mark.parametrize("client", CLIENTS)
def test_installs_from_a_repository(client, repository, tmp_path):
    run_readme_example(client, repository, tmp_path / "home")


def test_installs_from_a_clone(soak, tmp_path):
    if not soak:
        pytest.skip("compiles the extension again; runs under `make soak`")
    clone = tmp_path / "clone"
    run("git", "clone", "--quiet", ROOT.as_uri(), clone)
    outer_make = {"MAKEFLAGS", "MFLAGS", "PROFILE", "DIST"}
    environment = {key: value for key, value in os.environ.items() if key not in outer_make}
    run("make", "dist", f"DUCKDB_VERSIONS={VERSION}", cwd=clone, env=environment)
    for client in CLIENTS:
        run_readme_example(client, clone / "build/dist", tmp_path / client)


def planned(*targets, **variables):
    """The commands that make would run in a fresh checkout."""
    environment = {"PATH": os.environ["PATH"], **variables}
    return run("make", "--dry-run", "VENVS=build/absent", *targets, cwd=ROOT, env=environment)


def test_the_community_ci_builds_in_a_container_and_tests_on_the_host():
    setup = ["set_duckdb_version", "set_duckdb_tag", "set_duckdb_repository", "configure_ci"]
    inside = planned(*setup, "configure", "release", "test_release", LINUX_CI_IN_DOCKER="1")
    assert "build_extension.py release" in inside
    assert "pip install" not in inside and "test/sql" not in inside

    outside = planned("test_release", LINUX_CI_IN_DOCKER="0")
    assert "test/sql" in outside and "build_extension.py" not in outside
