"""A follower with a cursor equals its source, if every write changes the row's cursor."""

import random

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once

CURSOR = "pk := 'id', cursor := 'seen'"
FEED = f"{CURSOR}, sequence_by := 'v', delete_when := 'v % 10 = 9'"
ROWS = "SELECT id, v, seen FROM t"


def follow(con, options=CURSOR, source="src"):
    return did(call(con, f"CALL trickle_follow('t', {literal(source)}, {options})")[-1])


def refresh(con, options=""):
    return did(call(con, f"CALL trickle_refresh({options})")[0])


def did(report):
    return report["strategy"], report["inserted"], report["updated"], report["deleted"]


def verify(con):
    return con.execute("FROM trickle_verify('t')").fetchone()


def count(con):
    return con.execute("SELECT count(*) FROM t").fetchone()[0]


@pytest.fixture
def src(con):
    con.execute("""CREATE TABLE src AS SELECT range id, 0 v,
                   TIMESTAMP '2020-01-01' + to_days(range::INT) seen FROM range(20)""")


@pytest.mark.parametrize(
    ("statement", "counts"),
    [
        ("SELECT 1", (0, 0, 0)),
        ("DELETE FROM src WHERE id IN (3, 19)", (0, 0, 2)),
        ("DELETE FROM src", (0, 0, 20)),
        ("UPDATE src SET v = -1, seen = '2021-01-01' WHERE id = 3", (0, 0, 1)),
        ("INSERT INTO src VALUES (20, 0, '2019-01-01'), (NULL, 0, '2019-01-01')", (2, 0, 0)),
        ("UPDATE src SET v = 1, seen = '2019-01-01' WHERE id = 3", (0, 1, 0)),
        ("UPDATE src SET v = 1 WHERE id = 19", (0, 1, 0)),
        ("DELETE FROM src WHERE id = 19; UPDATE src SET v = 1 WHERE id = 18", (0, 1, 1)),
        (
            "CREATE OR REPLACE TABLE src AS "
            "SELECT id + 5 id, 1 v, seen - INTERVAL 1 YEAR seen FROM src",
            (5, 15, 5),
        ),
    ],
)
def test_it_equals_its_source_after(con, src, statement, counts):
    source = "FROM src WHERE v >= 0"
    follow(con, source=source)
    con.execute(statement)
    assert verify(con)[0] == (counts == (0, 0, 0))
    assert refresh(con) == ("incremental", *counts)
    assert_same_rows(con, "FROM t", source)
    assert verify(con) == (True, "the table matches its history and its source")


@pytest.mark.parametrize("reconcile", ["true", "false"])
@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_NS", "DATE", "TEXT"])
def test_a_row_from_the_future_hides_no_change(con, src, kind, reconcile):
    con.execute(f"ALTER TABLE src ALTER seen TYPE {kind}")
    con.execute("INSERT INTO src VALUES (20, 0, '2099-01-01')")
    follow(con, f"{CURSOR}, reconcile := {reconcile}")
    con.execute(
        "UPDATE src SET v = 1 WHERE id = 19; UPDATE src SET seen = '2021-01-01' WHERE id = 0"
    )
    assert refresh(con) == ("incremental", 0, 2, 0)
    assert_same_rows(con, "FROM t", "FROM src")


@pytest.mark.parametrize("reconcile", ["true", "false"])
@pytest.mark.parametrize("cursors", [["9", "10", "11", "100"], ["0/FFFF", "0/10000", "0/10001"]])
def test_a_text_cursor_that_grows_longer(con, cursors, reconcile):
    con.execute("CREATE TABLE src (id INT, seen TEXT)")
    follow(con, f"{CURSOR}, reconcile := {reconcile}")
    for row in enumerate(cursors):
        con.execute("INSERT INTO src VALUES (?, ?)", row)
        assert refresh(con) == ("incremental", 1, 0, 0)


def test_a_slow_transaction(con, src):
    follow(con)
    with con.cursor() as slow:
        slow.execute("BEGIN; INSERT INTO src VALUES (20, 0, '2021-01-01')")
        con.execute("INSERT INTO src VALUES (21, 0, '2021-01-02')")
        assert refresh(con) == ("incremental", 1, 0, 0)
        slow.execute("COMMIT")
    assert refresh(con) == ("incremental", 1, 0, 0)


