"""`freeze`: what is frozen, what may not lose it, and what is left uncomputed."""

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

DAILY = "SELECT day, shop, sum(n)::INT AS total FROM sale GROUP BY ALL"


def sales(start, stop, day="i // 10"):
    return f"""SELECT i::INT AS id, ({day})::INT AS day, (i % 2)::INT AS shop, 1 AS n
               FROM range({start}, {stop}) r(i)"""


def view(con, query=DAILY, options=""):
    [run] = call(con, f"CALL trickle_view('daily', {literal(query)}{options})")
    return run


def upsert(con, rows):
    con.execute(f"CALL trickle_upsert('sale', {literal(rows)}, pk := 'id')")


def rows(con, sql="FROM daily ORDER BY ALL"):
    return con.execute(sql).fetchall()


def frozen(con):
    return rows(con, "SELECT day, shop, total FROM daily WHERE day < 3 ORDER BY ALL")


FROZEN = [(day, shop, 5) for day in range(3) for shop in range(2)]


def start(con, options=""):
    """Days 0 to 2 are frozen, and have since lost their rows."""
    upsert(con, sales(0, 100))
    view(con, options=f", freeze := 'day < 3'{options}")
    con.execute("CALL trickle_delete('sale', 'FROM sale WHERE day < 3')")
    return con


@pytest.fixture
def db(con):
    return start(con)


def assert_whole(con):
    assert frozen(con) == FROZEN
    live = "SELECT day, shop, total FROM daily WHERE day >= 3"
    assert_same_rows(con, live, f"FROM ({DAILY}) WHERE day >= 3")
    assert rows(con, "SELECT ok FROM trickle_verify('daily')") == [(True,)]


def test_frozen_rows_stay_and_the_others_are_maintained(db):
    upsert(db, f"{sales(100, 102, 1)} UNION ALL {sales(102, 104, 9)}")
    run = view(db)
    assert (run["strategy"], run["updated"], run["dropped"]) == ("incremental", 2, None)
    assert_whole(db)
    assert view(db)["dropped"] == 0
    assert rows(db, "SELECT freeze_condition FROM trickle_tables(name := 'daily')") == [
        ("day < 3",)
    ]


def test_no_state_is_kept_and_no_run_is_made_for_the_frozen_region(db):
    assert view(db)["strategy"] == "skipped"
    [(stage,)] = rows(db, "SELECT table_name FROM duckdb_tables() WHERE table_name ^@ 'stage_'")
    for bound, groups in [(3, 14), (8, 4)]:
        assert view(db, options=f", freeze := 'day < {bound}'")["strategy"] == "skipped"
        assert rows(db, f"SELECT count(*) FROM _duckstring.{stage}") == [(groups,)]
    plan = "\n".join(row[0] for row in rows(db, "FROM trickle_explain('daily', sql := true)"))
    assert "Rows are frozen where day < 8" in plan and "no state is kept for them" in plan


def test_changes_that_are_computed_are_counted_as_dropped(con):
    upsert(con, sales(0, 100))
    query = (
        f"SELECT day, shop, sum(total) OVER (PARTITION BY shop ORDER BY day) AS n FROM ({DAILY})"
    )
    view(con, query, ", freeze := 'day < 3'")
    upsert(con, sales(100, 101, 1))
    run = view(con, query)
    assert (run["strategy"], run["updated"], run["dropped"]) == ("incremental", 7, 2)
    assert rows(con, "SELECT n FROM daily WHERE shop = 0 AND day IN (2, 3) ORDER BY day") == [
        (15,),
        (21,),
    ]


