"""What must stay bounded: first builds, reads, the choice of strategy, growth and memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import duckdb

from . import shop
from .measure import Bound, Result, Settings, at_most, check, figure, literal, median, repeat, timed
from .sides import Change, Duckstring, Recompute, Side
from .workloads import new_lines, repricing

GROWTH: dict[str, Change] = {"new lines": new_lines, "repricing": repricing}


def first_build(settings: Settings) -> Iterator[Result]:
    view = shop.priced_line()

    def measure(side: Side) -> tuple[float, float]:
        side.load(settings.rows)
        sources, timings, size = side.megabytes_stored(), [], 0.0
        for number in range(settings.rounds):
            timings.append(timed(partial(side.refresh, view)))
            if number == 0:
                size = side.megabytes_stored() - sources
                side.verify(view)
            side.drop(view)
            side.con.execute("CHECKPOINT")
        return median(timings).ms, size

    with Duckstring(settings) as ours, Recompute(settings) as plain:
        (time, size), (plain_time, plain_size) = measure(ours), measure(plain)
    yield at_most("First build of the join against a recompute", time, plain_time, None)
    yield at_most("Its disk space against a plain table's", size, plain_size, None, unit="MB")


def long_life(settings: Settings) -> Iterator[Result]:
    view = shop.priced_line()
    with Duckstring(settings) as side:
        side.load(settings.rows)
        side.build(view)

        def costs_after(refreshes: int) -> dict[str, float]:
            for number in range(refreshes):
                (repricing if number % 2 else new_lines)(side)
                side.refresh(view)
            return {name: side.time_refresh(view, c).ms for name, c in GROWTH.items()}

        early = costs_after(20)
        late = costs_after(max(0, 180 - len(GROWTH) * settings.rounds))
        for name in GROWTH:
            label = f"Join, {name}: after 200 refreshes against after 20"
            yield at_most(label, late[name], early[name], None)

        def read(table: str) -> float:
            sql = f"SELECT count(*), sum(revenue), max(store_id) FROM {table}"
            return repeat(
                3 * settings.rounds, lambda: None, lambda: side.con.execute(sql).fetchall()
            ).ms

        ours = read(view.name)
        side.con.execute(f"CREATE TABLE plain AS {view.query}")
        label = "Reading the result after 200 refreshes against a plain table"
        yield at_most(label, ours, read("plain"), None)
        side.verify(view)


def stored_rows(settings: Settings) -> Iterator[Result]:
    views = {"Join": shop.priced_line(), "Aggregate": shop.revenue(), "Running": shop.running()}
    for title, view in views.items():
        names = list(GROWTH) if view.recomputable else ["new lines"]
        costs = []
        for rows in (settings.rows // 10, settings.rows):
            with Duckstring(settings) as side:
                side.load(rows)
                side.build(view)
                costs.append({name: side.time_refresh(view, GROWTH[name]).ms for name in names})
                side.verify(view)
        for name in names:
            label = f"{title}, {name}: {settings.rows:,} stored rows against a tenth"
            yield at_most(label, costs[1][name], costs[0][name], None)


def auto_strategy(settings: Settings) -> Iterator[Result]:
    rows, half = settings.rows // 5, partial(repricing, products=shop.PRODUCTS // 2)
    for title, view in {"Join": shop.priced_line(), "Aggregate": shop.revenue()}.items():
        costs = {}
        for strategy in ("auto", "incremental", "full"):
            with Duckstring(settings, strategy) as side:
                side.load(rows)
                side.build(view)
                costs[strategy] = side.time_refresh(view, half).ms
                side.verify(view)
        better = min(("incremental", "full"), key=costs.__getitem__)
        label = f"{title} of {rows:,} lines, half repriced: `auto` against the better, `{better}`"
        yield at_most(label, costs["auto"], costs[better], None)


MEMORY_LIMIT_MB = 160


def rows_beyond_memory(row_bytes: int) -> int:
    return 4 * MEMORY_LIMIT_MB * 1_000_000 // row_bytes + 1


def in_little_memory(side: Side, section: str, title: str, work: Callable[[], object]) -> Bound:
    """Whether `work` completes under the limit. It is done either way."""
    side.con.execute(f"SET memory_limit = '{MEMORY_LIMIT_MB}MB'")
    try:
        measured, met = f"{figure(timed(work).ms)} ms", True
    except duckdb.Error as error:
        measured, met = str(error).splitlines()[0][:120], False
    side.con.execute("SET memory_limit = '4GB'")
    if not met:
        work()
    label = f"{title}, {4 * MEMORY_LIMIT_MB} MB of data under a {MEMORY_LIMIT_MB} MB `memory_limit`"
    return Bound(section, label, measured, "completes", met)


def beyond_memory(settings: Settings) -> Iterator[Result]:
    """Ignores `--rows`, since DuckDB itself needs a memory limit of about this size."""
    rows = rows_beyond_memory(8 + 3 * 4 + 128)
    query = "SELECT * FROM wide JOIN product USING (product_id)"
    view = shop.view("joined", ["order_id"], query)
    files = [literal(settings.scratch / f"wide{version}.parquet") for version in range(2)]
    with Duckstring(settings) as side:
        lines = shop.order_lines(shop.INTEGER_KEYS, 0, rows)
        for version, file in enumerate(files):
            note = f"repeat(md5((order_id + (hash(order_id) % 1000 < {version})::INT)::TEXT), 4)"
            side.con.execute(f"COPY (SELECT *, {note} AS note FROM ({lines})) TO {file}")
        first, second = (f"FROM read_parquet({file})" for file in files)
        side.reprice(0)
        steps = [
            ("First load", partial(side.merge, "wide", first, view.key), "wide", first),
            ("First build of a join", partial(side.refresh, view), view.name, query),
            ("Snapshot diff", partial(side.merge, "wide", second, view.key), "wide", second),
        ]
        for title, work, table, expected in steps:
            yield in_little_memory(side, "Other bounds", title, work)
            check(side.con, table, expected, view.key)
