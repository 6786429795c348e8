"""Windows and joins over events that arrive in time order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from .events import events
from .measure import Comparison, Result, Settings, Timing, check, literal, median, timed
from .rule import FREE_RUNS
from .sides import Duckstring

SECTION = "Time-ordered data"
RATES, NEW_RATES = 6_000, 50


@dataclass(frozen=True)
class Window:
    label: str
    call: str
    least: float
    is_late: bool = False


WINDOWS = {
    "range": Window(
        "`avg` over `RANGE INTERVAL 1 DAY PRECEDING`",
        "avg(amount) OVER (PARTITION BY site ORDER BY seen RANGE INTERVAL 1 DAY PRECEDING)",
        8,
    ),
    "rows": Window(
        "`max` over `ROWS 364 PRECEDING`; one new row in 100 is 20 hours late",
        "max(amount) OVER (PARTITION BY site ORDER BY seen, id ROWS 364 PRECEDING)",
        8,
        is_late=True,
    ),
    "descending": Window(
        "`lag` in descending order of time",
        "lag(seen) OVER (PARTITION BY site ORDER BY seen DESC)",
        5,
    ),
}


def add(side: Duckstring, name: str, rows: str, is_plain: bool = False) -> None:
    if not is_plain:
        side.call(f"trickle_append('{name}', {literal(rows)}, pk := 'id')")
        return
    side.con.execute(f"CREATE TABLE IF NOT EXISTS {name} AS FROM ({rows}) LIMIT 0")
    side.con.execute(f"INSERT INTO {name} {rows}")


def play(side: Duckstring, query: str, change: Callable[[int], None]) -> dict[str, Timing]:
    """`change` writes the sources for a round, and for round 0 all of them."""
    ours, rebuilds = [], []
    for number in range(1 + FREE_RUNS + side.settings.rounds):
        change(number)
        ours.append(timed(partial(side.call, f"trickle_view('v', {literal(query)})")))
        if number == 0:
            side.con.execute("CHECKPOINT")
    for _ in range(side.settings.rounds):
        rebuilds.append(timed(partial(side.con.execute, f"CREATE OR REPLACE TABLE r AS {query}")))
    check(side.con, "v", "FROM r", ["id"])
    return {"duckstring": median(ours[1 + FREE_RUNS :]), "recompute": median(rebuilds)}


def batch(settings: Settings, number: int) -> str:
    rows = settings.rows * 3 // 10
    end = rows + number * rows // 1000
    return events(end - rows // 1000 if number else 0, end)


def windows(settings: Settings) -> Iterator[Result]:
    def change(side: Duckstring, window: Window, is_plain: bool, number: int) -> None:
        rows = batch(settings, number)
        if window.is_late and number:
            seen = "CASE WHEN id % 100 = 0 THEN seen - INTERVAL 20 HOUR ELSE seen END"
            rows = f"SELECT * REPLACE ({seen} AS seen) FROM ({rows})"
        add(side, "event", rows, is_plain)

    for is_plain in (False, True):
        for name, window in WINDOWS.items():
            if f"ordered-{name}" not in settings.only:
                continue
            query = f"SELECT id, site, seen, amount, {window.call} AS result FROM event"
            with Duckstring(settings) as side:
                timings = play(side, query, partial(change, side, window, is_plain))
            label = window.label + ", over a plain table" * is_plain
            least = 3 if is_plain else window.least
            yield Comparison(SECTION, label, timings, {"recompute": least})


def rates(settings: Settings) -> Iterator[Result]:
    # Each site has a rate for each period, and the last is open.
    seconds = 4 * settings.rows * 3 // 10 * 200 // RATES
    query = """
        SELECT e.id, e.site, e.seen, e.amount * r.rate AS converted
        FROM event e JOIN rate r ON e.site = r.site AND e.seen >= r.since AND e.seen < r.until"""

    def change(side: Duckstring, number: int) -> None:
        add(side, "event", batch(settings, number))
        if number == 0:
            side.con.execute(f"""CREATE TABLE history AS
                SELECT i AS id, (i % 200)::INT AS site, (1 + i % 7 / 10)::DECIMAL(4, 2) AS rate,
                    TIMESTAMP '2026-01-01' + to_seconds(i // 200 * {seconds}) AS since
                FROM range({RATES}) r(i)""")
        else:
            first = RATES + NEW_RATES * (number - 1)
            side.con.execute(f"""INSERT INTO history
                SELECT i, i % 200, 1.5, (SELECT min(seen) FROM ({batch(settings, number)}))
                FROM range({first}, {first + NEW_RATES}) r(i)""")
        until = "lead(since, 1, TIMESTAMP '9999-12-31') OVER (PARTITION BY site ORDER BY since)"
        state = f"SELECT *, {until} AS until FROM history"
        side.call(f"trickle_merge('rate', {literal(state)}, pk := 'id')")

    with Duckstring(settings) as side:
        timings = play(side, query, partial(change, side))
    label = f"Events joined by validity to {RATES:,} rates; {NEW_RATES} rates added too"
    yield Comparison(SECTION, label, timings, {"recompute": 8})
