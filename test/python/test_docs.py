"""The manual's examples give what they show, its links work, and it leaves nothing out."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from manual import blocks, pages, run_page
from support import EXTENSION, ROOT, call, connect

PAGES = [page for page in pages() if any(it.tag[:1] == ["sql"] for it in blocks(page.read_text()))]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def label(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_page_gives_the_outputs_that_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    with connect("shop.duckdb", threads=1) as con:
        wrong = run_page(con, text)
    if os.environ.get("UPDATE_DOCS"):
        for block, output in reversed(wrong):
            text = text[: block.span[0]] + output + text[block.span[1] :]
        page.write_text(text)
    assert not wrong, "\n".join(
        f"line {block.line} should be:\n{output}" for block, output in wrong
    )


def test_only_a_wrong_example_fails(con):
    def page(tag, sql, output):
        return (
            f"```text\nnot SQL\n```\n\n```{tag}\nSELECT 1;\n{sql};\n```\n```output\n{output}\n```\n"
        )

    right = page("sql", "SELECT 2 AS n, now() AS t", "n t\n- -\n2 …")
    assert run_page(con, right + page("sql error", "FROM missing", "does not exist")) == []
    for tag, sql, output in [
        ("sql", "SELECT 3 AS n", "n\n-\n2"),
        ("sql error", "FROM missing", "no"),
    ]:
        assert len(run_page(con, page(tag, sql, f"{output}!"))) == 1
    for wrong in (page("sql", "FROM missing", ""), page("sql error", "SELECT 2", "")):
        with pytest.raises(AssertionError, match="line 5"):
            run_page(con, wrong)


@pytest.mark.parametrize("page", [*pages(), ROOT / "CHANGELOG.md"], ids=label)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        slugs = [re.sub(r"[^\w\- ]", "", it.lower()).replace(" ", "-") for it in headings]
        assert anchor in slugs, f"{path}#{anchor}"


def missing_from(reference, con):
    """What the extension has and `reference` does not describe, and the other way round."""
    rows = " ".join(re.findall(r"(?m)^\| (`[^|]*)\|", reference))
    listed = "SELECT DISTINCT function_name AS name, parameters FROM duckdb_functions()"
    functions = call(con, f"{listed} WHERE function_name ^@ 'trickle_'")
    missing = set(re.findall(r"(?m)^### (trickle_\w+)", reference)) - {
        it["name"] for it in functions
    }
    for function in functions:
        name, parameters = function["name"], function["parameters"]
        signature = re.search(rf"(?s)### {name}\n.*?```text\n{name}\((.*?)\)\n```", reference)
        options = {it for it in parameters if not re.fullmatch(r"col\d", it)}
        given = set(re.findall(r"(\w+) :=", signature[1])) if signature else {""}
        missing |= {f"{name} {it}" for it in options ^ given}
        missing |= {f"{name} {it}" for it in options if f"`{it}`" not in rows}
        if name not in ("trickle_window", "trickle_as_of", "trickle_versions"):
            arguments = ", ".join(["'t'"] * (len(parameters) - len(options)))
            columns = [it["column_name"] for it in call(con, f"DESCRIBE FROM {name}({arguments})")]
            missing |= {f"{name} returns {it}" for it in columns if f"`{it}`" not in rows}
    return missing


def test_the_reference_has_every_function_option_and_result_column(con):
    assert missing_from(REFERENCE, con) == set()
    for left_out, found in [
        ("### trickle_repair", "trickle_repair f"),
        ("on_error := ", "trickle_refresh on_error"),
        ("| `lookback` |", "trickle_follow lookback"),
        ("| `last_error` |", "trickle_tables returns last_error"),
    ]:
        assert found in missing_from(REFERENCE.replace(left_out, ""), con)


def test_troubleshooting_quotes_real_messages():
    files = [*ROOT.glob("src/**/*.rs"), *ROOT.glob("dbt/macros/*.sql")]
    source = re.sub(r"\\\n\s*", "", "".join(file.read_text() for file in files))
    ours = (ROOT / "docs/troubleshooting.md").read_text().split("\n## ", 2)[2]
    quoted = [part.strip() for it in re.findall(r"(?m)^### `(.*)`", ours) for part in it.split("…")]
    assert len(quoted) > 30 and [part for part in quoted if part not in source] == []


@pytest.fixture
def scheduled(tmp_path, monkeypatch):
    """The directory of the page on scheduling, and the environment in which its recipes run."""
    monkeypatch.chdir(tmp_path)
    with connect("shop.duckdb") as con:
        assert run_page(con, (ROOT / "docs/scheduling.md").read_text()) == []
    package = shutil.copytree(
        ROOT / "python/duckstring_duckdb", tmp_path / "site/duckstring_duckdb"
    )
    (package / EXTENSION.name).symlink_to(EXTENSION)
    (tmp_path / "venv").symlink_to(sys.prefix)
    return {**os.environ, "PYTHONPATH": str(package.parent)}


def test_the_cron_recipe_exits_as_the_manual_says(scheduled, tmp_path):
    def job():
        command = ["sh", tmp_path / "refresh.sh"]
        return subprocess.run(command, cwd="/", env=scheduled, capture_output=True, text=True)

    done = job()
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    (tmp_path / "orders/3.csv").write_text("id,amount\n3,many\n")
    done = job()
    assert done.returncode == 1 and "'many' does not fit" in done.stderr
    with connect("shop.duckdb"):
        done = job()
    assert done.returncode == 2 and "lock" in done.stderr


def test_the_cli_recipe_exits_as_the_manual_says(scheduled, tmp_path):
    scheduled["PATH"] = f"{tmp_path}/venv/bin{os.pathsep}{scheduled['PATH']}"
    job = {"args": ["sh", "refresh-cli.sh"], "env": scheduled, "capture_output": True, "text": True}
    assert subprocess.run(**job).returncode == 0
    (tmp_path / "orders/3.csv").write_text("id,amount\n3,many\n")
    with connect("shop.duckdb") as con:
        con.execute("INSERT INTO visit VALUES (101)")
    done = subprocess.run(**job)
    assert done.returncode == 1 and "'many' does not fit" in done.stderr
    with connect("shop.duckdb") as con:
        assert con.execute("FROM traffic").fetchall() == [(102,)]


def test_the_loop_recipe_outlasts_a_bad_file_and_stops_on_a_signal(scheduled, tmp_path):
    (tmp_path / "orders/3.csv").write_text("id,amount\n3,many\n")
    command = [sys.executable, "loop.py", "0.05"]
    with subprocess.Popen(command, env=scheduled, stderr=subprocess.PIPE, text=True) as loop:
        assert any("'many' does not fit" in line for line in loop.stderr)
        (tmp_path / "fixed").write_text("id,amount\n3,1\n")
        (tmp_path / "fixed").replace(tmp_path / "orders/3.csv")
        assert any("INFO revenue: " in line for line in loop.stderr)
        loop.terminate()
        assert loop.wait(30) == 0
    with connect("shop.duckdb") as con:
        assert con.execute("SELECT count(*) FROM orders").fetchall() == [(3,)]
