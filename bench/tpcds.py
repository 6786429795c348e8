"""The 99 TPC-DS queries as views, while each fact table grows."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .measure import Result, Settings, literal
from .rule import REFRESHES
from .sides import Duckstring
from .tpc import compare_queries
from .tpch_data import ROOT, Query

FACTS = {
    "store_sales": ["ss_item_sk", "ss_ticket_number"],
    "store_returns": ["sr_item_sk", "sr_ticket_number"],
    "catalog_sales": ["cs_item_sk", "cs_order_number"],
    "catalog_returns": ["cr_item_sk", "cr_order_number"],
    "web_sales": ["ws_item_sk", "ws_order_number"],
    "web_returns": ["wr_item_sk", "wr_order_number"],
    "inventory": ["inv_date_sk", "inv_item_sk", "inv_warehouse_sk"],
}


def generate(directory: Path) -> list[Query]:
    """DuckDB's generator is an extension that only an older DuckDB has, in its own environment."""
    if not (directory / "q99.sql").exists():
        python = os.environ.get("TPCDS_PYTHON", ROOT / "build/venv/tpcds/bin/python")
        subprocess.run([python, Path(__file__).with_name("tpcds_data.py"), directory], check=True)
    return [Query(it.stem, "", it.read_text()) for it in sorted(directory.glob("q??.sql"))]


def tpcds(settings: Settings) -> Iterator[Result]:
    directory = ROOT / "build" / "tpcds"
    queries = generate(directory)
    queries = [queries[number - 1] for number in settings.queries] or queries
    files = {file.stem: f"FROM {literal(file)}" for file in directory.glob("*.parquet")}
    buckets = {table: f"hash({', '.join(key)}) % 1000" for table, key in FACTS.items()}

    def change(number: int) -> None:
        for table, key in FACTS.items():
            side.append(table, f"{files[table]} WHERE {buckets[table]} = {number}", key)

    with Duckstring(settings) as side:
        for table, rows in files.items():
            if table in FACTS:
                side.append(table, f"{rows} WHERE {buckets[table]} >= {REFRESHES}", FACTS[table])
            else:
                side.merge(table, rows, side.con.sql(rows).columns[:1])
        yield from compare_queries(side, "TPC-DS at scale 1", queries, change, None)
