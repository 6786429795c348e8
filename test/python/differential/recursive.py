"""The `recursion` grammar: recursive CTEs over and under every other construct.

The tables' small columns are graphs with cycles, repeated edges and NULLs. Each recursion ends: its
values are bounded under UNION, and its depth or a rising key is under UNION ALL.
"""

from __future__ import annotations

from .expressions import Scope, Value, listed
from .joins import From, Relation
from .nested import Nested


class Recursive(Nested):
    has_recursion = False

    def productions(self, depth: int) -> dict[str, float]:
        # Plain DuckDB 1.5 corrupts its heap when a recursive term runs an ASOF join again.
        return {**super().productions(depth), "asof": 0}

    def relation(self, depth: int) -> Relation:
        if self.has_recursion and not (depth > 0 and self.chance(0.15)):
            return super().relation(depth)
        self.has_recursion = True
        result = self.recursion(depth)
        self.parts.append(result.sql)
        return result

    def recursion(self, depth: int) -> Relation:
        name, is_distinct = self.name("w"), self.chance(0.5)
        is_counted = self.chance(0.25 if is_distinct else 0.6)
        kinds = ["int", *self.random.choice([[], ["int"], ["int"], ["text"], ["int", "real"]])]
        columns = [Value(self.name("c"), kind) for kind in [*kinds, *["int"] * is_counted]]
        anchor = self.scan(depth)
        first = [self.carried(anchor.scope, kind) for kind in kinds] + ["0"] * is_counted
        where = self.optional(f" WHERE {self.predicate(anchor.scope)}") if self.chance(0.5) else ""
        term = self.term(Relation(name, columns), depth, is_distinct, is_counted)
        cte = f"SELECT {', '.join(first)} {anchor.sql}{where} UNION{' ALL' * (not is_distinct)}"
        cte = f"WITH RECURSIVE {name}({listed(columns)}) AS ({cte} {term})"
        if self.chance(0.4):
            return Relation(f"{cte} FROM {name}", columns)
        table, outer_wanted = Relation(name, columns), self.wanted
        self.wanted = [table] * (1 + self.chance(0.15))
        body = super().relation(0)
        self.wanted = outer_wanted
        return Relation(f"{cte} FROM ({body.sql})", body.columns)

    def carried(self, scope: Scope, kind: str) -> str:
        """One of finitely many values."""
        if kind == "text":
            return f"left({self.text(scope)}, 2)"
        number = f"({self.integer(scope)} % 6)"
        return f"({number} / 4)" if kind == "real" else f"{number}::{self.one('INT', 'BIGINT')}"

    def term(self, table: Relation, depth: int, is_distinct: bool, is_counted: bool) -> str:
        alias = self.name("a")
        own = [Value(f"{alias}.{it.sql}", it.kind) for it in table.columns]
        rows, conditions = From(f"{table.sql} {alias}", own), []
        for _ in range(self.random.choices([0, 1, 2], [0.5, 7, 2.5])[0]):
            other = self.operand(depth)
            on = self.equality(rows.scope, other.scope)
            sides = self.random.sample([rows, other], 2)
            left, right = sides[0].sql, f"({sides[1].sql})" if sides[1].joined else sides[1].sql
            rows = From(f"{left} JOIN {right} ON {on}", [*rows.scope, *other.scope], True)
        values = [
            it.sql if at and self.chance(0.5) else self.carried(rows.scope, it.kind)
            for at, it in enumerate(own)
        ]
        if is_counted:
            values[-1] = f"{own[-1].sql} + 1"
            conditions.append(f"{own[-1].sql} < {self.random.randint(1, 2)}")
        elif not is_distinct:
            values[0] = f"({self.column(rows.scope)} % 3 + 1 + {own[0].sql} // 2 * 2)"
            conditions.append(f"{values[0]} > {own[0].sql} AND {own[0].sql} BETWEEN 0 AND 3")
        if self.chance(0.3):
            conditions.append(self.predicate(rows.scope))
        sql = f"SELECT {', '.join(values)} FROM {rows.sql}"
        sql += f" WHERE {' AND '.join(conditions)}" if conditions else ""
        return f"FROM ({sql})" if self.chance(0.15) else sql
