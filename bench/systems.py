"""DuckLake and PostgreSQL as sources and as targets, and a synced folder.

Only an older DuckDB has their extensions on PyPI, so this runs in that one's environment.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from .events import events
from .measure import (
    Comparison,
    Result,
    Settings,
    Timing,
    WrongResult,
    at_most,
    check,
    literal,
    repeat,
)
from .sides import Duckstring
from .tpch_data import ROOT

SECTION = "Other systems"
NAMES = [
    f"systems-{it}" for it in ("lake-view", "cursor", "sync-postgres", "sync-lake", "sync-folder")
]


def other_systems(settings: Settings) -> Iterator[Result]:
    python = os.environ.get("SYSTEMS_PYTHON", ROOT / "build/venv/s3/bin/python")
    # The tests' helpers start PostgreSQL, and load the extension into that DuckDB.
    path = os.pathsep.join(str(ROOT / it) for it in (".", "test/python", "test/databases"))
    done = subprocess.run(
        [python, "-m", "bench.systems"],
        input=pickle.dumps(settings),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": path},
    )
    if done.returncode:
        raise WrongResult(done.stderr.decode())
    yield from pickle.loads(done.stdout)


def compared(label: str, ours: Timing, baseline: Timing, least: float) -> Comparison:
    timings = {"duckstring": ours, "recompute": baseline}
    return Comparison(SECTION, label, timings, {"recompute": least})


def again(side: Duckstring, statement: str) -> Timing:
    return repeat(side.settings.rounds, lambda: None, partial(side.con.execute, statement))


def lake_view(side: Duckstring) -> Iterator[Result]:
    end, step = side.settings.rows * 8 // 10, side.settings.rows * 8 // 10_000
    side.con.execute(f"CREATE TABLE far.event AS {events(0, end)}")
    query = """SELECT seen::DATE AS day, count(*) AS n, sum(amount) AS total,
               count(DISTINCT site) AS sites FROM far.event GROUP BY ALL"""
    side.call(f"trickle_view('v', {literal(query)})")

    def change() -> None:
        nonlocal end
        side.con.execute(f"INSERT INTO far.event {events(end, end + step)}")
        end += step
        side.con.execute(f"DELETE FROM far.event WHERE id = hash({end}) % {end}")

    ours = repeat(side.settings.rounds, change, partial(side.call, "trickle_refresh()"))
    check(side.con, "v", query, ["day"])
    lake = sum(it.stat().st_size for it in side.directory.rglob("*.parquet")) / 1e6
    size = side.megabytes_stored()
    label = "Counts, sums and distinct sites by day over a DuckLake table; rows added, one deleted"
    yield compared(label, ours, again(side, f"CREATE OR REPLACE TABLE rebuilt AS {query}"), 2)
    yield at_most("The database's size, against the lake's", size, lake, 0.1, SECTION, "MB")


def cursor(side: Duckstring) -> Iterator[Result]:
    end, step = side.settings.rows // 5, side.settings.rows // 5000
    side.con.execute(f"CREATE TABLE far.event AS {events(0, end)}")
    side.con.execute("CALL postgres_execute('far', 'CREATE INDEX ON event (seen); ANALYZE event')")

    def change() -> None:
        nonlocal end
        side.con.execute(f"INSERT INTO far.event {events(end, end + step)}")
        end += step

    for reconcile, least in [("false", 8), ("true", 1.5)]:
        options = f"pk := 'id', cursor := 'seen', reconcile := {reconcile}"
        side.call(f"trickle_follow('t', 'far.event', {options})")
        ours = repeat(side.settings.rounds, change, partial(side.call, "trickle_refresh()"))
        check(side.con, "t", "FROM far.event", ["id"])
        label = (
            f"Follow PostgreSQL by an indexed cursor, `reconcile := {reconcile}`, against a copy"
        )
        yield compared(
            label, ours, again(side, "CREATE OR REPLACE TABLE copy AS FROM far.event"), least
        )


def synced(side: Duckstring, target: str, options: str, is_scattered: bool) -> Timing:
    """0.1% of the rows change before each sync: half are new, and half are updated."""
    end, step = side.settings.rows // 5, side.settings.rows // 10_000
    rows = f"SELECT *, id // {end // 100 + step} AS part FROM ({{}})".format
    side.merge("t", rows(events(0, end)), ["id"])

    def change() -> None:
        nonlocal end
        some = f"hash(id, {end}) % 2000 = 0" if is_scattered else f"id >= {end - step}"
        updated = f"SELECT * REPLACE (site + 1 AS site) FROM t WHERE {some}"
        batch = f"{updated} UNION ALL {rows(events(end, end + step))}"
        side.call(f"trickle_upsert('t', {literal(batch)})")
        end += step

    sync = partial(side.call, f"trickle_sync('t', {literal(target)}{options})")
    sync()
    return repeat(side.settings.rounds, change, sync)


def sync_to_table(side: Duckstring, system: str, is_scattered: bool) -> Iterator[Result]:
    ours = synced(side, "far.copy", "", is_scattered)
    check(side.con, "far.copy", "FROM t", ["id"])
    whole = again(side, "CREATE OR REPLACE TABLE far.whole AS FROM t")
    yield compared(f"Sync to {system}, against replacing the table", ours, whole, 5)


def sync_to_folder(side: Duckstring) -> Iterator[Result]:
    folder = side.directory / "gold"
    ours = synced(side, str(folder), ", partition_by := 'part'", False)
    check(side.con, literal(folder / "**/*.parquet"), "FROM t", ["id"])
    options = "FORMAT parquet, PARTITION_BY part, OVERWRITE"
    whole = again(side, f"COPY t TO {literal(side.directory / 'whole')} ({options})")
    yield compared("Sync to Parquet in 100 partitions, against replacing them", ours, whole, 5)


def run(settings: Settings) -> Iterator[Result]:
    import older_api
    from postgres_server import PostgresServer

    programs = Path(os.environ["POSTGRES_BIN"])
    settings = replace(settings, extension=older_api.copy_of_extension(settings.scratch))
    workloads: list[tuple[str, Callable[[Duckstring], Iterator[Result]]]] = [
        ("ducklake", lake_view),
        ("postgres_scanner", cursor),
        ("postgres_scanner", partial(sync_to_table, system="PostgreSQL", is_scattered=True)),
        ("ducklake", partial(sync_to_table, system="DuckLake", is_scattered=False)),
        ("", sync_to_folder),
    ]
    with PostgresServer(programs) as server:
        for name, (extension, workload) in zip(NAMES, workloads, strict=True):
            if name not in settings.only:
                continue
            with Duckstring(settings) as side:
                if extension:
                    older_api.load(side.con, extension)
                    lake, postgres = f"ducklake:{side.directory}/lake", f"postgres:{server.address}"
                    side.con.execute(
                        f"ATTACH {literal(lake if extension == 'ducklake' else postgres)} AS far"
                    )
                yield from workload(side)


if __name__ == "__main__":
    pickle.dump(list(run(pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
