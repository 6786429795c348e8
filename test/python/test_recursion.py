"""Recursive CTEs: what generated histories do not reach."""

import threading

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

TREE = """
    WITH RECURSIVE chain AS (
        SELECT id, 0 AS depth, id::TEXT AS path FROM node WHERE parent IS NULL
        UNION ALL
        SELECT n.id, depth + 1, path || '/' || n.id FROM node n JOIN chain c ON n.parent = c.id)"""
REACH = """
    WITH RECURSIVE reach(a, b) AS (
        FROM link UNION SELECT reach.a, link.b FROM reach JOIN link ON reach.b = link.a)"""


def define(con, query, options=", strategy := 'incremental'", name="v"):
    call(con, f"CALL trickle_view('{name}', {literal(query)}{options})")


def refreshed(con, query):
    [report] = call(con, "CALL trickle_refresh()")
    assert_same_rows(con, "FROM v", query)
    return report


def merge(con, name, columns, rows):
    call(con, f"CALL trickle_merge('{name}', $$FROM (VALUES {rows}) t({columns})$$)")


def test_rows_that_only_support_each_other_go(con):
    query = """WITH RECURSIVE r(n) AS (SELECT 0 UNION SELECT b FROM r JOIN link ON a = n) FROM r"""
    merge(con, "link", "a, b", "(0, 1), (0, 1), (1, 2), (2, 1), (0, 3), (2, 3)")
    define(con, query)
    merge(con, "link", "a, b", "(0, 1), (1, 2), (2, 1), (0, 3), (2, 3)")
    assert refreshed(con, query)["deleted"] == 0
    merge(con, "link", "a, b", "(1, 2), (2, 1), (0, 3), (2, 3)")
    report = refreshed(con, query)
    assert (report["strategy"], report["deleted"]) == ("incremental", 2)


@pytest.mark.parametrize("union", ["UNION ALL", "UNION"])
@pytest.mark.parametrize(
    "after",
    [
        "(0, 2), (2, 1)",  # With the old edge from 1 to 2, this is a cycle.
        "(0, 3), (1, 2), (2, 1)",  # A cycle that only an old row leads to.
    ],
)
def test_old_and_new_rows_together_may_form_a_cycle(con, union, after):
    query = f"""WITH RECURSIVE r(n, depth) AS (
        SELECT 0, 0 {union} SELECT b, depth + 1 FROM r JOIN link ON a = n) FROM r"""
    for number, rows in enumerate(["(0, 1), (1, 2)", after] * 2):
        merge(con, "link", "a, b", rows)
        if number == 0:
            define(con, query)
        else:
            assert refreshed(con, query)["strategy"] == "incremental"


def test_an_expression_never_sees_an_old_row_with_a_new_one(con):
    query = """WITH RECURSIVE r(n, total) AS (
        SELECT 0, 0::TINYINT UNION ALL SELECT b, total + w::TINYINT FROM r JOIN link ON a = n)
        FROM r"""
    merge(con, "link", "a, b, w", "(0, 1, 100), (1, 2, 1)")
    define(con, query)
    merge(con, "link", "a, b, w", "(0, 1, 1), (1, 2, 100)")
    assert refreshed(con, query)["strategy"] == "incremental"


def test_what_derives_from_a_zero_goes_by_its_sign(con):
    query = """WITH RECURSIVE r(x) AS (
        FROM start UNION SELECT if(signbit(x), 1, 2) FROM r WHERE x = 0) FROM r"""
    merge(con, "start", "x", "(0::DOUBLE), (7)")
    define(con, query)
    for rows in ["('-0.0'::DOUBLE), (7)", "(0::DOUBLE)"]:
        merge(con, "start", "x", rows)
        assert refreshed(con, query)["strategy"] == "incremental"


