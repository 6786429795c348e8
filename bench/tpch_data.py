"""TPC-H tables and queries from the tpchgen project, for the benchmark and the tests."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

KEYS = {
    "region": ["r_regionkey"],
    "nation": ["n_nationkey"],
    "supplier": ["s_suppkey"],
    "customer": ["c_custkey"],
    "part": ["p_partkey"],
    "partsupp": ["ps_partkey", "ps_suppkey"],
    "orders": ["o_orderkey"],
    "lineitem": ["l_orderkey", "l_linenumber"],
}


@dataclass(frozen=True)
class Query:
    name: str
    setup: str  # Q15 reads an ordinary SQL view, which this creates.
    select: str


def generate(scale: float, directory: Path) -> list[Query]:
    """Writes `<table>.parquet` and the queries into `directory`, unless they are there."""
    if not (directory / "q22.sql").exists():
        tables = [str(Path(sys.executable).parent / "tpchgen-cli"), "parquet", "--quiet"]
        tables += ["--overwrite", f"--scale-factor={scale}", f"--output-dir={directory}"]
        subprocess.run(tables, check=True)
        queries = ["cargo", "run", "--quiet", "--package", "duckstring-tpch-queries", "--"]
        subprocess.run([*queries, str(scale), str(directory)], check=True, cwd=ROOT)
    return [_read(path) for path in sorted(directory.glob("q??.sql"))]


def _read(path: Path) -> Query:
    first, second, *_ = path.read_text().split(";")
    return Query(path.stem, first, second) if second.strip() else Query(path.stem, "", first)
