"""`cluster_by`, the choice by cost, and where a run's time is shown."""

import re

import duckdb
import pytest
from differential.tuning import thresholds
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once

LINES = "SELECT i AS id, (hash(i) % 100)::INT AS product, (1 + i % 5)::INT AS quantity FROM {} r(i)"
JOINED = "SELECT id, product, quantity * price AS amount FROM line JOIN item USING (product)"


@pytest.fixture
def large():
    with thresholds(True):
        yield


def lines(con, start, stop, options=""):
    rows = literal(LINES.format(f"range({start}, {stop})"))
    return call(con, f"CALL trickle_upsert('line', {rows}, pk := 'id'{options})")[0]


def reprice(con, count):
    rows = f"""SELECT i::INT AS product, i % 7 AS kind,
               (i + (i < {count})::INT)::DECIMAL(9, 2) AS price FROM range(100) r(i)"""
    con.execute(f"CALL trickle_merge('item', {literal(rows)}, pk := 'product')")


def view(con, query, options="", name="v"):
    run = call(con, f"CALL trickle_view('{name}', {literal(query)}{options})")[0]
    assert_same_rows(con, f"FROM {name}", query, rel_tol=1e-9)
    assert call(con, f"FROM trickle_verify('{name}')")[0]["ok"]
    return run


def explained(con, options=""):
    return "\n".join(row["plan"] for row in call(con, f"FROM trickle_explain('v'{options})"))


def is_sorted(con, table, by):
    values = con.execute(f"SELECT {by} FROM {table} ORDER BY rowid").fetchall()
    return values == sorted(values)


@pytest.fixture
def shop(con):
    lines(con, 0, 1000)
    reprice(con, 0)
    return con


@pytest.mark.parametrize("inlet", ["merge", "append", "upsert", "follow"])
def test_a_writer_sorts_by_cluster_by_and_remembers_it(con, large, inlet):
    for stop, option in [(50, ", cluster_by := ['PRODUCT', 'quantity']"), (100, "")]:
        rows = LINES.format(f"range({stop})")
        con.execute(f"CALL trickle_{inlet}('t', {literal(rows)}, pk := 'id'{option})")
        assert is_sorted(con, "t", "product, quantity")
        assert_same_rows(con, "SELECT id, product, quantity FROM t", rows)


def test_copy_takes_cluster_by(con):
    rows = LINES.format("range(50)")
    con.execute(f"COPY ({rows}) TO 'trickle:t' (FORMAT trickle_merge, cluster_by (product, id))")
    assert is_sorted(con, "t", "product, id")


def test_cluster_by_can_be_given_later_changed_and_cleared(shop, large):
    view(shop, JOINED)
    shop.execute("COMMENT ON TABLE line IS 'kept'; CREATE INDEX own ON v (amount)")
    for number, by in enumerate(["product", "quantity"]):
        lines(shop, 1000 + number, 1001 + number, f", cluster_by := '{by}'")
        assert is_sorted(shop, "line", by)
        assert view(shop, JOINED, ", cluster_by := 'amount'")["strategy"] == "incremental"
    shown = "SELECT comment, index_count FROM duckdb_tables() WHERE table_name IN ('line', 'v')"
    assert set(shop.execute(shown).fetchall()) == {("kept", 0), (None, 1)}
    lines(shop, 2000, 2200, ", cluster_by := []")
    assert not is_sorted(shop, "line", "quantity")


@pytest.mark.parametrize(
    "by, message", [("'nope'", "column nope is not among"), ("['id', 'ID']", "column ID twice")]
)
def test_a_bad_cluster_by_writes_nothing(shop, by, message):
    with pytest.raises(duckdb.Error, match=message):
        lines(shop, 1000, 1001, f", cluster_by := {by}")
    with pytest.raises(duckdb.Error, match=message):
        view(shop, JOINED, f", cluster_by := {by}")
    assert [row["rows"] for row in call(shop, "FROM trickle_tables()")] == [100, 1000]


