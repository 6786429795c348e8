"""The `clock` profile: the other grammars with conditions and expressions that read the clock."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import duckdb

from .aggregates import Aggregates
from .expressions import TEMPORAL, Scope, Value
from .joins import Joins, Relation
from .nested import Nested

# Rows and the clock both keep to these hours from a change of offset, so that they often meet.
HOURS = (-49, -26, -24, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 22, 23, 24, 47)
DAILY = ("current_date", "today()", "now()::DATE", "(current_date - 1)", "(current_date + 1)")
CONTINUOUS = (
    *("now()", "now()", "current_timestamp", "localtimestamp", "transaction_timestamp()"),
    *("(now() - INTERVAL 1 DAY)", "(now() - INTERVAL 24 HOUR)", "(now() + INTERVAL 30 MINUTE)"),
    *("(localtimestamp - INTERVAL 1 HOUR)", "date_trunc('hour', now())"),
    *("(current_date + localtime)", "nullif(now(), date_trunc('hour', now()))"),
)
# The comment marks an expression that has the clock in every row.
SWEEPS = "/* sweeps */"


@dataclass(frozen=True)
class Transition:
    """A change to or from daylight saving."""

    zone: str
    utc: datetime
    local: datetime

    def cell(self, random: Random, kind: str) -> str:
        shift = timedelta(hours=random.choice(HOURS))
        if random.random() < 0.2:
            return "NULL"
        local = self.local + shift
        values = {"zoned": f"{self.utc + shift}+00", "local": local, "date": local.date()}
        return f"'{values[kind]}'"

    def walk(self, random: Random, count: int) -> list[str]:
        """Instants that mostly move forward, and at times stand still or go back."""
        at, instants = random.randint(0, 7), list[str]()
        for _ in range(count):
            step = random.choice([0, 1, 1, 2, 3, 4, 6, -1, -5])
            at = (at + step) % len(HOURS)
            shift = timedelta(hours=HOURS[at], microseconds=random.choice([0, 0, 0, 1, -1]))
            instants.append(instants[-1] if instants and not step else f"{self.utc + shift}+00:00")
        return instants


TRANSITIONS = (
    Transition("America/New_York", datetime(2026, 3, 8, 7), datetime(2026, 3, 8, 2)),
    Transition("America/New_York", datetime(2026, 11, 1, 6), datetime(2026, 11, 1, 1)),
    # That day had no midnight.
    Transition("America/Sao_Paulo", datetime(2018, 11, 4, 3), datetime(2018, 11, 4, 0)),
)


def may_have_moved(query: str, zone: str, before: str, now: str) -> bool:
    """Whether what `query` reads of the clock can differ between two instants."""
    if re.search(r"now\(\)(?!::DATE)|timestamp\b|localtime", query):
        return before != now
    first, second = (datetime.fromisoformat(t).astimezone(ZoneInfo(zone)) for t in (before, now))
    return first.date() != second.date() and any(reading in query for reading in DAILY)


@contextmanager
def stopped(plain: duckdb.DuckDBPyConnection, instant: str) -> Iterator[None]:
    """Stops the extension's clock, and that of plain DuckDB."""
    if not instant:
        yield
        return
    zoned = f"TIMESTAMPTZ '{instant}'"
    local = f"timezone(current_setting('TimeZone'), {zoned})"
    values = dict.fromkeys(["now", "get_current_timestamp", "transaction_timestamp"], zoned)
    values |= dict.fromkeys(["current_date", "today"], f"{local}::DATE")
    values |= {"current_localtimestamp": local, "current_localtime": f"{local}::TIME"}
    macros = (f'CREATE OR REPLACE TEMP MACRO "{name}"() AS {sql}' for name, sql in values.items())
    plain.execute("; ".join(macros))
    os.environ["DUCKSTRING_CLOCK"] = instant
    try:
        yield
    finally:
        del os.environ["DUCKSTRING_CLOCK"]


