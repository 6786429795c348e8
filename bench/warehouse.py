"""A day's run of the brokerage project, whose models are all `table` or all `trickle`."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from .brokerage_data import Brokerage
from .measure import Bound, Comparison, Result, Settings, Timing, at_most, check, figure, median
from .project import SIDES, Project
from .rule import FREE_RUNS

SECTION = "A project derived from TPC-DI"
DAYS = 730
# What the rule allows a model on top, for dbt's own work.
DBT_MS = 100


def play(project: Project, data: Brokerage, days: list[int]) -> list[dict[str, Timing]]:
    """Runs the project once its sources have each of those numbers of days."""
    runs = []
    for start, stop in zip([0, *days], days, strict=False):
        with project.connect() as con:
            data.add_days(con, start, stop)
        project.run()
        runs.append(project.models())
    return runs


def total(run: dict[str, Timing]) -> Timing:
    return Timing(sum(it.ms for it in run.values()), median(list(run.values())).strategy)


def brokerage(settings: Settings) -> Iterator[Result]:
    data = Brokerage(2 * settings.rows / 10_000_000)
    ours, plain = (Project(settings, "brokerage", "brokerage", it) for it in SIDES.values())
    days = list(range(DAYS, DAYS + 1 + FREE_RUNS + settings.rounds))
    first, *runs = play(ours, data, days)
    runs = runs[FREE_RUNS:]
    rebuilds = play(plain, data, days[-3:])
    sizes = [it.megabytes_stored() for it in (ours, plain)]
    with ours.connect() as con:
        con.execute(f"ATTACH '{plain.file}' AS twin (READ_ONLY)")
        for model in first:
            rows = con.sql(f"FROM twin.{model}")
            types = zip(rows.columns, map(str, rows.types), strict=True)
            exact = [name for name, kind in types if kind != "DOUBLE"]
            check(con, f"brokerage.main.{model}", f"FROM twin.{model}", exact)

    totals = [median([total(run) for run in side]) for side in (runs, rebuilds)]
    timings = dict(zip(SIDES, totals, strict=True))
    label = f"{len(first)} models; one new day after two years"
    yield Comparison(SECTION, label, timings, {"recompute": 5})
    yield at_most("Its first run against a rebuild", total(first).ms, totals[1].ms, None, SECTION)

    def times(model: str) -> tuple[float, float]:
        mean = statistics.mean(run[model].ms for run in runs)
        return mean, median([run[model] for run in rebuilds]).ms

    slowest = max(first, key=lambda it: times(it)[0] - 1.25 * times(it)[1])
    mean, rebuild = times(slowest)
    yield Bound(
        SECTION,
        f"The model that is slowest beside its rebuild, `{slowest}`",
        f"{figure(mean)} against {figure(rebuild)} ms",
        "the rule",
        mean <= 1.25 * rebuild + DBT_MS,
    )
    label = "Its database against that with `table` models"
    yield at_most(label, sizes[0], sizes[1], 1.5, SECTION, "MB")
