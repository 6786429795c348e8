"""`trickle_versions`, and the reason of a replay."""

import random
from collections import Counter

import duckdb
import pytest
from support import call
from test_store_model import bag, moment, random_rows, source


def check_versions(con, days):
    [(floor,)] = con.execute("SELECT epoch(floor_f) FROM trickle_tables()").fetchall()
    versions = con.execute(
        "FROM trickle_versions('t') SELECT id, v, epoch(valid_from), ifnull(epoch(valid_to), 'inf')"
    ).fetchall()
    assert all(floor <= came < went for _, _, came, went in versions)
    # A version ends only where its row is gone, or has fewer copies.
    assert not {(i, v, went) for i, v, _, went in versions} & {version[:3] for version in versions}
    for day in days:
        [(f,)] = con.execute(f"SELECT epoch({moment(day)})").fetchall()
        if f >= floor:
            valid = Counter((i, v) for i, v, came, went in versions if came <= f < went)
            assert valid == bag(con, f"FROM trickle_as_of('t', {moment(day)})"), day


@pytest.mark.parametrize("kind", ["keyed", "bag", "append"])
def test_versions_agree_with_the_state_at_every_f(con, kind, soak):
    for seed in range(200 if soak else 3):
        rng, day = random.Random(seed), 0
        options = ["", ", retain_n := 3", ", retain_t := INTERVAL 4 DAY"][seed % 3]
        options += ", pk := 'id'" * (kind == "keyed")
        inlets = {"keyed": ["merge", "upsert"], "bag": ["merge"], "append": ["append"]}[kind]
        for _ in range(9):
            day += rng.random() < 0.7
            rows = source(random_rows(rng, kind == "keyed"))
            inlet = rng.choice(inlets)
            con.execute(f"CALL trickle_{inlet}('t', {rows}, f := {moment(day)}{options})")
        check_versions(con, range(day + 2))
        con.execute("CALL trickle_drop('t')")


def test_a_row_that_returns_or_is_spelt_otherwise_is_a_new_version(con):
    for day, name in enumerate(["a", "A", "a"], 1):
        row = f"SELECT 1 AS nth, '{name}' COLLATE NOCASE AS came"
        con.execute(f"CALL trickle_merge('t', $${row}$$, pk := 'nth', f := '2026-03-0{day}')")
    versions = "trickle_versions('t', valid_from := 'a \"b\"', valid_to := 'went')"
    rows = con.execute(f'SELECT came, day("a ""b"""), day(went) FROM {versions} ORDER BY 2')
    assert rows.fetchall() == [("a", 1, 2), ("A", 2, 3), ("a", 3, None)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "choose another name with valid_to :="),
        (", valid_to := 'VALID_FROM'", "must differ"),
        (", valid_from := ''", "must be the name of a column"),
    ],
)
def test_the_two_columns_need_names_of_their_own(con, options, message):
    con.execute("CALL trickle_merge('t', 'SELECT 1 AS valid_to')")
    with pytest.raises(duckdb.Error, match=message):
        con.execute(f"FROM trickle_versions('t'{options})")


def test_a_replay_says_what_it_undid(con):
    def write(inlet, rows, day, name="t"):
        sql = f"CALL trickle_{inlet}('{name}', {source(rows)}, f := {moment(day)}"
        return call(con, sql + (")" if inlet == "delete" else ", pk := 'id')"))[0]["reason"]

    undid = "this replay undid an earlier call at the same f, which had"
    write("upsert", [(1, "a"), (2, "a"), (9, "a")], 0)
    assert write("upsert", [(1, "a"), (2, "a")], 0) == f"{undid} added 1 row"
    assert write("upsert", [(1, "b"), (3, "b")], 1) is None
    assert write("upsert", [(1, "b"), (3, "b")], 1) is None
    assert write("upsert", [(1, "b"), (3, "b"), (4, "b")], 1) is None
    assert write("delete", [(2, "")], 1) == f"{undid} added 3 rows and removed 1 row"
    assert write("merge", [(1, "a"), (2, "a")], 1).startswith(f"{undid} removed 1 row; a snap")
    write("append", [(1, "a")], 0, "log")
    write("append", [(2, "a"), (3, "a")], 1, "log")
    assert write("append", [(3, "a"), (4, "a")], 1, "log") == f"{undid} added 1 row"
