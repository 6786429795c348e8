"""Queries that a rewriting easily misreads: each keeps its rows, and says how it was refreshed."""

from dataclasses import dataclass

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

TABLES = {
    "boat": "boat INT, pier INT, crew INT, name TEXT",
    "haul": "haul INT, boat INT, pier INT, crates INT",
    "berth": "berth INT, fee INT",
}
BOATS = "(1, 7, NULL, 'Gull'), (2, 7, 4, 'tern'), (3, 8, 6, 'SKUA'), (4, 8, 2, 'gULL')"
HAULS = "(11, 1, 7, 4), (12, 3, 9, NULL), (13, 3, 8, 6)"
# The first state, and those that follow. The berths start and end empty.
STATES = [
    {"boat": BOATS, "haul": HAULS, "berth": None},
    {
        "boat": BOATS.replace("6, 'SKUA'", "5, 'SKUA'") + ", (0, 7, 9, 'auk'), (9, NULL, 3, NULL)",
        "haul": HAULS + ", (14, 2, 7, 1)",
        "berth": "(1, 30)",
    },
    {
        "boat": "(1, 7, NULL, 'Gull'), (2, 7, 1, 'Tern'), (4, 8, 2, 'gULL'), (5, 9, 8, 'shag')",
        "haul": "(11, 1, 7, 4), (14, 2, 7, 1), (15, NULL, 8, NULL), (16, 4, 8, 2)",
        "berth": None,
    },
]
DEFINITIONS = """
CREATE VIEW newest_first AS FROM boat ORDER BY boat DESC;
CREATE MACRO by_crew() AS TABLE FROM boat ORDER BY crew, boat;
CREATE MACRO less(a, b := 1) AS a - b;
CREATE MACRO spread(high, low) AS max(high) - min(low);
CREATE MACRO joined(x) AS string_agg(x, '/');
CREATE MACRO called(x) AS alias(x);
CREATE MACRO hauls_of(n) AS (SELECT count(*) FROM haul h WHERE h.boat = n);
CREATE MACRO up_to(n) AS (SELECT count(*) FROM boat WHERE boat.crew <= n);
CREATE MACRO haul_piers(h) AS (SELECT sum(h.pier) FROM haul h);
CREATE MACRO between_sizes(low, high := 5) AS TABLE FROM boat WHERE crew BETWEEN low AND high;
"""


@dataclass
class Case:
    query: str
    strategy: str = "incremental"
    reason: str | None = None
    setting: str | None = None
    # Plain DuckDB 1.5 refuses it.
    needs_2: bool = False


def write(con, state, query):
    """Only the boats and the tables that the query names become Trickles, which saves time."""
    for table, rows in state.items():
        if table != "boat" and table not in query:
            con.execute(f"CREATE TABLE IF NOT EXISTS {table} ({TABLES[table]})")
            continue
        batch = f"CREATE OR REPLACE TABLE batch ({TABLES[table]})"
        con.execute(batch + (f"; INSERT INTO batch VALUES {rows}" if rows else ""))
        call(con, f"CALL trickle_merge('{table}', 'FROM batch', pk := '{table}')")


def check(con, case):
    case = Case(case) if isinstance(case, str) else case
    write(con, STATES[0], case.query)
    con.execute(DEFINITIONS)
    if case.setting:
        con.execute(f"SET {case.setting}")
    if case.needs_2 and duckdb.__version__.startswith("1."):
        with pytest.raises(duckdb.Error):
            con.execute(case.query)
        pytest.skip("DuckDB 1.5 refuses this query")
    call(con, f"CALL trickle_view('result', {literal(case.query)}, p := 1)")
    assert_recomputes_alike(con, case.query)
    runs = []
    for state in STATES[1:]:
        write(con, state, case.query)
        runs += call(con, "SELECT strategy, reason FROM trickle_refresh()")
        assert_recomputes_alike(con, case.query)
    for run in runs:
        assert run["strategy"] == case.strategy, run
        assert case.strategy == "incremental" or case.reason in run["reason"], run