@pytest.mark.parametrize(
    "statement",
    [
        "CALL trickle_refresh(strategy := 'full')",
        f"CALL trickle_view('daily', '{DAILY}', strategy := 'full', changelog := false)",
        f"CALL trickle_view('daily', 'FROM ({DAILY}) WHERE day > 1', on_existing := 'take_over')",
        "CALL trickle_refresh(f := '2100-01-01'); CALL trickle_refresh(f := '2100-01-01')",
        "UPDATE daily SET total = 0 WHERE day = 5; CALL trickle_refresh()",
        "INSERT INTO daily FROM daily WHERE day = 5; CALL trickle_refresh()",
        "ALTER TABLE daily ADD COLUMN note TEXT; CALL trickle_refresh()",
        "SET TimeZone = 'Asia/Tokyo'; SET default_collation = 'nocase'",
    ],
)
def test_nothing_else_loses_a_frozen_row(db, statement):
    db.execute(statement)
    view(db)
    assert_whole(db)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_an_import_keeps_frozen_rows(db, tmp_path, kind):
    db.execute(f"EXPORT DATABASE {literal(tmp_path)} (FORMAT {kind})")
    with connect() as other:
        other.execute(f"IMPORT DATABASE {literal(tmp_path)}")
        upsert(other, sales(100, 104, "i % 2 * 9"))
        other.execute("CALL trickle_refresh()")
        assert_whole(other)


def test_an_edit_to_a_frozen_row_stays_and_costs_no_other(db):
    db.execute("UPDATE daily SET total = 99 WHERE day IN (1, 5) AND shop = 0")
    db.execute("DELETE FROM daily WHERE day = 2 AND shop = 1")
    assert "by hand" in view(db)["reason"]
    assert frozen(db) == [(0, 0, 5), (0, 1, 5), (1, 0, 99), (1, 1, 5), (2, 0, 5)]
    assert_same_rows(db, "FROM daily WHERE day >= 3", DAILY)


def test_a_frozen_key_keeps_its_row_wherever_the_query_or_an_edit_moves_it(con):
    upsert(con, sales(0, 40))
    view(con, "FROM sale", ", freeze := 'day < 1'")
    upsert(con, f"{sales(0, 1, 3)} UNION ALL {sales(20, 21, 0)}")
    assert view(con, "FROM sale")["strategy"] == "incremental"
    con.execute("UPDATE daily SET day = 7 WHERE id = 1")
    view(con, "FROM sale")
    # The last has moved into the region, where the view takes no row.
    assert rows(con, "SELECT id, day FROM daily WHERE id IN (0, 1, 20) ORDER BY id") == [
        (0, 0),
        (1, 7),
    ]


def test_rows_stay_frozen_when_the_region_shrinks(db):
    view(db, options=", freeze := 'day < 1'")
    upsert(db, f"{sales(100, 101, 2)} UNION ALL SELECT 101, 2, 7, 1")
    assert "shrunk" in view(db)["reason"]
    assert frozen(db) == [*FROZEN, (2, 7, 1)]
    upsert(db, f"{sales(102, 103, 2)} UNION ALL SELECT 103, 2, 7, 1")
    assert view(db)["strategy"] == "incremental"
    assert frozen(db) == [*FROZEN, (2, 7, 2)]


@pytest.mark.parametrize(
    "condition",
    [
        "day < (SELECT max(day) - 6 FROM daily)",
        "day IN (SELECT range FROM range(3)) -- closed",
        "is_old(day)",
        "day::TEXT < '3'",
    ],
)
def test_a_condition_may_have_subqueries_and_macros(con, condition):
    con.execute("CREATE MACRO is_old(d) AS d < 3 + 0 * year(current_date)")
    upsert(con, sales(0, 100))
    view(con, options=f", freeze := {literal(condition)}")
    upsert(con, sales(100, 110, "i % 10"))
    assert view(con)["strategy"] == "incremental"
    assert_whole(con)


def test_the_region_is_where_the_condition_held_at_the_last_run(con, monkeypatch):
    query = "SELECT DATE '2026-03-01' + day AS day, count(*) AS n FROM sale GROUP BY ALL"
    upsert(con, sales(0, 10))
    for today, late, expected in [(2, 1, 11), (20, 2, 12), (21, 3, 12)]:
        monkeypatch.setenv("DUCKSTRING_CLOCK", f"2026-03-{today:02} 12:00:00+00")
        upsert(con, sales(10, 10 + late, 0))
        run = view(con, query, ", freeze := 'day < current_date - 7'")
        assert run["strategy"] != "full" and rows(con, "SELECT n FROM daily") == [(expected,)]


