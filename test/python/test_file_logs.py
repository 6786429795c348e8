"""A file that is followed in append mode may end in a line that is still being written."""

import os

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal


class Log:
    def __init__(self, con, folder):
        self.con, self.folder = con, folder

    def add(self, text, name="a.csv"):
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        with file.open("ab") as stream:
            stream.write(text if isinstance(text, bytes) else text.encode())
        os.utime(file, (1e9, 1e9))

    def follow(self, pattern="*.csv", options=""):
        path = literal(self.folder / pattern)
        sql = f"CALL trickle_follow('t', {path}, mode := 'append', pk := 'id'{options})"
        return call(self.con, sql)[-1]

    def refresh(self, options=""):
        return {it["name"]: it for it in call(self.con, f"CALL trickle_refresh({options})")}

    def rows(self, name="t"):
        sql = f"SELECT COLUMNS('^[^_]') FROM {name} ORDER BY ALL"
        return self.con.execute(sql).fetchall()


@pytest.fixture
def log(con, tmp_path):
    return Log(con, tmp_path)


def test_a_correction_reaches_every_dependant(log, con, tmp_path):
    log.add("id,v\n1,5\n7,12")
    log.follow()
    views = {
        "total": ("SELECT sum(v) AS v FROM t", ""),
        "kept": ("SELECT id, v FROM t", ", mode := 'append', pk := 'id'"),
        "lenient": ("SELECT id, v FROM t", ", mode := 'append', fail_on_conflict := false"),
        "small": ("SELECT v FROM t WHERE v < 100", ", mode := 'append'"),
        "middle": ("SELECT id AS k, v * 2 AS w FROM t", ""),
        "last": ("SELECT k, w FROM middle", ", mode := 'append', pk := 'k'"),
    }
    for name, (query, options) in views.items():
        con.execute(f"CALL trickle_view('{name}', '{query}'{options})")
    con.execute("CALL trickle_follow('copy', 'SELECT id, v FROM t', mode := 'append', pk := 'id')")
    publish = f"CALL trickle_publish('t', {literal(tmp_path / 'out')})"
    con.execute(publish)
    assert log.rows() == [(1, 5), (7, 12)]
    assert log.refresh()["t"]["strategy"] == "skipped"

    for text, expected in [("3", [(7, 123)]), ("4\n8,1\n", [(7, 1234), (8, 1)])]:
        log.add(text)
        runs = log.refresh()
        assert (runs["t"]["updated"], runs["t"]["deleted"]) == (1, 0)
        assert not any(run["dropped"] for run in runs.values())
        assert log.rows() == log.rows("copy") == [(1, 5), *expected]
        for name, (query, _) in views.items():
            assert_same_rows(con, f"SELECT COLUMNS('^[^_]') FROM {name}", query)
        assert call(con, publish)[0]["strategy"] == "full"

    log.add("9,9\n")
    assert log.refresh()["kept"]["strategy"] == "incremental"
    assert call(con, publish)[0]["strategy"] == "incremental"


def test_a_correction_excuses_no_other_change(log, con):
    log.add("id,v\n1,5\n7,12")
    log.follow()
    con.execute("CALL trickle_merge('rate', 'SELECT 1 AS n')")
    priced = "'SELECT id, v * n AS w FROM t, rate', mode := 'append', pk := 'id'"
    con.execute(f"CALL trickle_view('priced', {priced}, fail_on_conflict := false)")
    log.add("34\n")
    con.execute("CALL trickle_merge('rate', 'SELECT 2 AS n')")
    log.refresh()
    assert log.rows("priced") == [(1, 5), (7, 2468)]
    (log.folder / "a.csv").write_text("id,v\n1,5\n7,12345\n")
    with pytest.raises(duckdb.Error, match="conflict on id = 7"):
        log.refresh()


