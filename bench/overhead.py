"""What a call costs before it does any work, and how that grows with views and queries."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from . import shop
from .measure import (
    Comparison,
    Result,
    Settings,
    Timing,
    at_most,
    check,
    literal,
    median,
    repeat,
    timed,
)
from .sides import Duckstring, Recompute, Side
from .workloads import new_lines

SECTION = "Fixed cost and growth"
VIEWS = 200

# Prints the milliseconds that the statements take once the file is open.
IN_NEW_PROCESS = """
import sys, time, duckdb
con = duckdb.connect(sys.argv[1], config={"allow_unsigned_extensions": True})
started = time.perf_counter()
rows = [con.execute(sql).fetchall() for sql in sys.argv[2:]]
print((time.perf_counter() - started) * 1000, rows[-1][0][0])
"""


def nothing() -> None:
    pass


def one_row(settings: Settings) -> Iterator[Result]:
    view, rounds = shop.by_category(), 5 * settings.rounds
    with Duckstring(settings) as side:
        side.load(settings.rows // 10)
        side.build(view)
        side.con.execute("CREATE TABLE bare AS FROM order_line LIMIT 0")
        times: dict[str, list[Timing]] = {"bare": [], "append": [], "refresh": []}
        for _ in range(rounds):
            line = shop.order_lines(side.keys, side.lines, side.lines + 1)
            row = side.con.execute(line).fetchall()[0]
            insert = f"INSERT INTO bare VALUES {(*row, '2026-01-01')}"
            times["bare"].append(timed(partial(side.con.execute, insert)))
            times["append"].append(timed(partial(side.add_lines, 1)))
            times["refresh"].append(timed(partial(side.refresh, view)))
        side.verify(view)
    bare, append, refresh = (median(timings).ms for timings in times.values())
    yield at_most("Appending one row against a bare `INSERT`", append, bare, 6, SECTION)
    label = "Refreshing a join and aggregate for that row against a bare `INSERT`"
    yield at_most(label, refresh, bare, 12, SECTION)


def many_views(settings: Settings) -> Iterator[Result]:
    calls = {"An idle `trickle_refresh()`": "refresh", "`trickle_tables()`": "tables"}
    costs = []
    with Duckstring(settings) as side:
        side.load(settings.rows // 100)
        for number in range(VIEWS):
            query = f"SELECT store_id, sum(quantity + {number}) AS n FROM order_line GROUP BY ALL"
            side.call(f"trickle_view('total_{number}', {literal(query)})")
            if number + 1 in (1, VIEWS):
                run = (partial(rows_of, side, f"FROM trickle_{it}()") for it in calls.values())
                costs.append([repeat(3 * settings.rounds, nothing, it).ms for it in run])
    for title, one, many in zip(calls, *costs, strict=True):
        yield at_most(f"{title} of {VIEWS} views against one", many, one, None, SECTION)


def rows_of(side: Side, sql: str) -> object:
    return side.con.execute(sql).fetchall()


def scalar_subqueries(settings: Settings) -> Iterator[Result]:
    costs = {}
    with Duckstring(settings) as side:
        side.load(settings.rows // 100)
        for count in (4, 16):
            totals = ", ".join(
                f"(SELECT sum(quantity) FROM order_line WHERE store_id % 16 = {n}) AS total_{n}"
                for n in range(count)
            )
            query = f"SELECT product_id, {totals} FROM product WHERE product_id < 10"
            view = shop.view(f"totals_{count}", ["product_id"], query)
            side.build(view)
            costs[count] = side.time_refresh(view, lambda side: side.add_lines(1000)).ms
            side.verify(view)
    yield at_most("16 uncorrelated scalar subqueries against 4", costs[16], costs[4], None, SECTION)


def many_groups(settings: Settings) -> Iterator[Result]:
    groups = settings.rows * 15 // 100
    query = f"""
        SELECT order_id % {groups} AS basket, stddev(quantity) AS spread,
               corr(quantity, store_id) AS link
        FROM order_line GROUP BY ALL"""
    view, costs = shop.view("moments", ["basket"], query), []
    for kind in (Duckstring, Recompute):
        with kind(settings) as side:
            side.load(4 * groups)
            side.build(view)
            costs.append(
                repeat(settings.rounds, partial(side.drop, view), partial(side.refresh, view)).ms
            )
            # A correlation near 0 has no relative precision.
            stable = f"SELECT basket, spread FROM ({query})"
            check(side.con, "(SELECT basket, spread FROM moments)", stable, view.key)
    label = f"First build of `stddev` and `corr` over {groups:,} groups against a recompute"
    yield at_most(label, costs[0], costs[1], None, SECTION)


def new_process(settings: Settings) -> Iterator[Result]:
    view = shop.by_category()
    statements = {
        Duckstring: [
            f"LOAD {literal(settings.extension)}",
            f"SELECT strategy FROM trickle_refresh(name := '{view.name}')",
        ],
        Recompute: [f"CREATE OR REPLACE TABLE {view.name} AS {view.query}"],
    }
    timings = {}
    for kind, sql in statements.items():
        with kind(settings) as side:
            side.load(settings.rows)
            side.build(view)
            runs = []
            for _ in range(settings.rounds):
                new_lines(side)
                with side.closed() as path:
                    command = [sys.executable, "-c", IN_NEW_PROCESS, path, *sql]
                    ms, strategy = subprocess.check_output(command, text=True).split()
                runs.append(Timing(float(ms), strategy))
            timings[side.name] = median(runs)
            side.verify(view)
    label = "Revenue by category, 10,000 new lines, each side in a new process"
    yield Comparison("Refreshes", label, timings)
