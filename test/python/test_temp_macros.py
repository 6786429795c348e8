"""A call cannot see its caller's temp macros, so it refuses a query that would reach one."""

import duckdb
import pytest
from support import assert_same_rows, call

REFUSAL = "is a temporary macro"


@pytest.fixture(autouse=True)
def stored(con):
    con.execute("""
        CALL trickle_merge('t', $$SELECT 1 AS id, 'Ab' AS name$$, pk := 'id');
        CREATE MACRO bump(x) AS x + 1;
        CREATE MACRO indirect(x) AS bump(x);
        CREATE MACRO total(x) AS sum(x);
        CREATE MACRO some_rows() AS TABLE FROM t;
        CREATE VIEW bumped AS SELECT bump(id) AS id FROM t""")


HIDDEN = [
    ("bump(x) AS x + 100", "SELECT bump(id) AS id FROM t"),
    ("BUMP(x) AS x + 100", "SELECT main.bump(id) AS id FROM t"),
    ("bump(x) AS x + 100", "SELECT id.bump() AS id FROM t"),
    ("bump(x) AS x + 100", "SELECT indirect(id) AS id FROM t"),
    ("bump(x) AS x + 100", "FROM bumped"),
    ("lower(x) AS 'hidden'", "SELECT lower(name) AS name FROM t"),
    ("total(x) AS max(x)", "SELECT total(id) OVER () AS id FROM t"),
    ("some_rows() AS TABLE SELECT 5 AS id", "FROM some_rows()"),
]


@pytest.mark.parametrize("function", ["trickle_view"])
@pytest.mark.parametrize("macro, query", HIDDEN)
def test_a_query_that_reaches_a_temp_macro_is_refused_until_it_is_dropped(
    con, function, macro, query
):
    con.execute(f"CREATE TEMP MACRO {macro}")
    with pytest.raises(duckdb.Error, match=REFUSAL):
        call(con, f"CALL {function}('v', ?)", [query])
    kind = "MACRO TABLE" if " TABLE " in macro else "MACRO"
    con.execute(f"DROP {kind} temp.main.{macro.split('(')[0]}")
    call(con, f"CALL {function}('v', ?)", [query])
    assert_same_rows(con, "FROM v", query)


def test_a_refresh_is_refused_only_on_the_connection_that_has_the_macro(con):
    call(con, "CALL trickle_view('v', 'SELECT bump(id) AS id FROM t')")
    con.execute("CREATE TEMP MACRO bump(x) AS x + 100")
    with pytest.raises(duckdb.Error, match=REFUSAL):
        call(con, "CALL trickle_refresh()")
    assert call(con.cursor(), "CALL trickle_refresh()")[0]["strategy"] == "skipped"


def test_a_temp_macro_that_the_query_does_not_reach_is_no_obstacle(con):
    con.execute("CREATE TEMP MACRO bump(x) AS 100; CREATE TEMP MACRO lower(x) AS 'hidden'")
    query = "SELECT memory.main.bump(id) AS id, system.main.lower(name) AS name FROM t"
    call(con, "CALL trickle_view('v', ?)", [query])
    call(con, "CALL trickle_merge('m', ?)", [query])
    assert call(con, "FROM v") == call(con, "FROM m") == [{"id": 2, "name": "ab"}]
