"""Raw rows for a month and their totals for ever: neither size nor time may grow with age."""

from __future__ import annotations

import os
from collections.abc import Iterator
from datetime import date, timedelta

from .measure import Result, Settings, WrongResult, at_most, check, literal, median, timed
from .sides import Duckstring

SECTION = "Bounded data"
FIRST_DAY = date(2026, 1, 1)
DAILY = """SELECT seen::DATE AS day, site, count(*) AS events, sum(amount)::BIGINT AS amount
    FROM {} GROUP BY ALL"""


def events(first: int, last: int, each_day: int) -> str:
    seconds = f"i * 86400 // {each_day}"
    return f"""SELECT i AS id, TIMESTAMP '{FIRST_DAY}' + to_seconds({seconds}) AS seen,
        hash(i) % 300000 AS visitor, (hash(i, 1) % 200)::INT AS site,
        (hash(i, 2) % 1000)::INT AS amount
        FROM range({first * each_day}, {(last + 1) * each_day}) r(i)"""


def bounded(settings: Settings) -> Iterator[Result]:
    each_day, times, sizes = settings.rows // 500, [], []
    with Duckstring(settings) as side:
        for day in range(300):
            os.environ["DUCKSTRING_CLOCK"] = f"{FIRST_DAY + timedelta(day)} 23:00:00"
            old = literal("seen < current_date - 30")
            batch = literal(events(day, day, each_day))
            side.call(f"trickle_append('event', {batch}, expire := {old})")
            if not day:
                query, closed = literal(DAILY.format("event")), literal("day < current_date - 7")
                side.call(f"trickle_view('daily', {query}, freeze := {closed})")
            times.append(timed(lambda: side.con.execute("CALL trickle_refresh()").fetchall()))
            if day + 1 in (60, 300):
                side.con.execute("CHECKPOINT")
                sizes.append(os.path.getsize(side.path) / 2**20)
        check(side.con, "daily", DAILY.format(f"({events(0, 299, each_day)})"), ["day", "site"])
        if side.con.table("event").shape[0] != 31 * each_day:
            raise WrongResult("event does not hold just the last 31 days")
    label = f"{each_day:,} events a day that expire after 30, with totals frozen after 7"
    late, early = (median(times[end - 20 : end]).ms for end in (300, 60))
    yield at_most(f"{label}: a refresh after 300 days, against 60", late, early, 1.3, SECTION)
    yield at_most("The database's size, likewise", sizes[1], sizes[0], 1.3, SECTION, "MiB")
