"""Cheap views over a plain table of events, which a rebuild is hard to beat on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from .measure import Comparison, Result, Settings, at_most, check, literal, median, timed
from .rule import REFRESHES, Runs
from .sides import Duckstring, Recompute

SECTION = "Never slower"


def events(start: int, stop: int) -> str:
    """In time order, 21,600 to a day."""
    return f"""
        SELECT i AS id, TIMESTAMP '2026-01-01' + to_seconds(4 * i) AS seen,
            (hash(i) % 300000)::INT AS visitor, (hash(i, 1) % 200)::INT AS site,
            ['view', 'click', 'buy', 'share', 'leave'][1 + (hash(i, 2) % 5)::INT] AS kind,
            'page/' || hash(i, 3) % 1000 AS page,
            (hash(i, 4) % 10000 / 100)::DECIMAL(9, 2) AS amount
        FROM range({start}, {stop}) r(i)"""


@dataclass(frozen=True)
class Case:
    label: str
    query: str
    key: str
    options: str = ""
    updates: bool = False
    checked: str = "*"


CASES = {
    "events-daily": Case(
        "Count and sum by day",
        "SELECT seen::DATE AS day, count(*) AS n, sum(amount) AS total FROM event GROUP BY ALL",
        "day",
    ),
    "events-updated": Case(
        "Count and max by site; 0.33% of the rows updated too, scattered",
        "SELECT site, count(*) AS n, max(amount) AS most FROM event GROUP BY ALL",
        "site",
        updates=True,
    ),
    "events-few": Case("A filter that passes a few rows", "FROM event WHERE visitor = 7", "id"),
    "events-now": Case(
        "`now()` in every row, with `changelog := false`",
        "SELECT *, now() AS loaded FROM event",
        "id",
        ", changelog := false",
        checked="* EXCLUDE (loaded)",
    ),
    "events-computed": Case(
        "A filter and a computed column",
        "SELECT *, amount * 1.2 AS gross FROM event WHERE kind <> 'leave'",
        "id",
    ),
}


def play(settings: Settings, case: Case) -> tuple[Runs, list[float]]:
    """Returns the runs, and the megabytes that the view and the plain result add."""
    rows, runs = settings.rows * 3 // 10, Runs()
    with Duckstring(settings) as ours, Recompute(settings) as plain:
        define = partial(ours.call, f"trickle_view('v', {literal(case.query)}{case.options})")
        rebuild = partial(plain.merge, "v", case.query, [])
        for number in range(1 + REFRESHES):
            end = rows + number * rows // 1000
            for side in (ours, plain):
                if number == 0:
                    side.con.execute(f"CREATE TABLE event AS {events(0, rows)}; CHECKPOINT")
                    continue
                side.con.execute(f"INSERT INTO event {events(end - rows // 1000, end)}")
                if case.updates:
                    some = f"hash(id, {number}) % 300 = 0"
                    side.con.execute(f"UPDATE event SET amount = amount + 1 WHERE {some}")
            refresh = partial(ours.call, "trickle_refresh()")
            runs.ours.append(timed(refresh if number else define))
            runs.rebuilds.append(timed(rebuild))
        actual, expected = (f"SELECT {case.checked} FROM {it}" for it in ("v", f"({case.query})"))
        check(ours.con, f"({actual})", expected, [case.key])
        sizes = [side.megabytes_stored() for side in (ours, plain)]
        plain.con.execute("DROP TABLE v")
        return runs, [size - plain.megabytes_stored() for size in sizes]


def cheap_views(settings: Settings) -> Iterator[Result]:
    for name, case in CASES.items():
        if name not in settings.only:
            continue
        runs, (size, plain_size) = play(settings, case)
        yield runs.bound(SECTION, case.label)
        if name == "events-computed":
            timings = {"duckstring": median(runs.judged()), "recompute": median(runs.rebuilds)}
            yield Comparison(SECTION, case.label, timings, {"recompute": 5})
            label = "The disk that this view adds, against a plain result"
            yield at_most(label, size, plain_size, 1.3, SECTION, "MB")
