"""Writes the TPC-DS tables at scale 1, and its queries, into the directory that it is given."""

import sys
from importlib.resources import files
from pathlib import Path

import duckdb


def main(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    package = Path(str(files("duckdb_extension_tpcds")))
    con = duckdb.connect()
    con.load_extension(str(next(package.rglob("tpcds.duckdb_extension"))))
    con.execute("CALL dsdgen(sf = 1)")
    for (table,) in con.execute("SHOW TABLES").fetchall():
        con.table(table).write_parquet(str(directory / f"{table}.parquet"))
    for number, query in con.execute("FROM tpcds_queries() ORDER BY query_nr").fetchall():
        (directory / f"q{number:02}.sql").write_text(query.strip().removesuffix(";"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
