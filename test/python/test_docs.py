"""Runs each page's ```sql blocks in order, in a fresh database. A ```sql error block must fail."""

import duckdb
import pytest
from manual import pages, sql_blocks
from support import ROOT

PAGES = [page for page in pages() if sql_blocks(page.read_text())]


def run_page(con, text):
    for block in sql_blocks(text):
        try:
            for statement in con.extract_statements(block.sql):
                con.execute(statement).fetchall()
        except duckdb.Error as error:
            crashed = isinstance(error, duckdb.InternalException | duckdb.FatalException)
            assert block.must_fail and not crashed, f"line {block.line}: {error}"
        else:
            assert not block.must_fail, f"line {block.line}: the block should fail"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page_runs(page, con, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(con, page.read_text())


def test_the_recipes_for_debezium_and_dms_give_the_sources_rows(con, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(con, (ROOT / "docs/feeds.md").read_text())
    assert con.execute("SELECT id, name, bio FROM customer").fetchall() == [
        (2, "Rob", "A long text")
    ]
    assert con.execute("SELECT id, status FROM orders").fetchall() == [(1, "paid")]


def test_only_a_wrong_example_fails(con):
    def page(tag, sql):
        return f"```text\nnot SQL\n```\n\n```{tag}\nSELECT 1;\n{sql};\n```\n"

    run_page(con, page("sql", "LOAD duckstring") + page("sql error", "FROM missing"))
    for wrong in (page("sql", "FROM missing"), page("sql error", "SELECT 2")):
        with pytest.raises(AssertionError, match="line 5"):
            run_page(con, wrong)