def test_a_new_column_is_null_and_a_wider_type_is_cast(db):
    view(db, "SELECT day::BIGINT AS day, shop, sum(n) AS total, 'x' AS tag FROM sale GROUP BY ALL")
    assert frozen(db) == FROZEN
    assert rows(db, "SELECT DISTINCT day < 3, tag FROM daily ORDER BY 1") == [
        (False, "x"),
        (True, None),
    ]


def test_a_change_of_collation_keeps_frozen_rows(con):
    upsert(con, sales(0, 50))
    query = "SELECT day, ('a' || min(id)) COLLATE {} AS name FROM sale GROUP BY day"
    view(con, query.format("nocase"), ", freeze := 'day < 3'")
    con.execute("CALL trickle_delete('sale', 'FROM sale WHERE day < 3')")
    view(con, query.format("noaccent"))
    assert rows(con, "SELECT count(*), count(*) FILTER (name = 'A0') FROM daily") == [(5, 0)]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (
            "trickle_view('daily', 'SELECT day, shop FROM sale GROUP BY ALL')",
            "total cannot be removed",
        ),
        (f"trickle_view('daily', '{DAILY}', pk := ['day', 'shop', 'total'])", "pk cannot change"),
        (f"trickle_view('daily', '{DAILY.replace('::INT', '::BOOL')}')", "from INTEGER to BOOLEAN"),
        (f"trickle_view('daily', '{DAILY}', mode := 'append')", "freeze is for mode 'merge'"),
        ("trickle_merge('daily', 'SELECT 1', on_existing := 'take_over')", "frozen rows"),
        (f"trickle_view('daily', '{DAILY}', freeze := 'dya < 3')", "freeze must be a condition"),
        (
            f"trickle_view('daily', '{DAILY}', freeze := 'true) OR (true')",
            "freeze must be a condition",
        ),
        (
            f"trickle_view('daily', '{DAILY}', freeze := 'sum(day) > 1')",
            "freeze must be a condition",
        ),
        (f"trickle_view('daily', '{DAILY}', freeze := 'day < random()')", "not deterministic"),
        (f"trickle_view('daily', '{DAILY}', freeze := '(day || ''x'')::INT < 3')", "Conversion"),
        (
            f"trickle_view('daily', '{DAILY}', freeze := 'EXISTS (SELECT 1 WHERE day = 1)')",
            "freeze must be a condition",
        ),
    ],
)
def test_what_would_lose_frozen_rows_or_has_no_meaning_is_refused(db, statement, message):
    with pytest.raises(duckdb.Error, match=message):
        db.execute(f"CALL {statement}")
    view(db)
    assert_whole(db)


def test_a_view_with_no_frozen_row_yet_may_change_freely(con):
    upsert(con, sales(0, 100))
    view(con, options=", freeze := 'day < 0'")
    view(con, "SELECT shop, count(*) AS n FROM sale GROUP BY ALL", ", freeze := 'shop < 0'")
    assert rows(con) == [(0, 50), (1, 50)]


def test_a_thaw_computes_every_row_again_but_not_inside_a_transaction(db):
    db.execute("BEGIN")
    with pytest.raises(duckdb.Error, match="thawing daily cannot be done inside a transaction"):
        view(db, options=", freeze := ''")
    db.execute("ROLLBACK")
    assert view(db, options=", freeze := ''")["reason"] == "it was thawed"
    assert_same_rows(db, "FROM daily", DAILY)
    assert view(db)["strategy"] == "skipped"


