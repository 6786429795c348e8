"""Scalar expressions, typed so that an inexact float never decides anything."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from random import Random

# Kinds of value. `real` is a stored DOUBLE, `hostile` one that may be huge or not finite.
TEMPORAL = {"zoned": "TIMESTAMPTZ", "local": "TIMESTAMP", "date": "DATE"}
EXACT = ("int", "text", "bool", "decimal", "big", "real", "hostile", "list", *TEMPORAL)
# `fuzzy` has rounding error; `fragile` has no one right value while hostile floats are present.
INEXACT = ("fuzzy", "fragile")
# A `signed` value may be either zero. Where it is compared, it turns `fuzzy`.
FRAGILE_PREFIX = "z"


@dataclass(frozen=True)
class Value:
    sql: str
    kind: str
    unique: bool = False


Scope = Sequence[Value]


def of_kind(scope: Scope, *kinds: str) -> list[Value]:
    return [value for value in scope if value.kind in kinds]


def listed(values: Scope) -> str:
    return ", ".join(value.sql for value in values)


class Expressions:
    """Every scope holds at least one `int`."""

    def __init__(self, random: Random, without: Collection[str]) -> None:
        self.random = random
        self.without = without
        self.simpler: list[tuple[str, str]] = []
        self.names = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one(self, *options: str) -> str:
        return self.random.choice(options)

    def construct(self, **weights: float) -> str:
        """Draws a named construct that is not switched off, or else the first."""
        allowed = {name: w for name, w in weights.items() if w and name not in self.without}
        if not allowed:
            return next(iter(weights))
        return self.random.choices(list(allowed), list(allowed.values()))[0]

    def some(self, scope: Scope, least: int, most: int) -> list[Value]:
        return self.random.sample(scope, min(len(scope), self.random.randint(least, most)))

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def optional(self, fragment: str) -> str:
        self.simpler.append((fragment, ""))
        return fragment

    def column(self, scope: Scope, kind: str = "int") -> str:
        found = of_kind(scope, kind)
        return self.random.choice(found).sql if found else self.derived(scope, kind)

    def derived(self, scope: Scope, kind: str) -> str:
        number = self.column(scope)
        return {
            "text": f"({number})::VARCHAR",
            "bool": f"({number} > 1)",
            "decimal": f"({number} % 100)::DECIMAL(9,2)",
            "big": f"({number})::BIGINT",
            "real": f"({number} / 4)",
            "hostile": f"({number} / 4)",
        }[kind]

    def integer(self, scope: Scope) -> str:
        a, b = self.column(scope), self.column(scope)
        if self.chance(0.7):
            return a
        result = self.one(
            f"({a} + 1)",
            f"({a} % 2)",
            f"({a} // 2)",
            f"({a} - {b})",
            f"({a} % 5 * {b})",
            f"coalesce({a}, 0)",
            f"coalesce({a}, {b})",
            f"nullif({a}, 1)",
            f"greatest({a}, {b})",
            f"length({self.column(scope, 'text')})",
            f"CASE WHEN {a} IS NULL THEN 2 WHEN {a} > 1 THEN {b} END",
        )
        self.simpler.append((result, a))
        return result

    def text(self, scope: Scope) -> str:
        a = self.column(scope, "text")
        if self.chance(0.7):
            return a
        return self.one(f"lower({a})", f"coalesce({a}, 'a')", f"concat({a}, {self.column(scope)})")

    def value(self, scope: Scope) -> Value:
        if self.chance(0.7):
            return self.random.choice(scope)
        kind = self.one("int", "int", "text", "bool")
        make = {"int": self.integer, "text": self.text, "bool": self.predicate}[kind]
        return Value(make(scope), kind)

    def comparison(self) -> str:
        return self.one("<", "<=", ">", ">=", "<>")

    def predicate(self, scope: Scope) -> str:
        a, constant = self.integer(scope), self.random.randint(0, 2)
        if self.chance(0.2):
            left, right = self.predicate(scope), self.predicate(scope)
            both = f"({left} {self.one('AND', 'OR', 'OR')} {right})"
            self.simpler += [(both, left), (both, right)]
            return both
        return self.one(
            f"({a} {self.comparison()} {constant})",
            f"({a} {self.comparison()} {self.column(scope)})",
            f"({a} IS DISTINCT FROM {constant})",
            f"({a} {self.one('IN', 'NOT IN')} (0, {constant}, 3))",
            f"({a} BETWEEN {constant} AND 4)",
            f"({self.random.choice(scope).sql} IS {self.one('', 'NOT ', 'NOT ')}NULL)",
            f"({self.text(scope)} {self.one('<>', '>=')} 'a')",
        )

    def equality(self, left: Scope, right: Scope) -> str:
        operator = "IS NOT DISTINCT FROM" if self.chance(0.2) else "="
        if self.chance(0.15) and of_kind(left, "text") and of_kind(right, "text"):
            sides = [self.text(left), self.text(right)]
        else:
            sides = [self.integer(left), self.integer(right)]
        self.random.shuffle(sides)
        return f"({sides[0]} {operator} {sides[1]})"

    def inequality(self, left: Scope, right: Scope) -> str:
        return f"({self.integer(left)} {self.comparison()} {self.integer(right)})"

    def order(self, values: Scope) -> str:
        directions = ("", "", "", " DESC", " NULLS FIRST", " DESC NULLS FIRST")
        return ", ".join(value.sql + self.one(*directions) for value in values)