def assert_recomputes_alike(con, query):
    # Some of these shapes are the ones that DuckDB's own optimizer gets wrong.
    con.execute("PRAGMA disable_optimizer")
    con.execute(f"CREATE OR REPLACE TEMP TABLE expected AS FROM ({query})")
    con.execute("PRAGMA enable_optimizer")
    assert_same_rows(con, "FROM result", "FROM expected")


def cases(*all_cases):
    ids = [getattr(case, "query", case)[:90] for case in all_cases]
    return pytest.mark.parametrize("case", all_cases, ids=ids)


@cases(
    "SELECT 'all' AS kind, pier, count(*) AS n FROM boat GROUP BY ROLLUP (kind, pier)",
    "SELECT 1 AS one, grouping(one) AS level, max(crew) AS most FROM boat GROUP BY CUBE (one)",
    "SELECT 1 AS one, pier, count(*) + 1 AS n FROM boat GROUP BY one, ROLLUP (pier)",
    Case(
        "SELECT 1 AS one, count(*) + 1 AS n FROM boat GROUP BY ROLLUP (one)",
        "full",
        "also a key of grouping sets",
    ),
)
def test_a_constant_as_a_key_of_grouping_sets(con, case):
    check(con, case)


NEVER = "boat LEFT JOIN haul ON crates > 500"


@cases(
    f"SELECT name, crew, crates FROM {NEVER}",
    "SELECT crew, crates FROM haul RIGHT JOIN boat ON false",
    "SELECT crew, crates FROM boat FULL JOIN haul ON boat.boat = haul.boat AND crew > 500",
    "SELECT crew, crates FROM boat LEFT JOIN haul ON crew > 4",
    "SELECT crew, fee FROM boat LEFT JOIN berth ON true",
    "SELECT crew, crates FROM boat ASOF LEFT JOIN haul ON boat.boat >= haul + 500",
    f"SELECT boat.pier, count(*) AS n, sum(crew) AS hands, max(crates) FROM {NEVER} GROUP BY 1",
    f"SELECT DISTINCT crew, crates FROM {NEVER}",
    f"SELECT crew, crates FROM {NEVER} EXCEPT ALL SELECT fee, NULL FROM berth",
    f"SELECT crew, rank() OVER (PARTITION BY crates ORDER BY crew) AS place FROM {NEVER}",
)
def test_an_outer_join_that_matches_little_or_nothing(con, case):
    check(con, case)


@cases(
    "SELECT name FROM boat WHERE COLUMNS(['boat', 'crew']) > 1 AND COLUMNS(['crew', 'pier']) < 8",
    "SELECT name FROM boat WHERE COLUMNS('^(boat|crew)$') > 3 OR pier = 7",
    "SELECT name FROM boat WHERE NOT (COLUMNS(['boat', 'crew']) > 2 AND pier = 8)",
    "SELECT name FROM boat WHERE coalesce(*COLUMNS(['crew', 'pier'])) > 3 AND COLUMNS('^b') > 0",
    "SELECT name FROM boat WHERE COLUMNS(['boat', 'crew']) IN (SELECT crates FROM haul)",
)
def test_columns_in_a_condition(con, case):
    check(con, case)


