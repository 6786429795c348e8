"""`trickle_replace` reloads partitions, and `trickle_versions` follows some columns."""

import random

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once


@pytest.mark.parametrize(("size", "steps"), [(30, 10), (300_000, 2)])
@pytest.mark.parametrize("is_keyed", [True, False])
def test_random_batches_give_what_delete_and_insert_would(tmp_path, is_keyed, size, steps):
    rng, key = random.Random(size), "id" if is_keyed else "id // 3"
    options = "by := ['day', 'shop']" + ", pk := 'id'" * is_keyed
    with connect(tmp_path / "own.duckdb", threads=2) as con:
        for step in range(steps + 1):
            days = rng.sample(range(4), rng.randint(0, 2)) if step else range(4)
            con.execute(f"""CREATE OR REPLACE TABLE batch AS
                SELECT {key} AS id, nullif(n, 3) AS day, id % 2 AS shop,
                    hash(id, {step // 2}) % 2 AS x
                FROM (SELECT id, (id // 2 + {step} * (id % 5 = 0)::INT) % 4 AS n
                    FROM range({size}) r(id))
                WHERE list_contains({list(days)}::INT[], n) AND hash(id, {step}) % 9 > 0""")
            [report] = call(con, f"CALL trickle_replace('t', 'batch', {options})")
            if not step:
                con.execute("CREATE TABLE twin AS FROM batch")
                call(
                    con,
                    "CALL trickle_view('v', 'SELECT day, sum(x) AS x FROM t GROUP BY 1', p := 1)",
                )
                continue
            con.execute(f"""CREATE OR REPLACE TABLE old AS FROM twin;
                DELETE FROM twin t USING batch b WHERE t.id = b.id AND {is_keyed};
                DELETE FROM twin t USING (SELECT DISTINCT day, shop FROM batch) b
                WHERE t.day IS NOT DISTINCT FROM b.day AND t.shop = b.shop;
                INSERT INTO twin FROM batch""")
            assert not call(
                con, "(FROM t EXCEPT ALL FROM twin) UNION ALL (FROM twin EXCEPT ALL FROM t)"
            )
            [(new,)] = con.execute(
                "SELECT count(*) FROM (FROM twin EXCEPT ALL FROM old)"
            ).fetchall()
            assert (report["strategy"], report["inserted"] + report["updated"]) == (
                "incremental",
                new,
            )
            assert call(con, "CALL trickle_refresh()")[0]["strategy"] in ("incremental", "skipped")
            assert_same_rows(con, "FROM v", "SELECT day, sum(x) AS x FROM twin GROUP BY 1")


def replace(con, rows, options=""):
    source = literal(f"FROM (VALUES {rows}) v(id, day)")
    call(con, f"CALL trickle_replace('t', {source}{options})")
    return con.execute("FROM t ORDER BY ALL").fetchall()


def test_by_is_needed_once_and_a_replay_starts_from_the_run_before(con):
    for options, message in [("", "needs by"), (", by := 'week'", "week is not among")]:
        with pytest.raises(duckdb.Error, match=message):
            replace(con, "(1, 1)", options)
    replace(con, "(1, 1), (2, 2)", ", by := 'day', pk := 'id', f := '2026-01-01'")
    assert replace(con, "(3, 1)", ", f := '2026-01-02'") == [(2, 2), (3, 1)]
    assert replace(con, "(4, 2)", ", f := '2026-01-02'") == [(1, 1), (4, 2)]
    with pytest.raises(duckdb.Error, match="duplicate key id = 5"):
        replace(con, "(5, 1), (5, 2)")
    con.execute("COPY (SELECT 6 AS id, 1 AS day) TO 'trickle:t' (FORMAT trickle_replace)")
    assert con.execute("FROM t ORDER BY ALL").fetchall() == [(4, 2), (6, 1)]


def test_it_takes_over_a_table_and_keeps_its_other_partitions(con):
    con.execute("CREATE TABLE t AS FROM (VALUES (1, 1), (2, 2)) v(id, day)")
    assert replace(con, "(3, 2)", ", by := 'day', on_existing := 'take_over'") == [(1, 1), (3, 2)]


def test_versions_of_some_columns_start_only_when_one_of_them_changes(con):
    rng, states = random.Random(1), []
    query = "FROM trickle_versions('t', columns := ['city'])"
    for step in range(12):
        states.append(
            {key: rng.choice(["a", "a", "A", None]) for key in range(4) if rng.random() < 0.85}
        )
        rows = [
            f"({rng.randrange(9)}, {key}, {'NULL::TEXT' if it is None else literal(it)})"
            for key, it in states[-1].items()
        ]
        source = literal(f"FROM (VALUES {', '.join(rows)}) v(valid_from, id, city)")
        call(con, f"CALL trickle_merge('t', {source}, pk := 'id', f := '{2030 + step}-06-01')")
        call(con, f"CALL trickle_view('v', {literal(query)}, f := '{2030 + step}-06-01')")
    expected = []
    for key in range(4):
        values = [it.get(key, "absent") for it in states]
        starts = [at for at in range(12) if at == 0 or values[at] != values[at - 1]]
        spans = zip(starts, [*starts[1:], None], strict=True)
        expected += [(key, values[a], a, b) for a, b in spans if values[a] != "absent"]
    years = "SELECT id, city, year(valid_from) - 2030, year(valid_to) - 2030"
    for rows in (query, "FROM v"):
        assert con.execute(f"{years} {rows} ORDER BY 1, 3").fetchall() == expected
    assert con.sql(query).columns == ["id", "city", "valid_from", "valid_to"]
    with pytest.raises(duckdb.Error, match="town is not among"):
        con.execute("FROM trickle_versions('t', columns := 'town')")


def test_a_view_reads_two_sets_of_columns_of_a_trickle_that_the_same_call_writes(con):
    con.execute("CREATE TABLE s AS SELECT 1 AS id, 1 AS a, 1 AS b")
    call(con, "CALL trickle_follow('t', 's', pk := 'id')")
    counts = [
        f"(SELECT count(*) FROM trickle_versions('t', columns := {it}))" for it in ("['a']", "'b'")
    ]
    call(con, f"CALL trickle_view('v', {literal(f'SELECT {counts[0]} AS a, {counts[1]} AS b')})")
    con.execute("UPDATE s SET b = 2; CALL trickle_refresh()")
    assert call(con, "FROM v") == [{"a": 1, "b": 2}]
