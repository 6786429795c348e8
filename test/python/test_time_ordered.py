"""Windows by band, and joins that read only the range or the keys that a change reaches."""

import re

import pytest
from support import call, connect, literal

ROWS = 300_000


def events(start, stop, site="i % 20"):
    """One a minute."""
    return f"""SELECT i AS id, TIMESTAMP '2026-01-01' + to_minutes(i) AS seen, {site} AS site,
               (hash(i) % 1000)::INT AS x FROM range({start}, {stop}) r(i)"""


@pytest.fixture
def db():
    with connect(threads=2) as con:
        con.execute(f"CALL trickle_merge('e', {literal(events(0, ROWS))}, pk := 'id')")
        yield con


def upsert(con, rows, name="e"):
    con.execute(f"CALL trickle_upsert('{name}', {literal(rows)})")


def refresh(con, query, is_checked=True):
    """The rows of each step of the run, by its name."""
    [report] = call(con, f"CALL trickle_view('v', {literal(query)}, strategy := 'incremental')")
    assert report["strategy"] in ("initial", "incremental")
    both = f"(FROM v EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL FROM v)"
    assert not is_checked or con.execute(f"SELECT count(*) FROM ({both})").fetchall() == [(0,)]
    lines = [row["plan"] for row in call(con, "FROM trickle_explain('v', profile := true)")]
    steps = (re.search(r", ([^:]+): (?:(\d+) rows?, )?[\d.]+ ms", line) for line in lines)
    return {step[1]: int(step[2] or 0) for step in steps if step}


@pytest.mark.parametrize(
    "window",
    [
        "max(x) OVER (PARTITION BY site ORDER BY seen, id ROWS 40 PRECEDING)",
        "sum(x) OVER (PARTITION BY site ORDER BY seen RANGE INTERVAL 1 DAY PRECEDING)",
        "lag(x, 2) OVER (PARTITION BY site ORDER BY seen DESC, id)",
        "count(*) OVER (ORDER BY seen::DATE RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING)",
    ],
)
def test_a_bounded_window_follows_any_change_by_band(db, window):
    query = f"SELECT id, site, seen, {window} AS result FROM e"
    refresh(db, query)
    moved = "SELECT * REPLACE ({} AS seen) FROM e WHERE id = {}".format
    for change in [
        events(ROWS, ROWS + 30),
        events(ROWS + 30, ROWS + 31, 99) + " UNION ALL " + moved("seen - INTERVAL 9 DAY", 150_000),
        moved("NULL", 7) + " UNION ALL " + moved("TIMESTAMP 'infinity'", 8),
        events(ROWS + 31, ROWS + 60),
    ]:
        upsert(db, change)
        assert "find where the change lies" in refresh(db, query)
    db.execute("CALL trickle_delete('e', 'SELECT id FROM e WHERE id < 50 OR id = 200000')")
    assert "find where the change lies" in refresh(db, query)


def test_rows_that_tie_keep_one_order_from_band_to_band(db):
    query = "SELECT id, id // 7 AS n, lead(id) OVER (ORDER BY id // 7 DESC) AS next FROM e"
    refresh(db, query, is_checked=False)
    for number in (700, 1400, 90_006):
        db.execute(f"CALL trickle_delete('e', 'SELECT {number} AS id')")
        assert "count the rows around it" in refresh(db, query, is_checked=False)
    # In any one order, each row but the first is the next of one other.
    chain = """SELECT count(DISTINCT a.next), count(*) FILTER (a.n - b.n NOT IN (0, 1))
               FROM v a JOIN v b ON a.next = b.id"""
    assert db.execute(chain).fetchall() == [(ROWS - 4, 0)]


