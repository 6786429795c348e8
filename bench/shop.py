"""The benchmark's data, order lines and products, and the views over it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

PRODUCTS = 100_000
STORES = 1_000
CATEGORIES = 50


@dataclass(frozen=True)
class Keys:
    """Key columns, as expressions of a line's number `i` and a product's number `p`."""

    order: dict[str, str]
    product: dict[str, str]


INTEGER_KEYS = Keys({"order_id": "i"}, {"product_id": "p"})
OTHER_KEYS = {
    "md5": Keys({"order_id": "md5(i::TEXT)"}, {"product_id": "md5(p::TEXT)"}),
    "composite": Keys(
        {"order_id": "i // 4", "line_number": "(i % 4)::INT"},
        {"brand_id": "p // 100", "item_number": "p % 100"},
    ),
    # An odd multiplier permutes the integers modulo a power of two.
    "random-order": Keys(
        {"order_id": "i * 2654435761 % 4294967296"}, {"product_id": "p * 40503::BIGINT % 131072"}
    ),
}


def _named(columns: dict[str, str]) -> str:
    return ", ".join(f"{expression} AS {name}" for name, expression in columns.items())


def order_lines(keys: Keys, start: int, end: int) -> str:
    return f"""
        SELECT {_named(keys.order)}, {_named(keys.product)},
               (hash(i + 1000000007) % {STORES})::INT AS store_id,
               (1 + hash(i + 2000000011) % 9)::INT AS quantity
        FROM (SELECT i, (hash(i) % {PRODUCTS})::INT AS p FROM range({start}, {end}) t(i))"""


def products(keys: Keys, repricings: int) -> str:
    """The catalogue after this many single repricings, which visit products in scattered order."""
    rises = f"({repricings + PRODUCTS - 1} - p * 7919::BIGINT % {PRODUCTS}) // {PRODUCTS}"
    return f"""
        SELECT {_named(keys.product)}, 'category ' || hash(p + 1) % {CATEGORIES} AS category,
               ((100 + hash(p + 2) % 9900)::INT * 0.01 + {rises})::DECIMAL(10, 2) AS unit_price
        FROM (SELECT range::INT AS p FROM range({PRODUCTS}))"""


@dataclass(frozen=True)
class View:
    name: str
    key: list[str]
    query: str  # What the result must equal.
    call: str  # Defines it in duckstring; the closing bracket is left off for more options.
    reference: Callable[[Any], object] | None = None  # Refreshes it in a run of the reference.
    recomputable: bool = True
    lines_option: str = ""  # For the Trickle of order lines.

    def with_option(self, option: str) -> View:
        return replace(self, call=f"{self.call}, {option}")


def view(name: str, key: list[str], query: str) -> View:
    return View(name, key, query, f"trickle_view('{name}', $${query}$$")


def _reference_join(run: Any, keys: Keys) -> Any:
    return run.source("order_line").join(run.source("product"), on=list(keys.product))


def priced_line(keys: Keys = INTEGER_KEYS) -> View:
    columns = ", ".join(f"s0.{name}" for name in [*keys.order, *keys.product])
    columns += ", s0.store_id, s0.quantity, s1.unit_price, s0.quantity * s1.unit_price AS revenue"
    query = f"SELECT {columns} FROM order_line s0 JOIN product s1 USING ({', '.join(keys.product)})"
    key = list(keys.order)
    return View(
        "priced_line",
        key,
        query,
        f"trickle_view('priced_line', $${query}$$, pk := {key}",
        lambda run: _reference_join(run, keys).select(columns).merge("priced_line", pk=key),
    )


def revenue() -> View:
    key = ["category", "store_id"]
    amount = "s0.quantity * s1.unit_price"
    query = f"""
        SELECT category, store_id, sum({amount}) AS total, count(*) AS lines,
               stddev({amount}) AS spread
        FROM order_line s0 JOIN product s1 USING (product_id) GROUP BY category, store_id"""

    def reference(run: Any) -> object:
        from trickle import agg

        metrics = {"total": agg.sum("amount"), "lines": agg.count(), "spread": agg.stddev("amount")}
        lines = _reference_join(run, INTEGER_KEYS)
        lines = lines.select(f"s1.category, s0.store_id, {amount} AS amount")
        return lines.aggregate(by=key, **metrics).merge("revenue")

    return View("revenue", key, query, f"trickle_view('revenue', $${query}$$", reference)


def by_category() -> View:
    query = """
        SELECT category, sum(quantity * unit_price) AS revenue
        FROM order_line JOIN product USING (product_id) GROUP BY category"""
    return view("by_category", ["category"], query)


def running() -> View:
    # SQL has no ema, so each stored value is checked against the one before it.
    query = """
        SELECT o.order_id, o.store_id, sum(o.quantity) OVER w AS total,
               coalesce(0.1 * o.quantity + 0.9 * lag(r.smooth) OVER w, o.quantity) AS smooth
        FROM order_line o LEFT JOIN running r USING (order_id)
        WINDOW w AS (PARTITION BY o.store_id ORDER BY o.order_id ROWS UNBOUNDED PRECEDING)"""
    call = """trickle_accumulate('running', 'order_line', along := 'order_id', by := 'store_id',
        metrics := {total: 'sum(quantity)', smooth: 'ema(quantity, 0.1)'}, mode := 'append'"""

    def reference(run: Any) -> object:
        from trickle import acc

        metrics = {"total": acc.sum("quantity"), "smooth": acc.ema("quantity", 0.1)}
        lines = run.source("order_line").along("order_id")
        return lines.accumulate(by="store_id", **metrics).append("running", pk="order_id")

    return View("running", ["order_id"], query, call, reference, recomputable=False)
