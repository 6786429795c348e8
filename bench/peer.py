"""The `dbsp` crate beside us, each timed from a change's arrival to the updated result."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from functools import partial

from . import shop
from .measure import Result, Settings, Timing, WrongResult, at_most, literal, median, timed
from .sides import Duckstring
from .tpch_data import ROOT

VIEWS = {
    "join": ("Join", shop.priced_line(), "store_id"),
    "category": ("Revenue by category", shop.by_category(), "category"),
}
CHANGES = {"new": "10,000 new lines", "reprice": "100 products repriced"}
LINES = "SELECT 1, product_id, order_id, store_id, quantity FROM ({})"
PRODUCTS = "SELECT {}, product_id, category, (unit_price * 100)::BIGINT FROM ({})"


class Recorded(Duckstring):
    """Also writes each change to a file for the peer."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.files: list[str] = []

    def record(self, rows: str) -> None:
        self.files.append(str(self.directory / f"{len(self.files)}.csv"))
        self.con.execute(f"COPY ({rows}) TO {literal(self.files[-1])} (HEADER false)")

    def stage(self, change: str) -> str:
        """Puts the next change in a table, and returns the call that takes it in."""
        if change == "new":
            rows = shop.order_lines(self.keys, self.lines, self.lines + 10_000)
            self.lines += 10_000
            self.con.execute(f"CREATE OR REPLACE TABLE arrival AS {rows}")
            self.record(LINES.format("FROM arrival"))
            return "trickle_append('order_line', 'arrival')"
        self.repricings += 100
        rows = f"{shop.products(self.keys, self.repricings)} EXCEPT FROM product"
        self.con.execute(f"CREATE OR REPLACE TABLE arrival AS {rows}")
        old = PRODUCTS.format(-1, "FROM product SEMI JOIN arrival USING (product_id)")
        self.record(f"{old} UNION ALL {PRODUCTS.format(1, 'FROM arrival')}")
        return "trickle_upsert('product', 'arrival')"

    def take_in(self, inlet: str, view: shop.View) -> str:
        self.call(inlet)
        return self.refresh(view)


def run_peer(view: str, files: list[str]) -> tuple[list[Timing], dict[str, int]]:
    """Its time for each file, and its revenue in cents by group."""
    command = ["cargo", "run", "--quiet", "--release", "--locked"]
    command += ["--manifest-path", str(ROOT / "bench/dbsp-peer/Cargo.toml")]
    command += ["--target-dir", str(ROOT / "build/dbsp-peer"), "--", view, *files]
    printed = subprocess.check_output(command, text=True).splitlines()
    totals = (line.split(",") for line in printed[len(files) :])
    return [Timing(float(ms)) for ms in printed[: len(files)]], {k: int(n) for k, n in totals}


def dbsp(settings: Settings) -> Iterator[Result]:
    for name, (title, view, group) in VIEWS.items():
        with Recorded(settings) as side:
            side.load(settings.rows)
            side.build(view)
            side.record(PRODUCTS.format(1, "FROM product"))
            side.record(LINES.format("FROM order_line"))
            ours = [
                timed(partial(side.take_in, side.stage(change), view))
                for change in CHANGES
                for _ in range(settings.rounds)
            ]
            side.verify(view)
            times, totals = run_peer(name, side.files)
            sums = f"SELECT {group}::TEXT, (sum(revenue) * 100)::BIGINT FROM ({view.query})"
            if totals != dict(side.con.execute(f"{sums} GROUP BY ALL").fetchall()):
                raise WrongResult(f"dbsp's {view.name} differs from a recompute")
        theirs = times[-len(ours) :]
        for number, text in enumerate(CHANGES.values()):
            rounds = slice(number * settings.rounds, (number + 1) * settings.rounds)
            label = f"{title}, {text}: the inlet and the refresh against `dbsp`"
            own, peer = median(ours[rounds]).ms, median(theirs[rounds]).ms
            yield at_most(label, own, peer, None, "Peers")
