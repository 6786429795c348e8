"""DuckDB's sort may hand back -0.0 as 0.0. A row that went through one must be found again."""

import pytest
from differential.check import LOSES_SIGNS
from support import call, connect

QUERIES = [
    "SELECT DISTINCT ON (k) k, id, x FROM t ORDER BY k, x",
    "SELECT DISTINCT ON (k) k, id, x FROM t ORDER BY k, x, id",
    "SELECT DISTINCT ON (k) k, id, xs FROM t ORDER BY k, xs, id",
    "SELECT id, x FROM t QUALIFY rank() OVER (PARTITION BY k ORDER BY x) <= 2",
    "SELECT id, x FROM t QUALIFY row_number() OVER (PARTITION BY x ORDER BY id) = 1",
    "SELECT id, x FROM t ORDER BY x, id LIMIT 2",
    "SELECT id, xs FROM t ORDER BY xs, id LIMIT 1 OFFSET 1",
    "SELECT id, x FROM t ORDER BY x, id LIMIT 100000",
    "SELECT id, x, sum(id) OVER (PARTITION BY k ORDER BY x, id) FROM t",
    "SELECT k, min(x), min(xs), arg_min(id, x) FROM t GROUP BY k",
    "SELECT u.n, t.x, t.xs FROM u ASOF JOIN t ON u.y >= t.x",
    "SELECT t.x, t.xs, u.n FROM t ASOF LEFT JOIN u ON t.x >= u.y",
    "SELECT t.x, t.xs, u.n FROM t ASOF JOIN u ON t.x = u.y AND t.id >= u.n",
    "SELECT t.x, t.xs, u.n FROM t JOIN u ON t.x >= u.y",
    "SELECT t.x, t.xs, u.n FROM t JOIN u ON t.x >= u.y AND t.id < u.n + 5",
    "SELECT t.x, t.xs, u.n FROM t LEFT JOIN u ON t.x > u.y",
    "SELECT t.x, t.xs FROM t SEMI JOIN u ON t.x >= u.y",
]
ROWS = """SELECT i AS id, i % 2 AS k, CASE i WHEN 0 THEN '-0.0'::DOUBLE ELSE i END AS x, [x] AS xs
          FROM range(1100) r(i)"""


@pytest.mark.parametrize("query", QUERIES)
def test_a_row_with_a_negative_zero_goes_and_comes(con, query):
    def check():
        # Python, too, takes the two zeros for equal.
        found, expected = (
            con.execute(f"FROM {it} ORDER BY ALL").fetchall() for it in ("v", f"({query})")
        )
        assert found == expected

    others = "SELECT i AS n, i * 2000::DOUBLE AS y FROM range(1100) r(i)"
    call(con, "CALL trickle_merge('t', ?, pk := 'id')", [ROWS])
    call(con, "CALL trickle_merge('u', ?, pk := 'n')", [others])
    call(con, "CALL trickle_view('v', ?, strategy := 'incremental')", [query])
    for rows in [f"{ROWS} WHERE i > 0", ROWS, f"{ROWS} WHERE i > 0"]:
        call(con, "CALL trickle_merge('t', ?)", [rows])
        assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
        check()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT t.x FROM range(1) r(id) ASOF JOIN t USING (id)",
        "SELECT x FROM t ORDER BY id LIMIT 100000",
    ],
)
def test_a_zero_keeps_its_sign_in_a_column_that_only_breaks_ties(con, query):
    call(con, "CALL trickle_merge('t', ?, pk := 'id')", [ROWS])
    call(con, "CALL trickle_view('v', ?, strategy := 'incremental')", [query])
    assert con.execute("SELECT signbit(x) FROM v WHERE x = 0").fetchall() == [(True,)]


@pytest.mark.xfail(LOSES_SIGNS, reason="its checkpoint flips zeros in the log", strict=True)
def test_a_view_takes_in_zeros_of_both_signs_from_a_log_that_was_checkpointed(tmp_path):
    rows = "SELECT i AS id, {}::DOUBLE AS x FROM range({}, {}) r(i)".format
    with connect(tmp_path / "db") as con:
        call(con, "CALL trickle_merge('t', ?, pk := 'id')", [rows("'-0.0'", 0, 100)])
        call(con, "CALL trickle_view('v', 'SELECT x FROM t', strategy := 'incremental')")
        for state in [f"FROM t UNION ALL {rows('0', 100, 200)}", rows("1", 0, 1)]:
            call(con, "CALL trickle_merge('t', ?)", [state])
        con.execute("CHECKPOINT")
        assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
        assert con.execute("FROM v").fetchall() == [(1,)]
