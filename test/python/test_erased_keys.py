"""A follower keeps an erased key out, although its source still has it."""

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once

ROWS = "SELECT who, note, seen FROM t"
OTHERS = "FROM src WHERE who <> 'bob'"


@pytest.fixture
def src(con):
    fill(con)


def fill(con):
    con.execute("""CREATE TABLE src AS
        FROM (VALUES ('ann', 'of ann', 1), ('bob', 'of bob', 2)) t(who, note, seen)""")


def follow(con, options="", source="src"):
    call(con, f"CALL trickle_follow('t', {literal(source)}, pk := 'who'{options})")


def erase(con, keys="SELECT 'bob' AS who"):
    call(con, f"CALL trickle_erase('t', {literal(keys)})")


def refresh(con, options=""):
    return call(con, f"CALL trickle_refresh({options})")[0]


def assert_no_trace(con):
    for table in call(con, "FROM duckdb_tables() WHERE table_name <> 'src' AND NOT temporary"):
        name = f'"{table["schema_name"]}"."{table["table_name"]}"'
        assert not call(con, f"FROM {name} AS _row WHERE contains(_row::VARCHAR, 'bob')"), name


@pytest.mark.parametrize(
    "options",
    [
        "",
        ", mode := 'append'",
        ", sequence_by := 'seen'",
        ", cursor := 'seen'",
        ", cursor := 'who'",
        ", cursor := 'seen', mode := 'append'",
        ", cursor := 'seen', sequence_by := 'seen'",
        ", cursor := 'seen', reconcile := false",
    ],
)
def test_it_stays_out_of_a_followed_table(con, src, options):
    follow(con, options)
    call(con, "CALL trickle_view('v', 'SELECT who, note FROM t')")
    erase(con)
    report = refresh(con)
    assert (report["inserted"], report["dropped"]) == (0, 1)
    assert_no_trace(con)
    con.execute("UPDATE src SET seen = 3 WHERE who = 'bob'; INSERT INTO src VALUES ('cy', '', 4)")
    report = refresh(con)
    assert (report["inserted"], report["dropped"]) == (1, 1)
    assert report["strategy"] == ("incremental" if "cursor" in options else "full")
    refresh(con)
    follow(con, options)
    refresh(con, "strategy := 'full'")
    assert_same_rows(con, ROWS, OTHERS)
    assert_no_trace(con)
    assert call(con, "FROM trickle_verify('t')")[0]["ok"]


@pytest.mark.parametrize("mode", ["merge", "append"])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_it_stays_out_of_followed_files(con, src, tmp_path, kind, mode):
    con.execute(f"COPY src TO {literal(tmp_path / f'a.{kind}')}")
    follow(con, f", mode := '{mode}'", tmp_path / f"*.{kind}")
    erase(con)
    assert refresh(con)["dropped"] == 1
    con.execute("INSERT INTO src VALUES ('cy', 'of cy', 4)")
    con.execute(f"COPY src TO {literal(tmp_path / f'a.{kind}')}")
    report = refresh(con)
    assert (report["strategy"], report["inserted"], report["dropped"]) == ("incremental", 1, 1)
    assert_no_trace(con)


@pytest.mark.parametrize("inlet", ["merge", "append"])
def test_it_stays_out_of_a_followed_directory(con, tmp_path, inlet):
    with connect() as publisher:

        def publish():
            call(publisher, f"CALL trickle_{inlet}('p', 'src', pk := 'who')")
            call(publisher, f"CALL trickle_publish('p', {literal(tmp_path)})")

        fill(publisher)
        publish()
        follow(con, source=tmp_path)
        erase(con)
        assert refresh(con)["dropped"] == 1
        assert refresh(con)["strategy"] == "skipped"
        publisher.execute("INSERT INTO src VALUES ('cy', '', 4)")
        publish()
        assert refresh(con)["inserted"] == 1
        assert_no_trace(con)


@pytest.mark.parametrize("options", ["", ", cursor := 'seen'"])
def test_an_inlet_that_names_it_lets_it_in_again(con, src, options):
    follow(con, options)
    erase(con, "SELECT who FROM src")
    call(con, "CALL trickle_delete('t', 'src')")
    assert refresh(con)["dropped"] == 2
    with pytest.raises(duckdb.Error, match="duplicate key"):
        call(con, "CALL trickle_upsert('t', 'FROM src UNION ALL FROM src')")
    call(con, "CALL trickle_upsert('t', $$SELECT 'ann' AS who, 'new' AS note, 0 AS seen$$)")
    assert refresh(con)["dropped"] == 1
    assert_same_rows(con, ROWS, OTHERS)


@pytest.mark.parametrize(
    ("kind", "erased", "same", "other"),
    [
        ("TEXT COLLATE NOCASE", "'bob'", "'BOB'", "'bo'"),
        ("TEXT COLLATE NOACCENT", "'bob'", "'böb'", "'BOB'"),
        ("TEXT", "NULL", "NULL", "''"),
        ("DOUBLE", "'0.0'", "'-0.0'", "'nan'"),
        ("INTERVAL", "'1 month'", "'30 days'", "'31 days'"),
    ],
)
def test_every_spelling_of_it_stays_out(con, kind, erased, same, other):
    con.execute(f"CREATE TABLE src (who {kind}); INSERT INTO src VALUES ({erased})")
    follow(con)
    erase(con, "src")
    con.execute(f"DELETE FROM src; INSERT INTO src VALUES ({same}), ({other})")
    report = refresh(con)
    assert (report["inserted"], report["dropped"]) == (1, 1)


@pytest.mark.parametrize(
    ("kind", "other"), [("BIGINT", "2 ** 40"), ("DOUBLE", "7.25"), ("TEXT", "'seven'")]
)
def test_it_stays_out_when_the_key_takes_another_type(con, kind, other):
    con.execute("CREATE TABLE src AS SELECT 7 AS who")
    follow(con, ", on_schema_change := 'replace'")
    erase(con, "src")
    con.execute(f"ALTER TABLE src ALTER who TYPE {kind}; INSERT INTO src VALUES ({other})")
    for inserted in [1, 0]:
        report = refresh(con)
        assert (report["inserted"], report["dropped"]) == (inserted, 1)


def test_it_outlasts_a_rename_and_an_export_but_not_a_drop(con, src, tmp_path):
    follow(con, ", cursor := 'seen'")
    erase(con)
    con.execute("ALTER TABLE t RENAME TO u")
    assert refresh(con)["dropped"] == 1
    con.execute(f"EXPORT DATABASE {literal(tmp_path)}")
    with connect() as copy:
        copy.execute(f"IMPORT DATABASE {literal(tmp_path)}")
        assert refresh(copy, "strategy := 'full'")["dropped"] == 1
        call(copy, "CALL trickle_drop('u')")
        assert not call(copy, "FROM duckdb_tables() WHERE table_name LIKE 'erased%'")