@pytest.mark.parametrize("value", ["{}::DOUBLE", "{}::FLOAT", "[{}::DOUBLE]"])
def test_sorting_changes_no_value(con, value):
    rows = (
        "SELECT i AS id, "
        + value.format("(['-0.0', '1', '0.0'][i + 1])")
        + " AS x FROM range(3) r(i)"
    )
    for options in ["", ", cluster_by := 'x'"]:
        con.execute(f"CALL trickle_merge('t', {literal(rows)}, pk := 'id'{options})")
    assert_same_rows(con, "FROM t", rows)
    view(con, rows, ", cluster_by := 'x'")


@pytest.mark.parametrize("inlet", ["merge", "upsert"])
@pytest.mark.parametrize(
    "added",
    [
        "SELECT 1",
        "ALTER TABLE t ALTER v SET DEFAULT 7",
        "SET enable_view_dependencies = true; CREATE VIEW mine AS FROM t",
        "CREATE TRIGGER mine AFTER INSERT ON t FOR EACH STATEMENT INSERT INTO fired VALUES (1)",
    ],
)
def test_replacing_most_rows_keeps_the_table_as_it_was_defined(con, large, inlet, added):
    if "TRIGGER" in added and duckdb.__version__ < "2":
        pytest.skip("triggers came with DuckDB 2.0")
    rows = "SELECT i AS id, 'A' {} AS s, (i < {})::INT AS v FROM range(10) r(i)"
    con.execute(f"CALL trickle_merge('t', {literal(rows.format('', 0))}, pk := 'id')")
    con.execute(f"CREATE TABLE fired (n INT); {added}")
    definition = "SELECT sql FROM duckdb_tables() WHERE table_name = 't'"
    before = call(con, definition)
    con.execute(f"CALL trickle_{inlet}('t', {literal(rows.format('COLLATE nocase', 8))})")
    assert call(con, definition) == before
    assert len(call(con, "FROM fired")) == ("TRIGGER" in added)
    assert_same_rows(con, "FROM t", rows.format("", 8))


def teach(con, maintained_ms, built_ms):
    """Stores what runs would have taught the view, so that no test depends on a time."""
    line = {"least": maintained_ms, "slope": 0}
    part = {"rows": 0, "built": built_ms, "written": 0, "maintained": {"0": line, "1": line}}
    costs = {"input_rows": 250_100, "parts": [part]}
    con.execute(
        "INSERT INTO _duckstring.catalog SELECT * REPLACE (serial + 1000 AS serial, "
        "json_object('costs', ?::JSON) AS changes, NULL AS run) FROM _duckstring.catalog "
        "WHERE run ->> 'name' = 'v' ORDER BY serial DESC LIMIT 1",
        [str(costs).replace("'", '"')],
    )


@pytest.mark.parametrize(
    "p, repriced, maintained_ms, built_ms, strategy, is_estimated",
    [
        ("", 60, 100, 900, "incremental", True),
        ("", 60, 10, 90, "full", True),
        ("", 5, 900, 100, "full", True),
        ("", 5, 90, 10, "incremental", False),
        (", p := 0.3", 60, 100, 900, "full", False),
        (", p := 0.3", 5, 900, 100, "incremental", False),
        (", strategy := 'incremental'", 60, 900, 100, "incremental", False),
    ],
)
def test_an_estimate_overrules_only_the_default_p(
    con, p, repriced, maintained_ms, built_ms, strategy, is_estimated
):
    query = f"{JOINED} WHERE id < 100"
    con.execute(f"CALL trickle_append('line', {literal(LINES.format('range(250_000)'))})")
    reprice(con, 0)
    view(con, query, p)
    teach(con, maintained_ms, built_ms)
    reprice(con, repriced)
    run = view(con, query, p)
    estimates = f"{maintained_ms} ms to maintain and {built_ms} ms to recompute"
    assert (run["strategy"], estimates in (run["reason"] or "")) == (strategy, is_estimated)


