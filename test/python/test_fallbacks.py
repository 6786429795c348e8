"""A kept plan never outlives its meaning, and each way of falling back names its true cause."""

import duckdb
import pytest
from support import assert_same_rows, call, literal


def merge(con, table, columns, rows):
    batch = literal(f"FROM (VALUES {rows}) batch({columns})")
    call(con, f"CALL trickle_merge('{table}', {batch}, pk := 'id')")


def define(con, query, options=""):
    [run] = call(con, f"CALL trickle_view('result', {literal(query)}, p := 1{options})")
    assert_same_rows(con, "FROM result", f"FROM ({query})")
    return run["strategy"], run["reason"]


def refresh(con, query, options=""):
    [run] = call(con, f"CALL trickle_refresh({options})")
    assert_same_rows(con, "FROM result", f"FROM ({query})")
    return run["strategy"], run["reason"]


INCREMENTAL = ("incremental", None)


def test_a_source_made_again_with_a_collation_gets_another_plan(con):
    query = "SELECT id, tagged FROM word, LATERAL (SELECT '#' || word.spelling AS tagged)"
    for collation, strategy in [("", "incremental"), ("COLLATE NOCASE", "full")]:
        con.execute(f"CREATE OR REPLACE TABLE batch (id INT, spelling TEXT {collation})")
        con.execute("INSERT INTO batch VALUES (1, 'polish'), (2, 'Polish')")
        call(con, "CALL trickle_merge('word', 'FROM batch', pk := 'id')")
        define(con, query)
        con.execute("INSERT INTO batch VALUES (3, 'POLISH')")
        call(con, "CALL trickle_merge('word', 'FROM batch', pk := 'id')")
        [run] = call(con, "CALL trickle_refresh()")
        assert run["strategy"] == strategy
        assert not collation or "collated" in run["reason"]
        expected = "FROM (VALUES (1, '#polish'), (2, '#Polish'), (3, '#POLISH')) v(id, tagged)"
        assert_same_rows(con, "FROM result", expected)
        call(con, "CALL trickle_drop('word', cascade := true)")


SIZES = ("ENUM ('2', '10', '7')", "ENUM ('7', '10', '2')")


@pytest.mark.parametrize(
    ("meanings", "definition", "query"),
    [
        (SIZES, "", "SELECT id, label::size < '10'::size AS small FROM shoe"),
        (SIZES, "", "SELECT min(label::size)::TEXT AS least FROM shoe"),
        (SIZES, "", "SELECT id, list_sort([label, '7']::size[])::TEXT AS pair FROM shoe"),
        (("INTEGER", "TEXT"), "", "SELECT id FROM shoe WHERE label::size > '5'"),
        (("DECIMAL(4, 1)", "DECIMAL(6, 3)"), "", "SELECT sum(label::size) AS total FROM shoe"),
        (SIZES, "MACRO code(x) AS enum_code(x::size)", "SELECT id, code(label) AS n FROM shoe"),
        (SIZES, "VIEW coded AS SELECT id, enum_code(label::size) AS n FROM shoe", "FROM coded"),
        (
            SIZES,
            "MACRO coded() AS TABLE SELECT id, enum_code(label::size) AS n FROM shoe",
            "FROM coded()",
        ),
        (SIZES, "", """SELECT id, enum_code(from_json(to_json(label), '"size"')) AS n FROM shoe"""),
    ],
)
def test_a_type_made_again_with_another_meaning(con, meanings, definition, query):
    merge(con, "shoe", "id, label", "(1, '2'), (2, '10')")
    con.execute(f"CREATE TYPE size AS {meanings[0]}")
    if definition:
        con.execute(f"CREATE {definition}")
    define(con, query)
    con.execute(f"DROP TYPE size; CREATE TYPE size AS {meanings[1]}")
    strategy, reason = refresh(con, query)
    assert (strategy, reason) == ("full", "a type in its definition changed")
    merge(con, "shoe", "id, label", "(1, '2'), (2, '10'), (3, '7')")
    assert refresh(con, query) == INCREMENTAL


