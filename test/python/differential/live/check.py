"""Plays a family of histories in one database file, and judges each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from ..check import Mismatch
from ..history import History, Step
from ..keeping import KEEP, keeping
from ..oracle import Undefined
from ..tuning import thresholds
from .database import Database, Report, failure
from .events import FOLLOWER, PLAIN, Event
from .generate import LARGE
from .model import Model, Node
from .snapshots import Snapshots
from .stage import Stage

Verdict = Mismatch | Undefined | None


def check(family: Sequence[History]) -> list[Verdict]:
    """For each history, the first thing that the extension gets wrong, or why it was not judged."""
    first = family[0]
    with (
        TemporaryDirectory() as directory,
        closing(duckdb.connect(config={"threads": min(first.threads, 2)})) as twin,
        thresholds(first.is_large),
    ):
        twin.execute("SET TimeZone = 'UTC'")
        database = Database(Path(directory, "history.duckdb"), first)
        try:
            model = Model(database, twin, Snapshots(twin, Path(directory)))
            return Player(model, family).play()
        finally:
            database.con.close()


class Player:
    def __init__(self, model: Model, family: Sequence[History]) -> None:
        self.model, self.database, self.stage = model, model.database, Stage(model)
        self.family = {history.seed: history for history in family}
        self.verdicts: dict[int, Mismatch | Undefined] = {}
        model.nodes.update({it.name: Node(it.name, source=it) for it in family[0].sources})
        self.sources = list(model.nodes.values())

    def play(self) -> list[Verdict]:
        first = next(iter(self.family.values()))
        if first.threads > 1:
            self.database.make_ballast()
        self.model.is_real_size = first.rows >= LARGE
        for number, step in enumerate(first.steps):
            if step.keep != self.model.keep:
                self.model.keep = step.keep
                self.database.note(f"-- {KEEP}={step.keep}")
            with keeping(step.keep):
                self.take_step(number, step)
        for node in list(self.model.nodes.values()):
            self.attempt(node.seed, self.finish, node)
        return [self.verdicts.get(seed) for seed in self.family]

    def take_step(self, number: int, step: Step) -> None:
        self.stage.step, self.stage.has_rival = number, False
        for event in step.operations:
            self.attempt(None, self.carry_out, event)
        if number and step.refresh == "":
            return self.attempt(None, self.refresh_all)
        for seed, history in self.family.items():
            if number == 0:
                self.attempt(seed, self.define, history)
            elif name := history.steps[number].refresh:
                self.attempt(seed, self.refresh, name)

    def attempt(self, seed: int | None, work: Callable[..., None], *arguments: object) -> None:
        """A failure ends the history `seed`, or with None every history."""
        seeds = [it for it in self.family if seed in (it, None) and it not in self.verdicts]
        if not seeds:
            return
        outer, self.database.owner = self.database.owner, seed
        try:
            work(*arguments)
        except (duckdb.Error, Mismatch, Undefined) as error:
            found = failure(error) if isinstance(error, duckdb.Error) else error
            for it in seeds:
                if isinstance(found, Mismatch):
                    found = Mismatch(found.summary, found.detail)
                    found.script = self.database.script(it)
                self.verdicts.setdefault(it, found)
            if seed is not None:
                self.attempt(None, self.drop_views, seed)
        finally:
            self.database.owner = outer

    def drop_views(self, seed: int) -> None:
        """Keeps the views of a history that has ended from failing the others' calls."""
        self.database.owner = seed
        for view in reversed(self.family[seed].views):
            if self.model.nodes.pop(view.name, None):
                self.database.run(f"CALL trickle_drop('{view.name}', if_exists := true)")

    def define(self, history: History) -> None:
        for view in history.views:
            try:
                self.model.twin.execute(f"CREATE VIEW {view.name} AS {view.query}")
            except duckdb.Error as error:
                raise Undefined(f"{str(error).splitlines()[0]}\n{view.query}") from error
            if view.kind == "sql":
                self.database.run(view.definition())
                continue
            node = self.model.add_view(history, view)
            self.model.recompute(node)
            self.model.judge(node, self.stage.call(view.definition())[-1], {"initial"})

    def refresh(self, name: str) -> None:
        if node := self.model.nodes.get(name):
            due = [it for it in (*node.upstream(), node) if it.is_refreshed]
            for it in due:
                self.model.recompute(it)
            self.judge_all(due, self.stage.call(f"CALL trickle_refresh(name := '{name}')"))

    def refresh_all(self) -> None:
        for node in self.refreshed():
            self.attempt(node.seed, self.model.recompute, node)
        try:
            reports = self.stage.call("CALL trickle_refresh()")
        except duckdb.Error:
            # The views that fail by themselves are to blame, if there are any.
            ended = len(self.verdicts)
            for node in self.refreshed() if len(self.family) > 1 else []:
                self.attempt(node.seed, self.refresh, node.name)
            if len(self.verdicts) == ended:
                raise
        else:
            self.judge_all(self.refreshed(), reports)

    def refreshed(self) -> list[Node]:
        return [node for node in self.model.nodes.values() if node.is_refreshed]

    def judge_all(self, due: list[Node], reports: list[Report]) -> None:
        by_name = {report["name"]: report for report in reports}
        # An inlet's table may be reported too, when the call has taken in an edit.
        ran = [name for name in by_name if self.model.nodes[name].is_refreshed]
        if sorted(ran) != sorted(node.name for node in due):
            raise Mismatch("wrong views refreshed", f"{ran}, not {[it.name for it in due]}")
        for node in due:
            if node.source and by_name[node.name]["strategy"] != "skipped":
                self.database.lines.append((None, f"CALL trickle_refresh(name := '{node.name}')"))
            allowed = self.model.allowed(node)
            self.attempt(node.seed, self.model.judge, node, by_name[node.name], allowed)

    def carry_out(self, event: Event) -> None:
        node = self.model.nodes.get(event.target)
        if event.kind == "checkpoint":
            self.database.run("CHECKPOINT")
        elif event.kind == "reopen":
            self.database.reopen()
        elif event.kind == "admit_rival":
            self.stage.has_rival = True
        elif event.kind == "edit_views":
            for seed, history in self.family.items():
                if seed % 2 == event.number % 2:
                    self.attempt(seed, self.edit_view, history, event)
        elif node and event.kind == "erase":
            self.erase(node, event)
        elif node:
            getattr(self.stage, event.kind)(node, event)

    def edit_view(self, history: History, event: Event) -> None:
        node = next(self.model.nodes[it.name] for it in history.views if it.kind != "sql")
        assert node.rows
        name, one = node.name, f"rowid = (SELECT max(rowid) FROM {node.name})"
        numbers = [it for it, type_ in node.rows.columns if type_.endswith(("INT", "INTEGER"))]
        column = numbers[event.number % len(numbers)]
        self.model.remember_past(node)
        other = f"coalesce({column} % 1000, 0) + 1"
        self.database.run(
            {
                "insert": f"INSERT INTO {name} SELECT * REPLACE ({other} AS {column}) "
                f"FROM {name} WHERE {one}",
                "update": f"UPDATE {name} SET {column} = {other} WHERE {one}",
                "delete": f"DELETE FROM {name} WHERE {one}",
                "alter": f"ALTER TABLE {name} ADD COLUMN added{event.number} INT",
            }[event.method]
        )
        self.model.note_edit(node, node.rows)

    def erase(self, node: Node, event: Event) -> None:
        if node.storage == FOLLOWER:
            self.refresh(node.name)
        downstream = [it for it in self.model.nodes.values() if node in it.upstream()]
        for view in downstream:
            self.attempt(view.seed, self.model.recompute, view)
        reports = self.stage.erase(node, event)
        for view in downstream:
            if view.name in reports:
                self.attempt(view.seed, self.judge_erased, view, reports[view.name])

    def judge_erased(self, view: Node, report: Report) -> None:
        """It was recomputed from its inputs as they stand, and its history may be trimmed."""
        before, view.past = view.rows, None
        if any(it.is_behind for it in view.upstream()):
            view.rows = self.model.take(view, view.select())
        else:
            self.model.check_rows(view)
        self.model.check_counts(view, report, before)
        self.model.settle(view, report)
        self.model.check_history(view)
        view.is_behind = any(it.is_behind for it in view.upstream())
        view.may_recompute = any(it.may_recompute for it in view.inputs)

    def finish(self, node: Node) -> None:
        if node.storage == PLAIN:
            self.model.check_rows(node)
        elif node.source and node.unedited and not node.storage:
            # No view may have read it since the edit.
            self.stage.write(node, Event("write", node.name, method=node.source.mode))
        elif not node.unedited:
            self.model.check_history(node)