def test_large_data_gets_partial_aggregates_and_small_data_does_not(shop):
    query = """SELECT kind, sum(quantity * price) AS total, avg(quantity) AS mean, max(price) AS top
               FROM line JOIN item USING (product) GROUP BY kind"""
    view(shop, query)
    assert "Partial aggregate" not in explained(shop)
    lines(shop, 0, 120_000)
    assert view(shop, query)["strategy"] == "full"
    assert "Partial aggregate by product" in explained(shop)
    for number in range(10):
        lines(shop, 200_000 + 300 * number, 200_300 + 300 * number)
        reprice(shop, number)
        if number % 4 == 3:
            shop.execute(f"CALL trickle_delete('line', 'SELECT {number} AS id')")
        assert view(shop, query)["strategy"] == "incremental"


def test_a_summed_left_join_counts_the_keys_of_a_large_right_side(shop):
    query = """SELECT item.product, count(id) AS n, sum(quantity) AS total, max(id) AS last
               FROM item LEFT JOIN line ON item.product = line.product + 1 GROUP BY ALL"""
    lines(shop, 0, 120_000)
    view(shop, query)
    assert "Anti join" in explained(shop) and "Left join" not in explained(shop)
    assert call(shop, "FROM trickle_tables() WHERE name = 'v'")[0]["pk"] == ["product"]
    for change in [
        "upsert('line', 'SELECT -1 AS id, -1 AS product, 3 AS quantity')",
        "upsert('line', 'SELECT -1 AS id, NULL::INT AS product, 3 AS quantity')",
        "delete('line', 'SELECT id FROM line WHERE product = 7')",
        "delete('item', 'SELECT 9 AS product')",
    ]:
        shop.execute(f"CALL trickle_{change}")
        assert view(shop, query)["strategy"] == "incremental"


@pytest.mark.parametrize(
    "sets, stages",
    [
        ("ROLLUP (a, b, c)", 1),
        ("CUBE (a, b, c)", 1),
        ("GROUPING SETS ((a, b), (c))", 1),
        ("GROUPING SETS ((a, b, c), (), ())", 3),
    ],
)
@pytest.mark.parametrize(
    "value", ["id % 3", "'same'", "[id % 2, NULL]", "(id % 2)::TEXT::ENUM ('0', '1')"]
)
def test_grouping_sets_of_sums_share_a_stage(con, sets, stages, value):
    keys = f"nullif(product % 3, 1) AS a, {value} AS b, a AS c"
    query = f"""SELECT a, b, c, grouping(c, a) AS level, count(*) AS n, sum(1) AS m, avg(id) AS mean
                FROM (SELECT id, {keys} FROM line) GROUP BY {sets}"""
    lines(con, 0, 0)
    view(con, query, ", p := 1")
    assert explained(con).count("merges the change") == stages
    for gone in ["id < 25", "true"]:
        lines(con, 0, 30)
        assert view(con, query, ", p := 1")["strategy"] == "incremental"
        con.execute(f"CALL trickle_delete('line', 'SELECT id FROM line WHERE {gone}')")
        assert view(con, query, ", p := 1")["strategy"] == "incremental"


@pytest.mark.parametrize("shown, tables", [("id, quantity", 0), ("id", 1)])
def test_the_first_rows_live_in_a_view_that_shows_them_whole(shop, shown, tables):
    query = f"SELECT {shown}, id + 1 AS next FROM line ORDER BY quantity DESC, id DESC LIMIT 3"
    view(shop, query)
    assert len(call(shop, "FROM duckdb_tables() WHERE table_name LIKE 'stage%'")) == tables
    lines(shop, 1000, 1007)
    assert view(shop, query)["strategy"] == "incremental"
    shop.execute("CALL trickle_delete('line', 'SELECT 999 AS id')")
    assert view(shop, query)["strategy"] == "incremental"


