"""Edits by hand are noticed at any size, and cost no other row its history."""

import duckdb
import pytest
from support import assert_same_rows, call, connect

TOTALS = "SELECT id % 7 AS bucket, count(*) AS n, sum(x) AS x FROM t GROUP BY ALL"
EDITS = {
    "update": "UPDATE t SET x = x + 5 WHERE id = 17",
    "delete": "DELETE FROM t WHERE id = 18",
    "insert": "INSERT INTO t (id, x) VALUES (-1, 3)",
    "same count": "DELETE FROM t WHERE id = 19; INSERT INTO t (id, x) VALUES (19, 1000)",
    "swap": "UPDATE t SET x = 41 - x WHERE id IN (20, 21)",
    "retype": "ALTER TABLE t ALTER x TYPE BIGINT USING x + (id = 22)::INT",
}


class Shop:
    """A Trickle `t` and a view of it, in a database that can be opened again."""

    def __init__(self, path, inlet, size):
        self.path, self.inlet, self.size = path, inlet, size
        self.con = connect(path)
        self.write(f"SELECT range AS id, range % 100 AS x FROM range({size})")
        call(self.con, f"CALL trickle_view('totals', '{TOTALS}', strategy := 'incremental')")

    def write(self, rows):
        return call(self.con, f"CALL trickle_{self.inlet}('t', '{rows}', pk := 'id')")[0]

    def add_a_row(self):
        self.size += 1
        return self.write(f"SELECT {self.size}::BIGINT AS id, 1::BIGINT AS x")

    def refresh(self):
        [run] = call(self.con, "CALL trickle_refresh(name := 'totals')")
        assert_same_rows(self.con, "FROM totals", TOTALS)
        return run

    def pass_time(self, how):
        if how == "checkpoint":
            self.con.execute("CHECKPOINT")
        elif how == "reopen":
            self.con.close()
            self.con = connect(self.path)

    def assert_goes_on(self):
        assert self.refresh()["strategy"] == "skipped"
        assert self.add_a_row()["reason"] is None
        assert self.refresh()["strategy"] == "incremental"


@pytest.mark.parametrize(
    ("place", "inlet", "size", "then"),
    [
        ("memory", "upsert", 100, None),
        ("memory", "upsert", 3000, None),
        ("memory", "append", 3000, "checkpoint"),
        ("file", "append", 60000, None),
        ("file", "upsert", 60000, "reopen"),
        ("file", "append", 260000, None),
        ("file", "upsert", 260000, "checkpoint"),
        ("file", "append", 260000, "reopen"),
    ],
)
def test_a_refresh_notices_each_kind_of_edit(tmp_path, place, inlet, size, then):
    shop = Shop(tmp_path / "a.duckdb" if place == "file" else ":memory:", inlet, size)
    with_twice = [*EDITS.items(), ("again", EDITS["update"])]
    for kind, edit in with_twice:
        shop.pass_time(then)
        shop.assert_goes_on()
        shop.con.execute(edit)
        shop.pass_time(then)
        run = shop.refresh()
        assert (run["strategy"], "by hand" in run["reason"]) == ("full", True), kind
    shop.assert_goes_on()
    assert call(shop.con, "SELECT ok FROM trickle_verify('t')") == [{"ok": True}]
    shop.con.close()


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("inlet", ["upsert", "append"])
def test_a_write_keeps_an_edit_that_another_connection_made(inlet, edit):
    shop = Shop(":memory:", inlet, 3000)
    shop.assert_goes_on()
    with shop.con.cursor() as other:
        other.execute(edit)
    shop.con.execute("CREATE TABLE edited AS SELECT id, x FROM t")
    assert "by hand" in shop.add_a_row()["reason"]
    assert_same_rows(shop.con, f"SELECT id, x FROM t WHERE id < {shop.size}", "FROM edited")
    assert shop.refresh()["strategy"] == "full"
    shop.assert_goes_on()


@pytest.mark.parametrize("size", [100, 3000])
@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE t SET _duckstring_f = '2999-01-01' WHERE id = 1",
        "DELETE FROM t WHERE id = {0}; INSERT INTO t (id, x) VALUES ({0}, 1)",
    ],
)
def test_an_appended_row_whose_freshness_was_edited_is_counted_once(size, edit):
    shop = Shop(":memory:", "append", size)
    shop.add_a_row()
    shop.con.execute(edit.format(shop.size))
    assert shop.refresh()["strategy"] == "full"
    shop.assert_goes_on()


