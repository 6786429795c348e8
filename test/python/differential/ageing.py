"""The `freeze` and `expire` profiles: generated views and writes, against a model of those rules.

The rows of a query come from plain SQL over the tables as they stand. The model adds what is
frozen, what has expired, and what an append view has kept.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import duckdb

from .check import Mismatch, check_counts
from .history import History, SourceState, Step, View, Write, values
from .keeping import keeping
from .oracle import Connection, Result, Rows, Undefined, bag, difference, read, scratch_database
from .tuning import thresholds

PROFILES = ("freeze", "expire")
FOLLOWER = "follower"
INTEGER = r"\w*INT(EGER)?"
Test = Callable[[tuple[Any, ...]], bool]

# SQL, its meaning for a value and a bound, and whether a rising bound is known to widen it.
FORMS: list[tuple[str, Callable[[Any, int], bool], bool]] = [
    *[("{c} < {b}", lambda c, b: c is not None and c < b, True)] * 4,
    ("{b} > {c} OR {c} IS NULL", lambda c, b: c is None or c < b, True),
    ("{c} >= 4 - {b} AND {c} <> 2", lambda c, b: c is not None and c >= 4 - b and c != 2, True),
    ("{c} - {b} < 0", lambda c, b: c is not None and c < b, False),
    ("{c} = {b} - 1", lambda c, b: c == b - 1, False),
]
# Each stands for the bound, which the last one has in its text.
BOUNDS = ["(day(current_date) - 10)", "(SELECT v FROM bound)", "bound()", "({})"]


def minus(rows: Rows, others: Rows) -> Rows:
    """The bag difference. A row may hold a list, so it goes by its spelling."""
    left, kept = bag(others), []
    for row in rows:
        left[repr(row)] -= 1
        kept += [row] * (left[repr(row)] < 0)
    return kept


@dataclass
class Rule:
    """A condition on the column at one place."""

    column: str
    at: int
    form: int
    bound: str

    def sql(self, bound: int) -> str:
        return FORMS[self.form][0].format(c=self.column, b=self.bound.format(bound))

    def test(self, bound: int) -> Test:
        return lambda row: FORMS[self.form][1](row[self.at], bound)


@dataclass
class Model:
    """What one view must hold."""

    view: View
    query: str
    rows: Rows = field(default_factory=list)
    is_defined: bool = False
    rule: Rule | None = None
    frozen: Rows = field(default_factory=list)
    regions: list[Test] = field(default_factory=list)  # The last is the present one.
    bound: int | None = None  # That of the present region.
    last_query: Rows = field(default_factory=list)
    key: list[int] = field(default_factory=list)
    excuses: set[str] = field(default_factory=set)  # Why its next run may recompute.

    def key_of(self, row: tuple[Any, ...]) -> str:
        return repr([row[at] for at in self.key])

    def unfrozen(self, rows: Rows) -> Rows:
        keys = {self.key_of(row) for row in self.frozen if self.key}
        return [
            r for r in rows if self.key_of(r) not in keys and not any(t(r) for t in self.regions)
        ]

    def expected(self, query: Rows) -> Rows:
        if self.view.kind != "append":
            return self.frozen + self.unfrozen(query)
        if self.key:
            keys = set(map(self.key_of, self.rows))
            return self.rows + [row for row in query if self.key_of(row) not in keys]
        return self.rows + minus(query, self.last_query)

    def freeze(self, region: Test, bound: int) -> None:
        live = self.unfrozen(self.rows)
        self.frozen = [*minus(self.rows, live), *filter(region, live)]
        # An earlier region that has lost its rows is let go only when the present one moves.
        if bound != self.bound or not self.regions:
            earlier = [t for t in self.regions if any(t(r) and not region(r) for r in self.rows)]
            self.regions, self.bound = [*([] if self.key else earlier), region], bound


class Player:
    def __init__(self, con: Connection, history: History) -> None:
        self.con, self.history, self.script = con, history, list[str]()
        self.random = Random(f"ageing {history.profile} {history.seed}")
        self.states = {source.name: SourceState(source) for source in history.sources}
        self.models = [Model(it, it.query) for it in history.views if it.kind != "sql"]
        self.bound, self.is_forced = self.random.choice([0, 1, 1, 2]), False
        self.expiring: dict[str, Rule] = {}
        self.expired: dict[str, set[Any]] = {name: set() for name in self.states}

    def call(self, sql: str) -> list[dict[str, Any]]:
        self.script.append(sql)
        try:
            result = read(self.con, sql)
        except duckdb.Error as error:
            self.recompute_all()
            raise Mismatch(f"error: {str(error).splitlines()[0]}", str(error)[:600]) from error
        names = [name for name, _ in result.columns]
        return [dict(zip(names, row, strict=True)) for row in result.rows]

    def stored(self, name: str) -> Rows:
        return read(self.con, f"SELECT COLUMNS(lambda c: c <> '_duckstring_f') FROM {name}").rows

    def recompute(self, model: Model, over: str = "now", optimised: bool = True) -> Result:
        """`over` is the schema of the sources: as they stand, or `before` this refresh."""
        with self.con.cursor() as plain:
            plain.execute(f"SET search_path = 'history.{over},history.main'")
            plain.execute(f"PRAGMA {'enable' if optimised else 'disable'}_optimizer")
            try:
                return read(plain, model.query)
            except duckdb.Error as error:
                raise Undefined(f"{str(error).splitlines()[0]}\n{model.query}") from error

    def recompute_all(self) -> None:
        """An error is no fault where plain DuckDB has it too."""
        for model in self.models:
            if model.is_defined:
                self.recompute(model)

    def rule(self, columns: list[tuple[str, str]], forms: int, bounds: list[str]) -> Rule | None:
        numbers = [
            (name, at) for at, (name, kind) in enumerate(columns) if re.fullmatch(INTEGER, kind)
        ]
        numbers = [it for it in numbers if not it[0].startswith("z")]
        if not numbers:
            return None
        name, at = self.random.choice([numbers[0], *numbers])
        return Rule(name, at, self.random.randrange(forms), self.random.choice(bounds))

    def set_bound(self, bound: int) -> None:
        is_shrunk, self.bound = bound < self.bound, bound
        os.environ["DUCKSTRING_CLOCK"] = f"2026-03-{10 + bound} 12:00:00+00"
        self.script.append(f"-- DUCKSTRING_CLOCK={os.environ['DUCKSTRING_CLOCK']}")
        self.call(f"CREATE OR REPLACE TABLE bound AS SELECT {bound} AS v")
        for model in self.models:
            if model.rule and (is_shrunk or not FORMS[model.rule.form][2]):
                model.excuses.add("region")

    def write(self, write: Write) -> None:
        state = self.states[write.source]
        source, before, name = state.source, Counter(state.rows), write.source
        call = state.write(write)
        if state.runs == 1 and self.history.profile == "expire" and source.storage != "table":
            columns = [(n, kind) for n, kind in source.columns if n in ("id", "n", "k")]
            if self.random.random() < 0.7 and (rule := self.rule(columns, 5, BOUNDS[:3])):
                self.expiring[name] = rule
        option = f", expire := $${self.expiring[name].sql(0)}$$" if name in self.expiring else ""
        if not source.storage:
            self.call(call[:-1] + option * (state.runs == 1) + ")")
            return
        table, after = f"raw_{name}" if source.storage == FOLLOWER else name, Counter(state.rows)
        if state.runs > 1 and not before - after:
            self.call(f"INSERT INTO {table} {values(source.columns, (after - before).elements())}")
        else:
            self.call(f"CREATE OR REPLACE TABLE {table} AS {values(source.columns, state.rows)}")
        if source.storage == FOLLOWER and state.runs == 1:
            key = f", pk := {list(source.key)}" if source.key else ""
            self.call(f"CALL trickle_follow('{name}', '{table}'{key}{option})")

    def define(self, model: Model, freeze: str | None) -> dict[str, Any]:
        option = "" if freeze is None else f", freeze := $${freeze}$$"
        view = model.view
        options = f"{view.options}, {view.strategy}{option}"
        return self.call(f"CALL trickle_view('{view.name}', $${model.query}$${options})")[-1]

    def start(self) -> None:
        self.call("CREATE SCHEMA now; CREATE SCHEMA before")
        for name in self.states:
            columns = "COLUMNS(lambda c: c <> '_duckstring_f')"
            self.call(f"CREATE VIEW now.{name} AS SELECT {columns} FROM main.{name}")
        self.copy_sources()
        for view in self.history.views:
            if view.kind == "sql":
                for schema in ("main", "now", "before"):
                    self.call(f"CREATE VIEW {schema}.{view.name} AS {view.query}")
                continue
            [model] = [it for it in self.models if it.view is view]
            result, model.is_defined = self.recompute(model), True
            chance = 0.8 if self.history.profile == "freeze" or view is self.history.views[0] else 0
            if view.kind == "merge" and self.random.random() < chance:
                model.rule = self.rule(result.columns, len(FORMS), BOUNDS)
            report = self.define(model, model.rule.sql(self.bound) if model.rule else None)
            listed = f"SELECT pk FROM trickle_tables(name := '{view.name}', check_stale := false)"
            [(key,)] = read(self.con, listed).rows
            model.key = [[name for name, _ in result.columns].index(name) for name in key]
            self.judge(model, report)
            if view.kind == "append":
                self.call(f"CREATE VIEW now.{view.name} AS SELECT {columns} FROM main.{view.name}")

    def copy_sources(self) -> None:
        for name in self.states:
            self.con.execute(f"CREATE OR REPLACE TABLE before.{name} AS FROM now.{name}")

    def compare(self, model: Model, actual: Rows, over: str, rule: Callable[[Rows], Rows]) -> Rows:
        result = self.recompute(model, over)
        if found := difference(actual, Result(result.columns, rule(result.rows)), False):
            if difference(self.recompute(model, over, False).rows, result, False):
                raise Undefined(f"two answers\n{model.query}")
            raise Mismatch(f"wrong rows over the sources of {over}", f"{model.view.name}: {found}")
        return result.rows

    def judge(self, model: Model, report: dict[str, Any], has_expired: bool = False) -> None:
        actual, name = self.stored(model.view.name), model.view.name
        keeps_rows = bool(model.rule) or model.view.kind == "append"
        # An expiry changes no row of such a view.
        over = "before" if has_expired and keeps_rows else "now"
        try:
            model.last_query = self.compare(model, actual, over, model.expected)
        except Mismatch:
            if not (has_expired and model.rule):
                raise
            # An expiry runs it a second time, which takes in what has just left its region.
            model.rows = model.expected(self.recompute(model, over).rows)
            model.freeze(model.rule.test(self.bound), self.bound)
            model.last_query = self.compare(model, actual, over, model.expected)
        if bag(model.frozen) - bag(actual):
            raise Mismatch("a frozen row changed", name)
        if not has_expired and report["inserted"] is not None and "hand" not in model.excuses:
            before, after = bag(model.rows), bag(actual)
            if "definition" not in model.excuses:
                check_counts(report, (after - before).total(), (before - after).total(), True)
        reason, strategy = report["reason"] or "", report["strategy"]
        excuses = "|".join([*model.excuses, "keeps no changelog", "columns changed"])
        if strategy in ("partial", "full") and not (self.is_forced or re.search(excuses, reason)):
            raise Mismatch(f"strategy {strategy}: {reason}", name)
        model.rows, was_unsettled = actual, "region" in model.excuses
        model.excuses = {"region"} if was_unsettled else set()
        if model.rule:
            model.freeze(model.rule.test(self.bound), self.bound)
        if has_expired and keeps_rows:
            unfrozen = model.unfrozen(actual) if model.rule and not was_unsettled else []
            rule = model.unfrozen if model.rule and not was_unsettled else lambda _: []
            model.last_query = self.compare(model, unfrozen, "now", rule)

    def disturb(self, model: Model) -> None:
        """One of the things that must lose no frozen row, or a thaw."""
        name, draw = model.view.name, self.random.random()
        if not model.rule or self.history.profile == "expire":
            return
        if draw < 0.15 and model.rows:
            at = self.random.randrange(len(model.rows))
            rowid = f"(SELECT rowid FROM {name} LIMIT 1 OFFSET {at})"
            self.call(f"DELETE FROM {name} WHERE rowid = {rowid}")
            model.rows = self.stored(name)
            model.frozen = minus(model.frozen, minus(model.frozen, model.rows))
            model.excuses.add("hand")
            for reader in self.models[self.models.index(model) + 1 :]:
                reader.excuses.add("hand")
        elif draw < 0.25 and "extra" not in model.query and model is self.models[-1]:
            model.query = f"SELECT *, 7 AS extra FROM ({model.query})"
            model.frozen = [(*row, None) for row in model.frozen]
            model.excuses.add("definition")
            self.judge(model, self.define(model, model.rule.sql(self.bound)))
        elif draw < 0.32:
            model.rule, model.frozen, model.regions = None, [], []
            model.excuses |= {"thawed", "afresh"}
            self.judge(model, self.define(model, ""))

    def refresh(self, step: Step) -> None:
        for model in self.models:
            self.disturb(model)
            # Only a new call can move a bound that is in the text.
            if model.rule and model.rule.bound == BOUNDS[-1]:
                self.judge(model, self.define(model, model.rule.sql(self.bound)))
        # A view that has just read an edited one is recomputed again when that is put right.
        for at, model in enumerate(self.models):
            for reader in self.models[at + 1 :] if "hand" in model.excuses else []:
                reader.excuses |= {"afresh", "schema of a source"}
        if self.history.profile == "expire":
            return self.refresh_and_expire()
        is_full = self.random.random() < 0.15
        name = f"name := '{step.refresh}'" if step.refresh else ""
        arguments = ", ".join(filter(None, [name, "strategy := 'full'" * is_full]))
        reports = {it["name"]: it for it in self.call(f"CALL trickle_refresh({arguments})")}
        for model in self.models:
            if model.view.name in reports:
                model.excuses |= {"strategy is 'full'"} if is_full else set()
                self.judge(model, reports[model.view.name])

    def refresh_and_expire(self) -> None:
        followers = [n for n, it in self.states.items() if it.source.storage == FOLLOWER]
        for name in followers:
            held = self.stored(name)
            self.call(f"CALL trickle_refresh(name := '{name}')")
            self.check_follower(name, held)
        self.copy_sources()
        is_full = self.random.random() < 0.2
        strategy = "strategy := 'full'" * is_full
        reports = {it["name"]: it for it in self.call(f"CALL trickle_refresh({strategy})")}
        for name in self.states:
            self.check_expiry(name, reports.get(name))
        for model in self.models:
            model.excuses |= {"strategy is 'full'"} if is_full else set()
            self.judge(model, reports[model.view.name], has_expired=True)

    def check_follower(self, name: str, held: Rows) -> None:
        rows, raw = Counter(self.stored(name)), Counter(self.stored(f"raw_{name}"))
        is_old = self.expiring[name].test(self.bound) if name in self.expiring else lambda _: False
        if rows - raw or not all(map(is_old, raw - rows)):
            raise Mismatch("a follower differs from its source", f"{name}: {rows}, {raw}")
        # A stored key may take the values that it had when it expired.
        key_of, is_keyed = self.states[name].source.key_of, self.states[name].source.key
        known = {key_of(row) for row in held if is_keyed}
        if back := [r for r in rows if r in self.expired[name] and key_of(r) not in known]:
            raise Mismatch("a follower brought back expired rows", f"{name}: {back}")

    def check_expiry(self, name: str, report: dict[str, Any] | None) -> None:
        before, after = self.stored(f"before.{name}"), self.stored(name)
        gone, state = Counter(before) - Counter(after), self.states[name]
        is_due = self.expiring[name].test(self.bound) if name in self.expiring else lambda _: False
        if Counter(after) - Counter(before) or not all(map(is_due, gone)):
            raise Mismatch("other rows than the due ones changed", f"{name}: {before}, {after}")
        if gone and (report is None or report["deleted"] != gone.total()):
            raise Mismatch("wrong count of expired rows", f"{name}: {report}, not {gone}")
        guards = "|".join(it.view.name for it in self.models if it.rule) or "no view"
        if any(map(is_due, after)) and not re.search(guards, (report or {}).get("reason") or ""):
            raise Mismatch("rows wait for no view", f"{name}: {report}")
        if gone and state.source.mode == "merge":
            versions = f"(SELECT * EXCLUDE (valid_from, valid_to) FROM trickle_versions('{name}'))"
            if set(gone) & set(self.stored(versions)):
                raise Mismatch("expired rows are in the history", name)
        self.expired[name] |= set(gone)
        if gone and not state.source.storage:
            typed = read(self.con, values(state.source.columns, state.rows)).rows
            state.rows = [r for r, row in zip(state.rows, typed, strict=True) if row not in gone]

    def play(self) -> None:
        self.call(f"SET threads = {self.history.threads}; SET TimeZone = 'UTC'")
        self.call("CREATE TABLE bound (v INT); CREATE MACRO bound() AS (SELECT v FROM bound)")
        for number, step in enumerate(self.history.steps):
            rises = [0, 1, 1, 2] + [-1] * (self.history.profile == "freeze")
            self.set_bound(max(0, self.bound + self.random.choice(rises)) if number else self.bound)
            for write in step.writes:
                self.write(write)
            self.is_forced |= bool(step.keep)
            self.script.append(f"-- DUCKSTRING_KEEP={step.keep}")
            with keeping(step.keep):
                self.refresh(step) if number else self.start()
        for verdict in self.call("FROM trickle_verify_all()"):
            if not verdict["ok"]:
                self.recompute_all()
                raise Mismatch(f"not verified: {verdict['detail']}", verdict["name"])


def check(con: Connection, history: History) -> Mismatch | Undefined | None:
    player = Player(con, history)
    try:
        with scratch_database(con), thresholds(history.is_large):
            player.play()
    except Undefined as reason:
        return reason
    except Mismatch as failure:
        failure.script = player.script
        return failure
    finally:
        os.environ.pop("DUCKSTRING_CLOCK", None)
    return None
