"""The 22 TPC-H queries as views, while orders come and go with their lines."""

from __future__ import annotations

import resource
import sys
from collections.abc import Iterator

from .measure import Bound, Result, Settings, literal
from .rule import REFRESHES
from .sides import Duckstring
from .tpc import compare_queries
from .tpch_data import KEYS, ROOT, generate

ORDER_KEY = {"orders": "o_orderkey", "lineitem": "l_orderkey"}
# The least mean speed-up at each scale, when orders are scattered and when they are at the ends.
MEANS = {1: (None, None), 10: (5, 12)}


def tpch(settings: Settings) -> Iterator[Result]:
    scattered, ends = MEANS[10 if settings.tpch_scale >= 10 else 1]
    keys = round(6_000_000 * settings.tpch_scale)
    # Orders fall into 1,000 buckets. Each round adds one of the first and deletes one of the last.
    if "tpch-scattered" in settings.only:
        yield from run(settings, "scattered orders", "hash({}) % 1000", scattered)
    if "tpch-plain" in settings.only:
        yield from run(settings, "plain tables, scattered orders", "hash({}) % 1000", None, True)
    if "tpch-ends" in settings.only:
        newest = f"{REFRESHES - 1} - ({keys} - {{0}}) * 1000 // {keys}"
        bucket = f"if({newest} >= 0, {newest}, 999 - {{0}} * 1000 // {keys})"
        yield from run(settings, "newest and oldest orders", bucket, ends)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    label = "Peak memory, loading and recomputes included"
    yield Bound(f"TPC-H at scale {settings.tpch_scale:g}", label, f"{peak / 1e9:.1f} GB")


def run(
    settings: Settings, title: str, bucket: str, mean: float | None, is_plain: bool = False
) -> Iterator[Result]:
    directory = ROOT / "build" / "tpch" / f"{settings.tpch_scale:g}"
    queries = generate(settings.tpch_scale, directory)
    queries = [queries[number - 1] for number in settings.queries] or queries
    files = {table: f"FROM {literal(directory / f'{table}.parquet')}" for table in KEYS}
    text = " ".join(query.setup + query.select for query in queries)
    tables = [table for table in KEYS if table in text]
    buckets = {table: bucket.format(key) for table, key in ORDER_KEY.items() if table in tables}

    def change(number: int) -> None:
        for table, own in buckets.items():
            if is_plain:
                side.con.execute(f"DELETE FROM {table} WHERE {own} = {999 - number}")
                side.con.execute(f"INSERT INTO {table} {files[table]} WHERE {own} = {number}")
                continue
            rows = f"""
                SELECT *, if({own} = {number}, 1, -1)::BIGINT AS _duckstring_d
                {files[table]} WHERE {own} IN ({number}, {999 - number})"""
            side.call(f"trickle_apply('{table}', {literal(rows)})")

    with Duckstring(settings) as side:
        for table in tables:
            kept = f" WHERE {buckets[table]} >= {REFRESHES}" if table in buckets else ""
            if is_plain:
                side.con.execute(f"CREATE TABLE {table} AS {files[table]}{kept}")
            else:
                side.merge(table, files[table] + kept, KEYS[table])
        section = f"TPC-H at scale {settings.tpch_scale:g}, {title}"
        yield from compare_queries(side, section, queries, change, mean)
