"""Every workload's name, grouped by the set-up that they share."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from . import (
    ageing,
    bounds,
    clock,
    events,
    files,
    graphs,
    lake,
    marts,
    ordered,
    outside,
    overhead,
    peer,
    shop,
    systems,
    warehouse,
    workloads,
)
from .measure import Result, Settings
from .tpcds import tpcds
from .tpch import tpch

Group = Callable[[Settings], Iterator[Result]]

GROUPS: dict[Group, list[str]] = {
    workloads.joins: ["join-unchanged", "join-new", "join-reprice"],
    workloads.aggregates: ["aggregate-new", "aggregate-reprice"],
    workloads.by_category: ["category-new", "category-reprice"],
    overhead.new_process: ["category-new-process"],
    workloads.clustered: ["join-clustered"],
    workloads.snapshot: ["snapshot"],
    workloads.accumulate: ["accumulate"],
    workloads.other_keys: [f"keys-{style}" for style in shop.OTHER_KEYS],
    outside.plain_table: ["plain-table"],
    outside.glob: ["plain-glob"],
    outside.mirror_beyond_memory: ["plain-beyond-memory"],
    events.cheap_views: list(events.CASES),
    lake.hive_folders: ["lake-hive"],
    lake.many_files: ["lake-many-files"],
    ordered.windows: [f"ordered-{name}" for name in ordered.WINDOWS],
    ordered.rates: ["ordered-rates"],
    graphs.tree: ["recursion-tree"],
    graphs.reachability: ["recursion-reach"],
    ageing.bounded: ["bounded"],
    clock.rolling_window: ["clock"],
    systems.other_systems: systems.NAMES,
    files.csv_load: ["csv-load"],
    marts.dbt_project: ["dbt"],
    warehouse.brokerage: ["project"],
    bounds.first_build: ["first-build"],
    bounds.long_life: ["long-life"],
    bounds.stored_rows: ["stored-rows"],
    bounds.auto_strategy: ["auto-strategy"],
    bounds.beyond_memory: ["beyond-memory"],
    workloads.sweep: ["sweep"],
    workloads.unlogged: ["sweep-unlogged"],
    overhead.one_row: ["fixed-one-row"],
    overhead.many_views: ["fixed-views"],
    overhead.scalar_subqueries: ["fixed-subqueries"],
    overhead.many_groups: ["fixed-groups"],
    tpch: ["tpch-scattered", "tpch-plain", "tpch-ends"],
    tpcds: ["tpcds"],
    peer.dbsp: ["dbsp"],
}
ON_REQUEST = {"project", "tpcds", "dbsp"}


def run_group(group: Group, settings: Settings) -> list[Result]:
    return list(group(settings))
