"""The rule that a view is never much slower than a rebuild."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from itertools import groupby

from .measure import Bound, Timing, figure, median

FREE_RUNS, JUDGED_RUNS = 2, 10
REFRESHES = FREE_RUNS + JUDGED_RUNS


@dataclass
class Runs:
    """A view's first build and refreshes, and the rebuilds that were timed between them."""

    ours: list[Timing] = field(default_factory=list)
    rebuilds: list[Timing] = field(default_factory=list)

    def rebuild(self) -> float:
        return median(self.rebuilds).ms

    def judged(self) -> list[Timing]:
        return self.ours[1 + FREE_RUNS :]

    def mean(self) -> float:
        return statistics.mean(it.ms for it in self.judged())

    def is_first_build_cheap(self) -> bool:
        return self.ours[0].ms <= 2 * self.rebuild() + 100

    def are_refreshes_cheap(self) -> bool:
        return self.mean() <= 1.25 * self.rebuild() + 25

    def strategies(self) -> str:
        runs = [
            (name, len(list(same))) for name, same in groupby(it.strategy for it in self.ours[1:])
        ]
        return ", ".join(f"{count} {name}" for name, count in runs)

    def bound(self, section: str, label: str) -> Bound:
        times = f"first build {figure(self.ours[0].ms)}, then {figure(self.mean())} ms"
        times += f", at most {figure(max(it.ms for it in self.judged()))}"
        measured = f"{times}; rebuild {figure(self.rebuild())} ms ({self.strategies()})"
        met = self.is_first_build_cheap() and self.are_refreshes_cheap()
        return Bound(section, label, measured, "the rule", met)
