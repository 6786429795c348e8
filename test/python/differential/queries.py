"""Draws a view from a grammar, at times with another below it."""

from __future__ import annotations

from dataclasses import replace

from .expressions import INEXACT, of_kind
from .history import View
from .joins import InnerJoins, Joins, Relation


def queries(
    draw: Joins,
    name: str,
    grammar: type[Joins],
    simplest: type[Joins],
    tables: list[Relation],
    append: bool = False,
) -> list[View]:
    """`simplest` is the grammar of a plain SQL view."""
    tables = list(tables)
    kinds = ["append" if append else "merge"]
    upstream = draw.construct(single_view=15, view_on_view=4, sql_view=not append)
    if upstream != "single_view":
        kinds = ["sql" if upstream == "sql_view" else kinds[0], "merge"]
    views: list[View] = []
    names = 0
    for kind in kinds:
        chosen = {"append": InnerJoins, "sql": simplest}.get(kind, grammar)
        builder = chosen(draw.random, draw.without, tables)
        builder.names = names
        builder.wanted = tables[-1:] if views else []
        depth = draw.random.choices([0, 1, 2], [3, 6, 2 * (len(kinds) == 1)])[0]
        result = builder.relation(depth)
        simpler = [(result.sql, part) for part in sorted(builder.parts, key=len)]
        simpler += sorted(builder.simpler, key=lambda pair: -len(pair[0]))
        options = ", mode := 'append'" if kind == "append" else ""
        shown = tuple(column.sql for column in result.columns)
        inexact = tuple(column.sql for column in of_kind(result.columns, *INEXACT))
        view = View(f"{name}_{len(views)}", result.sql, kind, options, tuple(simpler))
        views.append(replace(view, columns=shown, inexact=inexact))
        tables.append(Relation(views[-1].name, result.columns))
        names = builder.names
    return views
