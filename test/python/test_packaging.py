"""Away from the checkout, the packaged extension installs and runs the manual's examples."""

import gzip
import os
import shutil
import subprocess
import sys

import duckdb
import pytest
from manual import readme_example
from support import CLI, EXTENSION, IS_OLDEST, ROOT, literal, run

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
RUN_TUTORIAL = f"""
import sys, duckstring_duckdb
sys.path.append({str(ROOT / "test/python")!r})
from manual import ROOT, run_page
with duckstring_duckdb.connect("shop.duckdb") as con:
    print(run_page(con, (ROOT / "docs/tutorial.md").read_text()))
"""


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


@pytest.mark.skipif(IS_OLDEST, reason="DuckDB 1.5 has no repositories with a key of their own")
def test_a_signed_repository_needs_no_unsigned_and_a_tampered_file_is_refused(tmp_path):
    repository, key = tmp_path / "repository", tmp_path / "keys/private.pem"
    script = ROOT / "scripts/build_repository.py"
    statements = run(sys.executable, script, EXTENSION, repository, VERSION, "--key", key)
    assert key.stat().st_mode & 0o077 == 0
    assert not any(b"PRIVATE KEY" in it.read_bytes() for it in repository.glob("*.pem"))

    def as_user(name, script):
        (tmp_path / name).mkdir(exist_ok=True)
        user = {"cwd": tmp_path / name, "env": {"HOME": str(tmp_path / name)}}
        return subprocess.run([CLI, "-bail"], input=script, capture_output=True, text=True, **user)

    assert as_user("first", statements).returncode == 0
    done = as_user("first", "LOAD duckstring FROM duckstring;\n" + readme_example())
    assert done.returncode == 0 and "incremental" in done.stdout, done.stderr

    [file] = repository.glob("*/*/*.duckdb_extension")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(content, compresslevel=1))
    done = as_user("second", statements)
    assert done.returncode != 0 and "signature" in done.stderr
    assert as_user("second", "LOAD duckstring FROM duckstring;").returncode != 0


def try_package(requirement, home, with_dbt, path):
    """Installs it in a fresh environment, and runs the tutorial and perhaps the dbt example."""
    programs = home / "venv/bin"
    user = {"cwd": home, "env": {**os.environ, "PATH": f"{programs}{os.pathsep}{path}"}}
    run(sys.executable, "-m", "venv", "--without-pip", home / "venv")
    install = [sys.executable, "-m", "pip", "--python", programs / "python", "install"]
    others = ["-r", ROOT / "requirements/dbt.txt"] if with_dbt else []
    run(*install, "--no-compile", requirement, f"duckdb=={VERSION}", *others, **user)
    assert run("python", "-c", RUN_TUTORIAL, **user).strip() == "[]"
    assert run("python", "-m", "duckstring_duckdb", **user).startswith(str(home))
    if with_dbt:
        generated = shutil.ignore_patterns("dbt_packages", "target", "*.duckdb")
        user["cwd"] = shutil.copytree(ROOT / "dbt", home / "dbt", ignore=generated) / "example"
        user["env"] |= {"DO_NOT_TRACK": "1", "DBT_USE_COLORS": "false"}
        run("dbt", "deps", **user)
        assert "[initial " in run("dbt", "build", **user)
        assert "[skipped " in run("dbt", "build", **user)


@pytest.mark.once
def test_the_wheel_installs_with_no_compiler(soak, tmp_path):
    if EXTENSION.parent != ROOT / "build/release":
        pytest.skip("a wheel holds the release build")
    environment = {**os.environ, "SKIP_BUILD": "1", "MAKEFLAGS": ""}
    run("make", "wheel", f"WHEELS={tmp_path}", cwd=ROOT, env=environment)
    [wheel] = tmp_path.glob("duckstring_duckdb-*.whl")
    # Only the environment's own programs are on the path.
    try_package(wheel, tmp_path / "home", with_dbt=soak, path=tmp_path / "absent")


def test_pip_builds_the_same_from_a_git_url(soak, tmp_path):
    if not soak:
        pytest.skip("compiles the extension again; runs under `make soak`")
    try_package(f"git+{ROOT.as_uri()}", tmp_path / "home", with_dbt=True, path=os.environ["PATH"])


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
