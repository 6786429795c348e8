"""Every metric of trickle_accumulate against a fold in Python."""

import math
import random

import pytest
from support import call

METRICS = """{n: 'count()', total: 'sum(x)', low: 'min(x)', high: 'max(x)', factor: 'product(x)',
    previous: 'lag(x)', third: 'lag(x, 3)', opening: 'first(x)', smooth: 'ema(x, 0.25)',
    timed: 'tema(x, 0.1)', filtered: 'convolution(x, [1, -2, 0.5])'}"""
NAMES = "n, total, low, high, factor, previous, third, opening, smooth, timed, filtered"


def fold(rows):
    """The metrics of one group's rows, each an (id, second, x) in order."""
    seen, present, smooth, timed, last = [], [], None, None, None
    for row_id, second, x in rows:
        seen.append(x)
        if x is not None:
            if present:
                alpha = 1 - math.exp(-0.1 * (second - last))
                smooth, timed = 0.25 * x + 0.75 * smooth, alpha * x + (1 - alpha) * timed
            else:
                smooth = timed = x
            present.append(x)
            last = second
        folds = [f(present) if present else None for f in (sum, min, max, math.prod)]
        lags = [seen[-1 - n] if len(seen) > n else None for n in (1, 3)]
        window = zip([1, -2, 0.5], seen[-3:], strict=False)
        filtered = sum(k * (v or 0) for k, v in window) if len(seen) >= 3 else None
        yield row_id, len(seen), *folds, *lags, next(iter(present), None), smooth, timed, filtered


def assert_folded(con):
    expected = []
    for group in ("a", "b", None):
        sql = "SELECT id, epoch(t), x FROM src WHERE g IS NOT DISTINCT FROM ? ORDER BY t, id"
        expected += fold(con.execute(sql, [group]).fetchall())
    actual = con.execute(f"SELECT id, {NAMES} FROM run ORDER BY id").fetchall()
    for row, wanted in zip(actual, sorted(expected), strict=True):
        assert row == tuple(v and pytest.approx(v, rel=1e-9, abs=1e-12) for v in wanted)


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_metrics_equal_a_fold(con, mode):
    rng = random.Random(1)
    con.execute("CREATE TABLE src (id INT, g TEXT, t TIMESTAMP, x DOUBLE)")

    def insert(row_id, second):
        x = rng.choice([None, rng.uniform(-2, 2), rng.uniform(-2, 2)])
        sql = "INSERT INTO src VALUES (?, ?, TIMESTAMP '2026-01-01' + to_seconds(?), ?)"
        con.execute(sql, [row_id, rng.choice(["a", "b", None]), second, x])

    def refresh():
        con.execute("CALL trickle_merge('reading', 'src', pk := 'id')")
        options = f"along := 't', by := 'g', metrics := {METRICS}, mode := '{mode}', p := 1"
        [run] = call(con, f"CALL trickle_accumulate('run', 'reading', {options})")
        assert_folded(con)
        return run

    refresh()
    row_id = second = 0
    for size in (1, 1, 2, 9, 1, 20, 3):
        for _ in range(size):
            row_id, second = row_id + 1, second + rng.choice([0, 1, 7])
            insert(row_id, second)
        run = refresh()
        assert (run["strategy"], run["inserted"], run["updated"]) == ("incremental", size, 0)
    if mode == "merge":
        for step in range(4):
            insert(100 + step, rng.randrange(second))
            con.execute("DELETE FROM src WHERE id = ?", [row_id - 5 * step])
            assert refresh()["strategy"] == "incremental"
            insert(200 + step, second + step)
            assert refresh()["strategy"] == "incremental"