def test_an_endless_recursion_is_interrupted_and_changes_nothing(con):
    query = """WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT b FROM r JOIN link ON a = n)
        FROM r"""
    merge(con, "link", "a, b", "(0, 1), (1, 2)")
    define(con, query)
    merge(con, "link", "a, b", "(0, 1), (1, 2), (2, 1)")
    timer = threading.Timer(0.5, con.interrupt)
    timer.start()
    with pytest.raises(duckdb.Error, match="(?i)interrupt"):
        con.execute("CALL trickle_refresh()")
    timer.join()
    assert con.execute("FROM v ORDER BY n").fetchall() == [(0,), (1,), (2,)]
    merge(con, "link", "a, b", "(0, 1), (1, 3)")
    assert refreshed(con, query)["strategy"] == "incremental"


@pytest.mark.parametrize("value, strategy", [("n", "incremental"), ("min(n)", "full")])
def test_the_anchor_may_read_a_table_of_the_same_name(con, value, strategy):
    query = f"WITH RECURSIVE t(n) AS (FROM t UNION SELECT {value} + 1 FROM t WHERE n < 3) FROM t"
    merge(con, "t", "n", "(2), (8)")
    define(con, query, ", p := 1")
    merge(con, "t", "n", "(0), (8)")
    assert refreshed(con, query)["strategy"] == strategy


@pytest.mark.parametrize(
    "options, strategy", [("", "full"), (", p := 0.5", "incremental")], ids=["auto", "p"]
)
def test_a_change_that_reaches_most_rows_is_recomputed(con, options, strategy):
    nodes = "SELECT i AS id, nullif(i // 2, 0) AS parent FROM range(1, 6000) r(i)"
    call(con, f"CALL trickle_merge('node', '{nodes}', pk := 'id')")
    define(con, f"{TREE} FROM chain", options)
    call(con, "CALL trickle_upsert('node', 'SELECT 2 AS id, 3 AS parent')")
    report = refreshed(con, f"{TREE} FROM chain")
    assert report["strategy"] == strategy
    assert ("reaches most" in (report["reason"] or "")) == (strategy == "full")
    call(con, "CALL trickle_upsert('node', 'SELECT 200 AS id, 3 AS parent')")
    assert refreshed(con, f"{TREE} FROM chain")["strategy"] == "incremental"


@pytest.mark.parametrize("is_plain", [False, True], ids=["trickles", "plain"])
def test_hierarchies_and_graphs_at_real_size(tmp_path, is_plain):
    views = {
        "paths": f"{TREE} FROM chain",
        "levels": f"{TREE} SELECT depth, count(*) AS n, sum(id) AS total FROM chain GROUP BY ALL",
        "pairs": f"{REACH} FROM reach",
    }
    with connect(tmp_path / "graph.duckdb", threads=4) as con:
        for step in range(3):
            states = {
                "node": f"""
                    SELECT i AS id, CASE WHEN i > 0 THEN hash(i, i % 500 = 7 AND {step} % 2 = 1)
                        % (i // 3 + 1)::UBIGINT END::BIGINT AS parent
                    FROM range({300_000 + 400 * step}) r(i)
                    WHERE i < 99 OR hash(i, {step}) % 999 > 0""",
                "link": f"""
                    SELECT i % 30000 AS a, a // 10 * 10 + (i + 1 + i // 30000 * 3) % 10
                        + 10 * (hash(i, {step}) % 2000 = 1)::INT AS b
                    FROM range(45000) r(i) WHERE hash(i, {step}) % 200 > 0""",
            }
            for name, rows in states.items():
                key = ", pk := 'id'" * (name == "node")
                con.execute(
                    f"CREATE OR REPLACE TABLE {name} AS {rows}"
                    if is_plain
                    else f"CALL trickle_merge('{name}', {literal(rows)}{key})"
                )
            if step == 0:
                for name, query in views.items():
                    define(con, query, name=name)
                con.execute("CHECKPOINT")
                continue
            assert {it["strategy"] for it in call(con, "CALL trickle_refresh()")} == {"incremental"}
            for name, query in views.items():
                digest = "SELECT count(*), sum(hash(t)) FROM ({}) t".format
                assert_same_rows(con, digest(f"FROM {name}"), digest(query))
