"""`changelog := false`: no history, but enough of a log for the views that read on."""

import duckdb
import pytest
from differential.tuning import UNLOGGED, thresholds
from support import assert_same_rows, call, literal
from test_cost import JOINED, lines, reprice, view

TOTAL = "SELECT sum(amount) AS total FROM v"


@pytest.fixture
def large():
    with thresholds(True):
        yield


@pytest.fixture
def shop(con):
    lines(con, 0, 1000)
    reprice(con, 0)
    return con


def logged_rows(con):
    [table] = call(
        con,
        """SELECT table_name FROM duckdb_columns()
           WHERE table_name LIKE 'log%' AND column_name = 'amount'""",
    )
    return con.execute(f"SELECT count(*) FROM _duckstring.{table['table_name']}").fetchall()[0][0]


def test_a_chain_stays_incremental_and_keeps_only_the_last_change(shop):
    runs = [view(shop, JOINED, UNLOGGED)]
    view(shop, TOTAL, UNLOGGED, name="total")
    for count in range(1, 5):
        reprice(shop, count)
        run, dependant = call(shop, "CALL trickle_refresh()")
        runs.append(run)
        assert (run["strategy"], dependant["strategy"]) == ("incremental", "incremental")
        assert_same_rows(shop, "FROM total", TOTAL)
        assert logged_rows(shop) == 2 * run["updated"]
    assert_same_rows(
        shop,
        "SELECT id, product, amount FROM v__changelog GROUP BY ALL HAVING sum(_duckstring_d) > 0",
        JOINED,
    )
    for since, is_full, rows in [(runs[-2], False, 2 * run["updated"]), (runs[-3], True, 1000)]:
        window = call(shop, f"FROM trickle_window('v', previous_f := {literal(since['f'])})")
        assert [row["_duckstring_full"] for row in window] == [is_full] * rows


@pytest.mark.parametrize("step, strategy", [(1, "incremental"), (25, "full")])
def test_a_reader_that_lags_is_waited_for_up_to_the_size_of_the_table(shop, step, strategy):
    options = f"{UNLOGGED}, p := 1"
    view(shop, JOINED, options)
    view(shop, TOTAL, ", p := 1", name="total")
    for count in [*range(step, 5 * step, step), 0]:
        reprice(shop, count)
        last = view(shop, JOINED, options)
    assert (logged_rows(shop) > 2 * last["updated"]) == (strategy == "incremental")
    assert view(shop, TOTAL, ", p := 1", name="total")["strategy"] == strategy


def test_ending_a_history_leaves_readers_what_they_have_yet_to_read(shop):
    view(shop, JOINED)
    view(shop, TOTAL, name="total")
    for count in (1, 2):
        reprice(shop, count)
        view(shop, JOINED)
    assert view(shop, JOINED, UNLOGGED)["strategy"] == "skipped"
    assert view(shop, TOTAL, name="total")["strategy"] == "incremental"
    assert call(shop, "FROM trickle_tables(name := 'v')")[0]["changelog"] is False
    reprice(shop, 3)
    view(shop, JOINED)
    assert view(shop, TOTAL, name="total")["strategy"] == "incremental"
    assert call(shop, "FROM trickle_tables(name := 'v')")[0]["changelog"] is True


@pytest.mark.parametrize(
    "statement",
    [
        "FROM trickle_versions('v')",
        "CALL trickle_view('w', 'FROM trickle_versions(''v'')')",
        "CALL trickle_view('w', 'SELECT count(*) FROM v__changelog')",
        "CREATE VIEW seen AS FROM v__changelog; CALL trickle_view('w', 'SELECT id FROM seen')",
    ],
)
def test_the_last_change_is_not_passed_off_as_a_history(shop, statement):
    view(shop, JOINED, UNLOGGED)
    with pytest.raises(duckdb.Error, match="v keeps no history.*changelog := true"):
        shop.execute(statement)


def test_a_replay_of_a_view_without_a_changelog_is_a_change_to_its_readers(shop):
    options, total = ", changelog := false, f := '2999-01-01'", "SELECT sum(amount) AS n FROM v"
    for count in range(3):
        rows = f"SELECT * REPLACE ((price + {count})::DECIMAL(9, 2) AS price) FROM item"
        shop.execute(f"CALL trickle_merge('item', {literal(rows)})")
        view(shop, JOINED, options)
        view(shop, total, name="total")
        assert_same_rows(shop, "FROM v", JOINED)


def test_a_large_change_without_a_changelog_is_not_counted(shop, large, tmp_path):
    options = ", changelog := false, pk := 'amount'"
    query = JOINED.replace("quantity * price", "(id + 1000 * price)")
    view(shop, query, options)
    shop.execute(f"CALL trickle_publish('v', {literal(tmp_path)})")
    reprice(shop, 100)
    run = view(shop, query, options)
    assert [run[it] for it in ("strategy", "changed", "updated")] == ["full", True, None]
    assert call(shop, "FROM trickle_history('v')")[-1]["inserted"] is None
    shop.execute(f"CALL trickle_publish('v', {literal(tmp_path)})")
    shop.execute(f"CALL trickle_draw('copy', {literal(tmp_path)})")
    assert_same_rows(shop, "FROM copy", query)
    with pytest.raises(duckdb.Error, match="duplicate key"):
        view(shop, query.replace("id + ", ""), options)


def test_an_append_view_has_no_changelog_to_leave_out(shop):
    with pytest.raises(duckdb.Error, match="changelog := false is for mode 'merge'"):
        view(shop, JOINED, ", mode := 'append', changelog := false")
