"""Compares results inside DuckDB, by a hash of each row, with none of the extension's functions."""

from __future__ import annotations

import re
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..oracle import Connection
from .events import SPARE

Columns = list[tuple[str, str]]
# A sum over so many rows has more rounding error than one over ten.
TOLERANCE = 1e-6
# `hash` tells all values of these types apart, but for the sign of zero.
HASHED = re.compile(r"BOOLEAN|SMALLINT|INTEGER|BIGINT|DOUBLE|TIMESTAMP.*|DECIMAL\(1?\d,\d+\)")


@dataclass(eq=False)
class Snapshot:
    """A result as it was at one moment, in a file that outlasts its connection.

    For each row the file has `exact`, a hash of the columns that have one right value; `signed`,
    which adds the signs of their zeros; `whole`, which adds the other columns; those columns, as
    `f0` and so on; a `key`; and a `weight`.
    """

    file: str
    columns: Columns
    floats: int
    query: str  # What the file was filled from, with the row itself as `spelling`.
    sums: dict[str, int]
    has_both_zeros: bool


def hashed(columns: Columns) -> str:
    def term(name: str, type_: str) -> str:
        return f'"{name}"' if HASHED.fullmatch(type_) else f'encode("{name}"::VARCHAR)'

    return f"hash(hash({', '.join(['0', *(term(*column) for column in columns)])}))"


def zeros(columns: Columns, negative: bool) -> str:
    """A bit for each column that holds a zero of this sign."""
    bits = (
        f'if("{name}" = 0 AND signbit("{name}") = {negative}, {1 << bit}, 0)'
        for bit, name in enumerate(name for name, type_ in columns if type_ == "DOUBLE")
    )
    return " + ".join(["0", *bits])


class Snapshots:
    def __init__(self, plain: Connection, directory: Path) -> None:
        self.plain, self.directory, self.made = plain, directory, 0

    def take(
        self, con: Connection, sql: str, inexact: Collection[str] = (), key: str = ""
    ) -> Snapshot:
        """A column `_duckstring_d` is the weight of its row. `key` is by default the whole row."""
        relation = con.sql(sql)
        columns = list(zip(relation.columns, map(str, relation.types), strict=True))
        weight = "_duckstring_d" if "_duckstring_d" in relation.columns else "1"
        columns = [column for column in columns if column[0] != weight]
        floats = [column for column in columns if column[0] in inexact]
        exact = [column for column in columns if column not in floats]
        keyed = [column for column in exact if column[0] == key]
        keyed = keyed or [column for column in exact if column[0] not in ("_duckstring_f", SPARE)]
        items = [
            f"{hashed(exact)} AS exact",
            f"hash(xor(exact, ({zeros(exact, True)})::UBIGINT)) AS signed",
            f"hash(signed, {hashed(floats)}, {zeros(floats, True)}) AS whole",
            f"{hashed(keyed)} AS key, {weight}::INT AS weight",
            f"{zeros(columns, True)} AS negative, {zeros(columns, False)} AS positive",
            *(f'"{name}"::DOUBLE AS f{n}' for n, (name, _) in enumerate(floats)),
        ]
        self.made += 1
        file = self.directory / f"snapshot{self.made}.parquet"
        select = f"SELECT {', '.join(items)}"
        options = "COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 0"
        con.execute(f"COPY ({select} FROM ({sql})) TO '{file}' ({options})")
        names = ("exact", "signed", "whole")
        sums = ", ".join(f"sum(({name} >> 24)::BIGINT * weight)" for name in names)
        both, *totals = self.row(
            f"SELECT bit_or(negative) & bit_or(positive), sum(weight), {sums} FROM '{file}'"
        )
        query = f"{select}, shown::VARCHAR AS spelling FROM ({sql}) shown"
        by_name = {name: it or 0 for name, it in zip(("weight", *names), totals, strict=True)}
        snapshot = Snapshot(f"'{file}'", columns, len(floats), query, by_name, bool(both))
        weakref.finalize(snapshot, file.unlink, missing_ok=True)
        return snapshot

    def row(self, sql: str) -> tuple[int, ...]:
        [row] = self.plain.execute(sql).fetchall()
        return row

    def counts(self, before: Snapshot, after: Snapshot) -> tuple[int, int]:
        """How many rows came, and how many went."""
        if agree(before, after, "whole"):
            return 0, 0
        sums = "sum(greatest(net, 0)), sum(greatest(-net, 0))"
        came, went = self.row(f"SELECT {sums} FROM ({netted(after, before, 'whole')})")
        return came, went

    def differing(self, actual: Snapshot, expected: Snapshot, by: str) -> list[int]:
        """A few values of the hash `by` for which the rows differ, beyond rounding."""
        if agree(actual, expected, "whole") or (agree(actual, expected, by) and not actual.floats):
            return []
        if not agree(actual, expected, by):
            found = f"SELECT {by} FROM ({netted(actual, expected, by)}) WHERE net <> 0"
        else:
            # Rows alike in their exact columns are compared by the range and sum of the rest.
            terms = [
                f"{function}(f{n})"
                for n in range(actual.floats)
                for function in ("count", "min", "max", "sum")
            ]
            items = ", ".join(f"{term} AS g{n}" for n, term in enumerate(terms))
            a, b = (
                f"(SELECT {by}, {items} FROM {it.file} GROUP BY 1)" for it in (actual, expected)
            )
            close = " AND ".join(
                f"(a.g{n} IS NOT DISTINCT FROM b.g{n} OR isfinite(a.g{n} - b.g{n}) "
                f"AND abs(a.g{n} - b.g{n}) <= {TOLERANCE} * greatest(1, abs(b.g{n})))"
                for n in range(len(terms))
            )
            found = f"SELECT {by} FROM {a} a JOIN {b} b USING ({by}) WHERE ({close}) IS NOT true"
        return [value for (value,) in self.plain.execute(f"{found} LIMIT 4").fetchall()]

    def rewritten(self, before: Snapshot, after: Snapshot, spared: Sequence[str], by: str) -> int:
        """How many entries of a history differ, but for the keys that the queries `spared` give."""
        keys = " UNION ALL ".join(["SELECT 0::UBIGINT WHERE false", *spared])
        entries = netted(after, before, f"key, {by}")
        return self.row(f"SELECT count(*) FROM ({entries}) WHERE net <> 0 AND key NOT IN ({keys})")[
            0
        ]


def agree(a: Snapshot, b: Snapshot, by: str) -> bool:
    return (a.sums["weight"], a.sums[by]) == (b.sums["weight"], b.sums[by])


def netted(plus: Snapshot, minus: Snapshot, by: str) -> str:
    return (
        f"SELECT {by}, sum(weight) AS net FROM (SELECT {by}, weight FROM {plus.file} "
        f"UNION ALL SELECT {by}, -weight FROM {minus.file}) GROUP BY ALL"
    )


def changed_keys(before: Snapshot, after: Snapshot) -> str:
    return f"(SELECT key FROM ({netted(after, before, 'key, whole')}) WHERE net <> 0)"


def spelled(con: Connection, snapshot: Snapshot, by: str, hashes: Sequence[int]) -> str:
    """Some of the rows with these hashes, for a message. The result must not have changed since."""
    found = f"FROM ({snapshot.query}) WHERE {by} IN ({', '.join(map(str, hashes))})"
    rows = con.execute(f"SELECT spelling, sum(weight) {found} GROUP BY 1 ORDER BY 1 LIMIT 6")
    listed = ", ".join(f"{count} x {row}" for row, count in rows.fetchall())
    return f"{snapshot.sums['weight']} rows, with {listed or 'none of those'}"
