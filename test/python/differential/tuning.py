"""Options and thresholds that must change no result, drawn apart from the rest of a history."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from random import Random

from .history import History, Source, View
from .keeping import drawn

ALL_IS_LARGE = "DUCKSTRING_ALL_IS_LARGE"
UNLOGGED = ", changelog := false"


def tuned(history: History, family: int) -> History:
    """The histories of one family share their sources, their thresholds and what they keep."""
    shared, own = Random(f"tuning family {family}"), Random(f"tuning {history.seed}")

    def clustering(random: Random, columns: list[str]) -> str:
        count = min(len(columns), random.choice([0, 0, 0, 1, 1, 2]))
        return f", cluster_by := {random.sample(columns, count)}" if count else ""

    def source(it: Source) -> Source:
        return replace(it, options=clustering(shared, [name for name, _ in it.columns]))

    def view(it: View) -> View:
        options = clustering(own, list(it.columns))
        options += UNLOGGED * (it.kind in ("merge", "accumulate") and own.random() < 0.25)
        return replace(it, options=it.options + options)

    is_large = shared.random() < 0.5 or history.is_large
    sources, views = tuple(map(source, history.sources)), tuple(map(view, history.views))
    keeps = drawn(Random(f"keeping {history.profile} {family}"), len(history.steps))
    steps = tuple(replace(it, keep=keep) for it, keep in zip(history.steps, keeps, strict=True))
    return replace(history, sources=sources, views=views, steps=steps, is_large=is_large)


@contextmanager
def thresholds(is_large: bool) -> Iterator[None]:
    """Has the extension take any data for large, if so."""
    if is_large:
        os.environ[ALL_IS_LARGE] = "1"
    try:
        yield
    finally:
        os.environ.pop(ALL_IS_LARGE, None)
