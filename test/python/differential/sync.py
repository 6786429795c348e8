"""Syncs a Trickle after random steps, and compares the target with DuckDB's own copy of it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import duckdb
from support import call, literal

from .targets import Target

KINDS = ["keyed", "bag", "append", "view", "unlogged"]
TAGS = """['a', 'A', 'it''s', 'a/b=c', 'back\\slash', 'NULL', '', 'é ', NULL]"""
# A process that opens the database with the statements `sys.argv[2:]`.
CHILD = """
import sys, duckdb
con = duckdb.connect(sys.argv[1], config={"allow_unsigned_extensions": True})
for statement in sys.argv[2:]:
    con.execute(statement).fetchall()
"""


class History:
    """`setup` loads the extensions. The Trickle `t` starts with about `size` rows."""

    def __init__(self, seed: int, home: Path, target: Target, setup: str, size: int = 40) -> None:
        self.random, self.kind = Random(seed), KINDS[seed % len(KINDS)]
        self.file, self.target, self.setup = home / "own.duckdb", target, setup
        self.size = self.end = size
        self.inlet = "t" if self.kind in KINDS[:3] else "s"
        self.salt, self.extra, self.saved = 0, "", None
        # Whether the next sync may, or must, write everything.
        self.may_copy = self.must_copy = self.is_trimmed = False

    def open(self) -> None:
        self.con = duckdb.connect(self.file, config={"allow_unsigned_extensions": True})
        self.con.execute(f"{self.setup}; {self.target.attachment()}")

    def rows(self, start: int, stop: int) -> str:
        self.salt += 1
        pick = f"hash(i, {self.salt})"
        key = "i // 3" if self.kind == "bag" else "nullif(i, 5)"
        return f"""
            SELECT {key} AS id, DATE '2026-01-01' + nullif(i * 4 // {self.size}, 1)::INT AS day,
                {TAGS}[1 + ({pick} % 9)::INT] AS tag, [0.1, -2.5, NULL][1 + ({pick} % 3)::INT] AS m,
                ({pick} % 3) / 7 AS x, ({pick} % 3)::HUGEINT AS h, [({pick} % 3)::INT] AS l,
                TIMESTAMPTZ '2026-03-29 00:30:00+00' + to_hours(({pick} % 3)::INT) AS seen
                {self.extra} FROM range({start}, {stop}) r(i)"""

    def run(self, function: str, rows: str, options: str = "") -> None:
        call(self.con, f"CALL trickle_{function}('{self.inlet}', {literal(rows)}{options})")

    def create(self) -> None:
        function = "append" if self.kind == "append" else "merge"
        self.run(function, self.rows(0, self.size), ", pk := 'id'" * (self.kind != "bag"))
        if self.inlet == "s":
            is_logged = self.kind == "view"
            query = f"SELECT * {'' if is_logged else 'REPLACE (id // 2 AS id)'} FROM s"
            call(self.con, f"CALL trickle_view('t', '{query}', changelog := {is_logged})")

    def write(self, options: str = "") -> None:
        count, start = self.random.choice([1, 3, self.size // 20]), self.random.randrange(self.end)
        new = self.rows(self.end, self.end + count)
        self.end += count
        if self.kind == "append":
            self.run("append", new, options)
        elif self.kind == "bag":
            kept = f"FROM t WHERE hash(rowid, {self.salt}) % 20 > 0"
            self.run("merge", f"{kept} UNION ALL BY NAME {new}", options)
        elif self.random.random() < 0.3 and not options:
            self.run("delete", f"SELECT id FROM ({self.rows(start, start + self.size // 4)})")
        else:
            self.run("upsert", self.rows(start, start + count), options)

    def add_column(self) -> None:
        self.extra += f", i % 2 AS added{self.salt}"
        self.write(", on_schema_change := 'fill'")
        self.may_copy = True

    def replay(self) -> None:
        [(f,)] = self.con.execute("SELECT max(f)::TEXT FROM trickle_tables()").fetchall()
        self.write(f", f := '{f}', on_schema_change := 'fill'")
        self.may_copy = True

    def trim(self) -> None:
        self.write(", retain_n := 1")
        self.is_trimmed = True

    def erase(self) -> None:
        if self.kind != "bag":
            self.run("erase", f"SELECT min(id) AS id FROM {self.inlet}")
            self.may_copy = True

    def edit(self) -> None:
        self.con.execute(f"UPDATE {self.inlet} SET x = 9 WHERE id % 7 = 0")
        self.sync(may_copy=True)
        self.write()
        self.may_copy = True

    def lose_a_row(self) -> None:
        self.sync()
        self.must_copy = self.target.lose_a_row(self.con)

    def back_up(self) -> None:
        self.con.close()
        shutil.copy(self.file, self.file.with_suffix(".backup"))
        self.target.back_up()
        self.saved = self.extra
        self.open()

    def restore(self) -> None:
        if self.saved is None:
            return self.back_up()
        self.con.close()
        if self.random.random() < 0.5:
            shutil.copy(self.file.with_suffix(".backup"), self.file)
            self.extra = self.saved
        else:
            self.target.restore()
        self.open()
        self.may_copy = True

    def kill(self) -> None:
        """Another process starts a sync, and is killed once that has begun to write."""
        self.write()
        self.con.execute("CALL trickle_refresh()")
        self.con.close()
        statements = [self.setup, self.target.attachment(), self.call()]
        command = [sys.executable, "-c", CHILD, self.file, *statements]
        environment = os.environ | {"DUCKSTRING_TRACE": "1"}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as child:
            assert child.stderr
            left = self.random.randint(1, 3)
            for line in child.stderr:
                left -= any(it in line for it in (b"ms  DELETE", b"ms  INSERT", b"ms  COPY"))
                if not left:
                    child.kill()
                    break
        self.open()
        self.may_copy = True

    def call(self) -> str:
        return f"CALL trickle_sync('t', {literal(self.target.name)}{self.target.options})"

    def sync(self, may_copy: bool = False, is_first: bool = False) -> str:
        con = self.con
        con.execute("CALL trickle_refresh()")
        [report] = call(con, self.call())
        columns = [it for it in con.sql("FROM t").columns if it != "_duckstring_f"]
        actual = self.target.rows(con, columns)
        expected = self.target.converted(con, f"SELECT {', '.join(columns)} FROM t")
        assert con.sql(actual).description == con.sql(expected).description
        a, e = (f"(SELECT COLUMNS(*)::VARCHAR FROM ({it}))" for it in (actual, expected))
        assert call(con, f"({a} EXCEPT ALL {e}) UNION ALL ({e} EXCEPT ALL {a}) LIMIT 5") == []

        allowed = {"incremental", "skipped"}
        if is_first or self.must_copy:
            allowed = {"initial" if is_first else "full"}
        elif may_copy or self.may_copy:
            allowed |= {"full"}
        assert report["strategy"] in allowed, report
        [(count,)] = con.execute("SELECT count(*) FROM t").fetchall()
        if not (is_first or may_copy or self.may_copy or self.must_copy):
            assert self.count + report["inserted"] - report["deleted"] == count, report
        self.count, self.may_copy, self.must_copy = count, False, False
        return str(report["strategy"])

    def play_briefly(self) -> list[str]:
        """Only writes, for a size at which copies take long."""
        self.open()
        self.create()
        strategies = [self.sync(is_first=True)]
        for _ in range(2):
            self.write()
            strategies.append(self.sync())
        self.con.close()
        return strategies

    def play(self, steps: int) -> list[str]:
        """Returns the strategy of each sync. Every history has a kill and a restore."""
        self.open()
        self.create()
        strategies = [self.sync(is_first=True)]
        others = [self.add_column, self.replay, self.trim, self.erase, self.edit, self.lose_a_row]
        plan = self.random.choices([*[self.write] * 8, *others, self.restore], k=steps)
        plan.insert(self.random.randrange(steps), self.kill)
        for step in [self.write, self.back_up, *plan, self.restore, self.write]:
            step()
            if self.random.random() < 0.3 and step != self.lose_a_row:
                self.con.execute("CALL trickle_refresh()")
                self.write()
                self.may_copy |= self.is_trimmed or self.kind == "unlogged"
            strategies.append(self.sync())
        assert self.sync() == "skipped"
        self.con.close()
        return strategies
