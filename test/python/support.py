"""Helpers shared by the Python tests: a connection with the extension, and an exact oracle."""

import math
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import duckdb

ROOT = Path(__file__).resolve().parents[2]
EXTENSION = Path(
    os.environ.get("DUCKSTRING_EXTENSION", ROOT / "build/release/duckstring.duckdb_extension")
).resolve()
CLI = Path(sys.executable).parent / "duckdb"
IS_OLDEST = duckdb.__version__.startswith("1.")

_FLOAT_TYPE = re.compile(r"\b(FLOAT|DOUBLE)\b")
_FLOAT_TEXT = re.compile(r"-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+)")


def connect(path=":memory:", **config):
    """Opens a database and loads the built extension."""
    con = duckdb.connect(str(path), config={"allow_unsigned_extensions": True, **config})
    con.execute(f"LOAD {literal(EXTENSION)}")
    return con


def literal(value):
    """`value` as an SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"


def call(con, sql, parameters=None):
    """Runs `sql` and returns its rows, keyed by column name."""
    result = con.execute(sql, parameters)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def run(*command, **options):
    """Runs a program that must succeed, and returns what it printed."""
    done = subprocess.run([str(c) for c in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def assert_same_rows(con, actual_sql, expected_sql, rel_tol=0.0, abs_tol=0.0):
    """Asserts that two queries have the same column names, types and bag of rows.

    Values are compared as DuckDB prints them, outside DuckDB, because its own equality
    overlooks case under NOCASE, the sign of zero and the form of an interval.
    The tolerances apply only to columns that hold FLOAT or DOUBLE values.
    """
    actual_columns, actual = _read(con, actual_sql)
    expected_columns, expected = _read(con, expected_sql)
    assert actual_columns == expected_columns, (
        f"columns differ\n  actual:   {actual_columns}\n  expected: {expected_columns}"
    )
    extra = list((actual - expected).elements())
    missing = list((expected - actual).elements())
    if rel_tol or abs_tol:
        floats = [bool(_FLOAT_TYPE.search(kind)) for _, kind in actual_columns]
        extra, missing = _without_close_pairs(extra, missing, floats, rel_tol, abs_tol)
    assert not extra and not missing, (
        f"rows differ\n  actual:   {actual_sql}\n  expected: {expected_sql}\n"
        f"  columns: {[name for name, _ in actual_columns]}\n"
        f"  {len(extra)} extra: {extra[:10]}\n  {len(missing)} missing: {missing[:10]}"
    )


def _read(con, sql):
    relation = con.sql(sql)
    columns = list(zip(relation.columns, map(str, relation.types), strict=True))
    texts = [_text(f"#{position}", kind) for position, (_, kind) in enumerate(columns, 1)]
    return columns, Counter(relation.project(", ".join(texts)).fetchall())


def _text(column, kind):
    text = f"{column}::VARCHAR"
    if _FLOAT_TYPE.search(kind):
        text = f"replace({text}, '-nan', 'nan')"
    if kind.startswith("UNION(") and kind.endswith(")"):
        text = f"union_tag({column})::VARCHAR || ':' || coalesce({text}, 'NULL')"
    return text


def _without_close_pairs(extra, missing, floats, rel_tol, abs_tol):
    """Pairs off rows that differ only by rounding, and returns those left on each side."""

    def split(row):
        exact, numbers = [], []
        for text, is_float in zip(row, floats, strict=True):
            if is_float and text is not None:
                numbers += map(float, _FLOAT_TEXT.findall(text))
                text = _FLOAT_TEXT.sub("#", text)
            exact.append(text)
        return tuple(exact), numbers, row

    def close(left, right):
        pairs = zip(left, right, strict=True)
        return all(math.isclose(a, b, rel_tol=rel_tol, abs_tol=abs_tol) for a, b in pairs)

    def in_numeric_order(rows):
        return sorted(map(split, rows), key=lambda parts: parts[1])

    candidates = defaultdict(list)
    for exact, numbers, row in in_numeric_order(missing):
        candidates[exact].append((numbers, row))
    unpaired = []
    for exact, numbers, row in in_numeric_order(extra):
        match = next((c for c in candidates[exact] if close(numbers, c[0])), None)
        if match is None:
            unpaired.append(row)
        else:
            candidates[exact].remove(match)
    return unpaired, [row for group in candidates.values() for _, row in group]