TEXTS = {
    "types.csv": 'id,day,note,v\r\n1,2026-03-01,"a,\né",2.5\r\n12,2026-03-14,,10\r\n',
    "key last.csv": "v;id\nx;1\ny;12\nz;123\n",
    "widening.csv": "id,v\n1,5\n2,12.5\n",
    "one column.csv": "id\n1\n12\n123\n",
    "late values.csv": "id,day\n1,\n2,2026-03-14\n",
    "log.jsonl": '{"id": 1, "v": "é"}\n{"id": 12, "v": "}"}\n',
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_log_that_grows_byte_by_byte_ends_as_if_read_whole(log, con, name):
    text = TEXTS[name].encode()
    first = text.index(b"\n")
    log.add(text[:first], name)
    log.follow(name)
    for at in range(first, len(text)):
        log.add(text[at : at + 1], name)
        # A line end inside quotes looks like that of a damaged line.
        if not text[: at + 1].endswith(b'"a,\n'):
            log.refresh()
    con.execute(f"CALL trickle_merge('whole', {literal(log.folder / name)})")
    assert_same_rows(con, "SELECT * EXCLUDE (_duckstring_f) FROM t", "FROM whole")


@pytest.mark.parametrize(
    ("start", "rest"), [("7", ",2026-03-02\n"), ("7,2026-0", "3-02\n"), ('7,"2026-03-02', '"\n')]
)
def test_a_line_that_does_not_parse_is_held_back(log, start, rest):
    log.add("id,day\n1,2026-03-01\n" + start)
    for run in (log.follow(), log.refresh()["t"]):
        assert f"{log.folder / 'a.csv'} has no line end and it does not parse" in run["reason"]
    assert len(log.rows()) == 1
    log.add(rest)
    run = log.refresh()["t"]
    assert (run["strategy"], run["inserted"], run["reason"]) == ("incremental", 1, None)


def test_a_line_whose_key_is_taken_is_held_back(log):
    log.add("v,id\nx,1\ny,1")
    assert "its key is already taken" in log.follow(options=", fail_on_conflict := false")["reason"]
    log.add("2\n")
    assert log.refresh()["t"]["inserted"] == 1
    assert (log.rows(), log.rows("t__droplog")) == ([("x", 1), ("y", 12)], [])


def test_a_whole_line_that_is_damaged_is_an_error_in_its_own_file(log):
    log.add("id,v\n1,2\n3\n4,5\n6,7")
    with pytest.raises(duckdb.Error, match=r"line 3 of .*a\.csv"):
        log.follow()


def test_rows_stay_when_their_file_is_replaced_and_follow_it_when_it_is_renamed(log):
    log.add("id,v\n1,5", "day=1/a.csv")
    log.add("id,v\n2,5", "day=2/a.csv")
    log.follow("*/*.csv")
    (log.folder / "day=1/a.csv").write_text("id,v\n3,55")
    (log.folder / "day=2/a.csv").rename(log.folder / "day=2/b.csv")
    log.add("0\n", "day=2/b.csv")
    log.refresh()
    assert log.rows() == [(1, 5, 1), (2, 50, 2), (3, 55, 1)]


def test_a_row_that_another_file_gives_too_stays(log):
    log.add("id\n5\n1")
    log.follow()
    log.add("id\n1\n", "b.csv")
    log.refresh()
    log.add("2\n")
    log.refresh()
    assert log.rows() == [(1,), (5,), (12,)]


@pytest.mark.parametrize("start", ["id,va", "id,value\n1,2026"])
def test_a_first_line_settles_no_name_or_type(log, start):
    log.add(start)
    log.follow()
    log.add("id,value\n1,2026-03-14\n".removeprefix(start))
    log.refresh()
    assert log.con.execute("SELECT id, day(value) FROM t").fetchall() == [(1, 14)]


def test_a_line_is_corrected_in_a_replay_a_full_run_and_a_later_process(tmp_path):
    with connect(tmp_path / "db.duckdb") as con:
        log = Log(con, tmp_path)
        log.add("id,v\n7,1")
        log.follow(options=", f := '2026-01-01'")
    with connect(tmp_path / "db.duckdb") as log.con:
        runs = ["f := '2026-01-01'", "f := '2026-01-02'", "f := '2026-01-02'", "strategy := 'full'"]
        for digits, options in enumerate(runs, 2):
            log.add("1")
            log.refresh(options)
            assert log.rows() == [(7, int("1" * digits))]


def test_it_needs_no_more_access_than_the_files(tmp_path):
    con = connect(tmp_path / "db.duckdb")
    log = Log(con, tmp_path / "in")
    log.add("id,v\n7,1")
    con.execute(f"SET allowed_directories = [{literal(log.folder)}]")
    con.execute("SET enable_external_access = false")
    log.follow()
    assert log.rows() == [(7, 1)]
    assert not list(tmp_path.glob("*.tmp/duckstring*"))


def test_a_correction_reaches_the_views_of_a_drawn_copy(log, con, tmp_path):
    outbox, there = literal(tmp_path / "out"), Log(connect(), tmp_path)
    log.add("id,v\n1,5\n7,12")
    log.follow()
    con.execute(f"CALL trickle_publish('t', {outbox})")
    there.con.execute(f"CALL trickle_follow('t', {outbox})")
    there.con.execute("CALL trickle_view('v', 'SELECT v FROM t', mode := 'append')")
    log.add("34\n")
    log.refresh()
    con.execute(f"CALL trickle_publish('t', {outbox})")
    there.refresh()
    assert there.rows("v") == [(5,), (1234,)]


@pytest.mark.parametrize(("erased", "left"), [(1, [(7, 1234)]), (7, [(1, 5)])])
def test_a_line_is_corrected_after_an_erasure(log, con, erased, left):
    log.add("id,v\n1,5\n7,12")
    log.follow()
    con.execute(f"CALL trickle_erase('t', 'SELECT {erased} AS id')")
    log.refresh()
    log.add("34\n")
    log.refresh()
    assert log.rows() == left