@cases(
    "SELECT boat FROM boat WHERE NOT EXISTS (FROM haul WHERE haul.boat = boat.boat AND crates > 3)",
    "SELECT name, (SELECT sum(crates) FROM haul WHERE boat = boat.boat) AS landed FROM boat",
    "WITH crew AS (FROM boat) SELECT crew, crew.name FROM crew WHERE crew.crew > 1",
    "WITH haul AS (SELECT {'pier': crew} AS boat, pier FROM boat) SELECT boat.pier FROM haul",
    "SELECT boat.pier FROM (SELECT {'pier': crew} AS boat, pier FROM boat) boat",
    "SELECT name FROM boat WHERE EXISTS "
    "(FROM (SELECT {'pier': crates + 3} AS boat FROM haul) WHERE boat.pier = 7 + crew % 2)",
    "SELECT list_transform([{'crew': 1}], lambda boat: boat.crew + pier) AS shifted FROM boat",
    "SELECT list_transform([1, 2], lambda crew: crew + boat.crew) AS shifted FROM boat",
    "SELECT [b.crew FOR b IN [{'crew': 1}]] AS a, [b.x FOR b IN [{'x': 1}]] AS x FROM boat b",
    "SELECT [p.x FOR p IN [{'x': 1}]] AS x FROM (SELECT {'x': crew} AS p FROM boat)",
    "SELECT [p.p FOR p IN [{'p': 1}]] AS p FROM (SELECT {'p': crew} AS p FROM boat)",
    "SELECT pier AS crew, crew AS pier, crew + 1 AS more FROM boat WHERE pier > 7",
    "SELECT hauls_of(pier - 6) AS hauls FROM boat",
    "SELECT boat, up_to(crew) AS captured FROM boat",
    "SELECT boat, up_to(crew) AS free FROM boat b",
    "SELECT boat, haul_piers({'pier': crew}) AS piers FROM boat",
)
def test_a_name_that_means_several_things(con, case):
    check(con, case)


@cases(
    "SELECT boat, 'mv ' || name AS sign FROM boat WHERE sign.lower() <> 'mv gull'",
    "SELECT name.trim() AS short, short.upper().length() AS letters FROM boat",
    "SELECT crew + 1 AS aboard, aboard.less(b := 3) AS below FROM boat",
    "SELECT pier, max(name) AS final FROM boat GROUP BY pier HAVING final.lower() > 'h'",
    Case(
        "SELECT name FROM boat WHERE EXISTS (FROM haul WHERE crates = name.length())", needs_2=True
    ),
    "SELECT boat.name.upper() AS loud, boat.abs() AS number FROM boat",
    "SELECT pier, crew.sum() AS hands FROM boat GROUP BY pier",
)
def test_a_method_of_an_alias_or_column(con, case):
    check(con, case)


@cases(
    "SELECT name FROM boat WHERE row(crew) IN (SELECT crates FROM haul)",
    "SELECT name FROM boat WHERE row(crew) NOT IN (SELECT crates FROM haul WHERE crates > 0)",
    "SELECT name, row(crew) = ANY (SELECT crates FROM haul) AS even FROM boat",
    "SELECT name FROM boat WHERE (boat, pier) IN (SELECT boat, pier FROM haul)",
    "SELECT name FROM boat WHERE {'n': crew} IN (SELECT {'n': crates} FROM haul)",
)
def test_a_row_tested_with_in(con, case):
    check(con, case)


@cases(
    "SELECT boat FROM boat WHERE name BETWEEN ('G' COLLATE NOCASE) AND ('sz' COLLATE NOCASE)",
    "SELECT boat FROM boat WHERE name IN ('gull' COLLATE NOCASE, 'TERN')",
    "SELECT CASE name COLLATE NOCASE WHEN 'gull' THEN 1 ELSE 0 END AS is_gull FROM boat",
    "SELECT boat FROM (SELECT boat, name COLLATE NOCASE AS name FROM boat) WHERE name = 'GULL'",
    "SELECT a.boat, b.crew FROM boat a LEFT JOIN boat b ON a.name COLLATE NOCASE = b.name",
    "SELECT boat FROM boat WHERE upper(name) IN (SELECT name COLLATE NOCASE FROM boat)",
    "SELECT boat, name COLLATE NOCASE > ALL (SELECT name FROM boat WHERE pier = 8) AS z FROM boat",
    "SELECT boat, count(*) OVER (PARTITION BY name COLLATE NOCASE) AS alike FROM boat",
    "SELECT count(DISTINCT name COLLATE NOCASE) AS names FROM boat",
    "SELECT boat FROM boat ORDER BY name COLLATE NOCASE, boat LIMIT 3",
)
def test_collate_in_an_odd_place(con, case):
    check(con, case)


def inherits(query, taker, strategy="full"):
    return Case(query, strategy, f"{taker} takes its order from a subquery")