class Clocked(Joins):
    readings: tuple[str, ...] = ()

    def reading(self) -> str:
        daily = self.construct(any_reading=3, daily_reading=1) == "daily_reading"
        self.readings = self.readings or (DAILY if daily else DAILY + CONTINUOUS)
        return self.one(*self.readings)

    def derived(self, scope: Scope, kind: str) -> str:
        if kind not in TEMPORAL:
            return super().derived(scope, kind)
        start = self.random.choice(TRANSITIONS).local
        hours = f"to_hours(({self.column(scope)} % 50)::INT)"
        return f"(TIMESTAMP '{start}' + {hours})::{TEMPORAL[kind]}"

    def time(self, scope: Scope) -> str:
        column = self.column(scope, self.one(*TEMPORAL))
        return self.one(*[column] * 6, f"{column}::DATE", f"({column} + INTERVAL 1 HOUR)")

    def open_ended(self, scope: Scope) -> str:
        """A time that is the clock's in some rows."""
        time, now, test = self.time(scope), self.reading(), self.predicate(scope)
        return self.one(
            f"coalesce({time}, {now})",
            f"coalesce({time}, {self.time(scope)}, {now})",
            f"CASE WHEN {test} THEN {now} ELSE {time} END",
            f"CASE WHEN {test} THEN {time} WHEN {self.column(scope)} > 1 THEN {now} END",
            f"if({test}, {time}, {now})",
        )

    def predicate(self, scope: Scope) -> str:
        form = self.construct(
            no_clock=5, bound=6, between=2, open_ended=1, unbounded=1, clock_alone=0.5
        )
        if form == "no_clock":
            return super().predicate(scope)
        time, now = self.time(scope), self.reading()
        how = self.one("<", "<=", ">", ">=", "<", ">", "=", "<>", "IS DISTINCT FROM")
        if form == "bound":
            test = self.one(f"{time} {how} {now}", f"{now} {how} {time}")
        elif form == "between":
            operands = [time, now, self.one(self.time(scope), self.reading())]
            self.random.shuffle(operands)
            test = (
                f"{operands[0]} {self.one('', '', 'NOT ')}BETWEEN {operands[1]} AND {operands[2]}"
            )
        elif form == "open_ended":
            test = f"{self.open_ended(scope)} {how} {self.one(now, self.time(scope))}"
        elif form == "unbounded":
            test = self.one(
                f"date_diff('hour', {time}::TIMESTAMP, {now}::TIMESTAMP) {how} 2",
                f"{time}::DATE IN (current_date, current_date - 1)",
                f"len(list_filter([{time}], lambda e: e {how} {now})) > 0",
            )
        else:
            test = f"day({now}) % 2 = 0"
        self.simpler.append((f"({test})", f"({self.column(scope)} > 1)"))
        return f"({test})"

    def integer(self, scope: Scope) -> str:
        form = self.construct(no_clock=40, some_rows=2, every_row=0.3)
        if form == "no_clock":
            return super().integer(scope)
        number = self.column(scope)
        result = f"(hour({self.open_ended(scope)}::TIMESTAMP) % 4)"
        if form == "every_row":
            result = f"({SWEEPS} ({number} + day({self.reading()})) % 4)"
        self.simpler.append((result, number))
        return result

    def inequality(self, left: Scope, right: Scope) -> str:
        if self.construct(no_clock=3, open_ended=1) == "no_clock":
            return super().inequality(left, right)
        return f"({self.time(left)} {self.one('<', '<=', '>')} {self.open_ended(right)})"

    def filter(self, scope: Scope, depth: int) -> str:
        return self.predicate(scope) if self.chance(0.3) else super().filter(scope, depth)

    def operand_count(self) -> int:
        """Few, since a join of many is mostly empty and shows no move of the clock."""
        return min(super().operand_count(), self.random.choice([1, 2, 2, 3]))

    def outputs(self, scope: Scope) -> list[Value]:
        shown = [Value(self.predicate(scope), "bool")] if self.chance(0.5) else []
        return super().outputs(scope) + shown

    def productions(self, depth: int) -> dict[str, float]:
        return {**super().productions(depth), "parameters": 0.7}

    def parameters(self, depth: int) -> Relation:
        """The clock by way of a subquery of one row."""
        rows, now, alias = self.operand(depth), self.reading(), self.name("a")
        time, values = self.time(rows.scope), self.outputs(rows.scope)
        if self.chance(0.4):
            return self.project(values, f"FROM {rows.sql} WHERE {time} > (SELECT {now})")
        values.append(Value(f"({time} <= {alias}.t)", "bool"))
        return self.project(values, f"FROM {rows.sql}, (SELECT {now} AS t) {alias}")


class ClockedAggregates(Clocked, Aggregates):
    pass


class ClockedNested(Clocked, Nested):
    pass
