"""What a pipeline needs to run unattended: `on_error`, records, costs and stable paths."""

import shutil

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once

GOOD = "SELECT kind, count(*) AS n FROM item GROUP BY kind"


def rows(con, sql):
    return con.execute(sql).fetchall()


def refresh(con, options="on_error := 'continue'"):
    return {run["name"]: run for run in call(con, f"CALL trickle_refresh({options})")}


def strategies(runs):
    return {name: run["strategy"] for name, run in runs.items()}


@pytest.fixture
def db(con, tmp_path, monkeypatch):
    """A bad file has arrived for one chain of views, and a row for another."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "1.csv").write_text("id,amount\n1,5\n")
    con.execute(f"""
        CREATE TABLE item AS SELECT range AS id, range % 2 AS kind FROM range(10);
        CALL trickle_follow('sale', '*.csv', pk := 'id');
        CALL trickle_view('good', '{GOOD}');
        CALL trickle_view('total', 'SELECT sum(amount) AS amount FROM sale');
        CALL trickle_view('both', 'FROM good, total');
        INSERT INTO item VALUES (10, 0)""")
    (tmp_path / "2.csv").write_text("id,amount\n2,five\n")
    return con


def test_one_failure_stops_only_its_dependants(db, tmp_path):
    runs = refresh(db)
    failed = dict.fromkeys(["sale", "total", "both"], "failed")
    assert strategies(runs) == {**failed, "good": "incremental"}
    assert "five" in runs["sale"]["reason"] and not runs["sale"]["changed"]
    assert runs["both"]["reason"] == "it reads total, which failed"
    assert_same_rows(db, "FROM good", GOOD)
    assert rows(db, 'FROM "both" ORDER BY kind') == [(0, 5, 5), (1, 5, 5)]
    errors = "SELECT name FROM trickle_tables() WHERE last_error IS NOT NULL ORDER BY name"
    assert rows(db, errors) == [("both",), ("sale",), ("total",)]

    (tmp_path / "2.csv").write_text("id,amount\n2,7\n")
    assert "failed" not in strategies(refresh(db)).values()
    assert rows(db, 'FROM "both" ORDER BY kind') == [(0, 6, 12), (1, 5, 12)]
    assert rows(db, errors) == []
    history = "SELECT list(strategy) FROM {} WHERE name = 'sale'"
    assert rows(db, history.format("trickle_runs()")) == [(["initial", "failed", "incremental"],)]
    assert rows(db, history.format("trickle_history('sale')")) == [(["initial", "incremental"],)]


def test_by_default_nothing_commits_and_the_failure_is_recorded(db):
    with pytest.raises(duckdb.Error, match="five"):
        refresh(db, "")
    assert rows(db, "SELECT sum(n) FROM good") == [(10,)]
    with pytest.raises(duckdb.Error, match="duplicate key"):
        db.execute("CALL trickle_merge('kinds', 'SELECT 1 AS k', pk := 'k')")
        db.execute("CALL trickle_merge('kinds', 'SELECT kind AS k FROM item')")
    failed = rows(db, "SELECT name, reason FROM trickle_runs() WHERE strategy = 'failed'")
    assert [name for name, _ in failed] == ["sale", "kinds"]
    errors = "SELECT name, last_error FROM trickle_tables() WHERE last_error IS NOT NULL"
    assert sorted(rows(db, errors)) == sorted(failed)


def test_a_list_of_names_refreshes_those_and_their_sources(db):
    assert strategies(refresh(db, "name := ['good', 'GOOD']")) == {"good": "incremental"}
    assert refresh(db, "name := []::TEXT[]") == {}
    runs = refresh(db, "name := ['total', 'good'], on_error := 'continue'")
    assert strategies(runs) == {"sale": "failed", "total": "failed", "good": "skipped"}
    db.execute("ATTACH ':memory:' AS other; CALL trickle_view('other.v', 'SELECT 1')")
    for options, message in [
        ("name := ['good', 'nobody'], on_error := 'continue'", "nobody: there is no Trickle"),
        ("name := ['good', 'other.v']", "different databases"),
        ("name := 5", "a list of names"),
        ("on_error := 'skip'", "one of 'fail', 'continue'"),
    ]:
        with pytest.raises(duckdb.Error, match=message):
            refresh(db, options)


def test_any_kind_of_failure_is_passed_over(con):
    con.execute("""
        CREATE TABLE t AS SELECT '1' AS x; CREATE TABLE gone AS SELECT 1 AS x;
        CREATE VIEW link AS SELECT 1 AS x;
        CALL trickle_view('a', 'SELECT x FROM link'); CALL trickle_view('b', 'SELECT x FROM a');
        CALL trickle_view('casts', 'SELECT x::INT AS x FROM t');
        CALL trickle_view('keyed', 'SELECT length(x) AS n FROM t', pk := 'n');
        CALL trickle_view('orphan', 'FROM gone'); CALL trickle_view('sound', 'FROM t', p := 1);
        CREATE OR REPLACE VIEW link AS FROM b; DROP TABLE gone; INSERT INTO t VALUES ('y')""")
    failed = dict.fromkeys(["a", "b", "casts", "keyed", "orphan"], "failed")
    assert strategies(refresh(con)) == {**failed, "sound": "incremental"}
    verdicts = dict(rows(con, "SELECT name, ok FROM trickle_verify_all()"))
    assert verdicts["sound"] and not verdicts["orphan"] and len(verdicts) == 6


def test_failures_leave_the_catalog_bounded_and_the_history_whole(db):
    for _ in range(130):
        refresh(db, "name := 'sale', on_error := 'continue'")
    counts = (
        "SELECT strategy, count(*) FROM trickle_runs() WHERE name = 'sale' GROUP BY 1 ORDER BY 1"
    )
    assert rows(db, counts) == [("failed", 100), ("initial", 1)]
    assert rows(db, "SELECT count(*) < 80 FROM _duckstring.catalog") == [(True,)]


def test_an_erasure_clears_the_errors_that_may_quote_its_rows(con):
    con.execute("CALL trickle_append('t', 'SELECT 4711 AS id, 1 AS x', pk := 'id')")
    with pytest.raises(duckdb.Error, match="4711"):
        con.execute("CALL trickle_append('t', 'SELECT 4711 AS id, 2 AS x')")
    con.execute("CALL trickle_erase('t', 'SELECT 4711 AS id')")
    assert rows(con, "FROM trickle_runs() WHERE reason LIKE '%4711%'") == []


def test_one_query_shows_sizes_and_times(tmp_path):
    with connect(tmp_path / "d.duckdb") as con:
        con.execute("""
            CALL trickle_merge('t', 'SELECT range AS id, hash(range) AS x FROM range(50000)',
                pk := 'id');
            CALL trickle_view('v', 'SELECT id % 999 AS k, sum(x) AS x FROM t GROUP BY ALL')""")
        overview = "FROM trickle_tables() ORDER BY name"
        table, view = call(con, overview)
        assert table["bytes"] > 400_000 and (table["state_bytes"], table["log_bytes"]) == (0, 0)
        assert (table["rebuild_ms"], view["refresh_ms"]) == (None, None)
        assert view["rebuild_ms"] > 0 and view["state_bytes"] > 0
        con.execute(
            "CALL trickle_delete('t', 'FROM t LIMIT 99'); CALL trickle_refresh(); CHECKPOINT"
        )
    with connect(tmp_path / "d.duckdb", access_mode="read_only") as con:
        table, view = call(con, overview)
        assert min(table["bytes"], table["log_bytes"], view["state_bytes"], view["refresh_ms"]) > 0
        assert rows(con, "SELECT DISTINCT bytes FROM trickle_tables(check_size := false)") == [
            (None,)
        ]
        assert len(rows(con, "FROM trickle_runs()")) == 4
        assert rows(con, "SELECT bool_and(ok) FROM trickle_verify_all()") == [(True,)]
        assert rows(con, "FROM trickle_preview('FROM v')")


@pytest.mark.parametrize(
    ("query", "says"),
    [
        (GOOD, ["key kind", "mirror of kind", "can be incremental", "about 10 rows"]),
        (f"SELECT *, now() FROM ({GOOD})", ["recomputes a part of it: now() is in every row"]),
        ("FROM item USING SAMPLE 3", ["recomputes all of it: a sample is not deterministic"]),
        ("SELECT count(*) FROM large", ["read in place", "while that pays"]),
    ],
)
def test_a_preview_says_what_would_happen_and_creates_nothing(con, query, says):
    con.execute("CREATE TABLE item AS SELECT range AS id, range % 2 AS kind FROM range(10)")
    con.execute("CREATE TABLE large AS FROM range(300000)")
    text = " ".join(
        row[0].strip(" │·") for row in rows(con, f"FROM trickle_preview({literal(query)})")
    )
    assert [words for words in says if words not in text] == [], text
    assert rows(con, "SELECT count(*) FROM duckdb_tables() WHERE NOT temporary") == [(2,)]
    with pytest.raises(duckdb.Error, match="nowhere"):
        con.execute("FROM trickle_preview('FROM nowhere')")


@pytest.mark.parametrize("folder", ["shop", "my [old] shop", "env=prod/.hidden"])
@pytest.mark.parametrize("source", ["in/*/*.csv", "./in/*/*.parquet", "./out"])
def test_a_followers_path_means_the_same_from_anywhere(folder, source, tmp_path, monkeypatch):
    def deliver(project, number):
        (project / "in/day=1").mkdir(parents=True, exist_ok=True)
        for kind in ("csv", "parquet"):
            con.execute(f"COPY (SELECT {number} AS id) TO '{project}/in/day=1/{number}.{kind}'")
        con.execute(f"CALL trickle_upsert('src', 'SELECT {number} AS id, 1 AS day', pk := 'id')")
        con.execute(f"CALL trickle_publish('src', '{project}/out')")

    project, moved = tmp_path / folder, tmp_path / "moved"
    (project / "db").mkdir(parents=True)
    monkeypatch.chdir(project)
    with connect("db/shop.duckdb") as con:
        deliver(project, 1)
        con.execute(f"CALL trickle_follow('sale', '{source}', pk := 'id')")
        stored = "../" + source.removeprefix("./")
        assert rows(con, "SELECT follows FROM trickle_tables(name := 'sale')") == [(stored,)]
    monkeypatch.chdir(tmp_path)
    with connect(project / "db/shop.duckdb") as con:
        deliver(project, 2)
        assert refresh(con, "")["sale"]["strategy"] == "incremental"
    shutil.move(project, moved)
    with connect("moved/db/shop.duckdb") as con:
        deliver(moved, 3)
        refresh(con, "")
        assert rows(con, "FROM sale ORDER BY id") == [(1, 1), (2, 1), (3, 1)]


def test_a_database_in_memory_stores_the_whole_path(db, tmp_path, monkeypatch):
    (tmp_path / "2.csv").write_text("id,amount\n2,7\n")
    monkeypatch.chdir("/")
    assert refresh(db, "")["sale"]["inserted"] == 1
    assert rows(db, "SELECT follows FROM trickle_tables(name := 'sale')") == [
        (f"{tmp_path}/*.csv",)
    ]


@pytest.mark.parametrize("bad", [2, 5, 8])
@pytest.mark.parametrize(
    ("kind", "text"), [("csv", "id,n\n{},{}\n"), ("jsonl", '{{"id": {}, "n": ["{}"]}}\n')]
)
def test_a_refused_value_is_traced_to_its_file(con, tmp_path, kind, text, bad):
    day = "[current_date]" if kind == "jsonl" else "current_date"
    con.execute(f"CALL trickle_merge('t', 'SELECT 1 AS id, {day} AS n')")
    for at in range(2, 9):
        value = "soon" if at == bad else "2026-01-01"
        (tmp_path / f"{at}.{kind}").write_text(text.format(at, value))
    for function in ("merge", "follow"):
        with pytest.raises(
            duckdb.Error, match=rf"in {tmp_path}/{bad}\.{kind}, .*'soon' does not fit"
        ):
            con.execute(f"CALL trickle_{function}('t', '{tmp_path}/*.{kind}')")


def test_a_view_of_a_detached_database_fails_alone(db, tmp_path):
    (tmp_path / "2.csv").unlink()
    db.execute("""
        ATTACH 'other.duckdb'; CALL trickle_merge('other.t', 'SELECT 1 AS id');
        CALL trickle_view('far', 'FROM other.t'); DETACH other""")
    runs = refresh(db)
    assert [name for name, run in runs.items() if run["strategy"] == "failed"] == ["far"]
    assert_same_rows(db, "FROM good", GOOD)


def test_an_append_follower_recovers_from_a_file_with_a_stray_column(con, tmp_path):
    follow = f"CALL trickle_follow('t', '{tmp_path}/*.jsonl', pk := 'id'"
    (tmp_path / "1.jsonl").write_text('{"id": 1, "n": 1}\n')
    con.execute(f"{follow}, mode := 'append')")
    (tmp_path / "2.jsonl").write_text('{"id": 2, "typo": 2}\n')
    refresh(con)
    (tmp_path / "2.jsonl").write_text('{"id": 2, "n": 2}\n')
    con.execute("DELETE FROM t WHERE id = 2")
    with pytest.raises(duckdb.Error, match="follow with mode := 'append'"):
        con.execute(f"{follow}, on_schema_change := 'replace')")
    con.execute(f"{follow}, mode := 'append', on_schema_change := 'replace')")
    assert rows(con, "SELECT * EXCLUDE (_duckstring_f) FROM t ORDER BY id") == [(1, 1), (2, 2)]
