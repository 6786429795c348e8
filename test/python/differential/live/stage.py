"""Carries out events on the sources of the database under test, and on their plain twins."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ..check import Mismatch
from .database import Report
from .events import FOLLOWER, PLAIN, SPARE, Event, scatter, secret
from .model import Model, Node

ORIGIN = "origin_"  # Before a follower's name, the table that it follows.
STAMP_ZERO = "'2020-01-01 00:00:00'"


def unused(added: str, table: str) -> str:
    return f"SELECT a.* FROM ({added}) a ANTI JOIN {table} t ON a.id IS NOT DISTINCT FROM t.id"


def updated(event: Event) -> str:
    return f"* REPLACE (if({event.changed}, {event.value}, {event.column}) AS {event.column})"


def with_added(rows: str, event: Event, table: str) -> str:
    return f"({rows}) UNION ALL BY NAME ({unused(event.added, table)})" if event.added else rows


def next_state(event: Event, table: str) -> str:
    rows = f"SELECT {updated(event)} FROM {table} WHERE NOT ({event.gone})"
    return with_added(rows, event, table)


def update(event: Event, table: str, also: dict[str, str]) -> str:
    values, where = {event.column: event.value, **also}.items(), f"WHERE {event.changed}"
    if event.column != "w":
        return f"UPDATE {table} SET {', '.join(f'{to} = {it}' for to, it in values)} {where}"
    # DuckDB's UPDATE does not replace one zero by the other.
    items = ", ".join(f"{it} AS {to}" for to, it in values)
    return (
        f"CREATE TEMP TABLE changed AS SELECT * REPLACE ({items}) FROM {table} {where}; "
        f"DELETE FROM {table} {where}; INSERT INTO {table} FROM changed; DROP TABLE changed"
    )


def statements(event: Event, table: str, **also: str) -> list[str]:
    """The same change as plain SQL. New rows are chosen first, as the ids in use decide which."""
    added = f"CREATE TEMP TABLE added AS {unused(event.added, table)}"
    return [
        *[added] * bool(event.added),
        *[f"DELETE FROM {table} WHERE {event.gone}"] * (event.gone != "false"),
        *[update(event, table, also)] * (event.changed != "false"),
        *[f"INSERT INTO {table} BY NAME FROM added; DROP TABLE added"] * bool(event.added),
    ]


class Stage:
    def __init__(self, model: Model) -> None:
        self.model, self.database, self.twin = model, model.database, model.twin
        self.step, self.has_rival = 0, False
        self.cursor_type = ""

    def both(self, *sqls: str) -> None:
        for sql in sqls:
            self.twin.execute(sql)
            self.database.run(sql)

    def call(self, sql: str, in_checkpoint: bool = False, target: str = "") -> list[Report]:
        """Runs a function of the extension, beside the other connection if that is about."""
        if not (self.has_rival or in_checkpoint):
            return self.database.run(sql)
        nodes = self.model.nodes.values()
        moved = [it for it in nodes if it.storage == PLAIN and it.name != target]
        for node in moved:
            for reader in self.model.readers(node):
                reader.is_behind = True
        origins = [ORIGIN + it.name for it in nodes if it.storage == FOLLOWER]
        tables = [*(it.name for it in moved), *origins]
        with self.database.rival(tables, in_checkpoint, Random(f"{self.step} {sql}")):
            return self.database.run(sql)

    def inlet(self, node: Node, event: Event, rows: str, options: str = "") -> Report:
        if event.staged:
            self.database.run(f"CREATE TABLE staging AS {rows}")
        source = "'staging'" if event.staged else f"$${rows}$$"
        sql = f"CALL trickle_{event.method}('{node.name}', {source}{options})"
        (report,) = self.call(sql, event.kind == "write_in_checkpoint", node.name)
        if event.staged:
            self.database.run("DROP TABLE staging")
        return report

    def first_options(self, node: Node) -> str:
        assert node.source
        return ", pk := 'id'" * bool(node.source.key) + node.source.options

    def become(self, node: Node, rows: str) -> None:
        self.twin.execute(f"CREATE OR REPLACE TABLE {node.name} AS {rows}")
        self.model.note_change(node)

    def fitted(self, node: Node, event: Event) -> Event:
        """Leaves the spare column out of the new rows once the table has lost it."""
        if event.added and SPARE not in self.twin.table(node.name).columns:
            return replace(event, added=f"SELECT * EXCLUDE ({SPARE}) FROM ({event.added})")
        return event

    def stamp(self, seconds: object) -> str:
        if self.cursor_type.startswith("TIMESTAMP"):
            return f"({self.cursor_type} {STAMP_ZERO} + to_seconds({seconds}))"
        return f"({seconds})::{self.cursor_type}"

    def followed(self, node: Node) -> str:
        return f"SELECT * EXCLUDE (shown) FROM {ORIGIN}{node.name} WHERE shown"

    def follow(self, node: Node) -> None:
        self.become(node, unused(self.followed(node), f"erased_{node.name}"))

    # The kinds of event

    def create(self, node: Node, event: Event) -> None:
        assert node.source
        if node.storage == PLAIN:
            self.both(f"CREATE TABLE {node.name} AS {event.added}")
            self.model.note_zeros(node)
            return
        if node.storage == FOLLOWER:
            self.cursor_type, node.has_cursor = event.value, event.method == "cursor"
            more = (
                f"{self.stamp(f'500 + {scatter(0, 400)}')} AS stamp, {scatter(1, 9)} > 0 AS shown"
            )
            self.both(f"CREATE TABLE {ORIGIN}{node.name} AS SELECT *, {more} FROM ({event.added})")
            self.twin.execute(f"CREATE TABLE erased_{node.name} (id INT)")
            self.follow(node)
            options = ", cursor := 'stamp'" * node.has_cursor + self.first_options(node)
            sql = f"CALL trickle_follow('{node.name}', '{self.followed(node)}'{options})"
            (report,) = self.call(sql)
        else:
            self.become(node, event.added)
            first = replace(event, method=node.source.mode)
            report = self.inlet(node, first, event.added, self.first_options(node))
        self.model.judge(node, report, {"initial"})

    def write(self, node: Node, event: Event) -> None:
        event, name = self.fitted(node, event), node.name
        if node.storage == FOLLOWER:
            return self.write_origin(node, event)
        self.become(node, next_state(event, name))
        if node.storage == PLAIN:
            rebuild = f"CREATE OR REPLACE TABLE {name} AS {next_state(event, name)}"
            for sql in [rebuild] if event.method == "rebuild" else statements(event, name):
                self.database.run(sql)
            return self.model.note_zeros(node)
        if event.method in ("statements", "rebuild"):
            # It was a plain table, and has been taken over.
            event = replace(event, method="merge")
        present = f"({node.select()})"
        touched = f"FROM {present} WHERE {event.changed} AND NOT ({event.gone})"
        fresh = with_added(f"SELECT {updated(event)} {touched}", event, name)
        rows = {
            "merge": next_state(event, name),
            "delete": f"SELECT id FROM {name} WHERE {event.gone}",
            "apply": f"SELECT *, 1 AS _duckstring_d FROM ({fresh}) UNION ALL "
            f"SELECT *, -1 FROM {name} WHERE {event.changed} OR {event.gone}",
        }.get(event.method, fresh)
        allowed = {"full" if event.method == "merge" else "incremental", "skipped"}
        allowed |= {"full"} if node.unedited else set()
        self.model.judge(node, self.inlet(node, event, rows), allowed)

    write_in_checkpoint = write

    def write_origin(self, node: Node, event: Event) -> None:
        origin, stamp = ORIGIN + node.name, self.stamp(event.stamp)
        if event.added:
            added = f"SELECT *, {stamp} AS stamp, true AS shown FROM ({event.added})"
            event = replace(event, added=added)
        if event.method == "rebuild":
            # Loaded again from nothing, with stamps that are older than any before.
            older = self.stamp(f"-1000 * {event.number} + {scatter(0, 400)}")
            rows = f"SELECT * REPLACE ({older} AS stamp) FROM ({next_state(event, origin)})"
            self.both(
                f"CREATE TABLE loading AS {rows}; DROP TABLE {origin}",
                f"ALTER TABLE loading RENAME TO {origin}",
            )
        elif event.method == "filter":
            flip = f"UPDATE {origin} SET shown = NOT shown, stamp = {stamp} WHERE {event.gone}"
            self.both(flip, *statements(replace(event, gone="false"), origin, stamp=stamp))
        else:
            self.both(*statements(event, origin, stamp=stamp))
        self.follow(node)

    def take_over(self, node: Node, event: Event) -> None:
        """The table is made a plain one, with all of its rows or none, and then a Trickle."""
        assert node.source
        event, name = self.fitted(node, event), node.name
        self.both(f"CREATE OR REPLACE TABLE {name} AS FROM {name} WHERE NOT ({event.gone})")
        if node.is_append:
            self.database.run(f"ALTER TABLE {name} DROP COLUMN _duckstring_f")
        node.source = replace(node.source, storage=PLAIN)
        kept, event = self.model.take(node, node.select()), replace(event, gone="false")
        rows = with_added(f"FROM {name} WHERE {event.method == 'merge'}", event, name)
        self.become(node, next_state(event, name))
        report = self.inlet(
            node, event, rows, f"{self.first_options(node)}, on_existing := 'take_over'"
        )
        node.source = replace(node.source, storage="")
        node.rows = None if event.method == "merge" or not kept.sums["weight"] else kept
        node.past = node.unedited = None
        self.model.excuse_readers(node)
        self.model.judge(node, report, {"initial", "incremental", "skipped"})

    def edit(self, node: Node, event: Event) -> None:
        """An inlet's table keeps an edit by hand. A follower goes back to its source."""
        if node.storage == PLAIN:
            return self.write(node, event)
        assert node.rows
        event = self.fitted(node, event)
        self.model.remember_past(node)
        if node.storage == FOLLOWER:
            # It may not have its source's latest columns yet.
            some = f"SELECT id, k FROM ({event.added})" if event.added else ""
            event = replace(event, added=some)
        else:
            self.become(node, next_state(event, node.name))
        for sql in statements(event, node.name):
            self.database.run(sql)
        self.model.note_edit(node, node.rows)

    def alteration(self, node: Node, event: Event, table: str) -> str:
        how = event.method if SPARE in self.twin.table(node.name).columns else "add"
        return (
            f"ALTER TABLE {table} "
            + {
                "add": f"ADD COLUMN {SPARE}{event.number} INTEGER",
                "widen": f"ALTER {SPARE} TYPE BIGINT",
                "drop": f"DROP COLUMN {SPARE}",
                "rename": f"RENAME {SPARE} TO {SPARE}{event.number}",
                "retype": "ALTER k TYPE BIGINT",
            }[how]
        )

    def alter(self, node: Node, event: Event) -> None:
        if node.storage:
            return self.change_columns(node, event)
        assert node.rows
        self.model.remember_past(node)
        self.both(self.alteration(node, event, node.name))
        self.model.note_change(node)
        self.model.note_edit(node, node.rows)
        for reader in self.model.readers(node):
            # A view that does not read the column need not mind it.
            reader.edited.discard(node.name)

    def change_columns(self, node: Node, event: Event) -> None:
        """The source of the table gains, loses or retypes a column."""
        event, name = self.fitted(node, event), node.name
        if node.storage == FOLLOWER:
            # A follower evolves, so it takes a new column and refuses to lose one.
            self.both(self.alteration(node, replace(event, method="add"), ORIGIN + name))
            self.model.remember_past(node)
            node.may_recompute = True
            self.follow(node)
        elif node.storage == PLAIN:
            self.both(self.alteration(node, event, name))
            self.model.note_change(node)
        else:
            self.evolve(node, event)
        self.model.excuse_readers(node, only_stars=event.method in ("add", "widen"))

    def evolve(self, node: Node, event: Event) -> None:
        assert node.source
        name, alteration = node.name, self.alteration(node, event, node.name)
        is_replaced = " DROP " in alteration or " k " in alteration
        if is_replaced:
            node.past = None
        else:
            self.model.remember_past(node)
        self.twin.execute(alteration)
        added, present = f"FROM ({unused(event.added, name)})", node.select()
        if " ADD " in alteration:
            added = f"SELECT *, id % 3 AS {SPARE}{event.number} {added}"
        elif " DROP " in alteration:
            added, present = (f"SELECT * EXCLUDE ({SPARE}) FROM ({it})" for it in (added, present))
        elif is_replaced:
            added = f"SELECT * REPLACE (k::BIGINT AS k) {added}"
        else:
            # Only a value that does not fit widens a column, so there must be a new row.
            first = f"(SELECT least(min(id), 0) - 1 FROM {name})"
            added = f"SELECT {first} AS id, (1::BIGINT << 40) AS {SPARE}"
        keeps = "" if node.source.mode == "merge" else " WHERE false"
        rows = f"(FROM ({present}){keeps}) UNION ALL BY NAME ({added})"
        self.become(node, f"(FROM {name}) UNION ALL BY NAME ({added})")
        options = ", on_schema_change := 'replace'" * is_replaced
        report = self.inlet(node, replace(event, method=node.source.mode), rows, options)
        self.model.judge(node, report, {"full", "incremental", "skipped"})

    def erase(self, node: Node, event: Event) -> dict[str, Report]:
        """Returns the reports of the views."""
        self.model.remember_past(node)
        keys = self.model.take(node, event.added, self.twin)
        self.model.spare(node, f"(SELECT key FROM {keys.file})", keys)
        if node.storage == FOLLOWER:
            self.twin.execute(f"INSERT INTO erased_{node.name} {event.added}")
        self.become(node, unused(f"FROM {node.name}", f"({event.added})"))
        reports = self.call(f"CALL trickle_erase('{node.name}', $${event.added}$$)")
        by_name = {report["name"]: report for report in reports}
        self.model.judge(node, by_name.pop(node.name), {"full", "incremental", "skipped"})
        # An erasure clears a follower's position.
        node.may_recompute = node.storage == FOLLOWER
        self.check_no_trace(secret(node.name))
        return by_name

    def check_no_trace(self, text: str) -> None:
        con = self.database.con
        tables = con.execute(
            """SELECT format('"{}"."{}"', schema_name, table_name), list(column_name)
               FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid, database_oid)
               WHERE regexp_matches(data_type, 'VARCHAR|BLOB|JSON')
               AND NOT starts_with(table_name, ?)
               GROUP BY ALL""",
            [ORIGIN],
        ).fetchall()
        for table, columns in tables:
            holds = " OR ".join(f"contains(\"{it}\"::VARCHAR, '{text}')" for it in columns)
            if found := con.execute(f"FROM {table} WHERE {holds} LIMIT 1").fetchall():
                raise Mismatch("an erased value is left", f"{table}: {str(found)[:400]}")