@pytest.mark.parametrize("size", [100, 3000])
@pytest.mark.parametrize(("row", "to"), [("max", "min"), ("min", "max")])
def test_an_appended_row_that_was_moved_to_another_run_is_counted_once(tmp_path, size, row, to):
    shop = Shop(tmp_path / "a.duckdb", "append", size)
    shop.assert_goes_on()
    shop.add_a_row()
    shop.con.execute(f"""UPDATE t SET _duckstring_f = (SELECT {to}(_duckstring_f) FROM t)
                         WHERE id = (SELECT {row}(id) FROM t)""")
    shop.add_a_row()
    assert "freshness of its rows was changed by hand" in shop.refresh()["reason"]
    shop.assert_goes_on()


@pytest.mark.parametrize(
    "options", ["", "(RECOVERY_MODE 'no_wal_writes')", "(ROW_GROUP_SIZE 2048)"]
)
@pytest.mark.parametrize("threshold", ["16MB", "0KB"])
def test_an_edit_is_noticed_after_runs_that_needed_no_check(tmp_path, options, threshold):
    shop = Shop(":memory:", "upsert", 10)
    shop.con.execute(f"ATTACH '{tmp_path}/a.duckdb' {options}; USE a")
    shop.size = 3000
    shop.write("SELECT range AS id, range % 100 AS x FROM range(3000)")
    call(shop.con, f"CALL trickle_view('totals', '{TOTALS}', strategy := 'incremental')")
    renamed = "ALTER TABLE t RENAME TO u; UPDATE u SET x = 7; ALTER TABLE u RENAME TO t"
    bulk = "INSERT INTO t SELECT -range, 1 FROM range(10, 300000)"
    for edit in [*EDITS.values(), renamed, bulk]:
        shop.assert_goes_on()
        shop.assert_goes_on()
        # A commit that goes on to checkpoint may leave nothing in the write-ahead log.
        shop.con.execute(f"SET checkpoint_threshold = '{threshold}'; {edit}")
        shop.con.execute("RESET checkpoint_threshold")
        assert shop.refresh()["strategy"] == "full", edit


def test_a_write_may_add_a_column_after_a_row_was_inserted_by_hand():
    shop = Shop(":memory:", "append", 100)
    shop.con.execute(EDITS["insert"])
    assert "by hand" in shop.write("SELECT 100 AS id, 1 AS x, 2 AS y")["reason"]
    assert shop.refresh()["strategy"] == "full"


def test_an_edit_that_commits_after_a_call_is_noticed_by_the_next(tmp_path):
    shop = Shop(tmp_path / "a.duckdb", "upsert", 3000)
    for edit in [EDITS["update"], EDITS["same count"]]:
        with shop.con.cursor() as other:
            other.execute(f"BEGIN; {edit}")
            shop.assert_goes_on()
            other.execute("COMMIT")
        assert shop.refresh()["strategy"] == "full"


@pytest.mark.parametrize("size", [100, 30000])
def test_an_edited_view_is_recomputed(con, size):
    query = "SELECT id, x + 1 AS y FROM t"
    call(con, f"CALL trickle_merge('t', 'SELECT range id, 0 x FROM range({size})', pk := 'id')")
    call(con, f"CALL trickle_view('v', '{query}')")
    call(con, "CALL trickle_view('w', 'SELECT sum(y) FROM v')")
    for edit in [
        "UPDATE v SET y = 9 WHERE id = 3",
        "DELETE FROM v WHERE id = 3",
        "INSERT INTO v VALUES (3, 3)",
        "ALTER TABLE v ADD COLUMN note TEXT",
        "ALTER TABLE v RENAME y TO z",
        "ALTER TABLE v DROP y",
    ]:
        con.execute(edit)
        assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "full", edit
        assert_same_rows(con, "FROM v", query)
        assert_same_rows(con, "FROM w", "SELECT sum(y) FROM v")
        assert {run["strategy"] for run in call(con, "CALL trickle_refresh()")} == {"skipped"}


def test_a_view_in_another_database_sees_an_edit(con):
    call(con, "CALL trickle_merge('t', 'SELECT range id, 0 x FROM range(3000)', pk := 'id')")
    query = "SELECT sum(x) FROM memory.t"
    con.execute("ATTACH ':memory:' AS marts; USE marts")
    call(con, f"CALL trickle_view('v', '{query}')")
    for x in [1, 2]:
        con.execute(f"UPDATE memory.t SET x = {x} WHERE id = 1")
        assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "full"
        assert_same_rows(con, "FROM v", query)