@cases(
    inherits("SELECT list(name) AS names FROM (FROM boat ORDER BY boat DESC)", "list"),
    inherits("WITH b AS (FROM newest_first) SELECT pier, first(crew) FROM b GROUP BY 1", "first"),
    inherits("SELECT joined(name) AS names FROM by_crew() WHERE boat > 0", "string_agg"),
    inherits("SELECT boat, row_number() OVER () AS place FROM newest_first", "row_number"),
    inherits("SELECT DISTINCT ON (pier) boat FROM newest_first", "DISTINCT ON"),
    Case("SELECT boat FROM newest_first LIMIT 2", "full", "LIMIT without ORDER BY"),
    Case("SELECT count(*) AS n FROM boat LIMIT 100"),
    Case("FROM (SELECT count(*) AS n FROM boat), (SELECT max(crew) AS m FROM boat) LIMIT 1"),
    Case("SELECT count(*) AS n FROM boat LIMIT 1 OFFSET 1", "full", "LIMIT without ORDER BY"),
    inherits("SELECT list(boat) FROM (FROM newest_first UNION ALL FROM by_crew())", "list"),
    inherits("SELECT list(boat) FROM newest_first WHERE crew IN (SELECT crew FROM boat)", "list"),
    inherits("SELECT haul, (SELECT list(boat) FROM newest_first) FROM haul", "list", "partial"),
    "SELECT haul, ARRAY(SELECT boat FROM boat WHERE pier = h.pier ORDER BY 1 DESC) FROM haul h",
    inherits("SELECT list(boat ORDER BY boat) AS a, list(boat) AS b FROM newest_first", "list"),
    inherits("SELECT (SELECT list(-n) FROM unnest([pier, boat, crew]) u(n)) FROM boat", "list"),
    inherits("SELECT (SELECT first(n) FROM (SELECT unnest([pier, boat]) n)) FROM boat", "first"),
    "SELECT boat, (SELECT sum(n) FROM unnest([pier, boat, crew]) u(n)) AS total FROM boat",
    "SELECT sum(crew) AS hands, list(boat ORDER BY boat) AS boats FROM newest_first",
)
def test_an_order_handed_on_by_a_subquery(con, case):
    check(con, case)


@cases(
    'SELECT boat, lag(crew, "default" := 3) OVER (ORDER BY boat) AS ahead FROM boat',
    'SELECT boat, lead(crew, "default" := 0, "offset" := 2) OVER (ORDER BY boat) AS b FROM boat',
    "SELECT boat, arg_min(val := crew, arg := name) OVER (ORDER BY boat) AS least FROM boat",
)
def test_named_arguments_of_a_window(con, case):
    check(con, case)


@cases(
    "SELECT pier, arg_min(val := crew, arg := boat) AS smallest FROM boat GROUP BY pier",
    "SELECT pier, max_by(val := crew, arg := name) FILTER (boat > 1) AS top FROM boat GROUP BY 1",
    "SELECT pier, spread(low := boat, high := crew) AS gap FROM boat GROUP BY pier",
    "SELECT less(b := boat, a := crew) AS gap FROM boat",
    "SELECT name FROM between_sizes(high := 8, low := 3)",
)
def test_named_arguments_of_an_aggregate_or_macro(con, case):
    check(con, case)


AS_WRITTEN = "depends on how the query is written"


@cases(
    Case("SELECT boat, alias(crew) AS heading FROM boat", "full", AS_WRITTEN),
    Case("SELECT boat, called(crew) AS heading FROM boat", "full", AS_WRITTEN),
    Case("SELECT max(crew.alias()) AS heading FROM boat", "full", AS_WRITTEN),
    Case("SELECT count(*) FROM (SELECT stats(crew) AS s FROM boat)", "partial", "stats()"),
    "SELECT struct_pack(crew, boat.name) AS packed, to_json(boat) AS whole FROM boat",
    "SELECT typeof(crew + 1.5) AS kind, typeof(n) AS other FROM (SELECT *, NULL AS n FROM boat)",
)
def test_a_function_that_sees_how_its_argument_is_written(con, case):
    check(con, case)


DIFFERS = "FROM haul WHERE haul.pier = boat.pier AND crates <> crew"