@pytest.mark.parametrize(
    ("kind", "bodies", "query"),
    [
        ("VIEW {} AS", ["FROM toll WHERE id = 1", "FROM toll WHERE id > 1"], query)
        for query in [
            "SELECT id, pence FROM one UNION ALL SELECT id, -pence FROM other",
            "SELECT (SELECT sum(pence) FROM one) AS a, (SELECT sum(pence) FROM other) AS b",
        ]
    ]
    + [
        ("MACRO {}(x) AS", ["min(x)", "max(x)"], "SELECT one(pence) a, other(pence) b FROM toll"),
        ("MACRO {}(x) AS", ["x + 1", "x * 2"], "SELECT one(pence) a, other(pence) b FROM toll"),
    ],
)
def test_two_definitions_that_trade_names(con, kind, bodies, query):
    """The query, the set of definitions and every type stay the same."""

    def create(names):
        for name, body in zip(names, bodies, strict=True):
            con.execute(f"CREATE OR REPLACE {kind.format(name)} {body}")

    merge(con, "toll", "id, pence", "(1, 40), (2, 90)")
    create(["one", "other"])
    define(con, query)
    create(["other", "one"])
    assert refresh(con, query) == ("full", "an SQL view or macro in its definition changed")
    merge(con, "toll", "id, pence", "(1, 40), (2, 90), (3, 15)")
    assert refresh(con, query) == INCREMENTAL


# DuckDB filters before it casts, so the query never meets the other probes' texts.
PEAK = """FROM (SELECT probe, max(shown::INT) OVER (PARTITION BY probe) AS peak FROM reading)
    WHERE probe = 'a'"""
READINGS = "(1, 'a', '20'), (2, 'b', 'n/a')"


def read(con, rows):
    merge(con, "reading", "id, probe, shown", rows)


@pytest.fixture
def misread(con):
    """A view whose next refresh casts a text that a recompute does not."""
    read(con, "(1, 'a', '19'), (2, 'b', '7')")
    define(con, PEAK)
    read(con, READINGS)
    return con


def test_a_value_that_fails_only_while_maintaining_is_recomputed_once(misread):
    strategy, reason = refresh(misread, PEAK)
    assert strategy == "full"
    assert "its incremental run failed" in reason and "n/a" in reason
    read(misread, READINGS + ", (3, 'a', '25')")
    assert refresh(misread, PEAK) == INCREMENTAL


def test_strategy_incremental_is_never_retried_as_a_recompute(misread):
    with pytest.raises(duckdb.Error, match=r"(?s)n/a.*strategy := 'auto'"):
        call(misread, "CALL trickle_refresh(strategy := 'incremental')")
    assert call(misread, "SELECT peak FROM result") == [{"peak": 19}]


def test_a_value_that_fails_in_the_query_itself_is_the_callers_error(misread):
    read(misread, "(1, 'a', 'off'), (2, 'b', '7')")
    with pytest.raises(duckdb.Error, match="Could not convert string 'off'"):
        call(misread, "CALL trickle_refresh()")
    read(misread, "(1, 'a', '21'), (2, 'b', '7')")
    assert refresh(misread, PEAK) == INCREMENTAL


def test_a_constraint_is_not_retried(con):
    merge(con, "locker", "id, code", "(1, 500), (2, 600)")
    define(con, "SELECT id, code FROM locker")
    con.execute("CREATE UNIQUE INDEX one_each ON result (code)")
    merge(con, "locker", "id, code", "(1, 500), (2, 600), (3, 500)")
    with pytest.raises(duckdb.Error, match="Constraint") as failure:
        call(con, "CALL trickle_refresh(strategy := 'incremental')")
    # The hint is given for just those failures that 'auto' would retry.
    assert "'auto'" not in str(failure.value)


def test_a_value_that_only_our_form_reaches_makes_the_query_run_as_written(con):
    query = (
        "FROM (SELECT probe, sum(shown::INT) AS total FROM reading GROUP BY 1) WHERE probe = 'a'"
    )
    read(con, READINGS)
    with pytest.raises(duckdb.Error, match=r"(?s)n/a.*strategy := 'auto'"):
        define(con, query, ", strategy := 'incremental'")
    define(con, query)
    read(con, "(1, 'a', '21')")
    strategy, reason = refresh(con, query)
    assert strategy == "full" and "runs as written" in reason and "n/a" in reason
    define(con, query)
    read(con, "(1, 'a', '22')")
    assert refresh(con, query) == INCREMENTAL