@pytest.fixture
def priced(con):
    """Three days, in which tea and jam changed and oil did not."""
    for day, (tea, jam) in enumerate([(1, 1), (2, 1), (2, 3)], 1):
        rows = f"FROM (VALUES ('tea', {tea}), ('jam', {jam}), ('oil', 9)) v(item, price)"
        call(con, f"CALL trickle_merge('p', $${rows}$$, pk := 'item', f := '2026-01-0{day}')")
    return con


def as_of(con, day):
    return con.execute(f"FROM trickle_as_of('p', '2026-01-0{day}') ORDER BY item").fetchall()


def write_salt(con, more=""):
    rows = f"SELECT 'salt' AS item, 4 AS price{more}"
    return call(con, f"CALL trickle_upsert('p', $${rows}$$, f := '2026-01-04')")[0]


def test_an_edit_to_a_logged_row_is_logged(priced):
    priced.execute("UPDATE p SET price = 7 WHERE item = 'tea'")
    assert write_salt(priced)["reason"] == "its rows were changed by hand"
    assert as_of(priced, 1) == [("jam", 1), ("oil", 9), ("tea", 1)]
    assert as_of(priced, 3) == [("jam", 3), ("oil", 9), ("tea", 2)]
    assert as_of(priced, 4) == [("jam", 3), ("oil", 9), ("salt", 4), ("tea", 7)]
    assert call(priced, "SELECT ok FROM trickle_verify('p')") == [{"ok": True}]


def test_an_edit_to_any_other_row_shows_in_its_whole_history(priced):
    priced.execute("UPDATE p SET price = 7 WHERE item = 'oil'")
    assert "its history shows the new one" in write_salt(priced)["reason"]
    assert as_of(priced, 1) == [("jam", 1), ("oil", 7), ("tea", 1)]
    assert as_of(priced, 2) == [("jam", 1), ("oil", 7), ("tea", 2)]


@pytest.mark.parametrize(
    "value", ["'-0.0'::DOUBLE", "['-0.0'::FLOAT]", "INTERVAL 30 DAY", "'A' COLLATE NOCASE"]
)
def test_the_history_of_other_rows_keeps_its_exact_values(con, value):
    call(con, f"CALL trickle_merge('t', $$SELECT 1 id, 0 x, {value} v$$, pk := 'id')")
    call(con, f"CALL trickle_upsert('t', $$SELECT 2 id, 0 x, {value} v$$)")
    con.execute("UPDATE t SET x = 5 WHERE id = 1")
    call(con, "CALL trickle_repair('t')")
    for history in ["t__changelog", "trickle_versions('t')"]:
        assert_same_rows(con, f"SELECT v FROM {history} WHERE id = 2", f"SELECT {value} AS v")


def test_a_zero_whose_sign_a_checkpoint_may_flip_is_one_row_of_the_history(tmp_path):
    with connect(tmp_path / "a.duckdb") as con:
        first = "SELECT range AS id, (range >= 50)::DOUBLE AS w FROM range(100)"
        call(con, f"CALL trickle_merge('t', '{first}', pk := 'id', f := '2026-01-01')")
        call(con, "CALL trickle_delete('t', 'FROM range(50) r(id)')")
        call(con, "CALL trickle_upsert('t', $$SELECT 100 AS id, '-0.0'::DOUBLE AS w$$)")
        con.execute("CHECKPOINT")
        assert call(con, "SELECT count(*) n FROM trickle_as_of('t', '2026-01-01')") == [{"n": 100}]
        for history in ["t__changelog", "trickle_versions('t')"]:
            assert con.execute(f"SELECT w FROM {history} WHERE id = 100").fetchall() == [(0,)]
        assert call(con, "SELECT ok FROM trickle_verify('t')") == [{"ok": True}]


def test_a_flipped_zero_in_a_bag_stays_in_the_run_that_wrote_it(tmp_path):
    rows = "SELECT range AS id, if(range < 50, '-0.0', '0.0')::DOUBLE AS w FROM range({})"
    with connect(tmp_path / "a.duckdb") as con:
        for day, size in [(1, 50), (2, 52)]:
            call(con, f"CALL trickle_merge('t', $${rows.format(size)}$$, f := '2026-01-0{day}')")
        con.execute("DELETE FROM t WHERE id = 1; CHECKPOINT")
    with connect(tmp_path / "a.duckdb") as con:
        assert "by hand" in call(con, "CALL trickle_repair('t')")[0]["reason"]
        history = "SELECT id, _duckstring_d, day(_duckstring_f) FROM t__changelog WHERE id >= 50"
        assert sorted(con.execute(history).fetchall()) == [(50, 1, 2), (51, 1, 2)]


