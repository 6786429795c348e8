"""Recursive CTEs: a hierarchy, and reachability in a graph with cycles."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from .measure import Comparison, Result, Settings, check, literal, median, timed
from .rule import FREE_RUNS
from .sides import Duckstring

SECTION = "Recursion"
CLUSTER = 30


def compared(
    side: Duckstring, label: str, query: str, change: Callable[[int], None], least: float
) -> Comparison:
    define = partial(side.call, f"trickle_view('v', {literal(query)})")
    define()
    side.con.execute("CHECKPOINT")
    ours = []
    for number in range(FREE_RUNS + side.settings.rounds):
        change(number)
        ours.append(timed(define))
    rebuild = partial(side.con.execute, f"CREATE OR REPLACE TABLE r AS {query}")
    rebuilds = [timed(rebuild) for _ in range(side.settings.rounds)]
    check(side.con, "v", "FROM r", side.con.table("r").columns[:2])
    timings = {"duckstring": median(ours[FREE_RUNS:]), "recompute": median(rebuilds)}
    return Comparison(SECTION, label, timings, {"recompute": least})


def tree(settings: Settings) -> Iterator[Result]:
    size = settings.rows // 5
    query = """
        WITH RECURSIVE chain AS (
            SELECT id, 0 AS depth, id::TEXT AS path FROM node WHERE parent IS NULL
            UNION ALL
            SELECT n.id, depth + 1, path || '/' || n.id FROM node n JOIN chain c ON n.parent = c.id)
        FROM chain"""

    def nodes(start: int, stop: int, parent: str) -> str:
        return f"SELECT i AS id, ({parent})::BIGINT AS parent FROM range({start}, {stop}) r(i)"

    def change(number: int) -> None:
        first = size + 500 * number
        leaves = nodes(first, first + 500, f"hash(i) % {size}")
        side.call(f"trickle_upsert('node', {literal(leaves)})")
        side.call(f"trickle_delete('node', 'SELECT {size // 200 + number} AS id')")

    with Duckstring(settings) as side:
        parent = "CASE WHEN i > 0 THEN i // 5 + hash(i) % (i // 10 + 1)::UBIGINT END"
        side.merge("node", nodes(0, size, parent), ["id"])
        label = f"Depth and path in a tree of {size:,}; 500 leaves added and a small subtree cut"
        yield compared(side, label, query, change, 5)


def reachability(settings: Settings) -> Iterator[Result]:
    size = settings.rows // 100 // CLUSTER * CLUSTER
    query = """
        WITH RECURSIVE reach(a, b) AS (
            FROM link UNION SELECT reach.a, link.b FROM reach JOIN link ON reach.b = link.a)
        FROM reach"""
    start = f"i // {CLUSTER} * {CLUSTER}"
    links = f"""SELECT DISTINCT i AS a, {start} + (i + step) % {CLUSTER} AS b
        FROM range({size}) r(i), (VALUES (1), (7)) s(step) WHERE step = 1 OR i % 3 = 0"""

    def add(number: int) -> None:
        rows = f"""SELECT (hash(i, 1) % {size})::BIGINT AS a, (hash(i, 2) % {size})::BIGINT AS b
            FROM range({50 * number}, {50 * number + 50}) r(i)"""
        side.call(f"trickle_upsert('link', {literal(rows)})")

    def remove(number: int) -> None:
        rows = f"FROM link ORDER BY hash(a, b, {number}) LIMIT 100"
        side.call(f"trickle_delete('link', {literal(rows)})")

    for what, change, least in [("50 links added", add, 5), ("100 links removed", remove, 0.8)]:
        with Duckstring(settings) as side:
            side.merge("link", links, ["a", "b"])
            label = f"Reachability among {size:,} nodes in cyclic clusters of {CLUSTER}; {what}"
            yield compared(side, label, query, change, least)