@cases(
    f"SELECT boat FROM boat WHERE EXISTS ({DIFFERS})",
    f"SELECT boat FROM boat WHERE NOT EXISTS ({DIFFERS})",
    f"SELECT boat, EXISTS ({DIFFERS}) AS differs, (SELECT count(*) {DIFFERS}) AS n FROM boat",
    "SELECT boat, EXISTS (FROM haul WHERE crates <> crew) AS differs FROM boat",
    "SELECT boat, crew NOT IN (SELECT crates FROM haul WHERE pier = boat.pier) AS odd FROM boat",
    "SELECT boat FROM boat WHERE crew <> ANY (SELECT crates FROM haul WHERE pier = boat.pier)",
    "FROM boat b WHERE boat = 3 OR crew = ALL (SELECT crates FROM haul WHERE pier <> b.pier)",
    "SELECT boat.boat FROM boat ANTI JOIN haul ON haul.pier = boat.pier AND crates <> crew",
)
def test_an_inequality_that_meets_null(con, case):
    check(con, case)


def test_null_differs_from_nothing(con):
    """Plain DuckDB 1.5 also gives the boat whose crew is NULL."""
    check(con, f"SELECT boat FROM boat WHERE EXISTS ({DIFFERS}) OR crew = 100")
    assert call(con, "FROM result") == [{"boat": 2}]


OUTER = "an aggregate of outer columns"


@cases(
    Case(
        "SELECT EXISTS (FROM haul WHERE crates > max(b.crew) - 3) AS big FROM boat b", "full", OUTER
    ),
    Case(
        "SELECT pier, (SELECT count(*) FROM haul WHERE crates < sum(crew)) FROM boat GROUP BY 1",
        "full",
        OUTER,
    ),
    Case("SELECT (SELECT sum(crew)) AS hands FROM boat", "full", OUTER),
    Case(
        "SELECT pier FROM boat GROUP BY 1 HAVING EXISTS (FROM haul WHERE crates = min(crew))",
        "full",
        OUTER,
    ),
    Case(
        "SELECT (SELECT count(*) FROM haul JOIN boat ON crates < max(b.crew)) FROM boat b",
        "full",
        OUTER,
    ),
    "SELECT (SELECT max((SELECT b.crew))) AS most FROM boat b",
    Case("SELECT (SELECT count(*) FILTER (b.crew > 2)) AS most FROM boat b", "full", OUTER),
    "SELECT boat, (SELECT sum(crates + crew) FROM haul) AS mixed FROM boat",
)
def test_an_aggregate_of_the_outer_query_in_a_subquery(con, case):
    check(con, case)


LENIENT = "scalar_subquery_error_on_multiple_rows = false"
SEVERAL = "any of several rows"


@cases(
    Case(
        "SELECT name FROM boat WHERE crew = (SELECT crew FROM boat ORDER BY crew)",
        "full",
        SEVERAL,
        LENIENT,
    ),
    Case(
        "SELECT haul, (SELECT boat FROM newest_first) AS newest FROM haul", "full", SEVERAL, LENIENT
    ),
    Case("SELECT haul, (SELECT max(crew) FROM boat) AS most FROM haul", setting=LENIENT),
    Case("SELECT haul, (SELECT crew FROM boat ORDER BY crew LIMIT 1) FROM haul", setting=LENIENT),
)
def test_a_scalar_subquery_that_may_give_several_rows(con, case):
    check(con, case)