@pytest.mark.parametrize(
    ("within", "end"),
    [
        ("seen >= since AND seen < until", "TIMESTAMP '9999-12-31'"),
        ("seen BETWEEN since AND until", "TIMESTAMP 'infinity'"),
        ("since < seen AND (until IS NULL OR seen <= until)", "NULL::TIMESTAMP"),
    ],
)
def test_a_new_version_reaches_only_the_facts_after_it(db, within, end):
    def version(number, since, until):
        return f"SELECT {number} AS version, 3 AS site, {since} AS since, {until} AS until"

    first, late = "TIMESTAMP '2026-01-01'", f"TIMESTAMP '2026-01-01' + to_minutes({ROWS - 200})"
    db.execute(f"CALL trickle_merge('r', {literal(version(1, first, end))}, pk := 'version')")
    query = f"SELECT id, version FROM e LEFT JOIN r ON e.site = r.site AND {within}"
    refresh(db, query)
    upsert(db, f"{version(1, first, late)} UNION ALL {version(2, late, end)}", "r")
    assert refresh(db, query)["find the rows whose matches changed"] == 10
    upsert(db, version(1, f"{first} + INTERVAL 1 HOUR", late), "r")
    assert refresh(db, query)["find the rows whose matches changed"] == 3


def test_a_period_that_is_aggregated_again_has_all_its_rows(db):
    query = "SELECT date_trunc('month', seen) AS month, median(x) AS m FROM e GROUP BY ALL"
    refresh(db, query)
    for seen in ("2026-03-31 23:59", "0150-06-01 (BC)", "-infinity"):
        upsert(db, f"SELECT * REPLACE (TIMESTAMP '{seen}' AS seen) FROM e WHERE id = 5")
        refresh(db, query)


def test_lines_that_come_and_go_with_their_orders_are_joined_within_the_change(con, monkeypatch):
    monkeypatch.setenv("DUCKSTRING_ALL_IS_LARGE", "1")

    def apply(name, rows):
        con.execute(f"CALL trickle_apply('{name}', 'FROM (VALUES {rows}) v(id, n, _duckstring_d)')")

    for name in "ol":
        rows = "SELECT i::INT AS id, i::INT AS n FROM range(20) r(i)"
        con.execute(f"CALL trickle_merge('{name}', '{rows}', pk := 'id')")
    query = "SELECT l.id, o.n FROM l JOIN o ON l.n = o.id WHERE o.n % 2 = 0"
    refresh(con, query)
    for orders, lines in [
        ("(30, 4, 1), (31, 5, 1), (2, 2, -1)", "(40, 30, 1), (41, 31, 1), (42, 50, 1), (2, 2, -1)"),
        # One line came before its order, and another outlives its own.
        ("(50, 6, 1), (4, 4, -1)", "(43, 50, 1), (44, 50, 1), (45, 4, 1)"),
    ]:
        apply("o", orders)
        apply("l", lines)
        assert "look for matches outside the change" in refresh(con, query)


def test_changes_with_the_same_keys_are_joined_to_each_other_alone(tmp_path):
    orders = "SELECT i AS id, i % 7 AS shop FROM range({}, {}) r(i)".format
    lines = "SELECT i AS id, i // 2 AS o, i % 5 AS n FROM range(2 * {}, 2 * {}) r(i)".format
    query = """SELECT name, sum(n) AS n FROM l JOIN o ON l.o = o.id JOIN s USING (shop)
               WHERE n <> shop GROUP BY name"""

    def change(con, new, gone, more=""):
        for name, rows in [("o", orders), ("l", lines)]:
            both = f"SELECT *, 1 AS _duckstring_d FROM ({rows(new, new + 500)}) UNION ALL "
            both += f"SELECT *, -1 FROM ({rows(gone, gone + 500)}){more * (name == 'l')}"
            con.execute(f"CALL trickle_apply('{name}', {literal(both)})")
        steps = refresh(con, query)
        assert "compare the keys of the changes" in steps
        return "store an input's change" not in steps

    end = 1_100_000
    with connect(tmp_path / "shop.duckdb", threads=2) as con:
        con.execute(f"CALL trickle_merge('o', '{orders(0, end)}', pk := 'id')")
        con.execute(f"CALL trickle_merge('l', '{lines(0, end)}', pk := 'id')")
        con.execute("CREATE TABLE s AS SELECT i AS shop, 'shop ' || i AS name FROM range(7) r(i)")
        refresh(con, query)
        assert change(con, end, 0)
        # A line comes before its order, and then that order comes with its other lines.
        assert not change(con, end + 500, 500, f" UNION ALL SELECT -1, {end + 1000}, 100, 1")
        assert not change(con, end + 1000, 1000)
        assert change(con, end + 1500, 1500, " UNION ALL SELECT -2, NULL, 100, 1")


