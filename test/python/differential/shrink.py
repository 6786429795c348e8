"""Cuts a failing history down while it keeps failing in the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from .history import History, Row, Step

T = TypeVar("T")


def shrink(history: History, still_fails: Callable[[History], bool], limit: int) -> History:
    attempts = 0
    for _ in range(2):
        for candidates in (fewer_steps, fewer_views, simpler_queries, fewer_writes, fewer_rows):
            rejected = 0
            while attempts < limit:
                candidate = next(islice(candidates(history), rejected, None), None)
                if candidate is None:
                    break
                attempts += 1
                candidate = without_unread_sources(candidate)
                if still_fails(candidate):
                    history = candidate
                else:
                    rejected += 1
    return history


def spliced(items: tuple[T, ...], position: int, *replacement: T) -> tuple[T, ...]:
    return (*items[:position], *replacement, *items[position + 1 :])


def without_unread_sources(history: History) -> History:
    sources = tuple(s for s in history.sources if any(v.reads(s.name) for v in history.views))
    names = {source.name for source in sources}
    steps = tuple(
        replace(step, writes=tuple(write for write in step.writes if write.source in names))
        for step in history.steps
    )
    return replace(history, sources=sources, steps=steps)


def fewer_steps(history: History) -> Iterator[History]:
    for position in reversed(range(1, len(history.steps))):
        yield replace(history, steps=spliced(history.steps, position))


def fewer_views(history: History) -> Iterator[History]:
    if len(history.views) > 1:
        yield replace(history, views=history.views[:-1])
        yield replace(history, views=history.views[1:])


def simpler_queries(history: History) -> Iterator[History]:
    for position, view in reversed(list(enumerate(history.views))):
        for old, new in view.simpler:
            if old != new and old in view.query:
                simpler = replace(view, query=view.query.replace(old, new))
                yield replace(history, views=spliced(history.views, position, simpler))


def with_step(history: History, position: int, step: Step) -> History:
    return replace(history, steps=spliced(history.steps, position, step))


def fewer_writes(history: History) -> Iterator[History]:
    for position, step in list(enumerate(history.steps))[1:]:
        for index in range(len(step.operations)):
            fewer = spliced(step.operations, index)
            yield with_step(history, position, replace(step, operations=fewer))
        for index, write in enumerate(step.writes):
            yield with_step(history, position, replace(step, writes=spliced(step.writes, index)))
            if write.replay:
                writes = spliced(step.writes, index, replace(write, replay=False))
                yield with_step(history, position, replace(step, writes=writes))


def fewer_rows(history: History) -> Iterator[History]:
    writes = [write for step in history.steps for write in step.writes]
    for source, row in dict.fromkeys((w.source, row) for w in writes for row in w.rows):
        yield replace(history, steps=tuple(without_row(s, source, row) for s in history.steps))
    for position, step in enumerate(history.steps):
        for index, write in enumerate(step.writes):
            for number in range(len(write.rows)):
                shorter = replace(write, rows=spliced(write.rows, number))
                changed = replace(step, writes=spliced(step.writes, index, shorter))
                yield with_step(history, position, changed)


def without_row(step: Step, source: str, row: Row) -> Step:
    writes = tuple(
        replace(write, rows=tuple(r for r in write.rows if (write.source, r) != (source, row)))
        for write in step.writes
    )
    return replace(step, writes=writes)
