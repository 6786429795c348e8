"""The `nested` grammar: every other construct, each over any other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from .aggregates import Aggregates
from .expressions import EXACT, Scope, Value, listed, of_kind
from .joins import From, Relation


class Nested(Aggregates):
    def productions(self, depth: int) -> dict[str, float]:
        return {
            **{"select": 1.5, "subquery": 5, "group_by": 3, "grouping_sets": 1.2, "distinct": 1},
            **{"distinct_on": 1, "window": 3, "running": 1.5, "top_k": 1.5, "unnest": 0.8},
            **{"asof": 0.8, "friendly": 2, "set_operation": 2.5, "union_by_name": 0.5},
            **{"cte": 1.5 * (depth > 0), "star": 0.7, "totals": 0.7, "leaders": 1.5},
            **{"parents": 0.5, "cube": 0.5, "banded": 3, "by_period": 0.8},
        }

    def operand_count(self) -> int:
        return self.random.choices([1, 2, 3], [14, 5, 0.5])[0]

    def join_condition(self, left: Scope, right: Scope) -> str:
        form = self.construct(
            equi_join=6, inequality_join=2, or_join=0.7, cross_join=0.7, validity_join=2.5
        )
        if form == "validity_join":
            within = self.within(*self.one((left, right), (right, left)))
            return f"{self.equality(left, right)} AND {within}" if self.chance(0.6) else within
        if form == "inequality_join":
            return self.inequality(left, right)
        if form == "or_join":
            return f"({self.equality(left, right)} OR {self.equality(left, right)})"
        return "true" if form == "cross_join" else super().join_condition(left, right)

    def within(self, facts: Scope, versions: Scope) -> str:
        """A column of `facts` lies between two values of `versions`, which may be open."""
        x, start = self.column(facts), self.column(versions)
        end = self.one(self.column(versions), f"({start} + {self.random.randint(0, 3)})")
        after, before = f"{x} {self.one('>=', '>')} {start}", f"{end} {self.one('>', '>=')} {x}"
        return self.one(
            f"{x} BETWEEN {start} AND {end}",
            f"{after} AND {before}",
            f"{after} AND ({before} OR {end} IS NULL)",
            f"({start} IS NULL OR {after}) AND {before}",
            f"{after} AND {x} < coalesce({end}, 1000000)",
        )

    def join_tree(self, depth: int, operands: int, outermost: bool = False) -> From:
        if operands != 2 or self.construct(equi_join=12, cross_join=1) == "equi_join":
            return super().join_tree(depth, operands, outermost)
        left, right = self.operand(depth), self.operand(depth)
        scope = [replace(value, unique=False) for value in (*left.scope, *right.scope)]
        return From(f"{left.sql} CROSS JOIN {right.sql}", scope, True)

    # Holistic aggregates and grouping sets

    def aggregate_families(self) -> dict[str, float]:
        algebraic = {name: w / 2 for name, w in super().aggregate_families().items()}
        return {**algebraic, "distinct_values": 4, "quantile": 3, "ordered": 3}

    def aggregate_distinct_values(self, scope: Scope) -> Value:
        if self.chance(0.3):
            return Value(f"sum(DISTINCT {self.integer(scope)})", "int")
        return Value(f"count(DISTINCT {self.value(of_kind(scope, *EXACT)).sql})", "int")

    def aggregate_quantile(self, scope: Scope) -> Value:
        x = self.integer(scope)
        if self.chance(0.3):
            return Value(f"quantile_disc({x}, 0.5)", "int")
        x = f"({x})::INTEGER"
        calls = [f"median({x})", f"quantile_cont({x}, 0.25)", f"mad({x})", f"entropy({x})"]
        return Value(self.one(*calls), "fuzzy")

    def aggregate_ordered(self, scope: Scope) -> Value:
        text, number = Value(self.text(scope), "text"), Value(self.integer(scope), "int")
        by = Value(self.column(scope), "int")
        return self.random.choice(
            [
                Value(f"string_agg({text.sql}, ',' ORDER BY {self.order([by, text])})", "text"),
                Value(f"list({number.sql} ORDER BY {self.order([by, number])})", "list"),
                Value(f"list(DISTINCT {number.sql} ORDER BY {number.sql})", "list"),
                Value(f"first({number.sql} ORDER BY {self.order([by, number])})", "int"),
            ]
        )

    def grouping_sets(self, depth: int) -> Relation:
        rows = self.rows(depth)
        columns = [v for v in dict.fromkeys(of_kind(rows.scope, "int", "text")) if "." in v.sql]
        keys = self.some(columns, 1, 2)
        every, first, last = listed(keys), keys[0].sql, keys[-1].sql
        grouping = self.one(
            f"ROLLUP ({every})",
            f"CUBE ({every})",
            f"GROUPING SETS (({first}), ({last}))",
            f"GROUPING SETS (({every}), ())",
            f"{first}, ROLLUP ({last})",
        )
        values = [*keys, Value(self.exact_aggregate(rows.scope), "int"), self.measure(rows.scope)]
        if self.chance(0.5):
            values.append(Value(f"grouping({every})", "int"))
        rest = f"{rows.sql} GROUP BY {grouping}"
        if self.chance(0.2):
            rest += self.optional(f" HAVING {self.having(rows.scope, [], depth)}")
        return self.project(values, rest)

    # Subqueries

    def inner_rows(self, outer: Scope, depth: int, correlated: float) -> From:
        inner = self.join_tree(depth - 1, 2 if self.chance(0.1) else 1)
        conditions = []
        if outer and self.chance(correlated):
            form = self.construct(
                equal_correlation=6, mixed_correlation=1.5, other_correlation=2, unequal=1.5
            )
            if form != "other_correlation":
                conditions.append(self.equality(inner.scope, outer))
            if form == "unequal":
                conditions.append(f"({self.column(inner.scope)} <> {self.column(outer)})")
            elif form != "equal_correlation":
                conditions.append(self.inequality(inner.scope, outer))
        if self.chance(0.25):
            conditions.append(self.predicate(inner.scope))
        if depth > 0 and self.chance(0.15):
            conditions.append(self.subquery_predicate(inner.scope, depth - 1))
        where = self.optional(f" WHERE {' AND '.join(conditions)}") if conditions else ""
        return From(f"FROM {inner.sql}{where}", inner.scope)

    def scalar_subquery(self, outer: Scope, depth: int) -> str:
        rows = self.inner_rows(outer, depth, 0.65)
        if self.construct(scalar_aggregate=8, scalar_limit=1) == "scalar_limit":
            x = Value(self.column(rows.scope), "int")
            return f"(SELECT {x.sql} {rows.sql} ORDER BY {self.order([x])} LIMIT 1)"
        result = self.exact_aggregate(rows.scope)
        result = self.one(result, result, result, f"{result} + 1", f"coalesce({result}, 0)")
        return f"(SELECT {result} {rows.sql})"

    def totals(self, depth: int) -> Relation:
        """Several scalar subqueries that are tied to no row."""
        rows = self.scan(0)
        count = self.random.randint(3, 5)
        values = [Value(self.scalar_subquery([], 0), "int") for _ in range(count)]
        return self.project([*values, *self.outputs(rows.scope)], rows.sql)

    def subquery_predicate(self, outer: Scope, depth: int) -> str:
        form = self.construct(exists=3, in_subquery=3, scalar=3, quantified=0.7)
        x, negated = self.integer(outer), self.one("", "NOT ")
        if form == "scalar":
            operator = self.one("=", self.comparison())
            return f"({x} {operator} {self.scalar_subquery(outer, depth)})"
        rows = self.inner_rows(outer, depth, 0.85 if form == "exists" else 0.35)
        if form == "exists":
            return f"({negated}EXISTS (SELECT {self.one('1', '*')} {rows.sql}))"
        operator = f"{negated}IN"
        if form == "quantified":
            operator = f"{self.comparison()} {self.one('ANY', 'ALL')}"
        return f"({x} {operator} (SELECT {self.integer(rows.scope)} {rows.sql}))"

    def filter(self, scope: Scope, depth: int) -> str:
        if depth > 0 and self.construct(plain_filter=10, subquery=1) == "subquery":
            return self.subquery_predicate(scope, depth - 1)
        return super().filter(scope, depth)

    def having(self, scope: Scope, keys: Scope, depth: int) -> str:
        if self.construct(plain_filter=1, subquery=1) == "plain_filter":
            return super().having(scope, keys, depth)
        plain_keys = [key for key in of_kind(keys, "int") if key in scope and "." in key.sql]
        limit = self.scalar_subquery(plain_keys, depth - 1)
        return f"{self.exact_aggregate(scope)} {self.comparison()} {limit}"

    def subquery(self, depth: int) -> Relation:
        rows = self.join_tree(depth, 2 if self.chance(0.15) else 1)
        values, rest = self.outputs(rows.scope), f"FROM {rows.sql}"
        place = self.construct(in_where=5, under_or=2, in_select=3)
        if place == "in_select":
            if self.chance(0.6):
                values.append(Value(self.scalar_subquery(rows.scope, depth), "int"))
            else:
                values.append(Value(self.subquery_predicate(rows.scope, depth), "bool"))
            return self.project(values, rest)
        rest += f" WHERE {self.subquery_predicate(rows.scope, depth)}"
        if place == "under_or" or self.chance(0.25):
            other = self.subquery_predicate(rows.scope, 0) if self.chance(0.4) else None
            connective = "OR" if place == "under_or" else "AND"
            rest += self.optional(f" {connective} {other or self.predicate(rows.scope)}")
        return self.project(values, rest)

    # Sets and orders. An order that picks rows covers every output, so ties look alike.

    def distinct(self, depth: int) -> Relation:
        rows = self.rows(depth)
        return self.project(self.exact_outputs(rows.scope)[:3], rows.sql, "DISTINCT ")

    def distinct_on(self, depth: int) -> Relation:
        rows = self.rows(depth)
        values = self.exact_outputs(rows.scope)
        order = self.order([values[0], Value(self.column(rows.scope), "int"), *values[1:]])
        rest = f"{rows.sql} ORDER BY {order}"
        return self.project(values, rest, f"DISTINCT ON ({values[0].sql}) ")

    def set_operation(self, depth: int) -> Relation:
        operators = ("UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL")
        return self.combine(depth, *operators)

    def union_by_name(self, depth: int) -> Relation:
        left, right = self.branch(depth, ["int", "text"]), self.scan(depth)
        extra = Value(self.name("c"), "int")
        items = f"{self.integer(right.scope)} AS {extra.sql}, "
        items += f"{self.integer(right.scope)} AS {left.columns[0].sql}"
        operator = self.one("UNION", "UNION ALL")
        sql = f"({left.sql}) {operator} BY NAME (SELECT {items} {right.sql})"
        return Relation(sql, [*left.columns, extra])

    def top_k(self, depth: int) -> Relation:
        rows = self.rows(depth)
        inner = self.project(self.exact_outputs(rows.scope), rows.sql)
        hidden = [Value(self.column(rows.scope), "int")] if self.chance(0.3) else []
        shuffled = self.random.sample(inner.columns, len(inner.columns))
        order = self.one(*[self.order([*hidden, *shuffled])] * 4, "ALL", "ALL DESC")
        count, skip = self.random.randint(1, 4), self.random.randint(1, 2)
        limits = [f" LIMIT {count}"] * 4 + [f" LIMIT {count} OFFSET {skip}"] * 2
        limit = self.one(*limits, f" OFFSET {skip}", "")
        return Relation(f"{inner.sql} ORDER BY {order}{limit}", inner.columns)

    # Windows

    def partition(self, scope: Scope) -> str:
        keys = self.some(of_kind(scope, "int", "text"), 1, 1 + self.chance(0.15))
        return f"PARTITION BY {listed(keys)} " if self.chance(0.75) else ""

    def peer_window(self, scope: Scope) -> Value:
        """A window function that gives rows that tie the same value."""
        partition, by = self.partition(scope), self.column(scope)
        ordered = f"{partition}ORDER BY {self.order([Value(by, 'int')])}"
        total, x = self.exact_aggregate(scope), self.column(scope)
        nearby = f"{partition}ORDER BY {by}::INTEGER RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING"
        return self.random.choice(
            [
                Value(f"{total} OVER ({partition.strip()})", "int"),
                Value(f"{total} OVER ({ordered})", "int"),
                Value(f"{total} OVER ({nearby})", "int"),
                Value(f"{self.one('rank', 'dense_rank')}() OVER ({ordered})", "int"),
                Value(f"{self.one('percent_rank', 'cume_dist')}() OVER ({ordered})", "fuzzy"),
                Value(f"avg({x}) OVER ({ordered})", "fuzzy"),
                Value(f"count(DISTINCT {x}) OVER ({partition.strip()})", "int"),
            ]
        )

    def row_window(self, x: str, window: str) -> Value:
        frame = self.one(
            "UNBOUNDED PRECEDING",
            "BETWEEN 1 PRECEDING AND CURRENT ROW",
            "BETWEEN 1 PRECEDING AND 1 FOLLOWING",
            "BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
            "BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW",
        )
        framed = self.one("sum", "min", "count", "first_value", "last_value")
        plain = self.one("row_number()", "row_number()", "ntile(2)", f"lag({x})", f"lead({x}, 2)")
        calls = [f"{plain} OVER ({window})", f"{framed}({x}) OVER ({window} ROWS {frame})"]
        return Value(self.one(*calls), "int")

    def window(self, depth: int) -> Relation:
        rows = self.rows(depth)
        values = self.exact_outputs(rows.scope)
        x = Value(self.column(rows.scope), "int")
        # Peer windows read only these, or they could tell apart rows that the order ties.
        inputs = [*values, x]
        window = f"{self.partition(rows.scope)}ORDER BY {self.order([x, *values])}"
        calls = [
            self.peer_window(inputs) if self.chance(0.5) else self.row_window(x.sql, window)
            for _ in range(self.random.randint(1, 2))
        ]
        rest = rows.sql
        if self.construct(unqualified=2, qualify=1) == "qualify":
            rest += self.optional(
                f" QUALIFY row_number() OVER ({window}) {self.one('= 1', '<= 2')}"
            )
            if self.chance(0.5):
                calls = []
        return self.project([*values, *calls], rest)

    def leaders(self, depth: int) -> Relation:
        """The first ranks of each partition, with or without the columns that decide them."""
        rows = self.rows(depth)
        values, x = self.exact_outputs(rows.scope), Value(self.column(rows.scope), "int")
        keys = self.some(of_kind(rows.scope, "int", "text"), 1, 2) if self.chance(0.85) else []
        function = self.one("row_number", "row_number", "rank", "dense_rank")
        order = self.order([x, *values] if function == "row_number" else [x])
        window = f"OVER ({f'PARTITION BY {listed(keys)} ' * bool(keys)}ORDER BY {order})"
        rank = f"{function}() {window}"
        if self.chance(0.6):
            values = [*values, x, *keys]
        for extra in self.one([], [], [], [rank], [f"rank() {window}"], [f"count(*) {window}"]):
            values.append(Value(extra, "int"))
        test = self.one("{} = 1", "{} = 1", "{} <= 2", "{} < 4", "2 >= {}", "{} = 2", "{} < 1")
        test += self.one("", "", "", " AND {} > 1", f" AND {x.sql} IS NOT NULL")
        return self.project(values, f"{rows.sql} QUALIFY {test.replace('{}', rank)}")

    def running(self, depth: int) -> Relation:
        """Running frames along `n`, which mostly grows: new rows land at the tail or late."""
        rows = self.scan(0)
        clock = [value for value in rows.scope if value.sql.endswith(".n")] or rows.scope
        along, x = Value(self.column(clock), "int"), Value(self.column(rows.scope), "int")
        values = [along, x, *self.some(of_kind(rows.scope, *EXACT), 0, 2)]
        by_rows = self.chance(0.6)
        window = f"{self.partition(rows.scope)}ORDER BY {listed(values if by_rows else [along])}"
        functions = [f"{name}({x.sql})" for name in ("sum", "sum", "min", "max", "count", "avg")]
        functions += ["count(*)", "rank()", "dense_rank()"]
        if by_rows:
            window += " ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
            functions += ["row_number()", f"lag({x.sql})", f"first_value({x.sql})"]
        name = self.name("win") if self.chance(0.3) else ""
        for function in self.random.sample(functions, self.random.randint(1, 3)):
            kind = "fuzzy" if function.startswith("avg") else "int"
            values.append(Value(f"{function} OVER {name or f'({window})'}", kind))
        return self.project(values, rows.sql + (f" WINDOW {name} AS ({window})" if name else ""))

    def time_of(self, number: str) -> tuple[str, Callable[[int], str]]:
        """`number` as a value of a type with distances, and how a distance is written for it."""
        days = f"(({number}) % 1000)::INTEGER"
        hours = f"to_hours(7 * {days})"
        return self.one(
            (f"({number})::BIGINT", str),
            (f"({number})::BIGINT", str),
            (f"(DATE '2026-01-30' + {days})", lambda n: f"INTERVAL {n} DAY"),
            (f"(TIMESTAMP '2026-01-30' + {hours})", lambda n: f"INTERVAL {5 * n} HOUR"),
            (f"(TIMESTAMPTZ '2026-03-28' + {hours})", lambda n: f"INTERVAL {n} DAY"),
        )

    def by_period(self, depth: int) -> Relation:
        """A median for each day, hour or week of a time, which is a column of the rows below."""
        rows = self.scan(0)
        number, x, alias = self.column(rows.scope), self.column(rows.scope), self.name("p")
        time = f"(TIMESTAMP '2026-01-30' + to_hours(7 * (({number}) % 1000)::INTEGER))"
        inner = f"(SELECT DISTINCT {time} AS seen, {x} AS x {rows.sql}) {alias}"
        period = self.one(
            "seen::DATE", "date_trunc('week', seen)", "time_bucket(INTERVAL 9 HOUR, seen)"
        )
        values = [Value(f"epoch_us({period})", "int"), Value("quantile_disc(x, 0.5)", "int")]
        values[0] = Value(f"({values[0].sql} // 3600000000 % 1000)", "int")
        return self.project(values, f"FROM {inner} GROUP BY {period}")

    def banded(self, depth: int) -> Relation:
        """Frames that end a number of rows or a distance away, mostly along the growing `n`."""
        rows = self.scan(0) if self.chance(0.6) else self.rows(depth)
        clock = [value for value in rows.scope if value.sql.endswith(".n")]
        number = self.column(clock if clock and self.chance(0.8) else rows.scope)
        (along, distance), x = self.time_of(number), Value(self.column(rows.scope), "int")
        values = [Value(number, "int"), x, *self.some(of_kind(rows.scope, *EXACT), 0, 2)]
        partition, rest, calls = self.partition(rows.scope), listed(values), []
        for _ in range(self.random.randint(1, 3)):
            order = along + self.one("", "", " DESC", " NULLS FIRST", " DESC NULLS FIRST")
            unit = self.one("ROWS", "RANGE")
            near, far = sorted(self.random.randint(0, 4) for _ in range(2))
            near, far = (distance(it) if unit == "RANGE" else it for it in (near, far))
            frame = self.one(
                f"{far} PRECEDING AND CURRENT ROW",
                f"{far} PRECEDING AND {near} PRECEDING",
                f"{near} PRECEDING AND {far} FOLLOWING",
                f"CURRENT ROW AND {far} FOLLOWING",
            )
            functions = [f"{name}({x.sql})" for name in ("sum", "min", "max", "count")]
            if unit == "ROWS":
                order += f", {rest}"
                functions += [f"first_value({x.sql})", f"lag({x.sql})", f"lead({x.sql}, {far}, 0)"]
            over = f"{partition}ORDER BY {order} {unit} BETWEEN {frame}"
            calls.append(Value(f"{self.one(*functions)} OVER ({over})", "int"))
        return self.project([*values, *calls], rows.sql)

    # The rest

    def unnest(self, depth: int) -> Relation:
        rows = self.join_tree(depth, 1)
        a, b = self.column(rows.scope), self.column(rows.scope)
        lists = [value.sql for value in of_kind(rows.scope, "list")] * 3
        items = self.one(f"[{a}, {b}]", f"range(({a} % 3)::INTEGER)", *lists)
        values = self.outputs(rows.scope)
        if self.construct(unnest_in_select=2, unnest_in_from=1) == "unnest_in_select":
            return self.project([*values, Value(f"unnest({items})", "int")], f"FROM {rows.sql}")
        alias = self.name("a")
        rest = f"FROM {rows.sql}, unnest({items}) {alias}(item)"
        return self.project([*values, Value(f"{alias}.item", "int")], rest)

    def asof(self, depth: int) -> Relation:
        left, right = self.operand(depth), self.operand(depth)
        keyed = [value for value in right.scope if value.unique]
        time = keyed[0] if keyed else Value(self.column(right.scope), "int")
        condition = f"{self.column(left.scope)} {self.one('>=', '>=', '>', '<=', '<')} {time.sql}"
        # Which of several rows with one time is matched is open, so only what they share shows.
        visible = list(right.scope) if keyed else [time]
        keys = [value for value in of_kind(right.scope, "int") if value.sql != time.sql]
        if keys and self.chance(0.7):
            key = self.random.choice(keys)
            condition = f"{self.column(left.scope)} = {key.sql} AND {condition}"
            visible.append(key)
        rest = f"FROM {left.sql} ASOF {self.one('', 'LEFT ')}JOIN {right.sql} ON {condition}"
        return self.project([*self.outputs(left.scope), *self.some(visible, 1, 2)], rest)

    def friendly(self, depth: int) -> Relation:
        operand = self.operand(depth)
        scope, source = operand.scope, f"FROM {operand.sql}"
        columns = [Value(value.sql.split(".")[1], value.kind) for value in scope]
        a, b = self.column(columns), self.column(columns)
        first, second = Value(self.name("c"), "int"), Value(self.name("c"), "int")
        form = self.construct(
            from_first=1, exclude=1, replace=1, columns=1.5, alias_reuse=1.5, lambdas=1, structs=1
        )
        if form == "from_first":
            return Relation(f"{source} WHERE {self.predicate(scope)}", columns)
        if form == "exclude":
            sql = f"{source} SELECT {b} + 1 AS {first.sql}, * EXCLUDE ({a})"
            if len(columns) > 1:
                return Relation(sql, [first, *(c for c in columns if c.sql != a)])
        if form == "columns":
            chosen = of_kind(columns, "int")[:3]
            pattern = f"COLUMNS('^({'|'.join(c.sql for c in chosen)})$')"
            sql = self.one(
                f"SELECT {pattern} {source} WHERE {pattern} IS NOT NULL",
                f"SELECT {self.one('max', 'sum')}({pattern}) AS '\\0' {source}",
                f"SELECT coalesce({pattern}, 0) AS '\\0' {source}",
            )
            return Relation(sql, chosen)
        if form == "alias_reuse":
            again = self.one(f"{first.sql} * 2", f"sum({b})")
            sql = f"SELECT {a} + 1 AS {first.sql}, {again} AS {second.sql} {source}"
            sql += f" WHERE {first.sql} <> 2"
            if again.startswith("sum"):
                sql += f" GROUP BY {first.sql} HAVING {second.sql} > 0"
            return Relation(sql, [first, second])
        if form == "lambdas":
            mapped = f"list_transform([{a}, 1], lambda e: e + {b})"
            kept = f"len([e FOR e IN [{a}, {b}] IF e > 0])"
            return self.project([Value(kept, "int"), Value(mapped, "list")], source)
        if form == "structs":
            alias = self.name("a")
            packed = f"FROM (SELECT {{'p': {a}, 'q': {b}}} AS pair {source}) {alias}"
            fields = [Value("pair.p", "int"), Value(f"{alias}.pair.q", "int")]
            return self.project(fields, f"{packed} WHERE pair['p'] IS DISTINCT FROM 1")
        return Relation(f"SELECT * REPLACE ({a} % 2 AS {a}) {source}", columns)