@pytest.mark.parametrize(
    "keys, calls, rereads",
    [
        ("quantity", "count(DISTINCT product) AS n, sum(id) AS total", [False, False]),
        ("id // 2", "count(DISTINCT product) AS n, sum(id) AS total", [True]),
        ("quantity", "median(product) AS middle, sum(id) AS total", [False, True]),
        ("id // 2", "median(product) AS middle, sum(id) AS total", [True]),
        ("quantity", "stddev(product) AS spread", [False]),
        ("id // 2", "stddev(product) AS spread", [True]),
    ],
)
def test_the_size_of_groups_decides_what_is_kept(con, keys, calls, rereads):
    query = f"SELECT {keys} AS k, {calls} FROM line GROUP BY ALL"
    lines(con, 0, 110_000)
    con.execute(f"CALL trickle_view('v', {literal(query)}, p := 1)")
    rules = re.findall("merges the change|reads the changed groups", explained(con))
    assert [rule.startswith("reads") for rule in rules] == rereads
    lines(con, 110_000, 110_011)
    assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
    assert "and a recompute" in call(con, "FROM trickle_verify('v')")[0]["detail"]


@pytest.mark.parametrize(
    "shape",
    [
        "(SELECT sum(quantity) FROM line WHERE product % 32 = {})",
        "(SELECT id FROM line WHERE product % 32 = {} ORDER BY id DESC LIMIT 1)",
    ],
)
def test_steps_grow_with_the_number_of_scalar_subqueries(shop, shape):
    sizes = []
    for count in (8, 32):
        query = f"SELECT product, {', '.join(map(shape.format, range(count)))} FROM item"
        query = f"FROM ({query}) r({', '.join(f'c{n}' for n in range(count + 1))})"
        view(shop, query, ", p := 1")
        lines(shop, 1000 * count, 1000 * count + 300)
        assert view(shop, query, ", p := 1")["strategy"] == "incremental"
        sizes.append(explained(shop, ", profile := true").count(" ms"))
    assert sizes[1] < 5 * sizes[0]


def test_a_join_of_many_changed_tables_does_not_multiply_their_versions(con):
    names = [f"d{n}" for n in range(14)]
    query = f"SELECT id, {' + '.join(f'{it}.v' for it in names)} AS total FROM d0"
    query += "".join(f" JOIN {it} USING (id)" for it in names[1:])
    for value, strategy in enumerate(["initial", "incremental"]):
        for name in names:
            rows = f"SELECT range AS id, {value} AS v FROM range(2000)"
            con.execute(f"CALL trickle_merge('{name}', '{rows}', pk := 'id')")
        assert view(con, query, ", p := 1")["strategy"] == strategy


def test_the_first_row_of_each_partition_is_found_by_it_and_has_no_new_key(shop):
    query = """SELECT product, quantity FROM line
               QUALIFY row_number() OVER (PARTITION BY product ORDER BY id DESC) = 1"""
    view(shop, query.replace("= 1", "<= 3"))
    assert view(shop, query)["strategy"] == "full"
    lines(shop, 1002, 1040)
    run = view(shop, query)
    assert (run["strategy"], run["updated"], run["deleted"] > 0) == ("incremental", 0, True)
    assert call(shop, "FROM trickle_tables() WHERE name = 'v'")[0]["pk"] == []


@pytest.mark.parametrize(
    "key", ["id", "id::SMALLINT - 500::SMALLINT", "DATE '1969-01-01' + id::INT"]
)
def test_keys_at_both_ends_of_a_table_are_all_found(con, large, key):
    query = "SELECT k, a.v + b.v AS v FROM a LEFT JOIN b USING (k) JOIN a c USING (k)"
    for step in range(3):
        for name in "ab":
            moved = f"(id < {step * 9} OR id > 990)::INT * {step}"
            rows = f"SELECT {key} AS k, {moved} AS v FROM range({step}, {1000 + step}) r(id)"
            con.execute(f"CALL trickle_merge('{name}', {literal(rows)}, pk := 'k')")
        assert view(con, query)["strategy"] == ("incremental" if step else "initial")


def test_a_column_of_bare_nulls_is_not_a_change(con):
    for count, inserted in [(3, 3), (3, 0), (4, 1)]:
        rows = f"SELECT range AS id, NULL AS gap, [NULL] AS gaps FROM range({count})"
        run = call(con, f"CALL trickle_merge('t', '{rows}', pk := 'id')")[0]
        assert (run["inserted"], run["updated"]) == (inserted, 0)
        assert call(con, "FROM trickle_verify('t')")[0]["ok"]