def test_a_row_for_each_partition_gets_its_own_frame_also_beside_ties(db):
    over = "OVER (PARTITION BY site ORDER BY seen, id ROWS 40 PRECEDING)"
    query = f"SELECT id, sum(x) {over} AS total, count(*) {over} AS n FROM e"
    refresh(db, query)
    # The frame of the next row of a site starts 40 of its rows back.
    tie = f"SELECT * REPLACE (-1 AS id) FROM e WHERE id = {ROWS + 20 - 800}"
    twins = f"FROM ({events(ROWS + 40, ROWS + 60)}) UNION ALL "
    twins += f"SELECT * REPLACE (-2 AS id) FROM ({events(ROWS + 40, ROWS + 41)})"
    for change in [events(ROWS, ROWS + 20), tie, events(ROWS + 20, ROWS + 40), twins]:
        upsert(db, change)
        assert "find where the change lies" in refresh(db, query)


def test_rows_of_a_keyless_view_that_differ_only_in_text_are_told_apart(db):
    query = "SELECT id // 2 AS pair, 'row ' || id AS label FROM e"
    refresh(db, query)
    for ids in ("10, 11", "20", "30, 31, 41"):
        db.execute(f"CALL trickle_delete('e', 'SELECT unnest([{ids}]) AS id')")
        refresh(db, query)


@pytest.mark.parametrize("has_old_line", [False, True])
def test_one_proof_that_no_old_line_matches_serves_every_view(con, monkeypatch, has_old_line):
    monkeypatch.setenv("DUCKSTRING_ALL_IS_LARGE", "1")
    lines = "SELECT i AS id, i // 2 AS o FROM range({}, {}) r(i)".format
    early = " UNION ALL SELECT -1, 11" * has_old_line
    con.execute(f"CALL trickle_merge('l', '{lines(0, 20)}{early}', pk := 'id')")
    con.execute("CALL trickle_merge('o', 'FROM range(10) r(id)', pk := 'id')")
    views = {
        "w": "SELECT l.id FROM l JOIN o ON l.o = o.id",
        "v": "SELECT l.id, o.id AS o FROM l JOIN o ON l.o = o.id WHERE l.id % 2 <> 0",
    }
    for name, query in views.items():
        con.execute(f"CALL trickle_view('{name}', '{query}', strategy := 'incremental')")
    upsert(con, lines(20, 24), "l")
    upsert(con, "FROM range(10, 12) r(id)", "o")
    assert call(con, "CALL trickle_refresh(name := 'w')")[0]["inserted"] == 4 + has_old_line
    steps = refresh(con, views["v"])
    assert "count the rows with those keys" not in steps
    assert steps["write it to the view"] == 2 + has_old_line
    # The filtered view now comes first, and makes the proof if that served the other one last time.
    upsert(con, lines(24, 28), "l")
    upsert(con, "FROM range(12, 14) r(id)", "o")
    assert ("count the rows with those keys" in refresh(con, views["v"])) != has_old_line


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM o WHERE id IN (SELECT o FROM l WHERE n > 1)",
        "SELECT id FROM o WHERE NOT EXISTS (FROM l WHERE l.o = o.id AND n > 1)",
        "FROM o JOIN (SELECT o AS id, sum(n) AS n FROM l WHERE n > 1 GROUP BY o) USING (id)",
    ],
)
@pytest.mark.parametrize("end", [1_000, 1_600_000])
def test_the_groups_of_new_lines_are_computed_from_the_change(tmp_path, monkeypatch, query, end):
    if end < 1_000_000:
        monkeypatch.setenv("DUCKSTRING_ALL_IS_LARGE", "1")
    orders = "SELECT i AS id FROM range({}, {}) r(i)".format
    # One order in four has no line that passes the filter, and so no group.
    lines = "SELECT i AS id, i // 2 AS o, i % 8 AS n FROM range(2 * {}, 2 * {}) r(i)".format
    with connect(tmp_path / "shop.duckdb", threads=2) as con:
        con.execute(f"CALL trickle_merge('o', '{orders(0, end)}', pk := 'id')")
        con.execute(f"CALL trickle_merge('l', '{lines(0, end)}', pk := 'id')")
        # This view makes the proof that the other relies on.
        con.execute("""CALL trickle_view('w', 'SELECT sum(n) FROM l JOIN o ON l.o = o.id',
                       strategy := 'incremental')""")
        refresh(con, query)
        # In the second turn a line comes before its order, which has no other that passes.
        for turn, early in enumerate(["", f" UNION ALL SELECT -1, {end + 200}, 7, 1", ""]):
            new, gone = end + 100 * turn, 100 * turn
            for name, rows, more in [("o", orders, ""), ("l", lines, early)]:
                both = f"SELECT *, 1 AS _duckstring_d FROM ({rows(new, new + 100)}) UNION ALL "
                both += f"SELECT *, -1 FROM ({rows(gone, gone + 100)}){more}"
                con.execute(f"CALL trickle_apply('{name}', {literal(both)})")
            con.execute("CALL trickle_refresh(name := 'w')")
            steps = refresh(con, query)
            assert ("take the new groups from the change" in steps) == (turn < 2)