@pytest.mark.parametrize("seen", ["2019-01-01", "2020-01-04", "2021-01-01"])
def test_a_key_that_the_source_has_twice_is_refused(con, src, seen):
    follow(con)
    con.execute(f"INSERT INTO src VALUES (3, 1, '{seen}')")
    with pytest.raises(duckdb.Error, match="duplicate key id = 3"):
        refresh(con)


def test_keys_of_another_type_or_case(con):
    con.execute("CREATE TABLE src (id TEXT COLLATE NOCASE, n INT, seen INT)")
    con.execute("INSERT INTO src VALUES ('a', 1, 1), ('b', 1, 1), ('c', 1, 9)")
    follow(con, "pk := ['id', 'n'], cursor := 'seen'")
    con.execute("UPDATE src SET id = 'A', seen = 2 WHERE id = 'a'")
    assert refresh(con) == ("incremental", 0, 1, 0)
    con.execute("ALTER TABLE src ALTER n TYPE DOUBLE")
    assert refresh(con) == ("full", 0, 0, 0)
    con.execute("UPDATE src SET n = 1.25 WHERE id = 'b'")
    assert refresh(con) == ("incremental", 1, 0, 1)
    assert_same_rows(con, "FROM t", "FROM src")


def test_an_archive_keeps_purged_rows_through_any_full_read(con, src):
    follow(con, f"{CURSOR}, reconcile := false")
    con.execute("DELETE FROM src WHERE id < 5")
    assert refresh(con) == ("incremental", 0, 0, 0)
    assert refresh(con, "strategy := 'full'") == ("full", 0, 0, 0)
    con.execute("ALTER TABLE src ADD extra INT")
    assert refresh(con) == ("full", 0, 0, 0)
    assert verify(con)[0]
    con.execute("INSERT INTO src VALUES (20, 0, '2019-01-01', 0)")
    assert refresh(con) == ("incremental", 0, 0, 0)
    assert verify(con) == (
        False,
        "it differs from its source: 1 row of the source that it does not have",
    )


@pytest.mark.parametrize("past", ["upgraded", "archive", "inlet"])
@pytest.mark.parametrize(("answer", "rows"), [("true", 15), ("false", 20), ("'1 day'", 15)])
def test_a_first_comparison_asks_before_it_deletes(con, src, past, answer, rows):
    if past == "inlet":
        call(con, "CALL trickle_upsert('t', 'src', pk := 'id')")
    else:
        follow(con, CURSOR + (", reconcile := false" if past == "archive" else ""))
    if past == "upgraded":
        forget = '{"follows": {"state": {"compared": null}}}'
        patched = f"json_merge_patch(changes, '{forget}')"
        con.execute(f"UPDATE _duckstring.catalog SET changes = {patched}, serial = serial + 1")
    con.execute("DELETE FROM src WHERE id < 5")
    with pytest.raises(duckdb.Error, match="delete 5 rows.*reconcile := true.*reconcile := false"):
        refresh(con) if past == "upgraded" else follow(con)
    assert count(con) == 20
    follow(con, f"{CURSOR}, reconcile := {answer}")
    assert count(con) == rows


def test_a_first_comparison_that_deletes_nothing_settles_it(con, src):
    follow(con, f"{CURSOR}, reconcile := false")
    assert follow(con) == ("incremental", 0, 0, 0)
    con.execute("DELETE FROM src WHERE id < 5")
    assert refresh(con) == ("incremental", 0, 0, 5)


@pytest.mark.parametrize("interval", ["INTERVAL 1 HOUR", "'60 minutes'"])
def test_an_interval_compares_at_most_so_often(con, src, interval):
    follow(con, f"{CURSOR}, reconcile := {interval}, f := '2026-01-01 00:00'")
    con.execute("DELETE FROM src WHERE id = 0; INSERT INTO src VALUES (20, 0, '2021-01-01')")
    assert refresh(con, "f := '2026-01-01 00:59'") == ("incremental", 1, 0, 0)
    assert verify(con) == (False, "it differs from its source: 1 row that the source no longer has")
    assert refresh(con, "f := '2026-01-01 01:00'") == ("incremental", 0, 0, 1)
    assert refresh(con, "f := '2026-01-01 01:00'") == ("incremental", 0, 0, 0)
    con.execute("DELETE FROM src WHERE id = 1")
    assert refresh(con, "f := '2026-01-01 01:59'") == ("incremental", 0, 0, 0)


