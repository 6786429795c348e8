"""DuckDB 1.5 may lose the sign of a zero, in a sort or in a file. Its row must be found again."""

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


def check_refresh(con, query, strategy):
    """DuckDB 2.0 keeps every sign, so there the change is always taken in."""
    [report] = call(con, "CALL trickle_refresh(name := 'v')")
    assert report["strategy"] == (strategy if LOSES_SIGNS else "incremental")
    found, expected = (con.execute(it).fetchall() for it in ("FROM v", query))
    assert sorted(map(repr, found)) == sorted(map(repr, expected))
    return report["reason"] or ""


@pytest.mark.parametrize("value", ["{}::DOUBLE", "[{}::FLOAT]", "{{'a': {}::DOUBLE}}"])
@pytest.mark.parametrize(("zero", "strategy"), [("0", "full"), ("'-0.0'", "incremental")])
def test_zeros_in_a_log_that_was_checkpointed(tmp_path, value, zero, strategy):
    def rows(x, start, stop):
        return f"SELECT i AS id, {value.format(x)} AS x FROM range({start}, {stop}) r(i)"

    with connect(tmp_path / "db") as con:
        call(con, "CALL trickle_merge('t', ?, pk := 'id')", [rows("'-0.0'", 0, 100)])
        call(con, "CALL trickle_view('v', 'SELECT x FROM t', strategy := 'incremental')")
        for state in [f"FROM t UNION ALL {rows(zero, 100, 200)}", rows("1", 0, 1)]:
            call(con, "CALL trickle_merge('t', ?)", [state])
        con.execute("CHECKPOINT")
        reason = check_refresh(con, "SELECT x FROM t", strategy)
        assert ("zero in its changelog" in reason) == (LOSES_SIGNS and strategy == "full")


def apart(start, stop, other="0"):
    """The odd rows have runs of two kinds of zero, which the even rows keep apart."""
    return f"""SELECT i AS id, CASE WHEN i % 2 = 0 THEN i + 1 WHEN i % 400 < 200 THEN '-0.0'::DOUBLE
               ELSE {other} END AS x FROM range({start}, {stop}) r(i)"""


ODD = "(FROM t WHERE id % 2 = 1)"
SPELT = f"SELECT id, x::VARCHAR AS s FROM (SELECT DISTINCT id // 2 AS id, x FROM {ODD})"


@pytest.mark.parametrize(("other", "strategy"), [("0", "full"), ("1", "incremental")])
def test_zeros_in_a_stage_that_was_checkpointed(tmp_path, other, strategy):
    with connect(tmp_path / "db") as con:
        call(con, "CALL trickle_merge('t', ?, pk := 'id')", [apart(0, 4000, other)])
        call(con, "CALL trickle_view('v', ?, strategy := 'incremental')", [SPELT])
        con.execute("CHECKPOINT")
        call(con, "CALL trickle_merge('t', ?)", [apart(300, 4000, other)])
        reason = check_refresh(con, SPELT, strategy)
        assert ("zero in its state" in reason) == (LOSES_SIGNS and strategy == "full")


def test_zeros_in_a_mirror_that_was_checkpointed(tmp_path, monkeypatch):
    monkeypatch.setenv("DUCKSTRING_KEEP", "mirror")
    query = f"SELECT id, x::VARCHAR AS s FROM {ODD}"
    with connect(tmp_path / "db") as con:
        con.execute(f"CREATE TABLE t AS {apart(0, 40_000)}")
        call(con, "CALL trickle_view('v', ?, strategy := 'incremental')", [query])
        con.execute("CHECKPOINT; DELETE FROM t WHERE id < 300")
        check_refresh(con, query, "full")


def test_zeros_in_a_table_after_a_checkpoint_by_its_own_write(tmp_path):
    rows = "SELECT i AS id, if(i < 2000, '-0.0'::DOUBLE, 0) AS x FROM range({}, 4000) r(i)".format
    query = "SELECT x::VARCHAR AS s, count(*) AS n FROM t GROUP BY ALL"
    with connect(tmp_path / "db", checkpoint_threshold="1B") as con:
        call(con, "CALL trickle_merge('t', ?, pk := 'id')", [rows(3990)])
        call(con, "CALL trickle_view('v', ?, strategy := 'incremental')", [query])
        for start in (0, 100):
            call(con, "CALL trickle_merge('t', ?)", [rows(start)])
            check_refresh(con, query, "full")


def test_zeros_in_a_stage_that_was_compressed_as_it_was_written(tmp_path):
    with connect(tmp_path / "db", threads=2) as con:
        call(con, "CALL trickle_merge('t', ?, pk := 'id')", [apart(0, 10)])
        call(con, "CALL trickle_view('v', ?, p := 1)", [SPELT])
        for ids in [(0, 300_000), (700, 299_000)]:
            call(con, "CALL trickle_merge('t', ?)", [apart(*ids)])
            [report] = call(con, "CALL trickle_refresh()")
        assert report["strategy"] == ("full" if LOSES_SIGNS else "incremental")
        assert ("sign of a zero" in (report["reason"] or "")) == LOSES_SIGNS
        assert con.execute("SELECT count(*), min(id) FROM v").fetchall() == [(149_150, 350)]
