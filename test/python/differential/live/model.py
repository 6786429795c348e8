"""What is known of each table and view, and the judgement of what a call did to one."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from threading import Timer

import duckdb

from ..check import LOSES_SIGNS, Mismatch, check_counts, found_lost_sign
from ..history import History, Source, View
from ..keeping import explains, may_run_unasked
from ..oracle import Connection, Undefined
from ..tuning import UNLOGGED
from .database import Database, Report
from .events import FOLLOWER, PLAIN, SPARE
from .snapshots import Snapshot, Snapshots, agree, changed_keys, spelled

# The reasons for which the default strategy may recompute, and for which a mirror may.
BY_SIZE = re.compile(r"more than p = |an estimated")
# The same for a large view, which may keep little of a plain table.
BY_COST = re.compile(r"nothing was kept of|rewritten|keeps no state|kept no state|built afresh")
LEFT_BEHIND = re.compile(r"more rows have changed than it has")
# Any call may be the one to take a flipped zero for an edit, or to replace a mirror that has one.
AFTER_A_FLIP = re.compile(r"by hand|written by another call|had no mirror")
# DuckDB 1.5 runs some joins as nested loops despite their equality, which takes minutes each time.
ORACLE_SECONDS = 30


@dataclass
class Past:
    """A history as it was before something that must leave most of it alone."""

    query: str
    entries: Snapshot
    spared: list[str] = field(default_factory=list)  # Queries for the keys that may differ.
    files: list[Snapshot] = field(default_factory=list)  # What those queries read.


@dataclass(eq=False)
class Node:
    """A source or a view."""

    name: str
    source: Source | None = None
    view: View | None = None
    seed: int | None = None
    inputs: list[Node] = field(default_factory=list)  # Those that it reads, through SQL views.
    has_cursor: bool = False
    text: str = ""  # Its query, with those of the SQL views that it reads.

    rows: Snapshot | None = None  # As of the last call or edit.
    expected: Snapshot | None = None  # None if that may have changed.
    past: Past | None = None
    unedited: Snapshot | None = None  # Its rows before edits that no call has seen yet.
    is_behind: bool = False
    may_recompute: bool = False
    edited: set[str] = field(default_factory=set)  # It must recompute because these were.
    passed_over: bool = False  # Whether others have read a change that it has not.
    loses_signs: bool = False
    keep: str = ""  # As of its last run that did any work.
    key: list[str] | None = None  # Of a view, as of its last recompute.
    unlogged_changes: int = 0  # As for a `Progress`.

    @property
    def storage(self) -> str:
        return self.source.storage if self.source else ""

    @property
    def is_refreshed(self) -> bool:
        return self.view is not None or self.storage == FOLLOWER

    @property
    def is_append(self) -> bool:
        return self.source is not None and self.source.mode == "append"

    @property
    def is_unlogged(self) -> bool:
        return self.view is not None and UNLOGGED in self.view.options

    def upstream(self) -> list[Node]:
        """Each after its own inputs."""
        return list(dict.fromkeys(it for one in self.inputs for it in (*one.upstream(), one)))

    def select(self) -> str:
        is_stamped = self.is_append and not self.storage
        return f"SELECT *{' EXCLUDE (_duckstring_f)' * is_stamped} FROM {self.name}"


class Model:
    def __init__(self, database: Database, twin: Connection, snapshots: Snapshots) -> None:
        self.database, self.twin, self.snapshots = database, twin, snapshots
        self.nodes: dict[str, Node] = {}
        self.keep, self.is_real_size = "", False

    def add_view(self, history: History, view: View) -> Node:
        seen = [it for it in history.views if it.kind == "sql" and view.reads(it.name)]
        reads = [view, *seen]
        inputs = [node for name, node in self.nodes.items() if any(v.reads(name) for v in reads)]
        text = "\n".join(it.query for it in reads)
        node = Node(view.name, view=view, seed=history.seed, inputs=inputs, text=text)
        self.nodes[view.name] = node
        return node

    def readers(self, node: Node) -> list[Node]:
        return [other for other in self.nodes.values() if node in other.inputs]

    def note_change(self, node: Node) -> None:
        """The rows that `node` ought to have may be others now."""
        for other in self.nodes.values():
            if other is node or node in other.upstream():
                other.expected, other.is_behind = None, other.is_refreshed

    def excuse_readers(self, node: Node, only_stars: bool = False) -> None:
        star = re.compile(r"SELECT \*|, \* |(^|\()FROM ", re.MULTILINE)
        for reader in self.readers(node):
            reader.is_behind = True
            reader.may_recompute |= not only_stars or star.search(reader.text) is not None

    def take(self, node: Node, sql: str, con: Connection | None = None) -> Snapshot:
        inexact, key = (node.view.inexact, "") if node.view else ((), "id")
        snapshot = self.snapshots.take(con or self.database.con, sql, inexact, key)
        node.loses_signs |= LOSES_SIGNS and snapshot.has_both_zeros
        return snapshot

    def note_zeros(self, node: Node) -> None:
        """A plain table's rows are checked only at the end, and its mirror may lose a sign."""
        if LOSES_SIGNS and not node.loses_signs:
            self.take(node, f"FROM {node.name}", self.twin)

    def may_lose_signs(self, node: Node) -> bool:
        return any(it.loses_signs for it in (node, *node.upstream()))

    def hash_for(self, node: Node) -> str:
        return "exact" if self.may_lose_signs(node) else "signed"

    def recompute(self, node: Node) -> Snapshot:
        query = node.view.query if node.view else f"FROM {node.name}"
        timer = Timer(ORACLE_SECONDS, self.twin.interrupt)
        timer.start()
        try:
            node.expected = node.expected or self.take(node, query, self.twin)
        except duckdb.Error as error:
            raise Undefined(f"{str(error).splitlines()[0]}\n{query}") from error
        finally:
            timer.cancel()
        return node.expected

    def confirm(self, node: Node) -> None:
        """Asks again, with only the optimisers without which a join is a cross product."""
        first, node.expected = self.recompute(node), None
        [(names,)] = self.twin.execute(
            "SELECT string_agg(name) FROM duckdb_optimizers() "
            "WHERE name NOT IN ('filter_pushdown', 'join_order')"
        ).fetchall()
        self.twin.execute(f"SET disabled_optimizers = '{names}'")
        try:
            if self.snapshots.differing(self.recompute(node), first, "signed"):
                raise Undefined(f"two answers\n{node.text}")
        finally:
            self.twin.execute("RESET disabled_optimizers")

    def check_rows(self, node: Node) -> None:
        expected = self.recompute(node)
        node.rows = actual = self.take(node, node.select())
        if actual.columns != expected.columns:
            detail = f"{node.name}: {actual.columns}, not {expected.columns}"
            raise Mismatch("wrong columns", detail)
        by = self.hash_for(node)
        if hashes := self.snapshots.differing(actual, expected, by):
            self.confirm(node)
            has = spelled(self.database.con, actual, by, hashes)
            detail = f"{node.name} has {has}\nand not {spelled(self.twin, expected, by, hashes)}"
            raise Mismatch("wrong rows" if node.view else "wrong source rows", detail)

    def judge(self, node: Node, report: Report, allowed: set[str]) -> None:
        """Checks the rows, strategy, counts and history after a call that ran `node`."""
        before = node.rows
        self.check_rows(node)
        self.check_strategy(node, report, allowed)
        self.check_counts(node, report, before)
        if before and node.rows and before.columns != node.rows.columns and node.view:
            node.past = None
            self.excuse_readers(node)
        if node.view and report["strategy"] in ("initial", "full"):
            self.note_key(node)
        self.settle(node, report)

    def note_key(self, node: Node) -> None:
        """A view may gain or lose its key with a source's, which is a change of its schema."""
        query = f"SELECT pk FROM trickle_tables(name := '{node.name}', check_stale := false)"
        [(key,)] = self.database.con.execute(query).fetchall()
        if node.key not in (None, key):
            self.excuse_readers(node)
        node.key = key

    def settle(self, node: Node, report: Report) -> None:
        was_edited = node.unedited is not None
        for reader in self.readers(node):
            reader.is_behind |= report["changed"]
            if node.is_unlogged and report["changed"]:
                reader.unlogged_changes += 2 if report["inserted"] is None else 1
                reader.may_recompute |= reader.unlogged_changes > 1
        node.keep = node.keep if report["strategy"] == "skipped" else self.keep
        node.unlogged_changes = 0
        node.is_behind = node.may_recompute = node.passed_over = False
        node.edited, node.unedited = set(), None
        for source in node.inputs:
            for other in self.readers(source) if source.storage == PLAIN else []:
                other.passed_over |= other.is_behind
        if node.past or was_edited:
            self.check_history(node)

    def allowed(self, node: Node) -> set[str]:
        """The strategies that a refresh may report."""
        if node.edited:
            return {"full"}
        if node.storage == FOLLOWER and not node.has_cursor:
            return {"full"}
        # A follower's source is compared in every run.
        is_due = node.is_behind or node.storage == FOLLOWER
        return {"skipped", *["incremental"] * is_due, *["full"] * node.may_recompute}

    def check_strategy(self, node: Node, report: Report, allowed: set[str]) -> None:
        strategy, reason = report["strategy"], report["reason"] or ""
        is_auto = node.view is not None and "'auto'" in node.view.strategy
        is_excused = (
            (is_auto and "incremental" in allowed and BY_SIZE.search(reason))
            or (node.passed_over and LEFT_BEHIND.search(reason))
            or (self.may_lose_signs(node) and AFTER_A_FLIP.search(reason))
            or found_lost_sign(reason)
        )
        reads_table = any(it.storage == PLAIN for it in node.inputs)
        is_due = "incremental" in allowed or (reads_table and may_run_unasked(node.keep))
        is_chosen = (
            node.view is not None
            and not node.edited
            and (
                (is_due and explains(node.keep, self.keep, reason))
                if self.keep
                else (is_auto and self.is_real_size and reads_table and BY_COST.search(reason))
            )
        )
        if self.keep.endswith("none") and node.view:
            allowed = allowed - {"incremental"}
        elif is_chosen:
            allowed = allowed | {"incremental"}
        if strategy not in allowed and not (
            (is_excused or is_chosen) and strategy in ("full", "partial")
        ):
            detail = f"{node.name}: expected {' or '.join(sorted(allowed))}"
            raise Mismatch(f"strategy {strategy}: {report['reason']}", detail)

    def check_counts(self, node: Node, report: Report, before: Snapshot | None) -> None:
        after = node.rows
        if after is None or (before and before.columns != after.columns):
            return
        if report["inserted"] is None and node.is_unlogged and report["strategy"] != "incremental":
            return
        if before is None:
            check_counts(report, after.sums["weight"], 0, first=True)
        elif self.may_lose_signs(node):
            net = after.sums["weight"] - before.sums["weight"]
            if report["inserted"] - report["deleted"] != net:
                raise Mismatch("wrong counts", f"{report}, but it grew by {net} rows")
        else:
            check_counts(report, *self.snapshots.counts(before, after), first=False)

    def note_edit(self, node: Node, before: Snapshot) -> None:
        """The table was edited by hand, and had the rows `before`."""
        node.rows = after = self.take(node, node.select())
        node.unedited = node.unedited or before
        if before.columns == after.columns:
            self.spare(node, changed_keys(before, after), before, after)
        # An edit may change nothing, or take an earlier one back.
        differs = not agree(node.unedited, after, "exact")
        must = self.readers(node) if node.source else [node]
        for other in (node, *self.readers(node)):
            other.is_behind = other.may_recompute = other.is_refreshed
            other.edited.discard(node.name)
            if differs and other in must:
                other.edited.add(node.name)

    def remember_past(self, node: Node) -> None:
        if node.past or node.unedited or node.is_unlogged or node.storage == PLAIN:
            return
        log = node.name if node.is_append else f"{node.name}__changelog"
        relation = self.database.con.sql(f"FROM {log}")
        # The spare column may be gone by the time that the query runs again.
        columns = zip(relation.columns, relation.types, strict=True)
        items = ", ".join(f'"{it}"::{type_} AS "{it}"' for it, type_ in columns if it != SPARE)
        [(last,)] = relation.aggregate("coalesce(max(_duckstring_f), '-infinity')::TEXT").fetchall()
        query = f"SELECT {items} FROM {log} WHERE _duckstring_f <= '{last}'"
        node.past = Past(query, self.take(node, query))

    def spare(self, node: Node, keys: str, *files: Snapshot) -> None:
        if node.past:
            node.past.spared.append(keys)
            node.past.files += files

    def check_history(self, node: Node) -> None:
        """Rows that nothing touched have the history that they had, and it sums to the table."""
        by, past, node.past = self.hash_for(node), node.past, None
        if past:
            entries = self.take(node, past.query)
            if count := self.snapshots.rewritten(past.entries, entries, past.spared, by):
                self.database.note(past.query)
                detail = f"{node.name}: {count} of {past.entries.sums['weight']} entries differ"
                raise Mismatch("untouched rows lost their history", detail)
        if node.rows and not node.is_append and node.storage != PLAIN:
            log = self.take(node, f"SELECT * EXCLUDE (_duckstring_f) FROM {node.name}__changelog")
            by = "exact" if self.may_lose_signs(node) else "whole"
            if log.columns != node.rows.columns or not agree(log, node.rows, by):
                self.database.note(f"FROM {node.name}__changelog")
                hashes = self.snapshots.differing(log, node.rows, by)
                has = spelled(self.database.con, log, by, hashes or [0])
                raise Mismatch("changelog does not sum to the table", f"{node.name}: it has {has}")
