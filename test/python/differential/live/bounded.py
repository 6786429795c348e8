"""The other grammars, kept to queries whose work and result grow in step with their tables."""

from __future__ import annotations

import re
from collections.abc import Collection
from random import Random

from ..aggregates import Aggregates
from ..expressions import Scope, Value
from ..joins import From, Joins, Relation
from ..nested import Nested
from ..recursive import Recursive

# The first two pair every row with every other. A product of so many rows overflows in some
# orders and not in others.
UNBOUNDED = ("cross_join", "other_correlation", "product")


class Unbounded(Exception):
    """The query drawn so far has a join that nothing bounds."""


class Bounded(Joins):
    """Every join and correlation has an equality with a key: whose values hardly repeat."""

    def __init__(self, random: Random, without: Collection[str], tables: list[Relation]) -> None:
        super().__init__(random, [*without, *UNBOUNDED], tables)
        self.keys: set[str] = set()
        self.is_keyed = False  # Whether the condition being drawn already has its equality.

    def operand(self, depth: int) -> From:
        operand = super().operand(depth)
        is_source = re.fullmatch(r"t\d \w+|\(FROM t\d WHERE [^.]*", operand.sql)
        for value in operand.scope:
            name = value.sql.split(".")[1]
            if name in self.keys or (is_source and name == "id"):
                self.keys.add(value.sql)
        return operand

    def select(self, depth: int) -> Relation:
        rows = self.rows(depth)
        key = [value for value in rows.scope if value.sql in self.keys][: self.chance(0.6)]
        result = self.project([*key, *self.outputs(rows.scope)], rows.sql)
        self.keys.update(column.sql for column in result.columns[: len(key)])
        return result

    def equality(self, left: Scope, right: Scope) -> str:
        if self.is_keyed:
            return super().equality(left, right)
        pairs = ((left, right), (right, left))
        sides = [(key, own, other) for own, other in pairs for key in own if key.sql in self.keys]
        if not sides:
            raise Unbounded
        key, own, other = self.random.choice(sides)
        match = self.integer(other)
        if match not in self.keys:
            self.keys -= {value.sql for value in own}
        # The rows of the other side are repeated as often as the key is, which is hardly.
        return f"({self.one(f'{key.sql} = {match}', f'{match} = {key.sql}')})"

    def star_condition(self, fact: Scope, other: Scope) -> str:
        return self.equality([v for v in fact if v.sql not in self.keys], other)

    def join_condition(self, left: Scope, right: Scope) -> str:
        condition = self.equality(left, right)
        if self.chance(0.35):
            self.is_keyed = True
            condition += f" AND ({super().join_condition(left, right)})"
            self.is_keyed = False
        return condition

    def join_tree(self, depth: int, operands: int, outermost: bool = False) -> From:
        tree = super().join_tree(depth, operands, outermost)
        if using := re.search(r"(\S+) \w+ USING \(([\w, ]+)\)$", tree.sql):
            if not (re.fullmatch(r"t\d", using[1]) and "id" in using[2].split(", ")):
                raise Unbounded
            self.keys -= {value.sql for value in tree.scope}
        return tree


class BoundedAggregates(Bounded, Aggregates):
    pass


class BoundedNested(Bounded, Nested):
    def aggregate_ordered(self, scope: Scope) -> Value:
        """A list or a text of a whole group would be copied into every row that it is joined to."""
        call = super().aggregate_ordered(scope)
        return call if call.kind == "int" else self.aggregate_ordered(scope)


class BoundedRecursive(BoundedNested, Recursive):
    pass
