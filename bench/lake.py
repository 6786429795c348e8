"""Views over hive folders of Parquet files, one for each day."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import partial
from itertools import count
from pathlib import Path

from .events import events
from .measure import Bound, Comparison, Result, Settings, at_most, check, figure, literal, repeat
from .sides import Duckstring, Side

SECTION = "Files"
DAYS = 150


class Lake:
    def __init__(self, side: Side, file_rows: int) -> None:
        self.side, self.file_rows, self.days = side, file_rows, 0
        self.folder, self.writes = side.directory / "lake", count(1)
        self.files = literal(self.folder / "*" / "*.parquet")

    def day(self, number: int) -> date:
        return date(2026, 1, 1) + timedelta(number)

    def write(self, number: int) -> None:
        file = self.folder / f"day={self.day(number)}" / "events.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        start = next(self.writes) * self.file_rows
        self.side.con.execute(f"COPY ({events(start, start + self.file_rows)}) TO {literal(file)}")
        # Files of the last two seconds are hashed too, and real ones come further apart.
        os.utime(file, (start, start))

    def add_day(self) -> None:
        self.write(self.days)
        self.days += 1

    def megabytes(self) -> float:
        return sum(Path.stat(it).st_size for it in self.folder.rglob("*.parquet")) / 1e6


def compared(
    side: Duckstring, label: str, query: str, prepare: Callable[[], object], least: float
) -> Comparison:
    """Times the view `v` after each `prepare`, and then the rebuild."""
    define = partial(side.call, f"trickle_view('v', {literal(query)})")
    rebuild = partial(side.con.execute, f"CREATE OR REPLACE TABLE rebuilt AS {query}")
    timings = {
        "duckstring": repeat(side.settings.rounds, prepare, define),
        "recompute": repeat(side.settings.rounds, lambda: None, rebuild),
    }
    check(side.con, "v", query, side.con.sql(query).columns[:2])
    return Comparison(SECTION, label, timings, {"recompute": least} if least else {})


def hive_folders(settings: Settings) -> Iterator[Result]:
    with Duckstring(settings) as side:
        lake = Lake(side, settings.rows // 125)
        for _ in range(DAYS):
            lake.add_day()
        sums = (
            f"SELECT day, kind, count(*) AS n, sum(amount) AS total FROM {lake.files} GROUP BY ALL"
        )
        full = sums.replace(" FROM", ", count(DISTINCT visitor) AS visitors FROM")
        by_site = sums.replace("day, kind", "site, kind")
        drop = partial(side.con.execute, "CALL trickle_drop('v', if_exists := true)")

        def rewrite() -> None:
            lake.write(next(lake.writes) % lake.days)

        yield compared(side, "First build of counts and sums by day and kind", sums, drop, 0.4)
        yield compared(side, "First build of the same by site and kind", by_site, drop, 0.4)
        yield compared(side, "By site and kind, one file rewritten", by_site, rewrite, 0)
        yield compared(side, "First build, with distinct visitors by day", full, drop, 0.4)
        yield compared(side, "One new file", full, lake.add_day, 5)
        yield compared(side, "One file rewritten", full, rewrite, 3)

        side.con.execute("CALL trickle_view('first', $$" + full + "$$)")
        recent = f"""
            SELECT site, page, count(*) AS n FROM {lake.files}
            WHERE day >= DATE '{lake.day(lake.days - 5)}' GROUP BY ALL"""
        second = compared(side, "", recent, drop, 0).timings
        ours, query = second["duckstring"].ms, second["recompute"].ms
        label = "First build of a second view, on other columns of the last 5 days"
        measured = f"{figure(ours)} against {figure(query)} ms"
        yield Bound(SECTION, label, measured, "its query and 300 ms", ours <= query + 300)
        side.con.execute("DROP TABLE rebuilt")
        label = "The database's size, against the Parquet files'"
        yield at_most(label, side.megabytes_stored(), lake.megabytes(), 0.05, SECTION, "MB")


def many_files(settings: Settings) -> Iterator[Result]:
    """Under `strategy := 'incremental'` the files get a mirror."""
    for strategy in ("auto", "incremental"):
        times = []
        for files in (1000, 4000):
            with Duckstring(settings) as side:
                rows = f"SELECT *, id // 300 AS batch FROM ({events(0, 300 * files)})"
                folder = side.directory / "lake"
                side.con.execute(
                    f"COPY ({rows}) TO {literal(folder)} (FORMAT parquet, PARTITION_BY batch)"
                )
                glob = literal(folder / "*/*.parquet")
                query = f"SELECT site, sum(amount) AS total FROM {glob} GROUP BY ALL"
                drop = partial(side.con.execute, "CALL trickle_drop('v', if_exists := true)")
                define = f"trickle_view('v', {literal(query)}, strategy := '{strategy}')"
                times.append(repeat(3, drop, partial(side.call, define)).ms)
                check(side.con, "v", query, ["site"])
        label = f"First build over 4,000 files against 1,000, under `'{strategy}'`"
        yield at_most(label, times[1], times[0], 5, SECTION)
