"""The `joins` grammar: filters, projections, every kind of equi-join, CTEs and UNION ALL."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from random import Random

from .expressions import EXACT, FRAGILE_PREFIX, Expressions, Scope, Value, listed, of_kind


@dataclass(frozen=True)
class Relation:
    sql: str  # A name in `Joins.tables`, a SELECT anywhere else.
    columns: Scope


@dataclass(frozen=True)
class From:
    sql: str
    scope: Scope
    joined: bool = False
    condition: str = ""  # What a comma join leaves to WHERE.


class Joins(Expressions):
    def __init__(self, random: Random, without: Collection[str], tables: list[Relation]) -> None:
        super().__init__(random, without)
        self.tables = list(tables)
        self.wanted: list[Relation] = []  # The next tables to read, ahead of a free choice.
        self.parts: list[str] = []
        self.shared: set[str] = set()  # Names that a table and a column both have.

    def productions(self, depth: int) -> dict[str, float]:
        return {"select": 7, "union_all": 1.5 * (depth > 0), "cte": depth > 0}

    def relation(self, depth: int) -> Relation:
        result: Relation = getattr(self, self.construct(**self.productions(depth)))(depth)
        self.parts.append(result.sql)
        return result

    def operand(self, depth: int) -> From:
        if depth > 0 and self.chance(0.45):
            relation = self.relation(depth - 1)
            sql = f"({relation.sql})"
        else:
            relation = self.wanted.pop() if self.wanted else self.random.choice(self.tables)
            sql = relation.sql
        if self.construct(whole_input=25, empty_input=1) == "empty_input":
            sql = f"(FROM {sql} WHERE {self.never(relation.columns)})"
        alias = self.namesake([column.sql for column in relation.columns]) or self.name("a")
        scope = [replace(column, sql=f"{alias}.{column.sql}") for column in relation.columns]
        return From(f"{sql} {alias}", scope)

    def namesake(self, names: list[str]) -> str:
        """Now and then one of `names`, each at most once."""
        free = [name for name in names if name not in self.shared]
        if not free or self.construct(own_name=8, shared_name=1) == "own_name":
            return ""
        self.shared.add(name := self.one(*free))
        return name

    def never(self, scope: Scope) -> str:
        """False by its text, by the column's statistics, or only by its rows."""
        x = self.column(scope)
        return self.one("false", "NULL", f"({x} < -900)", f"({x} < -900)", f"(hash({x}) = 1)")

    def operand_count(self) -> int:
        return self.random.choices([1, 2, 3, 4], [3, 8, 3, 0.7])[0]

    def join_condition(self, left: Scope, right: Scope) -> str:
        form = self.construct(two_sided=10, one_sided=1, never_true=1)
        side = self.random.choice([left, right])
        if form == "one_sided":
            return self.predicate(side)
        condition = self.equality(left, right)
        if form == "never_true":
            return self.one("", f"{condition} AND ") + self.never(side)
        if self.chance(0.12):
            condition += self.optional(f" AND {self.equality(left, right)}")
        if self.chance(0.25):
            extra = self.one(
                self.predicate(left), self.predicate(right), self.inequality(left, right)
            )
            condition += self.optional(f" AND {extra}")
        return condition

    def join_kind(self) -> str:
        return self.construct(inner=4, left=3, right=1, full=2, semi=1, anti=1).upper()

    def join_tree(self, depth: int, operands: int, outermost: bool = False) -> From:
        if operands == 1:
            return self.operand(depth)
        on_right = self.random.randint(1, operands - 1) if self.chance(0.35) else 1
        left = self.join_tree(depth, operands - on_right)
        right = self.join_tree(depth, on_right)
        kind = self.join_kind()
        visible = [*left.scope, *([] if kind in ("SEMI", "ANTI") else right.scope)]
        scope = [replace(value, unique=False) for value in visible]
        right_sql = f"({right.sql})" if right.joined else right.sql
        if outermost and operands == 2 and self.chance(0.3):
            names = {value.sql.split(".")[1] for value in of_kind(left.scope, "int")}
            shared = [Value(v.sql.split(".")[1], "int") for v in of_kind(right.scope, "int")]
            if keys := self.some([key for key in shared if key.sql in names], 1, 2):
                sql = f"{left.sql} {kind} JOIN {right_sql} USING ({listed(keys)})"
                return From(sql, [*scope, *keys, *keys], True)
        condition = self.join_condition(left.scope, right.scope)
        if outermost and kind == "INNER" and self.chance(0.3):
            return From(f"{left.sql}, {right_sql}", scope, True, condition)
        return From(f"{left.sql} {kind} JOIN {right_sql} ON {condition}", scope, True)

    def semi_join_on_key(self, left: From) -> From:
        """A semi join of `left` and one more table, in which a row has at most one match."""
        lookup = self.operand(0)
        keyed = [table for table in self.tables if any(it.unique for it in table.columns)]
        self.wanted += self.random.sample(keyed, min(1, len(keyed)))
        right = self.operand(0)
        keys = [value for value in of_kind(right.scope, "int") if value.unique]
        scope = [replace(value, unique=False) for value in (*left.scope, *lookup.scope)]
        sql = f"{left.sql} JOIN {lookup.sql} ON {self.equality(left.scope, lookup.scope)}"
        matches = f"{self.column(keys or right.scope)} = {self.column(scope)}"
        return From(f"{sql} SEMI JOIN {right.sql} ON {matches}", scope, True)

    def filter(self, scope: Scope, depth: int) -> str:
        return self.predicate(scope) if self.chance(0.3) else ""

    def rows(self, depth: int) -> From:
        """A FROM clause with its WHERE."""
        operands = max(self.operand_count(), len(self.wanted))
        tree = self.join_tree(depth - (operands > 2), operands, outermost=True)
        can_grow = operands < 3 and not tree.condition and not self.wanted
        if can_grow and self.construct(as_joined=10, semi_join_on_key=1) != "as_joined":
            tree = self.semi_join_on_key(tree)
        sql = f"FROM {tree.sql}"
        if tree.condition:
            sql += f" WHERE {tree.condition}"
        if extra := self.filter(tree.scope, depth):
            sql += self.optional(f" {'AND' if tree.condition else 'WHERE'} {extra}")
        return From(sql, tree.scope)

    def outputs(self, scope: Scope) -> list[Value]:
        rest = [self.value(scope) for _ in range(self.random.randint(1, 3))]
        return [Value(self.integer(scope), "int"), *rest]

    def exact_outputs(self, scope: Scope) -> list[Value]:
        """Values that may decide an order or a group. Of two zeros, either may then be shown."""
        zeros = [Value(value.sql, "fuzzy") for value in of_kind(scope, "signed")[:1]]
        first, *rest = self.outputs(of_kind(scope, *EXACT))
        return [first, *(it for it in zeros if self.chance(0.5)), *rest]

    def select_list(self, values: Scope, namesakes: bool = False) -> tuple[str, list[Value]]:
        """With `namesakes`, a column may be named like a table that it reads."""

        def name(value: Value) -> str:
            if value.kind == "fragile":
                return self.name(FRAGILE_PREFIX)
            tables = re.findall(r"\b(a\d+)\.", value.sql) if namesakes else []
            return self.namesake(tables) or self.name("c")

        columns = [Value(name(value), value.kind) for value in values]
        first, *rest = (f"{v.sql} AS {c.sql}" for v, c in zip(values, columns, strict=True))
        return first + "".join(self.optional(f", {item}") for item in rest), columns

    def project(self, values: Scope, rest: str, modifier: str = "") -> Relation:
        items, columns = self.select_list(values, namesakes=True)
        return Relation(f"SELECT {modifier}{items} {rest}", columns)

    def select(self, depth: int) -> Relation:
        rows = self.rows(depth)
        return self.project(self.outputs(rows.scope), rows.sql)

    def branch(self, depth: int, kinds: list[str]) -> Relation:
        rows = self.rows(depth - 1) if self.chance(0.4) else self.scan(depth)
        make = {"int": self.integer, "text": self.text}
        return self.project([Value(make[kind](rows.scope), kind) for kind in kinds], rows.sql)

    def scan(self, depth: int) -> From:
        operand = self.operand(depth)
        return From(f"FROM {operand.sql}", operand.scope)

    def combine(self, depth: int, *operators: str) -> Relation:
        kinds = ["int", *self.random.choice([[], ["int"], ["text"]])]
        first = self.branch(depth, kinds)
        sql = f"({first.sql})"
        for _ in range(1 + self.chance(0.2)):
            branch = self.branch(depth, kinds)
            self.parts.append(branch.sql)
            sql += self.optional(f" {self.one(*operators)} ({branch.sql})")
        return Relation(sql, first.columns)

    def union_all(self, depth: int) -> Relation:
        return self.combine(depth, "UNION ALL")

    def cte(self, depth: int) -> Relation:
        inner = self.relation(depth - 1)
        table = Relation(self.name("w"), inner.columns)
        outer_wanted, self.wanted = self.wanted, [table, table]
        self.tables.append(table)
        body = self.union_all(0) if self.chance(0.2) else self.relation(0)
        self.tables.pop()
        self.wanted = outer_wanted
        hint = self.one("", "", "", "MATERIALIZED ", "NOT MATERIALIZED ")
        return Relation(f"WITH {table.sql} AS {hint}({inner.sql}) {body.sql}", body.columns)


class InnerJoins(Joins):
    """Queries whose result only grows when their sources only grow."""

    def join_kind(self) -> str:
        return "INNER"