def test_an_erasure_removes_the_frozen_rows_that_show_the_key(db):
    db.execute("CALL trickle_view('lines', 'FROM sale', freeze := 'day < 5')")
    db.execute("CALL trickle_delete('sale', 'FROM sale WHERE day < 4')")
    db.execute("CALL trickle_erase('sale', 'SELECT unnest([31, 41, 91]) AS id')")
    assert rows(db, "SELECT count(*) FROM lines") == [(67,)]
    assert_whole(db)
    tables = (
        "SELECT schema_name || '.' || table_name FROM duckdb_columns() WHERE column_name = 'id'"
    )
    for (table,) in rows(db, f"{tables} AND data_type = 'INTEGER'"):
        assert not rows(db, f"FROM {table} WHERE id IN (31, 41, 91)"), table


REAL_SIZE = [
    "SELECT day, shop, sum(n) AS total, count(DISTINCT id % 7) AS kinds FROM {} GROUP BY ALL",
    "SELECT id, day, rank() OVER (PARTITION BY day ORDER BY id % 1000, id) AS place FROM {}",
    "SELECT day, sum(count(*)) OVER (ORDER BY day ROWS 2 PRECEDING) AS recent FROM {} GROUP BY day",
]


@pytest.mark.parametrize("storage", ["trickle", "table", "files"])
def test_freezing_at_real_size(storage, tmp_path):
    source = f"read_parquet('{tmp_path}/lake/*/*.parquet')" if storage == "files" else "sale"

    def add(number, rows):
        if storage == "files":
            name = f"FILENAME_PATTERN 'part{number}', OVERWRITE_OR_IGNORE"
            con.execute(
                f"COPY ({rows}) TO '{tmp_path}/lake' (FORMAT parquet, PARTITION_BY day, {name})"
            )
        elif storage == "table":
            con.execute(f"INSERT INTO sale {rows}" if number else f"CREATE TABLE sale AS {rows}")
        else:
            upsert(con, rows)

    with connect(tmp_path / "real.duckdb", threads=4) as con:
        add(0, sales(0, 400_000, "i // 20000"))
        for step, bound in enumerate([10, 11, 15, 12, 16]):
            if step:
                add(step, sales(400_000 + 900 * step, 400_900 + 900 * step, "i % 22"))
            if step == 2 and storage != "files":
                con.execute("UPDATE sale SET n = 2 WHERE id % 5000 = 0; CHECKPOINT")
            for at, query in enumerate(it.format(source) for it in REAL_SIZE):
                options = f"freeze := 'day < {bound}'" + ", p := 1" * (step % 4 < 3)
                key = ["day, shop", "id", "day"][at]
                options += f", pk := {key.split(', ')}"
                con.execute(f"CALL trickle_view('v{at}', {literal(query)}, {options})")
                fresh = f"FROM ({query}) WHERE day >= {[0, 10, 11, 15, 12][step]}"
                expected = f"FROM old{at} UNION ALL FROM ({fresh}) ANTI JOIN old{at} USING ({key})"
                expected = expected if step else query
                both = f"""(FROM v{at} EXCEPT ALL ({expected}))
                    UNION ALL (({expected}) EXCEPT ALL FROM v{at})"""
                assert rows(con, f"SELECT count(*) FROM ({both})") == [(0,)], (step, query)
                earlier = f" UNION FROM old{at}" * bool(step)
                con.execute(
                    f"CREATE OR REPLACE TABLE old{at} AS FROM v{at} WHERE day < {bound}{earlier}"
                )
        strategies = "SELECT list(strategy) FROM trickle_history('v0')"
        assert rows(con, strategies)[0][0][1] == "incremental"


def test_a_frozen_row_may_share_its_row_number_with_a_live_one(con):
    upsert(con, sales(0, 1))
    numbered = (
        "SELECT day, shop, row_number() OVER (PARTITION BY shop ORDER BY id) AS place FROM sale"
    )
    view(con, numbered, ", freeze := 'day < 3', strategy := 'incremental'")
    con.execute(f"CALL trickle_merge('sale', '{sales(2, 3, day='5')}'); CALL trickle_refresh()")
    assert rows(con) == [(0, 0, 1), (5, 0, 1)]
    con.execute(f"CALL trickle_merge('sale', '{sales(2, 3, day='6')}')")
    assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
    assert rows(con) == [(0, 0, 1), (6, 0, 1)]
