"""A rolling window."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count

from . import shop
from .measure import Comparison, Result, Settings, Timing, check, literal, repeat
from .sides import Duckstring, Recompute, Side

RECENT = """
    SELECT customer, count(*) AS sales, max(amount) AS largest FROM sale
    WHERE sold > now() - INTERVAL 40 DAY GROUP BY customer"""
SPAN, BATCH = timedelta(days=60), 1000


def rolling_window(settings: Settings) -> Iterator[Result]:
    rows, now = settings.rows // 2, datetime.now(UTC)
    gap = SPAN / rows

    def add(side: Side, start: int, stop: int) -> None:
        sales = f"""
            SELECT i AS id, (hash(i) % {rows // 10})::INT AS customer,
                make_timestamptz({int((now - SPAN).timestamp() * 1e6)}
                    + i * {gap // timedelta(microseconds=1)}) AS sold,
                (hash(i + 1) % 10000 / 100)::DECIMAL(9, 2) AS amount
            FROM range({start}, {stop}) r(i)"""
        side.append("sale", sales, ["id"])

    def add_batch(side: Side, rounds: Iterator[int], moves_clock: bool) -> None:
        number = next(rounds)
        add(side, rows + BATCH * number, rows + BATCH * (number + 1))
        if moves_clock:
            os.environ["DUCKSTRING_CLOCK"] = str(now + BATCH * (number + 1 - settings.rounds) * gap)

    view = shop.View("recent", ["customer"], RECENT, f"trickle_view('recent', {literal(RECENT)}")
    timings: list[dict[str, Timing]] = [{}, {}]
    for kind in (Duckstring, Recompute):
        with kind(settings) as side:
            add(side, 0, rows)
            side.build(view)
            rounds = count()
            work: Callable[[], object] = partial(side.refresh, view)
            for moves_clock, measured in enumerate(timings):
                prepare = partial(add_batch, side, rounds, bool(moves_clock))
                measured[side.name] = repeat(settings.rounds, prepare, work)
            stopped = f"TIMESTAMPTZ '{os.environ.pop('DUCKSTRING_CLOCK')}'"
            if kind is Duckstring:
                check(side.con, "recent", RECENT.replace("now()", stopped), ["customer"])
    label = f"Count and max by customer over the last 40 of 60 days, {rows:,} rows; 1,000 new"
    yield Comparison("The clock", label, timings[0])
    yield Comparison("The clock", "The same, and 1,000 rows leave the window", timings[1])
