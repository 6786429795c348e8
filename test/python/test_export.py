"""`EXPORT DATABASE` with `IMPORT DATABASE`, and `COPY FROM DATABASE`, bring every Trickle back."""

import duckdb
import pytest
from support import ROOT, assert_same_rows, call, connect, literal

FORMS = ["csv", "parquet"]


def move(con, form, directory):
    """Makes `moved` the current database, with what `memory` holds."""
    con.execute("ATTACH ':memory:' AS moved")
    if form == "copy":
        con.execute("COPY FROM DATABASE memory TO moved; USE moved")
    else:
        con.execute(f"EXPORT DATABASE {literal(directory)} (FORMAT {form})")
        con.execute(f"USE moved; IMPORT DATABASE {literal(directory)}")


def strategies(con):
    return {run["name"]: run["strategy"] for run in call(con, "CALL trickle_refresh()")}


@pytest.mark.parametrize("form", [*FORMS, "copy"])
def test_every_kind_of_trickle_comes_back(con, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    con.execute((ROOT / "test/formats/sample.sql").read_text())
    move(con, form, tmp_path / "dump")
    trickles = call(con, "FROM trickle_tables() WHERE database = 'moved'")
    assert len(trickles) == len(call(con, "FROM trickle_tables() WHERE database = 'memory'"))
    for trickle in trickles:
        name = f"{trickle['schema']}.{trickle['name']}"
        log = "changelog" if trickle["mode"] == "merge" else "droplog"
        for reader in ("{}", f"{{}}__{log}", "trickle_history('{}')"):
            here, there = (reader.format(f"{database}.{name}") for database in ("moved", "memory"))
            assert_same_rows(con, f"FROM {here}", f"FROM {there}")
        assert_same_rows(con, f"FROM {name}__window(NULL, NULL)", f"FROM trickle_window('{name}')")

    for step in (2, 3):
        call(con, f"CALL trickle_append('shop.line', 'FROM orders({step})')")
        call(con, f"CALL trickle_merge('product', 'FROM products({step})')")
        runs = call(con, "CALL trickle_refresh()")
        for run in runs:
            is_declared = any(why in (run["reason"] or "") for why in ("an export", "no mirror"))
            is_excused = step == 2 and form != "copy" and is_declared
            assert run["strategy"] == "incremental" or is_excused, run
        assert sum(run["strategy"] == "incremental" for run in runs) >= 8
        for trickle in trickles:
            name = f"{trickle['schema']}.{trickle['name']}"
            [verdict] = call(con, "FROM trickle_verify(?)", [name])
            assert verdict["ok"], (name, verdict)


@pytest.mark.parametrize("form", FORMS)
def test_exact_state_and_collations_stay_incremental(form, tmp_path):
    rows = "SELECT i AS id, ['a', 'A', 'b'][1 + i % 3] COLLATE NOCASE AS k, i / 7 AS x "
    rows += "FROM range({}) r(i)"
    query = "SELECT id % 2 AS odd, sum(id) AS ids, sum(x) AS x FROM t WHERE k = 'A' GROUP BY ALL"
    with connect(tmp_path / "old.db") as con:
        call(con, f"CALL trickle_merge('t', {literal(rows.format(30))}, pk := 'id')")
        call(con, f"CALL trickle_view('v', {literal(query)})")
        call(con, f"CALL trickle_merge('t', {literal(rows.format(32))})")
        con.execute(f"EXPORT DATABASE {literal(tmp_path / 'dump')} (FORMAT {form})")
    # Importing needs no extension.
    with duckdb.connect(tmp_path / "new.db") as con:
        con.execute(f"IMPORT DATABASE {literal(tmp_path / 'dump')}")
    with connect(tmp_path / "new.db") as con:
        assert strategies(con) == {"v": "incremental"}
        assert_same_rows(con, "FROM v", query, rel_tol=1e-12)


@pytest.mark.parametrize("form", [*FORMS, "json"])
@pytest.mark.parametrize(
    "value",
    [
        "2::HUGEINT * 4611686018427387904 + 1",
        "''",
        "''::BLOB",
        "unhex('00ff')",
        "INTERVAL '1 microsecond'",
        "TIMETZ '12:00:00+02'",
        "['', 'NULL', NULL]",
        "{n: 9007199254740993::HUGEINT}",
    ],
)
@pytest.mark.parametrize("place", ["table", "log"])
def test_a_value_that_an_export_changes_gives_no_wrong_row(con, form, value, place, tmp_path):
    rows = "SELECT range AS id, CASE WHEN range < {} THEN " + value.replace("{", "{{").replace(
        "}", "}}"
    )
    rows += " END AS v FROM range(3000)"
    queries = {
        "plain": "FROM t",
        "grouped": "SELECT v::VARCHAR AS v, count(*) AS n FROM t GROUP BY t.v",
    }
    call(con, f"CALL trickle_merge('t', {literal(rows.format(2))}, pk := 'id')")
    for name, query in queries.items():
        call(con, f"CALL trickle_view('{name}', {literal(query)})")
    if place == "log":
        call(con, f"CALL trickle_merge('t', {literal(rows.format(0))})")
    move(con, form, tmp_path / "dump")
    for count in (None, 1, 4):
        if count:
            call(con, f"CALL trickle_merge('t', {literal(rows.format(count))})")
        runs = strategies(con)
        for name, query in queries.items():
            assert_same_rows(con, f"FROM {name}", query)
    assert set(runs.values()) == {"incremental"}


@pytest.mark.parametrize(
    ("value", "query", "reason"),
    [
        ("9007199254740993", "SELECT (sum(v) % 10)::INT AS digit FROM t", None),
        (
            "1",
            "SELECT epoch_us(max(to_microseconds(v))) AS longest FROM t",
            "an export may have changed values in its state",
        ),
    ],
)
def test_only_state_that_parquet_may_round_is_rebuilt(con, tmp_path, value, query, reason):
    call(con, f"CALL trickle_merge('t', 'SELECT 1 AS id, {value} AS v', pk := 'id')")
    call(con, f"CALL trickle_view('v', {literal(query)}, p := 1)")
    move(con, "parquet", tmp_path / "dump")
    for key, expected in enumerate([reason, None], 2):
        call(con, f"CALL trickle_upsert('t', 'SELECT {key} AS id, 0 AS v')")
        [run] = call(con, "CALL trickle_refresh()")
        assert (run["strategy"], run["reason"]) == ("full" if expected else "incremental", expected)
        assert_same_rows(con, "FROM v", query)
