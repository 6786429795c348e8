"""A follower is a stored inlet, which each refresh runs before the views that read it."""

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

CURSOR = "pk := 'id', cursor := 'seen'"


def follow(con, source, options="pk := 'id'", name="t"):
    return call(con, f"CALL trickle_follow('{name}', {literal(source)}, {options})")[-1]


def refresh(con, options=""):
    return {row["name"]: row for row in call(con, f"CALL trickle_refresh({options})")}


def did(report):
    return report["strategy"], report["inserted"], report["updated"], report["deleted"]


def ids(con):
    return [row["id"] for row in call(con, "SELECT id FROM t ORDER BY id")]


@pytest.fixture
def src(con):
    con.execute("CREATE TABLE src AS SELECT range id, 0 v, range * 10 seen FROM range(20)")


def test_one_refresh_runs_followers_and_views_in_order_at_one_f(con, src):
    follow(con, "src", CURSOR, name="z")
    call(con, "CALL trickle_view('y', 'SELECT id, v FROM z')")
    con.execute("CREATE VIEW plain AS FROM y")
    follow(con, "SELECT id, v + 1 AS v FROM plain", name="x")
    call(con, "CALL trickle_view('w', 'SELECT sum(v) AS total FROM x')")
    for step, options in enumerate(["", "name := 'w'"], 1):
        con.execute(f"UPDATE src SET v = {step}, seen = {200 + step} WHERE id = 3")
        reports = refresh(con, options)
        assert [(name, row["strategy"]) for name, row in reports.items()] == [
            ("z", "incremental"),
            ("y", "incremental"),
            ("x", "full"),
            ("w", "incremental"),
        ]
        assert len({row["f"] for row in reports.values()}) == 1
        assert call(con, "FROM w") == [{"total": 20 + step}]
    assert list(refresh(con, "name := 'z'")) == ["z"]
    follows = call(con, "SELECT follows FROM trickle_tables() WHERE name > 'x' ORDER BY name")
    assert follows == [{"follows": None}, {"follows": "src"}]


def test_cycles_are_refused(con, src):
    call(con, "CALL trickle_merge('t', 'src', pk := 'id')")
    call(con, "CALL trickle_view('v', 'FROM t')")
    for source in ["t", "v", "SELECT * FROM v"]:
        with pytest.raises(duckdb.Error, match="cycle"):
            follow(con, source)
    follow(con, "v", name="u")
    with pytest.raises(duckdb.Error, match="cycle"):
        call(con, "CALL trickle_view('v', 'FROM u')")


def test_a_trickle_starts_to_follow_and_keeps_its_history(con, src):
    call(con, "CALL trickle_merge('t', 'src', pk := 'id', f := '2026-01-01')")
    con.execute("DELETE FROM src WHERE id = 0")
    assert did(follow(con, "src", "cursor := 'seen', reconcile := true")) == ("full", 0, 0, 1)
    assert len(call(con, "FROM trickle_as_of('t', '2026-01-01')")) == 20


def test_a_cursor_reads_ties_nulls_and_its_lookback(con, src):
    assert follow(con, "src", f"{CURSOR}, lookback := 10, reconcile := false")["reason"] is None
    con.execute("INSERT INTO src VALUES (20, 0, 190), (21, 0, NULL), (22, 0, 180), (23, 0, 179)")
    assert did(refresh(con)["t"]) == ("incremental", 3, 0, 0)
    assert did(refresh(con, "strategy := 'full'")["t"]) == ("full", 1, 0, 0)
    assert_same_rows(con, "FROM t", "FROM src")


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_NS"])
@pytest.mark.parametrize("lookback", ["INTERVAL 2 DAY", "'48 hours'"])
def test_a_lookback_in_time(con, kind, lookback):
    con.execute(f"CREATE TABLE src (id INT, seen {kind})")
    follow(con, "src", f"{CURSOR}, lookback := {lookback}, mode := 'append', reconcile := false")
    con.execute("INSERT INTO src VALUES (1, '2026-01-10'), (2, 'infinity')")
    refresh(con)
    con.execute("INSERT INTO src VALUES (3, '2026-01-08'), (4, '2026-01-07')")
    assert did(refresh(con)["t"]) == ("incremental", 1, 0, 0)
    assert ids(con) == [1, 2, 3]