def test_groups_that_share_a_number_are_told_apart_by_their_text(db):
    query = """SELECT nullif(id // 2, 3) AS pair, 'x ' || x % 5 AS label, count(*) AS n
               FROM e GROUP BY ALL"""
    refresh(db, query)
    for ids in ("10, 11", "6, 20", "6, 7, 41"):
        upsert(db, f"SELECT * REPLACE (x + 1 AS x) FROM e WHERE id IN ({ids})")
        assert "fold the change" in refresh(db, query)


@pytest.mark.parametrize("changed", ["l", "o", "c", "lo", "loc"])
def test_a_semi_join_comes_before_the_lookups_in_unchanged_tables(con, monkeypatch, changed):
    monkeypatch.setenv("DUCKSTRING_ALL_IS_LARGE", "1")
    rows = {
        "l": "SELECT i AS id, i % 10 AS o, (i + {}) % 7 AS x FROM range(40) r(i)",
        "o": "SELECT i AS id, (i + {}) % 5 AS c FROM range(10) r(i)",
        "c": "SELECT i AS id, 'name ' || (i + {}) AS name FROM range(4) r(i)",
    }
    query = """SELECT l.id, c.name FROM c, o, l WHERE c.id = o.c AND o.id = l.o
        AND o.id IN (SELECT o FROM l GROUP BY o HAVING sum(x) > 12)"""
    for turn in range(4):
        for name in changed if turn else rows:
            con.execute(f"CALL trickle_merge('{name}', $${rows[name].format(turn)}$$, pk := 'id')")
        steps = refresh(con, query)
    assert ("apply the semi join first" in steps) == (changed in ("o", "lo"))


@pytest.mark.parametrize(("how", "minute"), [(">=", ROWS - 5), ("<", 5)])
def test_an_asof_join_reads_the_right_rows_near_the_left_ones(db, how, minute):
    def trades(start, stop, site="i % 20"):
        seen = f"TIMESTAMP '2026-01-01' + to_minutes({minute})"
        return f"SELECT * REPLACE ({seen} AS seen) FROM ({events(start, stop, site)})"

    query = f"SELECT t.id, e.x FROM t ASOF LEFT JOIN e ON t.site = e.site AND t.seen {how} e.seen"
    upsert(db, events(ROWS // 2, ROWS // 2 + 1, 77))
    db.execute(f"CALL trickle_merge('t', {literal(trades(0, 10))}, pk := 'id')")
    refresh(db, query)
    upsert(db, trades(10, 40), "t")
    steps = refresh(db, query)
    assert steps["find their nearest matches"] < ROWS / 50
    assert steps["find the rows with no match there"] == 0
    # One site has only a row far away, and one has none.
    upsert(db, trades(40, 42, "77 + i % 2"), "t")
    assert refresh(db, query)["find the rows with no match there"] == 2
    upsert(db, events(minute - 1, minute + 2, 77))
    assert "find their nearest matches" in refresh(db, query)
    db.execute(f"CALL trickle_delete('e', 'SELECT id FROM e WHERE abs(id - {minute}) < 30')")
    refresh(db, query)
