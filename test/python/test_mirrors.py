"""Views over plain tables and files are maintained from what other programs do to them."""

import os
import random
from itertools import count

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once

TIMES = count(1_000_000)
HIDDEN = "FROM duckdb_tables() WHERE regexp_matches(table_name, '^(mirror|parts|changes)')"


def define(con, name, query, options=", strategy := 'incremental'"):
    call(con, f"CALL trickle_view('{name}', {literal(query)}{options})")


def refresh(con, name, query, options=""):
    [run] = call(con, f"CALL trickle_refresh(name := '{name}'{options})")
    assert_same_rows(con, f"FROM {name}", f"FROM ({query})")
    return run["strategy"]


def explained(con, name):
    lines = con.execute(f"FROM trickle_explain('{name}')").fetchall()
    return " ".join(" ".join(line for (line,) in lines).replace("│", " ").split())


def save(con, file, rows):
    """Writes a query's rows, or text, with a time of its own that is long past."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if rows.startswith(("SELECT", "FROM")):
        con.execute(f"COPY ({rows}) TO {literal(file)}")
    else:
        file.write_text(rows)
    os.utime(file, (time := next(TIMES), time))


def opening(con, sql):
    """The one report of `sql`, and the names of the files that it opened."""
    con.execute("CALL truncate_duckdb_logs(); CALL enable_logging('FileSystem')")
    [run] = call(con, sql)
    paths = con.execute("SELECT path FROM duckdb_logs_parsed('FileSystem')").fetchall()
    return run, {os.path.basename(path) for (path,) in paths}


SALES = "SELECT i AS id, i % 7 AS shop, i % 11 AS qty, 'n' || i % 5 AS note FROM range(20000) r(i)"
BY_SHOP = "SELECT shop, sum(qty) AS qty, max(id) AS latest FROM sale GROUP BY shop"


@pytest.mark.parametrize(
    ("change", "strategy"),
    [
        ("UPDATE sale SET qty = CASE id WHEN 1 THEN 2 ELSE 1 END WHERE id IN (1, 2)", None),
        ("UPDATE sale SET id = 9000 - id WHERE id IN (0, 9000)", None),
        ("INSERT INTO sale SELECT sale.* FROM sale, range(3) WHERE id = 5", None),
        ("DELETE FROM sale WHERE id % 128 = 0; CHECKPOINT", None),
        ("CREATE OR REPLACE TABLE sale AS FROM sale WHERE id <> 77 ORDER BY hash(id)", None),
        ("TRUNCATE sale", None),
        ("CREATE OR REPLACE TABLE sale AS FROM sale ORDER BY id DESC", "skipped"),
        ("UPDATE sale SET note = 'unread'", "skipped"),
    ],
)
def test_a_change_made_without_the_extension(tmp_path, change, strategy):
    with connect(tmp_path / "db") as con:
        con.execute(f"CREATE TABLE sale AS {SALES}")
        define(con, "total", BY_SHOP)
    with duckdb.connect(tmp_path / "db") as con:
        con.execute(change)
    with connect(tmp_path / "db", access_mode="read_only") as con:
        assert call(con, "FROM trickle_tables()")[0]["stale"] == (strategy is None)
    with connect(tmp_path / "db") as con:
        assert refresh(con, "total", BY_SHOP) == (strategy or "incremental")
        con.execute("DELETE FROM sale WHERE id = 5; INSERT INTO sale VALUES (-1, 0, 1, '')")
        assert refresh(con, "total", BY_SHOP) == "incremental"
        assert refresh(con, "total", BY_SHOP) == "skipped"


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("TEXT COLLATE NOCASE", "'a'", "'A'"),
        ("DOUBLE", "0.0", "'-0.0'"),
        ("INTERVAL", "'1 month'", "'30 days'"),
        ("INT[]", "[NULL]", "[]"),
        ("STRUCT(a INT)", "{'a': NULL}", "NULL"),
    ],
)
@pytest.mark.parametrize("column", ["v", "rowid"])
def test_a_change_that_equality_overlooks(con, column, kind, before, after):
    con.execute(f"CREATE TABLE t ({column} {kind}); INSERT INTO t VALUES ({before}), ({before})")
    define(con, "copy", "FROM t")
    con.execute(f"CREATE OR REPLACE TABLE t ({column} {kind})")
    con.execute(f"INSERT INTO t VALUES ({after}), ({before})")
    assert refresh(con, "copy", "FROM t") == "incremental"


def test_a_collation_that_comes_is_obeyed(con):
    query = "SELECT count(*) AS n FROM t JOIN (VALUES ('a')) wanted(s) USING (s)"
    con.execute("CREATE TABLE t AS SELECT 'A' AS s")
    define(con, "matches", query)
    con.execute("ALTER TABLE t ALTER s TYPE TEXT COLLATE NOCASE")
    assert refresh(con, "matches", query) == "full"
    con.execute("INSERT INTO t VALUES ('A')")
    assert refresh(con, "matches", query) == "incremental"


def test_views_share_a_mirror_that_goes_with_the_last(con):
    notes = "SELECT note, count(*) AS n FROM sale GROUP BY note"
    con.execute(f"CREATE TABLE sale AS {SALES}")
    define(con, "total", BY_SHOP)
    con.execute("UPDATE sale SET qty = 99, note = 'x' WHERE id = 3")
    define(con, "notes", notes)
    assert "mirror of id, shop, qty, note (20000 rows" in explained(con, "notes")
    for number in range(3):
        con.execute(f"UPDATE sale SET qty = {number}, note = 'y' WHERE id = {number}")
        assert refresh(con, "notes", notes) == "incremental"
    assert refresh(con, "total", BY_SHOP) == "incremental"
    assert [row["name"] for row in call(con, "FROM trickle_tables()")] == ["notes", "total"]
    con.execute("CALL trickle_drop('total')")
    assert refresh(con, "notes", notes) == "skipped"
    assert "mirror of note (20000 rows" in explained(con, "notes")
    con.execute("CALL trickle_drop('notes')")
    assert not call(con, HIDDEN)


def test_a_view_checks_only_its_own_columns(con):
    queries = {"total": BY_SHOP, "notes": "SELECT note, count(*) AS n FROM sale GROUP BY note"}

    def stale():
        return [row["name"] for row in call(con, "FROM trickle_tables() WHERE stale")]

    def strategies(*names):
        return [refresh(con, name, queries[name]) for name in names]

    con.execute(f"CREATE TABLE sale AS {SALES}")
    for name, query in queries.items():
        define(con, name, query)
    con.execute("UPDATE sale SET note = 'x' WHERE id = 3")
    assert stale() == ["notes"]
    assert strategies("total", "notes", "total") == ["skipped", "incremental", "skipped"]

    # One view takes in a note with its block, and the note then changes back.
    con.execute("UPDATE sale SET qty = 99, note = 'y' WHERE id = 500")
    con.execute("UPDATE sale SET note = 'z' WHERE id = 9000")
    assert strategies("total") == ["incremental"]
    con.execute("UPDATE sale SET note = 'n0' WHERE id = 500")
    assert strategies("notes", "total") == ["incremental", "skipped"]

    con.execute("UPDATE sale SET qty = 98 WHERE id = 1; UPDATE sale SET note = '' WHERE id = 700")
    assert [run["strategy"] for run in call(con, "CALL trickle_refresh()")] == ["incremental"] * 2
    assert stale() == []
    assert strategies("notes", "total") == ["skipped"] * 2


def test_changes_in_many_row_groups(tmp_path):
    queries = {"total": BY_SHOP, "notes": "SELECT note, count(*) AS n FROM sale GROUP BY note"}
    changes = [
        "UPDATE sale SET qty = qty + 1, note = 'x' WHERE id % 50000 = {n}",
        "DELETE FROM sale WHERE id BETWEEN 122000 + {n} * 9000 AND 131000 + {n} * 9000",
        "DELETE FROM sale WHERE id <= {n} * 100; INSERT INTO sale VALUES (-{n}, 1, 1, 'new')",
        "DELETE FROM sale WHERE id > 380000 - {n} * 20000; CHECKPOINT",
    ]
    with connect(tmp_path / "db.duckdb") as con:
        con.execute(f"CREATE TABLE sale AS {SALES.replace('20000', '500000')}; CHECKPOINT")
        for name, query in queries.items():
            define(con, name, query)
        for n, change in enumerate(changes * 2):
            con.execute(change.format(n=n))
            for name in sorted(queries, reverse=n % 2):
                assert refresh(con, name, queries[name]) == "incremental"


def test_a_column_whose_type_changes_and_changes_back(con):
    con.execute(f"CREATE TABLE sale AS {SALES}")
    define(con, "eager", BY_SHOP)
    define(con, "lazy", BY_SHOP)
    for change in ["ALTER qty TYPE INT USING qty + 1", "ALTER qty TYPE BIGINT"]:
        con.execute(f"ALTER TABLE sale {change}")
        assert refresh(con, "eager", BY_SHOP) == "full"
    assert refresh(con, "lazy", BY_SHOP) == "full"


def test_a_view_that_lags_far_behind_does_not_hold_the_log(con):
    con.execute(f"CREATE TABLE sale AS {SALES}")
    define(con, "eager", BY_SHOP)
    define(con, "lazy", BY_SHOP)
    for _ in range(8):
        con.execute("UPDATE sale SET qty = qty + 1; CALL trickle_refresh(name := 'eager')")
    assert refresh(con, "lazy", BY_SHOP) == "full"


def test_an_import_starts_the_mirror_again(con, tmp_path):
    con.execute(f"CREATE TABLE sale AS {SALES}")
    define(con, "total", BY_SHOP)
    con.execute(f"UPDATE sale SET qty = 0 WHERE id = 1; EXPORT DATABASE {literal(tmp_path)}")
    with connect() as other:
        other.execute(f"IMPORT DATABASE {literal(tmp_path)}")
        assert refresh(other, "total", BY_SHOP) == "full"
        other.execute("UPDATE sale SET qty = 0 WHERE id = 2")
        assert refresh(other, "total", BY_SHOP) == "incremental"


def test_a_table_function_is_read_whole_and_diffed(con):
    query = "SELECT table_name FROM duckdb_tables() WHERE table_name LIKE 'mine%'"
    define(con, "mine", query)
    con.execute("CREATE TABLE mine_too (id INT)")
    assert refresh(con, "mine", query) == "incremental"


def day(number, qty=1000):
    rest = "DATE '2026-01-02' AS sold FROM range(3) r(i)"
    return f"SELECT {number} * 10 + i AS id, {qty} AS qty, {rest}"


@pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
def test_a_folder_costs_its_new_and_changed_files(con, tmp_path, kind):
    def file(number):
        return tmp_path / f"shop={number % 2}" / f"{number:02}.{kind}"

    query = (
        f"SELECT shop, sum(qty) AS qty, max(sold) AS last FROM '{tmp_path}/*/*.{kind}' GROUP BY 1"
    )
    for number in range(70):
        save(con, file(number), day(number, 1000 + number))
    define(con, "total", query)
    assert refresh(con, "total", query) == "skipped"
    save(con, file(71), day(71))
    save(con, file(67), day(67, 5))
    file(65).unlink()
    run, opened = opening(con, "CALL trickle_refresh()")
    assert [file(number).name in opened for number in (67, 69, 71)] == [True, False, True]
    assert run["strategy"] == "incremental"
    assert_same_rows(con, "FROM total", query)


def test_a_full_run_and_a_verify_trust_no_listing(con, tmp_path):
    query = f"SELECT sum(qty) AS qty FROM '{tmp_path}/*.parquet'"
    for number in range(3):
        save(con, tmp_path / f"{number}.parquet", day(number))
    define(con, "total", query, "")
    for sql, is_read in {
        "CALL trickle_refresh()": False,
        "FROM trickle_verify('total')": True,
        "CALL trickle_refresh(strategy := 'full')": True,
    }.items():
        assert ("2.parquet" in opening(con, sql)[1]) == is_read, sql


def test_a_file_written_twice_within_one_tick(con, tmp_path):
    query = f"SELECT sum(qty) AS qty FROM '{tmp_path}/*.csv'"
    (tmp_path / "a.csv").write_text("qty\n1\n")
    define(con, "total", query)
    stat = (tmp_path / "a.csv").stat()
    (tmp_path / "a.csv").write_text("qty\n2\n")
    os.utime(tmp_path / "a.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert refresh(con, "total", query) == "incremental"


@pytest.mark.parametrize(
    ("kind", "first", "later"),
    [
        ("csv", "id,name\n1,plain\n", 'id,name\n2,"Lee, Kim"\n'),
        ("csv", "id,sold\n1,01/13/2026\n", "id,sold\n2,01/02/2026\n"),
        ("csv", "id,sold\n1,13/01/2026\n", "id,sold\n2,01/02/2026\n"),
        ("json", '{"id": 1, "sold": "01-13-2026"}\n', '{"id": 2, "sold": "01-02-2026"}\n'),
        ("json", '{"id": 1, "sold": "01-02-2026"}\n', '{"id": 2, "sold": "01-13-2026"}\n'),
    ],
)
def test_a_file_is_read_as_within_its_glob(con, tmp_path, kind, first, later):
    query = f"FROM '{tmp_path}/*.{kind}'"
    save(con, tmp_path / f"a.{kind}", first)
    save(con, tmp_path / f"b.{kind}", first)
    define(con, "copy", query)
    save(con, tmp_path / f"c.{kind}", later)
    assert refresh(con, "copy", query) == "incremental"
    for name in "ab":
        (tmp_path / f"{name}.{kind}").unlink()
        assert refresh(con, "copy", query) == "incremental"


@pytest.mark.parametrize("damage", ["half-written", "nothing matches"])
def test_a_damaged_folder_deletes_nothing(con, tmp_path, damage):
    query = f"SELECT count(*) AS n FROM '{tmp_path}/*.parquet'"
    save(con, first := tmp_path / "a.parquet", day(1))
    define(con, "total", query)
    if damage == "half-written":
        (tmp_path / "b.parquet").write_bytes(first.read_bytes()[:100])
    else:
        first.unlink()
    with pytest.raises(duckdb.Error, match=r"(b|\*)\.parquet"):
        con.execute("CALL trickle_refresh()")
    assert con.execute("FROM total").fetchall() == [(3,)]
    save(con, tmp_path / "b.parquet", day(2))
    assert refresh(con, "total", query) == "incremental"


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_an_append_skips_the_files_that_it_has_taken(con, tmp_path, kind):
    append = f"CALL trickle_append('sale', '{tmp_path}/*.{kind}', pk := 'id'"
    save(con, first := tmp_path / f"a.{kind}", day(1))
    call(con, append + ")")
    save(con, tmp_path / f"b.{kind}", day(2))
    for inserted in (3, 0):
        run, opened = opening(con, append + ")")
        assert (run["strategy"], run["inserted"]) == ("incremental", inserted)
        assert first.name not in opened
    assert first.name in opening(con, append + ", strategy := 'full')")[1]
    call(con, f"CALL trickle_append('sale', {literal(day(3))})")
    assert first.name in opening(con, append + ")")[1]


@pytest.mark.parametrize("options", ["", ", pk := 'id'", ", pk := 'id', mode := 'append'"])
@pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
def test_a_follower_equals_its_files(con, tmp_path, kind, options):
    draw, is_append, seen = random.Random(kind + options), "append" in options, {}
    glob = f"'{tmp_path}/*.{kind}'"
    for step in range(12):
        file = tmp_path / f"{draw.randint(1, 4)}.{kind}"
        if file.exists() and len(list(tmp_path.iterdir())) > 1 and draw.random() < 0.4:
            file.unlink()
        else:
            number = step if is_append else int(file.stem) if options else draw.randint(1, 2)
            save(con, file, seen.setdefault(step, day(number, draw.randint(1, 2))))
            if draw.random() < 0.3:
                file.touch()
        start = f"CALL trickle_follow('sale', {glob}{options})"
        [run] = call(con, "CALL trickle_refresh()" if step else start)
        assert run["strategy"] == ("incremental" if step else "initial")
        expected = " UNION ALL ".join(seen.values()) if is_append else f"FROM {glob}"
        read = "SELECT id::BIGINT AS id, qty::BIGINT AS qty, sold FROM"
        assert_same_rows(con, f"{read} sale", f"{read} ({expected})")
    assert call(con, "FROM trickle_verify('sale')")[0]["ok"]


def test_a_followed_file_with_other_columns_has_all_read_again(con, tmp_path):
    save(con, tmp_path / "a.parquet", "SELECT 1 AS id, 'x' AS note")
    call(con, f"CALL trickle_follow('t', '{tmp_path}/*.parquet', pk := 'id')")
    save(con, tmp_path / "b.parquet", "SELECT 2 AS id")
    [run] = call(con, "CALL trickle_refresh()")
    assert run["strategy"] == "full" and "other columns" in run["reason"]
    assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "skipped"
    save(con, tmp_path / "c.parquet", "SELECT 1 AS id, 'x' AS note")
    with pytest.raises(duckdb.Error, match="id = 1"):
        call(con, "CALL trickle_refresh()")
    assert con.execute("FROM t ORDER BY id").fetchall() == [(1, "x"), (2, None)]


def test_a_list_of_paths_may_name_a_directory(con, tmp_path):
    query = f"SELECT id FROM read_parquet(['{tmp_path}/a.parquet', '{tmp_path}/more/'])"
    save(con, tmp_path / "a.parquet", day(1))
    save(con, tmp_path / "more/b.parquet", day(2))
    define(con, "copy", query)
    save(con, tmp_path / "more/c.parquet", day(3))
    assert refresh(con, "copy", query) == "incremental"


def test_rows_skipped_for_one_view_are_not_for_another(con, tmp_path):
    save(con, tmp_path / "a.csv", "a,b\n1,1\n2,x\n")
    reader = f"read_csv('{tmp_path}/*.csv', types = ['INT', 'INT'], ignore_errors = true)"
    for column in "ab":
        define(con, column, f"SELECT sum({column}) AS total FROM {reader}")
    save(con, tmp_path / "b.csv", "a,b\n3,3\n")
    assert refresh(con, "a", f"SELECT sum(a) AS total FROM {reader}") == "full"


def test_a_file_outside_the_partition_folders_turns_them_off(con, tmp_path):
    query = f"SELECT id, p FROM '{tmp_path}/*/*.parquet'"
    save(con, tmp_path / "p=1/a.parquet", "SELECT 1 AS id, 9::BIGINT AS p")
    define(con, "copy", query)
    save(con, tmp_path / "z/a.parquet", "SELECT 2 AS id, 7::BIGINT AS p")
    assert refresh(con, "copy", query) == "incremental"


@pytest.mark.parametrize("function", ["view", "follow"])
def test_a_csv_file_that_was_just_opened_for_writing(con, tmp_path, function):
    for number in (1, 2):
        save(con, tmp_path / f"{number}.csv", day(number))
    glob = f"'{tmp_path}/*.csv'"
    source = literal(f"FROM {glob}") if function == "view" else glob
    call(con, f"CALL trickle_{function}('copy', {source})")
    (tmp_path / "2.csv").write_text("")
    with pytest.raises(duckdb.Error, match=r"2\.csv had rows"):
        call(con, "CALL trickle_refresh()")
    assert len(call(con, "FROM copy")) == 6


@pytest.mark.parametrize("function", ["append", "follow"])
def test_files_with_a_column_called_filename(con, tmp_path, function):
    for number in (1, 2):
        save(con, tmp_path / f"{number}.json", f"SELECT {number} AS id, 'x' AS filename")
        [run] = call(con, f"CALL trickle_{function}('t', '{tmp_path}/*.json', pk := 'id')")
    assert (run["strategy"], run["inserted"]) == ("incremental", 1)
    assert con.execute("SELECT DISTINCT filename FROM t").fetchall() == [("x",)]