def test_a_lookback_past_the_smallest_value(con):
    con.execute("CREATE TABLE src AS SELECT 1 id, 3::UINTEGER seen")
    follow(con, "src", f"{CURSOR}, lookback := 5, reconcile := false")
    con.execute("INSERT INTO src VALUES (2, 0)")
    assert did(refresh(con)["t"]) == ("incremental", 1, 0, 0)


def test_rows_behind_the_cursor_are_not_evaluated(con, src):
    follow(con, "SELECT id, seen, if(v < 0, error('read'), v) AS v FROM src", CURSOR)
    con.execute("UPDATE src SET v = -1 WHERE id = 0; INSERT INTO src VALUES (20, 0, 200)")
    assert did(refresh(con)["t"]) == ("incremental", 1, 0, 0)


def test_a_replay_starts_from_the_position_before_it(con, src):
    follow(con, "src", f"{CURSOR}, f := '2026-01-01'")
    for row in [20, 21, 22]:
        con.execute(f"INSERT INTO src VALUES ({row}, 0, {row * 10})")
        assert refresh(con, "f := '2026-01-02'")["t"]["strategy"] == "incremental"
        assert_same_rows(con, "FROM t", "FROM src")


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("CALL trickle_delete('t', 'SELECT 1 AS id')", "another call"),
        ("DELETE FROM t WHERE id = 1", "by hand"),
        ("ALTER TABLE src ADD COLUMN extra INT DEFAULT 7", "columns changed"),
    ],
)
def test_a_position_is_not_trusted_after(con, src, statement, reason):
    follow(con, "src", CURSOR)
    con.execute(statement).fetchall()
    assert reason in refresh(con)["t"]["reason"]
    assert_same_rows(con, "FROM t", "FROM src")
    assert refresh(con)["t"]["strategy"] == "incremental"


def test_only_another_source_or_cursor_starts_again(con, src):
    follow(con, "src", CURSOR)
    assert follow(con, "src", CURSOR)["strategy"] == "incremental"
    assert follow(con, "src", "cursor := 'id'")["strategy"] == "full"
    assert did(follow(con, "FROM src WHERE id > 0", "cursor := 'id'")) == ("full", 0, 0, 1)


def test_a_purged_feed_deletes_only_by_its_events(con, src):
    follow(con, "src", f"{CURSOR}, sequence_by := 'seen', delete_when := 'v < 0'")
    con.execute("DELETE FROM src; INSERT INTO src VALUES (1, -1, 300), (1, 5, 200)")
    assert did(refresh(con)["t"]) == ("incremental", 0, 0, 1)
    con.execute("DELETE FROM src WHERE v < 0")
    assert did(refresh(con, "strategy := 'full'")["t"]) == ("full", 0, 0, 0)


@pytest.mark.parametrize("options", ["pk := 'id'", CURSOR])
def test_soft_deletions(con, src, options):
    follow(con, "src", f"{options}, delete_when := 'v < 0'")
    con.execute("UPDATE src SET v = -1, seen = 500 WHERE id > 1")
    refresh(con)
    assert ids(con) == [0, 1]


def test_it_keeps_its_settings_when_reopened_under_another_name(tmp_path):
    with connect(tmp_path / "a.duckdb") as con:
        con.execute("CREATE SCHEMA s; USE s; SET integer_division = true")
        con.execute("CREATE TABLE src AS SELECT 1 id, 1 seen")
        follow(con, "SELECT *, id / 2 AS half FROM src", CURSOR)
    with connect() as con:
        con.execute(f"ATTACH {literal(tmp_path / 'a.duckdb')} AS b")
        con.execute("INSERT INTO b.s.src VALUES (3, 2)")
        assert did(refresh(con, "name := 'b.s.t'")["t"]) == ("incremental", 1, 0, 0)
        assert call(con, "SELECT half FROM b.s.t WHERE id = 3") == [{"half": 1}]