def test_a_zero_that_was_flipped_in_the_log_is_no_edit(tmp_path):
    rows = "SELECT range AS id, '{}'::DOUBLE AS w FROM range({}, {})".format
    with connect(tmp_path / "a.duckdb") as con:
        call(con, f"CALL trickle_merge('t', $${rows(1, 0, 2)}$$, pk := 'id', f := '2026-01-01')")
        call(con, f"CALL trickle_upsert('t', $${rows('-0.0', 2, 50)}$$, f := '2026-01-02')")
        call(con, f"CALL trickle_upsert('t', $${rows(1, 50, 51)}$$, f := '2026-01-03')")
        call(con, f"CALL trickle_upsert('t', $${rows('0.0', 51, 99)}$$, f := '2026-01-04')")
        call(con, "CALL trickle_delete('t', 'FROM range(2, 50) r(id)', f := '2026-01-05')")
        con.execute("DELETE FROM t WHERE id = 1; CHECKPOINT")
    with connect(tmp_path / "a.duckdb") as con:
        assert "by hand" in call(con, "CALL trickle_repair('t')")[0]["reason"]
        assert con.execute("SELECT id FROM trickle_as_of('t', '2026-01-01')").fetchall() == [(0,)]


def test_a_window_across_an_edit_is_a_full_read(priced):
    priced.execute("DELETE FROM p WHERE item = 'oil'")
    write_salt(priced)
    for window in ["trickle_window('p', previous_f := {}, f := {})", "p__window({}, {})"]:
        read = f"SELECT item, _duckstring_d, _duckstring_full FROM {window} ORDER BY ALL".format
        across = priced.execute(read("'2026-01-03'", "'2026-01-04'")).fetchall()
        assert across == [("jam", 1, True), ("salt", 1, True), ("tea", 1, True)]
        before = priced.execute(read("'2026-01-01'", "'2026-01-02'")).fetchall()
        assert before == [("tea", -1, False), ("tea", 1, False)]
    between = "SELECT edited_f > '2026-01-03' AND edited_f < f AS ok FROM trickle_tables()"
    assert call(priced, between) == [{"ok": True}]


@pytest.mark.parametrize(("default", "now"), [("", None), ("DEFAULT 'n'", "n")])
def test_an_added_column_keeps_the_history(priced, default, now):
    priced.execute(f"ALTER TABLE p ADD COLUMN note TEXT {default}")
    write_salt(priced, ", 'new' AS note")
    assert as_of(priced, 1) == [("jam", 1, None), ("oil", 9, now), ("tea", 1, None)]
    assert as_of(priced, 4)[:3] == [("jam", 3, now), ("oil", 9, now), ("salt", 4, "new")]
    assert call(priced, "SELECT ok FROM trickle_verify('p')") == [{"ok": True}]


@pytest.mark.parametrize(
    "alter", ["RENAME price TO cost", "RENAME item TO name", "ALTER price TYPE BIGINT"]
)
def test_a_renamed_or_retyped_column_keeps_its_history(priced, alter):
    priced.execute(f"ALTER TABLE p {alter}")
    call(priced, "CALL trickle_upsert('p', 'FROM p LIMIT 1', f := '2026-01-04')")
    history = priced.execute("FROM trickle_as_of('p', '2026-01-01') ORDER BY 1").fetchall()
    assert history == [("jam", 1), ("oil", 9), ("tea", 1)]
    assert call(priced, "SELECT ok FROM trickle_verify('p')") == [{"ok": True}]


def test_a_duplicate_key_is_refused_until_it_is_removed(priced):
    call(priced, "CALL trickle_view('v', 'SELECT count(*) FROM p')")
    priced.execute("INSERT INTO p VALUES ('tea', 8)")
    for statement in [lambda: write_salt(priced), lambda: call(priced, "CALL trickle_refresh()")]:
        with pytest.raises(duckdb.Error, match="duplicate key item = .?tea"):
            statement()
    priced.execute("DELETE FROM p WHERE price = 8")
    assert call(priced, "CALL trickle_refresh()")[0]["strategy"] == "skipped"


def test_an_edit_is_published(priced, tmp_path):
    for edit in ["SELECT 1", "UPDATE p SET price = 0 WHERE item = 'oil'"]:
        priced.execute(edit)
        call(priced, "CALL trickle_publish('p', ?)", [str(tmp_path)])
        call(priced, "CALL trickle_draw('drawn', ?)", [str(tmp_path)])
        assert_same_rows(priced, "FROM drawn", "FROM p")
