"""Refreshes timed beside the baselines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from . import shop
from .measure import Comparison, Result, Settings, Timing, check, literal, median, timed
from .sides import Change, Recompute, Reference, Side, sides

SWEEP_SHARES = (0.00001, 0.0001, 0.001, 0.01, 0.1, 0.25, 1.0)
UNLOGGED_SHARES = (0.1, 0.25, 1.0)
# The least speed-up at a share, for a view with history.
LOGGED = {1.0: 0.3}


def new_lines(side: Side) -> None:
    side.add_lines(10_000)


def repricing(side: Side, products: int = 100) -> None:
    side.reprice(products)


@dataclass(frozen=True)
class Case:
    name: str
    label: str
    change: Change
    targets: dict[str, float] = field(default_factory=dict)
    share: float | None = None


def compare(
    settings: Settings,
    section: str,
    view: shop.View,
    cases: list[Case],
    rows: int,
    keys: shop.Keys = shop.INTEGER_KEYS,
    reference_rows: int | None = None,
) -> Iterator[Result]:
    """Builds the view once on each side, then times each chosen case on it.

    `reference_rows` gives the reference a size of its own; 0 leaves it out.
    """
    cases = [case for case in cases if case.name in settings.only]
    if not cases:
        return
    timings: dict[str, dict[str, Timing]] = {case.label: {} for case in cases}
    for kind in sides(settings, view.recomputable, bool(view.reference) and reference_rows != 0):
        with kind(settings) as side:
            side.load((reference_rows or rows) if kind is Reference else rows, keys)
            side.build(view)
            for case in cases:
                timings[case.label][side.name] = side.time_refresh(view, case.change)
            side.verify(view)
    for case in cases:
        yield Comparison(section, case.label, timings[case.label], case.targets, case.share)


def joins(settings: Settings) -> Iterator[Result]:
    cases = [
        Case("join-unchanged", "Join, nothing changed", lambda _: None),
        Case("join-new", "Join, 10,000 new lines", new_lines),
        Case("join-reprice", "Join, 100 products repriced", repricing),
    ]
    return compare(settings, "Refreshes", shop.priced_line(), cases, settings.rows)


def aggregates(settings: Settings) -> Iterator[Result]:
    label = "Sum, count and stddev over the join"
    cases = [
        Case("aggregate-new", f"{label}, 10,000 new lines", new_lines),
        Case("aggregate-reprice", f"{label}, 100 products repriced", repricing),
    ]
    return compare(settings, "Refreshes", shop.revenue(), cases, settings.rows)


def by_category(settings: Settings) -> Iterator[Result]:
    label = "Revenue by category"
    cases = [
        Case("category-new", f"{label}, 10,000 new lines", new_lines),
        Case("category-reprice", f"{label}, 100 products repriced", repricing),
    ]
    return compare(settings, "Refreshes", shop.by_category(), cases, settings.rows)


def clustered(settings: Settings) -> Iterator[Result]:
    option = "cluster_by := 'product_id'"
    view = replace(shop.priced_line().with_option(option), lines_option=f", {option}")
    label = f"Join, 1 product repriced, lines and view under `{option}`"
    case = Case("join-clustered", label, partial(repricing, products=1))
    return compare(settings, "Refreshes", view, [case], settings.rows, reference_rows=0)


def accumulate(settings: Settings) -> Iterator[Result]:
    # The reference's first build costs as much a row as its refresh: hours at the full size.
    stored = 5_000
    label = f"Running sum and ema by store, 10,000 new lines (the reference starts from {stored:,})"
    case = Case("accumulate", label, new_lines)
    return compare(
        settings, "Refreshes", shop.running(), [case], settings.rows, reference_rows=stored
    )


def other_keys(settings: Settings) -> Iterator[Result]:
    rows = settings.rows * 3 // 10
    for style, keys in shop.OTHER_KEYS.items():
        label = f"Join of {rows:,} lines on {style} keys"
        cases = [
            Case(f"keys-{style}", f"{label}, 10,000 new lines", new_lines),
            Case(f"keys-{style}", f"{label}, 100 products repriced", repricing),
        ]
        view = shop.priced_line(keys)
        reference_rows = None if style == "md5" else 0
        yield from compare(settings, "Other keys", view, cases, rows, keys, reference_rows)


def repriced_share(name: str, share: float, least: dict[float, float]) -> Case:
    change = partial(repricing, products=round(share * shop.PRODUCTS))
    target = {"recompute": least[share]} if share in least else {}
    return Case(name, f"{share * 100:g}% of products repriced", change, target)


def sweep(settings: Settings) -> Iterator[Result]:
    # A fifth of the rows, since at the far end every refresh rewrites the whole result.
    rows = settings.rows // 5
    cases = [replace(repriced_share("sweep", it, LOGGED), share=it) for it in SWEEP_SHARES]
    section = f"Share changed, join of {rows:,} lines"
    return compare(settings, section, shop.priced_line(), cases, rows)


def unlogged(settings: Settings) -> Iterator[Result]:
    rows, view = settings.rows // 5, shop.priced_line().with_option("changelog := false")
    cases = [repriced_share("sweep-unlogged", share, {}) for share in UNLOGGED_SHARES]
    section = f"Share changed, join of {rows:,} lines with `changelog := false`"
    return compare(settings, section, view, cases, rows, reference_rows=0)


def snapshot(settings: Settings) -> Iterator[Result]:
    rows = settings.rows // 2
    files = [literal(settings.scratch / f"{n}.parquet") for n in range(settings.rounds + 1)]
    with Recompute(settings) as writer:
        lines = shop.order_lines(shop.INTEGER_KEYS, 0, rows)
        for version, file in enumerate(files):
            changed = f"(hash(order_id + 3) % 1000 < {version})::INT"
            state = f"SELECT * REPLACE (quantity + {changed} AS quantity) FROM ({lines})"
            writer.con.execute(f"COPY ({state}) TO {file}")
    first, *later = (f"FROM read_parquet({file})" for file in files)
    timings = {}
    for kind in sides(settings):
        with kind(settings) as side:
            side.merge("snapshot", first, ["order_id"])
            side.con.execute("CHECKPOINT")
            merges = [partial(side.merge, "snapshot", state, ["order_id"]) for state in later]
            timings[side.name] = median([timed(merge) for merge in merges])
            check(side.con, "snapshot", later[-1], ["order_id"])
    label = f"Merge of a {rows:,}-row Parquet snapshot, 0.1% changed"
    yield Comparison("Refreshes", label, timings)
