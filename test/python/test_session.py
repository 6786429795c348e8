"""What a call takes over from its caller's session: settings and schemas."""

import duckdb
import pytest
from support import call, literal

SETTING = literal("SELECT current_setting('parquet_metadata_cache') AS x")


def test_an_extensions_setting_follows_the_caller(con):
    for statement, expected in [
        ("SET SESSION parquet_metadata_cache = true", True),
        ("RESET SESSION parquet_metadata_cache", False),
    ]:
        con.execute(statement)
        call(con, f"CALL trickle_merge('t', {SETTING})")
        assert con.execute("FROM t").fetchall() == [(expected,)]


def test_a_setting_that_cannot_be_carried_is_named(con):
    con.execute("SET SESSION parquet_metadata_cache = true; SET lock_configuration = true")
    [done] = call(con, "CALL trickle_merge('t', 'SELECT 1 AS x')")
    assert "lock_configuration kept your parquet_metadata_cache" in done["reason"]


@pytest.fixture
def nested(con):
    if duckdb.__version__.startswith("1."):
        pytest.skip("DuckDB 1.5 has no nested schemas")
    con.execute("CREATE SCHEMA a; CREATE SCHEMA a.b; CREATE TABLE a.b.x AS SELECT 1 AS i")
    return con


@pytest.mark.parametrize("name", ["b.t", "a.b.t", "memory.a.b.t"])
def test_a_trickle_in_a_nested_schema_is_refused_by_name(nested, name):
    for function in ["trickle_merge", "trickle_view"]:
        with pytest.raises(duckdb.Error, match="nested schema"):
            call(nested, f"CALL {function}('{name}', 'SELECT 1 AS i')")


def test_a_nested_schema_on_the_search_path_is_refused_by_name(nested):
    nested.execute("CREATE TABLE x AS SELECT 2 AS i; USE memory.a.b")
    with pytest.raises(duckdb.Error, match=r"memory\.a\.b is a nested schema"):
        call(nested, "CALL trickle_merge('memory.main.t', 'FROM x')")


@pytest.mark.parametrize("source", ["a.b.x", "memory.a.b.x"])
def test_a_view_reads_a_nested_schema(nested, source):
    nested.execute("CREATE SCHEMA b; CREATE TABLE b.x AS SELECT 7 AS i")
    call(nested, f"CALL trickle_view('v', 'SELECT sum(i) FROM {source}')")
    nested.execute("INSERT INTO a.b.x VALUES (2)")
    call(nested, "CALL trickle_refresh()")
    assert nested.execute("FROM v").fetchall() == [(3,)]


def test_a_nested_namesake_is_not_taken_for_a_view(nested):
    nested.execute("CREATE VIEW a.b.w AS SELECT 1 AS i")
    nested.execute("CREATE SCHEMA b; CREATE VIEW b.w AS SELECT 2 AS i")
    call(nested, "CALL trickle_view('v', 'FROM b.w')")
    assert nested.execute("FROM v").fetchall() == [(2,)]


def test_a_macro_in_a_schema_with_a_nested_namesake_is_refused_by_name(nested):
    nested.execute("CREATE MACRO a.b.m(i) AS i + 10; CREATE SCHEMA b; CREATE MACRO b.m(i) AS i")
    with pytest.raises(duckdb.Error, match=r"a\.b is a nested schema"):
        call(nested, "CALL trickle_view('v', 'SELECT b.m(1) AS i')")
