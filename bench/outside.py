"""Sources that other programs write: plain tables and folders."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

from .bounds import in_little_memory, rows_beyond_memory
from .measure import (
    Bound,
    Comparison,
    Result,
    Settings,
    Timing,
    check,
    figure,
    literal,
    repeat,
)
from .sides import Duckstring, Recompute, Side

SECTION = "Plain tables and files"
WINDOWS = """
    SELECT id, customer, amount, row_number() OVER w AS nth, lag(amount) OVER w AS previous
    FROM sale WINDOW w AS (PARTITION BY customer ORDER BY sold, id)"""
FILES, FILE_ROWS = 200, 25_000


def sales(start: int, stop: int, customers: int) -> str:
    return f"""
        SELECT i AS id, (hash(i) % {customers})::INT AS customer,
            TIMESTAMP '2026-01-01' + to_seconds(i) AS sold,
            (hash(i + 1) % 10000 / 100)::DECIMAL(9, 2) AS amount
        FROM range({start}, {stop}) r(i)"""


def strategy_of(side: Side, call: str) -> str:
    return str(side.con.execute(f"SELECT strategy FROM {call}").fetchall()[0][0])


def plain_table(settings: Settings) -> Iterator[Result]:
    rows = settings.rows // 2

    def edit(side: Side, rounds: Iterator[int]) -> None:
        number = next(rounds)
        start = rows + 4000 * number
        side.con.execute(f"INSERT INTO sale {sales(start, start + 4000, rows // 10)}")
        scattered = f"SELECT hash(i, {number}) % {rows} FROM range(1000) r(i)"
        side.con.execute(f"UPDATE sale SET amount = amount + 1 WHERE id IN ({scattered})")

    def measure(side: Side, work: Callable[[], object]) -> tuple[float, float]:
        side.con.execute(f"CREATE TABLE sale AS {sales(0, rows, rows // 10)}")
        source = side.megabytes_stored()
        work()
        side.con.execute("CHECKPOINT")
        timings[side.name] = repeat(settings.rounds, partial(edit, side, count()), work)
        check(side.con, "ranked", WINDOWS, ["id"])
        return source, side.megabytes_stored() - source

    timings: dict[str, Timing] = {}
    with Duckstring(settings) as ours:
        view = f"trickle_view('ranked', {literal(WINDOWS)})"
        source, size = measure(ours, partial(strategy_of, ours, view))
        mirror = mirror_megabytes(ours)
    with Recompute(settings) as plain:
        rebuild = f"CREATE OR REPLACE TABLE ranked AS {WINDOWS}"
        _, plain_size = measure(plain, partial(plain.con.execute, rebuild))
    label = f"`row_number` and `lag` over a plain table of {rows:,} rows; 4,000 new, 1,000 updated"
    yield Comparison(SECTION, label, timings)
    yield Bound(SECTION, "Its mirror against the table", against(mirror, source))
    yield Bound(SECTION, "View, state and mirror against a plain result", against(size, plain_size))


def against(size: float, base: float) -> str:
    return f"{size / base:.2f}× ({figure(size)} against {figure(base)} MB)"


def mirror_megabytes(side: Side) -> float:
    side.con.execute("CHECKPOINT")
    lines = side.con.execute("FROM trickle_explain('ranked')").fetchall()
    words = " ".join(line for (line,) in lines).replace("│", " ").split()
    return float(words[words.index("MB") - 1])


def glob(settings: Settings) -> Iterator[Result]:
    def drop_file(side: Side, numbers: Iterator[int]) -> None:
        number = next(numbers)
        file = side.directory / f"{number:03}.parquet"
        rows = sales(number * FILE_ROWS, (number + 1) * FILE_ROWS, 500_000)
        side.con.execute(f"COPY ({rows}) TO {literal(file)}")
        # Files of the last two seconds are read again, and real ones come further apart.
        os.utime(file, (number, number))

    timings = {}
    for kind in (Duckstring, Recompute):
        with kind(settings) as side:
            files, numbers = literal(side.directory / "*.parquet"), count()
            work: Callable[[], object] = (
                partial(strategy_of, side, f"trickle_append('sale', {files}, pk := 'id')")
                if kind is Duckstring
                else partial(side.con.execute, f"CREATE OR REPLACE TABLE sale AS FROM {files}")
            )
            for _ in range(FILES - 1):
                drop_file(side, numbers)
            work()
            side.con.execute("CHECKPOINT")
            timings[side.name] = repeat(settings.rounds, partial(drop_file, side, numbers), work)
            check(side.con, "sale", f"FROM {files}", ["id"])
    label = f"`trickle_append` of {FILES} Parquet files of {FILE_ROWS:,} rows, one of them new"
    yield Comparison(SECTION, label, timings)


def mirror_beyond_memory(settings: Settings) -> Iterator[Result]:
    rows = rows_beyond_memory(8 + 128)
    query = "SELECT id % 100 AS bucket, max(length(note)) AS longest FROM wide GROUP BY ALL"
    notes = f"SELECT i AS id, repeat(md5(i::TEXT), 4) AS note FROM range({rows}) r(i)"
    changes = {
        "First mirror": f"CREATE TABLE wide AS {notes}",
        "Mirror, 0.1% updated": "UPDATE wide SET note = note || '!' WHERE hash(id) % 1000 = 0",
        "Mirror, table rebuilt in another order": (
            "CREATE OR REPLACE TABLE wide AS FROM wide WHERE id <> 7 ORDER BY id DESC"
        ),
    }
    with Duckstring(settings) as side:
        # With a `p` it keeps a mirror, whether or not that pays.
        refresh = partial(strategy_of, side, f"trickle_view('longest', {literal(query)}, p := 0.3)")
        for title, change in changes.items():
            side.con.execute(f"{change}; CHECKPOINT")
            yield in_little_memory(side, SECTION, title, refresh)
            check(side.con, "longest", query, ["bucket"])