# DuckDB 1.5 cannot name an unnamed struct's type, and 2.0 keeps a list of NULLs untyped.
UNSTORABLE = (
    "SELECT count(*) AS id FROM (SELECT DISTINCT (id, probe) FROM reading)"
    if duckdb.__version__.startswith("1.")
    else "SELECT id, coalesce(e, ['x']) AS n FROM (SELECT DISTINCT id, [NULL] AS e FROM reading)"
)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ("SELECT id, id::TINYINT + 1 AS n, 1 AS one FROM reading GROUP BY id, one", "types"),
        (
            "SELECT finalize(state) AS id FROM (SELECT max(id) EXPORT_STATE AS state FROM reading)",
            "apart from its query",
        ),
        (UNSTORABLE, "does not accept"),
    ],
)
def test_a_rewriting_that_duckdb_binds_otherwise_is_recomputed(con, part, cause):
    around = f"SELECT probe, part.* FROM reading LEFT JOIN ({part}) part USING (id)"
    for query, expected in [(part, "full"), (around, "partial")]:
        read(con, READINGS)
        define(con, query)
        read(con, READINGS + ", (3, 'a', '4')")
        strategy, reason = refresh(con, query)
        assert strategy == expected and cause in reason, (strategy, reason)
        with pytest.raises(duckdb.Error, match=cause):
            define(con, query, ", strategy := 'incremental'")


def test_a_call_that_allows_a_recompute_leaves_an_incremental_view_so(con):
    query = "SELECT id, sum(code::INT) AS total FROM tag GROUP BY id HAVING id < 50"
    merge(con, "tag", "id, code", "(1, '4')")
    define(con, query, ", strategy := 'incremental'")
    merge(con, "tag", "id, code", "(1, '4'), (99, 'bad')")
    assert refresh(con, query, "strategy := 'auto'")[0] == "full"
    merge(con, "tag", "id, code", "(1, '5')")
    assert refresh(con, query) == ("full", "its state had to be built afresh")
    merge(con, "tag", "id, code", "(1, '6')")
    assert refresh(con, query) == INCREMENTAL


@pytest.mark.parametrize("options", ["", ", strategy := 'full'"])
def test_a_field_named_like_the_type_of_null(con, options):
    merge(con, "tag", "id, code", "(1, 4)")
    define(con, "SELECT id, {'NULL': code} AS packed FROM tag", options)
    assert call(con, "FROM trickle_verify('result')")[0]["ok"]


def test_grouping_sets_that_are_all_empty_are_one(con):
    merge(con, "tag", "id, code", "(1, 4)")
    _, reason = define(con, "SELECT count(*) AS n FROM tag GROUP BY GROUPING SETS ((), ())")
    assert "all empty" in reason


def test_a_query_runs_as_written_if_the_optimizer_fails_on_its_maintained_form(con):
    """DuckDB 2.0.1 has an internal error in simplifying these outer joins, once we rewrite them."""
    query = """SELECT e.k, c.s FROM (
            SELECT b.k, a.s FROM one a JOIN two b
            ON b.k + 1 = a.id AND a.k = b.k AND b.j BETWEEN 1 AND 4) c
        RIGHT JOIN two d ON c.k = d.k AND c.k <= d.k
        FULL JOIN (
            SELECT b.k FROM two a LEFT JOIN empty b ON a.j = b.k AND b.id > b.j
            WHERE b.k BETWEEN 0 AND 4) e ON d.j IS NOT DISTINCT FROM e.k AND d.j < -900
        WHERE c.s >= 'a'"""
    con.execute(f"""
        CREATE TABLE empty (id INT, k INT, j BIGINT, s TEXT);
        CREATE TABLE one AS FROM empty;
        CREATE TABLE two AS FROM empty;
        INSERT INTO one VALUES (2, 3, NULL, 'a'), (3, 2, 0, 'A');
        INSERT INTO two VALUES (1, 1, 2, 'A'), (4, 2, 2, NULL);
        CALL trickle_view('v', $${query}$$)""")
    assert_same_rows(con, "FROM v", query)
    con.execute("INSERT INTO one VALUES (3, 2, 0, 'b'); CALL trickle_refresh()")
    assert con.execute("FROM v").fetchall() == [(None, "b")]