@pytest.mark.parametrize("folder", ["out", "my out"])
def test_a_published_directory(con, src, tmp_path, folder):
    publish = f"CALL trickle_publish('p', {literal(tmp_path / folder)})"
    call(con, "CALL trickle_merge('p', 'src', pk := 'id')")
    call(con, "CALL trickle_merge('t', 'FROM src LIMIT 5', pk := 'id')")
    call(con, publish)
    assert did(follow(con, tmp_path / folder)) == ("full", 15, 0, 0)
    call(con, "CALL trickle_delete('p', 'SELECT 1 AS id')")
    call(con, publish)
    assert did(refresh(con)["t"]) == ("incremental", 0, 0, 1)
    assert refresh(con)["t"]["strategy"] == "skipped"
    (tmp_path / folder / "manifest.json").unlink()
    with pytest.raises(duckdb.Error, match=folder):
        refresh(con)


@pytest.mark.parametrize("kind", ["csv", "parquet", "json"])
def test_files_that_are_gone_or_empty_delete_nothing(con, src, tmp_path, kind):
    file = tmp_path / f"a.{kind}"
    con.execute(f"COPY src TO {literal(file)}")
    follow(con, tmp_path / f"*.{kind}")
    for spoil in [lambda: file.write_bytes(b""), file.unlink]:
        spoil()
        with pytest.raises(duckdb.Error, match=rf"t follows .*\*\.{kind}"):
            refresh(con)
        assert len(ids(con)) == 20


def test_a_table_dropped_by_hand_does_not_come_back_without_its_key(con, src):
    follow(con, "src")
    con.execute("DROP TABLE t")
    assert refresh(con) == {}
    with pytest.raises(duckdb.Error, match="call trickle_follow again"):
        refresh(con, "name := 't'")


def test_a_failed_refresh_moves_no_position(con, src):
    follow(con, "src", CURSOR)
    call(con, "CALL trickle_view('v', 'SELECT id, v::UTINYINT AS v FROM t')")
    con.execute("INSERT INTO src VALUES (20, 0, 200), (21, -1, 210)")
    with pytest.raises(duckdb.Error, match="view v"):
        refresh(con)
    con.execute("UPDATE src SET v = 0; ALTER TABLE src RENAME TO away")
    with pytest.raises(duckdb.Error, match="no table or view named src"):
        refresh(con)
    con.execute("ALTER TABLE away RENAME TO src")
    assert did(refresh(con)["t"]) == ("incremental", 2, 0, 0)


@pytest.mark.parametrize("options", ["pk := 'id'", CURSOR])
def test_it_is_not_emptied_behind_uncommitted_writes(con, src, options):
    follow(con, "src", options)
    con.execute("DELETE FROM src; BEGIN; INSERT INTO src VALUES (1, 1, 1)")
    with pytest.raises(duckdb.Error, match="transaction.*COMMIT first"):
        refresh(con, "strategy := 'full'")
    con.execute("ROLLBACK")
    assert len(ids(con)) == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("cursor := 'seen'", "cursor needs pk"),
        ("mode := 'append'", "needs pk"),
        ("pk := 'id', cursor := 'gone'", "cursor column gone"),
        ("lookback := 1", "needs a cursor"),
        (f"{CURSOR}, lookback := '1 day'", "does not suit"),
        (f"{CURSOR}, lookback := -1", "does not suit"),
        ("pk := 'id', mode := 'append', sequence_by := 'seen'", "need mode 'merge'"),
    ],
)
def test_bad_options(con, src, options, message):
    with pytest.raises(duckdb.Error, match=message):
        follow(con, "src", options)