def test_many_stages_are_each_explained_once_in_the_users_names(con):
    lines(con, 0, 1000)
    view(
        con,
        """WITH sold AS (SELECT product, quantity, sum(id) AS total FROM line GROUP BY ALL),
        ranked AS (SELECT *, rank() OVER (PARTITION BY quantity ORDER BY total) AS place,
            avg(total) OVER (PARTITION BY product ORDER BY quantity) AS running FROM sold)
        SELECT product, median(running) AS typical,
            sum(total) / (SELECT sum(total) FROM sold) AS part
        FROM ranked WHERE place < 9
            AND product IN (SELECT product FROM sold GROUP BY 1 HAVING max(total) > 5)
        GROUP BY product ORDER BY typical, product LIMIT 5""",
    )
    tree = [row["plan"] for row in call(con, "FROM trickle_explain('v')")]
    stages = [line.split(":")[0] for line in tree if re.search(r"Stage \d+:", line)]
    assert stages == [f"Stage {number}" for number in range(7, 0, -1)]
    assert "Stage 7: First 5 by typical, product" in tree
    assert any("Window place per quantity" in line for line in tree)
    assert len(tree) <= 60


def test_a_profile_shows_the_last_run_in_another_process_too(tmp_path):
    query = "SELECT product, sum(quantity) AS total FROM line GROUP BY ALL"
    with connect(tmp_path / "db") as con:
        lines(con, 0, 1000)
        view(con, query)
        lines(con, 1000, 1001)
        view(con, query)
    with connect(tmp_path / "db") as con:
        profile = explained(con, ", profile := true")
        assert re.search(r"Last run, at .*: incremental, [\d.]+ ms", profile)
        assert re.search(r"stage 1, merge the change into its groups: 1 row, [\d.]+ ms", profile)
        assert re.search(r"last step, write it to the view: 2 rows, [\d.]+ ms", profile)
        view(con, query)
        assert re.search("(?s)Earlier run.*2 rows.*skipped", explained(con, ", profile := true"))


def test_a_profile_covers_mirrors_followers_and_the_commit_and_adds_up(con):
    con.execute("CREATE TABLE t AS SELECT range AS id, range % 9 AS k FROM range(50000)")
    call(con, "CALL trickle_follow('f', 't', pk := 'id', cursor := 'id')")
    view(con, "SELECT t.k, count(*) AS n FROM t JOIN f USING (id) GROUP BY ALL")
    con.execute("INSERT INTO t VALUES (50000, 1)")
    assert {run["strategy"] for run in call(con, "CALL trickle_refresh()")} == {"incremental"}
    text = "\n".join(row["plan"] for row in call(con, "FROM trickle_explain('v', profile := true)"))
    of_view, of_follower = re.findall(r"(?m)^Last run.*\n(?:  .*\n?)+", text)
    assert "find the change to t" in of_view
    assert "compare keys and cursors" in of_follower
    for profile in (of_view, of_follower):
        assert "commit" in profile
        total, *laps = map(float, re.findall(r"([\d.]+) ms", profile))
        # Each figure is rounded to a tenth.
        assert sum(laps) == pytest.approx(total, abs=0.05 * (len(laps) + 1))


def test_each_view_and_step_is_logged_if_logging_is_on(shop):
    logged = "SELECT message FROM duckdb_logs WHERE type = 'duckstring' ORDER BY timestamp"
    view(shop, JOINED)
    assert not call(shop, logged)
    reprice(shop, 1)
    shop.execute("CALL enable_logging(); CALL trickle_refresh()")
    messages = [re.sub(r"[\d.]+", "N", row["message"]) for row in call(shop, logged)]
    assert messages == [
        "duckstring: v: maintaining it",
        "duckstring: v: last step, store an input's change: N rows, N ms",
        "duckstring: v: last step, compute its change: N rows, N ms",
        "duckstring: v: last step, write it to the view: N rows, N ms",
        "duckstring: v: incremental, N ms",
    ]
