"""A user's macro comes before the built-in of its name, but not in the SQL that we generate."""

import re

import duckdb
import pytest
from support import ROOT, assert_same_rows, call, connect

SCRIPTS = ROOT / "test/formats"
BUILT_IN = re.compile(r"(?!trickle_|_duckstring_)\w+")
# DuckDB's parser calls these for lists, structs, subscripts and the options of COPY.
SUGAR = {"list_value", "struct_pack", "array_extract", "row"}


def strategy(con, sql="CALL trickle_refresh()"):
    return call(con, sql)[-1]["strategy"]


def shadow_every_function(con):
    """Hides each built-in behind a macro that takes other arguments, and returns their names."""
    rows = con.sql("""SELECT DISTINCT function_name, function_type LIKE 'table%'
                      FROM duckdb_functions() WHERE function_type <> 'pragma'""").fetchall()
    hidden = {name: is_table for name, is_table in rows if BUILT_IN.fullmatch(name)}
    parameters = ", ".join(f"p{i}" for i in range(12))
    for name, is_table in hidden.items():
        if name not in SUGAR:
            body = "TABLE SELECT 1" if is_table else "1"
            con.execute(f'CREATE MACRO "{name}"({parameters}) AS {body}')
    return set(hidden)


@pytest.mark.parametrize("script", ["sample", "later", "bounded"])
def test_every_kind_of_state_works_with_every_function_hidden(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with connect("db") as con:
        hidden = shadow_every_function(con)

        def qualify(match):
            is_call = match[1].lower() in hidden and match[1].islower()
            return f"system.main.{match[0]}" if is_call else match[0]

        # A metric of trickle_accumulate, which follows a quote, is no SQL call.
        text = re.sub(r"(?<!['\w])(\w+)\(", qualify, (SCRIPTS / f"{script}.sql").read_text())
        for statement in con.extract_statements(text):
            con.execute(statement).fetchall()
        runs = call(con, "CALL trickle_refresh(on_error := 'continue')")
        assert {run["name"] for run in runs if run["strategy"] == "failed"} <= {"parsed"}
        assert script == "bounded" or "incremental" in {run["strategy"] for run in runs}

    with connect("db") as con:
        for table in call(con, "FROM trickle_tables()"):
            name = f"{table['schema']}.{table['name']}"
            assert call(con, f"FROM trickle_history('{name}')")
            call(con, f"FROM trickle_window('{name}')")
            call(con, f"FROM {name}__window(NULL, '2200-01-01')")
            if table["name"] not in {"as_sold", "prices_seen", "parsed"}:
                assert call(con, f"FROM trickle_verify('{name}')")[0]["ok"], name


def test_a_product_under_a_macro_named_pow(con):
    query = "SELECT k, product(x) AS p FROM t GROUP BY k"
    con.execute("CREATE MACRO pow(a, b) AS 7; CREATE MACRO exp(a) AS 7; CREATE MACRO ln(a) AS 7")
    con.execute("CREATE TABLE t AS SELECT range % 2 AS k, 1.0 + range AS x FROM range(8)")
    call(con, f"CALL trickle_view('v', '{query}', p := 1)")
    con.execute("DELETE FROM t WHERE x = 3; INSERT INTO t VALUES (1, -2)")
    assert strategy(con) == "incremental"
    assert_same_rows(con, "FROM v", query, rel_tol=1e-9)


def test_a_glob_under_a_macro_named_xor(con, tmp_path):
    query = f"SELECT id, n FROM '{tmp_path}/*.csv'"
    con.execute("CREATE MACRO xor(a, b) AS 7")
    (tmp_path / "a.csv").write_text("id,n\n1,10\n2,20\n")
    (tmp_path / "b.csv").write_text("id,n\n3,30\n")
    call(con, f"CALL trickle_view('v', $${query}$$, p := 1)")
    (tmp_path / "b.csv").write_text("id,n\n3,31\n")
    (tmp_path / "c.csv").write_text("id,n\n4,40\n")
    assert strategy(con) == "incremental"
    assert_same_rows(con, "FROM v", query)


def test_a_cursor_under_a_macro_named_max(con):
    con.execute("CREATE MACRO max(a) AS 1000; CREATE TABLE t AS SELECT 1 AS id, 1 AS seq")
    call(con, "CALL trickle_follow('f', 't', pk := 'id', cursor := 'seq', reconcile := false)")
    con.execute("INSERT INTO t VALUES (2, 2)")
    assert strategy(con) == "incremental"
    assert_same_rows(con, "FROM f", "FROM t")


def test_a_change_of_case_under_a_macro_named_encode(con):
    con.execute("CREATE MACRO encode(a) AS 7; CREATE TABLE t (name TEXT COLLATE NOCASE)")
    con.execute("INSERT INTO t VALUES ('acme'), ('zeta')")
    call(con, "CALL trickle_view('v', 'FROM t', p := 1)")
    con.execute("UPDATE t SET name = 'ACME' WHERE name = 'acme'")
    assert strategy(con) == "incremental"
    assert_same_rows(con, "FROM v", "FROM t")


@pytest.mark.parametrize("constant", ["true", "false"])
def test_a_second_write_under_a_macro_named_contains(con, constant):
    con.execute(f"CREATE MACRO contains(a, b) AS {constant}")
    call(con, "CALL trickle_upsert('t', 'SELECT 1 AS id', pk := 'id')")
    assert strategy(con, "CALL trickle_upsert('t', 'SELECT 2 AS id')") == "incremental"
    assert_same_rows(con, "FROM t", "SELECT unnest([1, 2]) AS id")


@pytest.mark.parametrize("operator", ["+", "*", "|", ">>", "||"])
def test_a_macro_that_changes_an_operator_is_refused(con, operator):
    macro, merge = f'MACRO "{operator}"', "CALL trickle_merge('t', 'SELECT 1 AS id')"
    for _ in ("before the first Trickle", "after it"):
        con.execute(f"CREATE {macro}(a, b) AS a")
        with pytest.raises(duckdb.Error, match="name of an operator"):
            call(con, merge)
        con.execute(f"DROP {macro}")
        call(con, merge)