@pytest.mark.parametrize("limit", ["LIMIT 2", "LIMIT 2 OFFSET 1"])
@pytest.mark.parametrize("is_trickle", [True, False])
def test_the_first_rows_of_a_table_whose_greatest_were_deleted(tmp_path, is_trickle, limit):
    def load(con, rows):
        merge = f"CALL trickle_merge('score', '{rows}')"
        plain = f"CREATE TABLE IF NOT EXISTS score AS {rows}; DELETE FROM score"
        con.execute(merge if is_trickle else f"{plain}; INSERT INTO score {rows}")

    with connect(tmp_path / "db") as con:
        load(con, "SELECT unnest([50, NULL, 54]::BIGINT[]) AS points")
    with connect(tmp_path / "db") as con:
        load(con, "FROM range(5) r(points)")
        query = f"FROM score ORDER BY points DESC {limit}"
        call(con, f"CALL trickle_view('best', '{query}', strategy := 'incremental')")
        expected = [(2,), (3,)] if "OFFSET" in limit else [(3,), (4,)]
        assert sorted(con.execute("FROM best").fetchall()) == expected
        assert call(con, "FROM trickle_verify('best')")[0]["ok"]
        recomputed = f"SELECT points FROM ({query}) WHERE random() < 2"
        for text, options in [
            (query, ", strategy := 'full'"),
            (f"FROM score WHERE points > -9 ORDER BY points DESC {limit}", ", strategy := 'full'"),
            (f"SELECT points FROM ({query}) POSITIONAL JOIN range(2)", ""),
            (f"SELECT DISTINCT points FROM (FROM ({recomputed}) LIMIT 9)", ""),
        ]:
            call(con, f"CALL trickle_view('again', '{text}'{options})")
            assert sorted(con.execute("FROM again").fetchall()) == expected


@cases(
    "SELECT boat FROM boat ORDER BY boat LIMIT 2",
    "SELECT pier FROM boat EXCEPT ALL SELECT pier FROM haul",
    "SELECT boat.boat, crates FROM boat LEFT JOIN haul USING (pier)",
)
def test_a_macro_called_range_is_not_taken_for_the_built_in(con, case):
    con.execute("CREATE MACRO range(x) AS []")
    check(con, case)


NESTED_JOINS = [
    "a CROSS JOIN b RIGHT JOIN c ON y = z",
    "a CROSS JOIN b FULL JOIN c ON y = z",
    "a, b RIGHT JOIN c ON y = z",
    "a CROSS JOIN (b RIGHT JOIN c ON y = z)",
    "a CROSS JOIN b JOIN c ON x = z SEMI JOIN b d ON d.y = z",
    "a CROSS JOIN b LEFT JOIN c ON x = z",
    "a CROSS JOIN b JOIN (SELECT z AS x FROM c) USING (x)",
    "a CROSS JOIN b NATURAL JOIN (SELECT z AS x FROM c)",
    "c LEFT JOIN (a CROSS JOIN b) ON y = z",
    "c LEFT JOIN (a NATURAL JOIN (SELECT y AS x FROM b)) ON x = z",
    "a NATURAL LEFT JOIN ((SELECT y AS x FROM b) d JOIN c ON d.x = z)",
]


@pytest.mark.parametrize("joins", NESTED_JOINS)
def test_nested_joins_keep_their_places_when_they_are_printed(tmp_path, joins):
    """DuckDB 1.5 prints no parentheses, and a comma for a cross join that it has stored."""
    with connect(tmp_path / "joins.duckdb") as con:
        con.execute(f"""
            CALL trickle_append('a', 'FROM range(3) r(x)');
            CREATE TABLE b AS FROM range(1, 3) r(y);
            CREATE TABLE c AS FROM range(2, 5) r(z);
            CREATE VIEW stored AS SELECT x, count(*) AS n FROM {joins} GROUP BY x;
            CREATE MACRO counted() AS (SELECT count(*) FROM {joins})""")
    queries = [
        "FROM stored",
        "SELECT counted() AS n",
        f"SELECT count(*) AS n FROM (SELECT x FROM {joins} USING SAMPLE 1000)",
        f"SELECT count(*) AS n FROM (SELECT * FROM {joins} WHERE random() < 2)",
    ]
    with connect(tmp_path / "joins.duckdb") as con:
        for at, query in enumerate(queries):
            call(con, f"CALL trickle_view('v{at}', {literal(query)})")
            call(con, f"CALL trickle_view('full{at}', {literal(query)}, strategy := 'full')")
        con.execute("INSERT INTO b VALUES (4); CALL trickle_refresh()")
        for at, query in enumerate(queries):
            assert_same_rows(con, f"FROM v{at}", query)
            assert_same_rows(con, f"FROM full{at}", query)
        assert all(verdict["ok"] for verdict in call(con, "FROM trickle_verify_all()"))
