"""The `aggregates` grammar: algebraic aggregates over, under and beside joins."""

from __future__ import annotations

from dataclasses import replace

from .expressions import EXACT, INEXACT, Scope, Value, listed, of_kind
from .joins import Joins, Relation

SPREADS = ("var_samp", "var_pop", "variance", "stddev", "stddev_samp", "stddev_pop")
CO_MOMENTS = (
    *("covar_pop", "covar_samp", "corr", "regr_slope", "regr_intercept", "regr_r2"),
    *("regr_sxx", "regr_syy", "regr_sxy", "regr_avgx", "regr_avgy"),
)


class Aggregates(Joins):
    def productions(self, depth: int) -> dict[str, float]:
        nested = {"union_all": 0.5 * (depth > 0), "cte": depth > 0}
        joined = {"star": 2, "parents": 1.5, "children": 1.5}
        return {"group_by": 8, "select": 2, "cube": 1, **joined, **nested}

    def operand_count(self) -> int:
        return self.random.choices([1, 2, 3], [12, 6, 1])[0]

    def aggregate_families(self) -> dict[str, float]:
        return {
            **{"count": 2, "sum": 4, "avg": 2, "extreme": 3, "spread": 3, "co_moment": 2},
            **{"weighted": 1, "product": 0.7, "arg_extreme": 1.5, "logical": 1.5, "rollup_of": 2},
        }

    def aggregate(self, scope: Scope) -> Value:
        family = self.construct(**self.aggregate_families())
        call: Value = getattr(self, f"aggregate_{family}")(scope)
        # weighted_avg is a macro, which takes no FILTER.
        if family != "weighted" and self.chance(0.15):
            only = self.optional(f" FILTER (WHERE {self.predicate(scope)})")
            return Value(call.sql + only, call.kind)
        return call

    def number(self, scope: Scope, *kinds: str) -> Value:
        found = of_kind(scope, *kinds)
        if found and self.chance(0.7):
            return self.random.choice(of_kind(found, "hostile") * 2 + found)
        return Value(self.integer(scope), "int")

    def aggregate_count(self, scope: Scope) -> Value:
        any_column, number = self.random.choice(scope).sql, self.column(scope)
        calls = ["count(*)", "count(*)", "count()", f"count({any_column})", f"count({number})"]
        return Value(self.one(*calls), "int")

    def aggregate_sum(self, scope: Scope) -> Value:
        x = self.number(scope, "int", "decimal", "big", "real", "hostile")
        return Value(f"sum({x.sql})", "fuzzy" if x.kind in ("real", "hostile") else x.kind)

    def aggregate_avg(self, scope: Scope) -> Value:
        x = self.number(scope, "decimal", "big", "real", "hostile")
        return Value(f"{self.one('avg', 'avg', 'mean')}({x.sql})", "fuzzy")

    def aggregate_extreme(self, scope: Scope) -> Value:
        x = self.random.choice(scope)
        # Of two zeros, either is the least.
        kind = "fuzzy" if x.kind == "signed" else x.kind
        return Value(f"{self.one('min', 'max')}({x.sql})", kind)

    def aggregate_spread(self, scope: Scope) -> Value:
        x = self.number(scope, "decimal", "real", "hostile")
        return Value(f"{self.one(*SPREADS)}({x.sql})", rounded(x))

    def aggregate_co_moment(self, scope: Scope) -> Value:
        y, x = (self.number(scope, "real", "hostile") for _ in range(2))
        if self.chance(0.08):
            return Value(f"regr_count({y.sql}, {x.sql})", "big")
        return Value(f"{self.one(*CO_MOMENTS)}({y.sql}, {x.sql})", rounded(x, y))

    def aggregate_weighted(self, scope: Scope) -> Value:
        x, weight = self.number(scope, "real", "hostile"), self.column(scope)
        if self.chance(0.4):
            return Value(f"sum({x.sql} * {weight}::DOUBLE)", rounded(x))
        return Value(f"{self.one('weighted_avg', 'wavg')}({x.sql}, {weight})", rounded(x))

    def aggregate_product(self, scope: Scope) -> Value:
        x = self.number(scope, "real", "hostile")
        return Value(f"product({x.sql})", "fragile" if x.kind == "hostile" else "fuzzy")

    def aggregate_arg_extreme(self, scope: Scope) -> Value:
        function = self.one("arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by")
        for key in scope:
            if key.unique:
                x = self.random.choice(scope)
                return Value(f"{function}({x.sql}, {key.sql})", x.kind)
        # The argument is folded into the ordering value, so rows that tie agree on it.
        argument = f"{self.column(scope)} % 7"
        by = f"{self.column(scope)} * 16 + coalesce({argument}, 7)"
        return Value(f"{function}({argument}, {by})", "int")

    def aggregate_logical(self, scope: Scope) -> Value:
        if self.chance(0.5):
            return Value(f"{self.one('bool_and', 'bool_or')}({self.predicate(scope)})", "bool")
        return Value(f"{self.one('bit_and', 'bit_or', 'bit_xor')}({self.integer(scope)})", "int")

    def aggregate_rollup_of(self, scope: Scope) -> Value:
        """An aggregate of an inner aggregate's inexact result."""
        found = of_kind(scope, *INEXACT)
        if not found:
            return self.aggregate_sum(scope)
        x = self.random.choice(found)
        return Value(f"{self.one('sum', 'avg', 'min', 'max')}({x.sql})", x.kind)

    def measure(self, scope: Scope) -> Value:
        """An aggregate, or an expression over some."""
        call = self.aggregate(scope)
        if self.chance(0.8) or call.kind not in ("int", *INEXACT):
            return call
        forms = [f"coalesce({call.sql}, 0)", f"({call.sql} + count(*))", f"({call.sql} * 2)"]
        result = self.one(*forms)
        self.simpler.append((result, call.sql))
        return Value(result, call.kind)

    def exact_aggregate(self, scope: Scope) -> str:
        x = self.column(scope)
        return self.one("count(*)", f"count({x})", f"sum({x})", f"min({x})", f"max({x})")

    def having(self, scope: Scope, keys: Scope, depth: int) -> str:
        return self.predicate([Value(self.exact_aggregate(scope), "int")])

    def merged(self, scope: Scope, *more: str) -> Value:
        """An aggregate that accumulators stand in for."""
        family = self.one("count", "sum", "sum", "avg", "spread", *more)
        call: Value = getattr(self, f"aggregate_{family}")(scope)
        return call

    def parents(self, depth: int) -> Relation:
        """Aggregates over a left join, which can be split."""
        left, right = self.operand(depth), self.operand(0)
        scope = [replace(value, unique=False) for value in (*left.scope, *right.scope)]
        tests = [self.equality(left.scope, right.scope) for _ in range(1 + self.chance(0.2))]
        tests += [self.predicate(right.scope)] * self.chance(0.2)
        key = Value(self.column(left.scope if self.chance(0.8) else right.scope), "int")
        measures = [self.merged(scope, "extreme") for _ in range(self.random.randint(1, 3))]
        rest = f"FROM {left.sql} LEFT JOIN {right.sql} ON {' AND '.join(tests)}"
        rest += f" WHERE {self.predicate(scope)}" * self.chance(0.2)
        items, columns = self.select_list([key, *measures])
        return Relation(f"SELECT {items} {rest} GROUP BY {key.sql}", columns)

    def children(self, depth: int) -> Relation:
        """Rows joined to the groups of their children, of which some have none."""
        parent, child, alias = self.operand(0), self.operand(0), self.name("a")
        own, key = self.column(parent.scope), self.column(child.scope)
        rest = f"FROM {child.sql}" + f" WHERE {self.predicate(child.scope)}" * self.chance(0.3)
        totals = f"count(*) AS n, sum({self.column(child.scope)}) AS total"
        groups = f"(SELECT {key} AS k, {totals} {rest} GROUP BY {key}) {alias}"
        kind = self.one("", "", "LEFT ", "SEMI ", "ANTI ")
        shown = [Value(f"{alias}.{name}", "int") for name in ("n", "total")]
        values = [*self.outputs(parent.scope), *shown * (kind in ("", "LEFT "))]
        return self.project(values, f"FROM {parent.sql} {kind}JOIN {groups} ON {own} = {alias}.k")

    def cube(self, depth: int) -> Relation:
        """Grouping sets of sums and counts, which share one stage."""
        rows = self.rows(depth)
        columns = [v for v in dict.fromkeys(of_kind(rows.scope, "int", "text")) if "." in v.sql]
        keys = self.some(columns, 1, 3)
        level = Value(f"grouping({listed(self.some(keys, 1, 3))})", "int")
        measures = [self.merged(rows.scope) for _ in range(self.random.randint(1, 2))]
        items, columns = self.select_list([*keys, level, *measures])
        grouping = f"{self.one('ROLLUP', 'CUBE')} ({listed(keys)})"
        return Relation(f"SELECT {items} {rows.sql} GROUP BY {grouping}", columns)

    def star_condition(self, fact: Scope, other: Scope) -> str:
        return f"{self.column(fact)} = {self.column(other)}"

    def star(self, depth: int) -> Relation:
        """Sums and extremes over an inner join, which can be taken below it."""
        sides = [self.operand(0) for _ in range(self.random.randint(2, 3))]
        fact, *others = (side.scope for side in sides)
        scope = [replace(value, unique=False) for side in sides for value in side.scope]
        tests = [self.star_condition(fact, other) for other in others]
        tests += [self.predicate(scope)] * self.chance(0.2)

        def measure() -> Value:
            if self.chance(0.6):
                return self.merged(scope, "extreme")
            kinds = [self.one("int", "decimal") for _ in range(2)]
            product = " * ".join(map(self.column, [fact, others[0]], kinds))
            return Value(f"sum({product})", "decimal" if "decimal" in kinds else "int")

        keys = [Value(self.column(self.random.choice([fact, *others])), "int")] * self.chance(0.8)
        measures = [measure() for _ in range(self.random.randint(1, 3))]
        rest = f"FROM {', '.join(side.sql for side in sides)} WHERE {' AND '.join(tests)}"
        rest += f" GROUP BY {listed(keys)}" if keys else ""
        items, columns = self.select_list([*(keys or [Value("count(*)", "int")]), *measures])
        return Relation(f"SELECT {items} {rest}", columns)

    def group_by(self, depth: int) -> Relation:
        rows = self.rows(depth)
        exact = of_kind(rows.scope, *EXACT)
        keys = [
            Value(self.integer(exact), "int") if self.chance(0.6) else self.value(exact)
            for _ in range(self.random.choices([0, 1, 2], [2, 6, 2])[0])
        ]
        measures = [self.measure(rows.scope) for _ in range(self.random.randint(1, 3))]
        style = self.one("expressions", "expressions", "all", "ordinals", "aliases", "hidden")
        shown = keys[1:] if style == "hidden" else keys
        if not of_kind([*shown, *measures], "int"):
            measures.append(Value(self.exact_aggregate(rows.scope), "int"))
        items, columns = self.select_list([*shown, *measures])
        sql = f"SELECT {items} {rows.sql}"
        if keys:
            sql += " GROUP BY " + {
                # With the clock for its only key, GROUP BY ALL is recomputed.
                "all": "ALL" if any("." in key.sql for key in keys) else listed(keys),
                "ordinals": ", ".join(str(n + 1) for n in range(len(keys))),
                "aliases": listed(columns[: len(keys)]),
            }.get(style, listed(keys))
        if self.chance(0.25):
            # DuckDB 1.5 cannot correlate a subquery in HAVING with the keys of GROUP BY ALL.
            visible = [] if style == "all" else keys
            sql += self.optional(f" HAVING {self.having(rows.scope, visible, depth)}")
        return Relation(sql, columns)


def rounded(*inputs: Value) -> str:
    """The kind of a result that subtracts large terms when its inputs are large."""
    return "fragile" if of_kind(inputs, "hostile") else "fuzzy"
