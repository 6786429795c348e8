"""Random inlet calls, replays included, against a model that keeps every state."""

import random
from collections import Counter

import duckdb
import pytest
from support import call

pytestmark = pytest.mark.once


def moment(day):
    return f"TIMESTAMPTZ '2026-01-01 00:00:00+00' + INTERVAL {day} DAY"


def source(rows, weighted=False):
    names = "id, v, _duckstring_d" if weighted else "id, v"
    filler = (0, "", 0) if weighted else (0, "")
    values = [repr(tuple(row)).replace("None", "NULL") for row in [filler, *rows]]
    return f"$$FROM (VALUES {', '.join(values)}) t({names}) OFFSET 1$$"


def random_rows(rng, keyed):
    ids = [None, 1, 2, 3, 4]
    count = rng.randrange(5)
    chosen = rng.sample(ids, count) if keyed else rng.choices(ids[:3], k=count)
    return [(id_, rng.choice([None, "", "a"])) for id_ in chosen]


def bag(con, sql):
    return Counter(con.execute(sql).fetchall())


def zset(con, relation):
    sums = f"SELECT id, v, sum(_duckstring_d) AS d FROM {relation} GROUP BY ALL HAVING d <> 0"
    return {(id_, v): weight for id_, v, weight in con.execute(sums).fetchall()}


def minus(new, old):
    return {row: new[row] - old[row] for row in {*new, *old} if new[row] != old[row]}


def without_keys(state, rows):
    keys = {id_ for id_, _ in rows}
    return Counter({row: n for row, n in state.items() if row[0] not in keys})


def check_reads(con, rng, states):
    days = sorted(states)
    assert bag(con, "SELECT id, v FROM t") == states[days[-1]]
    since, until = sorted(rng.choices(days, k=2))
    expected = minus(states[until], states[since])
    bounds = f"previous_f := {moment(since)}, f := {moment(until)}"
    assert zset(con, f"trickle_window('t', {bounds})") == expected
    assert zset(con, f"t__window({moment(since)}, {moment(until)})") == expected
    assert zset(con, f"t__window(NULL, {moment(since)})") == states[since]
    assert bag(con, f"FROM trickle_as_of('t', {moment(since)})") == states[since]
    assert call(con, "FROM trickle_verify('t')")[0]["ok"]


def seeds(soak):
    return range(100 if soak else 2)


@pytest.mark.parametrize("keyed", [True, False])
def test_merge_trickle(con, soak, keyed):
    for seed in seeds(soak):
        rng, states, day = random.Random(seed), {}, 0
        con.execute("CALL trickle_drop('t', if_exists := true)")
        for _ in range(14):
            day += rng.random() < 0.6
            before = states.get(max((d for d in states if d < day), default=None), Counter())
            current = states[max(states)] if states else Counter()
            rows = random_rows(rng, keyed)
            inlets = ["merge", "apply"] + (["upsert", "delete"] if keyed and states else [])
            inlet = rng.choice(inlets)
            after, text = Counter(rows), source(rows)
            if inlet == "apply":
                text = source([(*row, d) for row, d in minus(after, before).items()], True)
            elif inlet == "upsert":
                after += without_keys(before, rows)
            elif inlet == "delete":
                after = without_keys(before, rows)
            key = ", pk := 'id'" if keyed and inlet != "delete" else ""
            [run] = call(con, f"CALL trickle_{inlet}('t', {text}, f := {moment(day)}{key})")
            states[day] = after
            assert run["changed"] == (after != current), seed
            assert run["inserted"] + run["updated"] == (after - current).total(), seed
            assert run["deleted"] + run["updated"] == (current - after).total(), seed
            this_run = f"t__changelog WHERE _duckstring_f = {moment(day)}"
            assert zset(con, this_run) == minus(after, before), seed
            [(logged,)] = con.execute(f"SELECT sum(abs(_duckstring_d)) FROM {this_run}").fetchall()
            assert (logged or 0) == sum(map(abs, minus(after, before).values())), seed
            assert zset(con, "t__changelog") == after, seed
        for _ in range(3):
            check_reads(con, rng, states)


@pytest.mark.parametrize("keyed", [True, False])
def test_append_trickle(con, soak, keyed):
    for seed in seeds(soak):
        rng, states, drops, day = random.Random(seed), {}, {}, 0
        con.execute("CALL trickle_drop('t', if_exists := true)")
        for _ in range(10):
            day += rng.random() < 0.4
            before = states.get(max((d for d in states if d < day), default=None), Counter())
            rows = random_rows(rng, keyed)
            known = {id_ for id_, _ in before} if keyed else set()
            conflicts = Counter(row for row in rows if row[0] in known and row not in before)
            sql = f"CALL trickle_append('t', {source(rows)}, f := {moment(day)}"
            sql += ", pk := 'id'" if keyed else ""
            if conflicts:
                with pytest.raises(duckdb.Error, match="conflict on id"):
                    con.execute(sql + ")").fetchall()
            [run] = call(con, sql + ", fail_on_conflict := false)")
            after = before + Counter(row for row in rows if row[0] not in known)
            assert run["changed"] == (after != states.get(day, before)), seed
            assert run["dropped"] == conflicts.total(), seed
            states[day], drops[day] = after, conflicts
            assert bag(con, "SELECT id, v FROM t") == after, seed
            assert bag(con, "SELECT id, v FROM t__droplog") == sum(drops.values(), Counter()), seed
        for _ in range(3):
            check_reads(con, rng, states)


def test_every_type_is_stored_compared_and_streamed(con):
    con.execute("CREATE TABLE rows AS SELECT row_number() OVER () AS id, * FROM test_all_types()")

    def texts(relation):
        return bag(con, f"SELECT COLUMNS('^[^_]')::VARCHAR FROM {relation}")

    con.execute("CREATE TABLE rotated AS SELECT * REPLACE (id % 3 + 1 AS id) FROM rows")
    for name, key in [("keyed", ", pk := 'id'"), ("bag", "")]:
        call(con, f"CALL trickle_merge('{name}', 'rows', f := {moment(0)}{key})")
        assert not call(con, f"CALL trickle_merge('{name}', 'rows')")[0]["changed"]
        assert call(con, f"CALL trickle_merge('{name}', 'rotated')")[0]["changed"]
        assert texts(f"trickle_window('{name}')") == texts("rotated")
        assert texts(f"trickle_as_of('{name}', {moment(0)})") == texts("rows")
        assert call(con, f"FROM trickle_verify('{name}')")[0]["ok"]
    types = "SELECT column_name, column_type FROM (DESCRIBE FROM {})"
    assert bag(con, types.format("trickle_as_of('bag', now())")) == bag(con, types.format("rows"))


@pytest.mark.parametrize(
    "pair",
    [
        ("'a' COLLATE NOCASE", "'A'"),
        ("0.0::DOUBLE", "'-0.0'::DOUBLE"),
        ("'nan'::DOUBLE", "'-nan'::DOUBLE"),
        ("INTERVAL 1 MONTH", "INTERVAL 30 DAY"),
        ("NULL::INT", "NULL"),
        ("[1, NULL]", "[1, NULL]"),
    ],
)
def test_keys_that_sql_calls_equal_are_duplicates(con, pair):
    source = "SELECT {} AS k UNION ALL SELECT {}".format(*pair)
    with pytest.raises(duckdb.Error, match="duplicate key"):
        con.execute("CALL trickle_merge('t', ?, pk := 'k')", [source])