def test_verify_sees_a_write_that_left_the_cursor_alone(con, src):
    follow(con)
    con.execute("UPDATE src SET v = 1 WHERE id = 0")
    assert refresh(con) == ("incremental", 0, 0, 0)
    assert "1 row that the source has changed" in verify(con)[1]
    assert refresh(con, "strategy := 'full'") == ("full", 0, 1, 0)


def test_an_append_follower_keeps_rows_and_drops_a_change_once(con, src):
    follow(con, f"{CURSOR}, mode := 'append', fail_on_conflict := false")
    con.execute("""DELETE FROM src WHERE id = 0; UPDATE src SET seen = '2021-01-01' WHERE id = 1;
                   INSERT INTO src VALUES (20, 0, '2019-01-01'), (21, 0, '2022-01-01')""")
    assert refresh(con) == ("incremental", 2, 0, 0)
    assert refresh(con) == ("incremental", 0, 0, 0)
    assert len(call(con, "FROM t__droplog")) == 1
    assert verify(con)[0]


def test_a_feed_takes_late_events_that_win(con, src):
    follow(con, FEED)
    con.execute("""DELETE FROM src WHERE id = 0; INSERT INTO src VALUES
        (1, 5, '2019-01-01'), (2, -5, '2019-01-01'), (3, 9, '2019-01-01'), (20, 0, '2019-01-01')""")
    assert not verify(con)[0]
    assert refresh(con) == ("incremental", 1, 1, 1)
    con.execute("INSERT INTO src VALUES (3, 8, '2019-01-01')")
    assert verify(con)[0]
    assert refresh(con) == ("incremental", 0, 0, 0)


def test_a_late_event_with_a_longer_text_sequence_is_refused(con):
    con.execute("CREATE TABLE src AS FROM (VALUES (1, '9', 1), (2, '1', 5)) e(id, v, seen)")
    follow(con, f"{CURSOR}, sequence_by := 'v'")
    con.execute("INSERT INTO src VALUES (1, '10', 2)")
    with pytest.raises(duckdb.Error, match="'9' and '10'"):
        refresh(con)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("options", ["", ", delete_when := 'v % 10 = 9'"])
def test_random_writes_and_replays(con, monkeypatch, is_large, options):
    if is_large:
        monkeypatch.setenv("DUCKSTRING_ALL_IS_LARGE", "1")
    rng = random.Random(f"{is_large}{options}")
    con.execute("CREATE TABLE src (id INT PRIMARY KEY, v INT, seen INT)")
    con.execute("INSERT INTO src VALUES (12, 0, -1)")
    follow(con, f"{CURSOR}{options}, f := '2026-01-01'")
    cursors, day = rng.sample(range(1000), 100), 2
    for _ in range(12):
        for _ in range(rng.randrange(6)):
            row = [rng.randrange(12), rng.choice([0, 1, 2, 9]), cursors.pop()]
            con.execute("INSERT OR REPLACE INTO src VALUES (?, ?, ?)", row)
        con.execute(f"DELETE FROM src WHERE id = {rng.randrange(12)}")
        day += rng.random() < 0.7
        assert refresh(con, f"f := '2026-01-{day}'")[0] == "incremental"
        assert_same_rows(con, ROWS, "FROM src" + (" WHERE v <> 9" if options else ""))
        assert verify(con)[0]


def test_at_size_only_the_rows_that_differ_are_read_whole():
    with connect(threads=2) as con:
        con.execute("CREATE TABLE src AS SELECT range id, 0 v, range seen FROM range(130000)")
        follow(con)
        con.execute("""UPDATE src SET v = 1 WHERE id = 70; DELETE FROM src WHERE id % 50000 = 1;
                       UPDATE src SET v = 1, seen = -seen WHERE id % 50000 = 2""")
        assert refresh(con) == ("incremental", 0, 3, 3)
        assert call(con, "SELECT id FROM (FROM src EXCEPT FROM t)") == [{"id": 70}]


@pytest.mark.parametrize("value", ["5", "'often'", "'-1 hour'", "[true]"])
def test_a_bad_reconcile(con, src, value):
    with pytest.raises(duckdb.Error, match="reconcile must be true, false or an interval"):
        follow(con, f"{CURSOR}, reconcile := {value}")


def test_reconcile_needs_a_cursor(con, src):
    with pytest.raises(duckdb.Error, match="reconcile needs a cursor"):
        follow(con, "pk := 'id', reconcile := false")
