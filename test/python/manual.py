"""Reads the examples in the README and the manual, and runs them as a reader would.

An ```output block shows what the last statement of the ```sql block before it returns, or a part
of its error. A block whose tag has a file name, like ```csv sales/1.csv, is that file.
"""

import re
import textwrap
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import duckdb

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
_FENCE = re.compile(r"^ *```(?P<tag>[^\n`]*)\n(?P<body>.*?)^ *``` *$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    line: int
    tag: list[str]
    text: str
    span: tuple[int, int]


def pages():
    return sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])


def blocks(text):
    return [
        Block(
            text.count("\n", 0, it.start()) + 1,
            it["tag"].split(),
            textwrap.dedent(it["body"]),
            it.span("body"),
        )
        for it in _FENCE.finditer(text)
    ]


def readme_example():
    return next(it.text for it in blocks(README.read_text()) if it.tag == ["sql"])


def cell(value):
    if isinstance(value, list):
        return f"[{', '.join(map(cell, value))}]"
    if isinstance(value, datetime):
        return value.isoformat(" ").replace("+00:00", "+00")
    if isinstance(value, bool):
        return str(value).lower()
    return "NULL" if value is None else str(value)


def shown(names, rows):
    """A result as a page shows it: a table, or the lines of a plan."""
    if names == ["plan"]:
        return "".join(f"{line}\n" for (line,) in rows)
    table = [names, *([cell(value) for value in row] for row in rows)]
    widths = [max(len(row[at]) for row in table) for at in range(len(names))]
    table.insert(1, ["-" * width for width in widths])
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in table)


def matches(expected, actual, is_error):
    """An ellipsis stands for what differs from run to run."""
    squeeze = lambda text: re.sub(r"-{2,}", "-", " ".join(text.split()))  # noqa: E731
    pattern = ".*".join(map(re.escape, squeeze(expected).split("…")))
    return bool((re.search if is_error else re.fullmatch)(pattern, squeeze(actual)))


def run_sql(con, block):
    assert block.tag[1:] in ([], ["error"]), f"line {block.line}: unknown tag {block.tag}"
    try:
        for statement in con.extract_statements(block.text):
            result = con.execute(statement)
            output = shown([column[0] for column in result.description or []], result.fetchall())
    except duckdb.Error as error:
        crashed = isinstance(error, duckdb.InternalException | duckdb.FatalException)
        assert block.tag[1:] and not crashed, f"line {block.line}: {error}"
        return textwrap.fill(str(error).splitlines()[0].split("Error: ", 1)[-1], 96) + "\n"
    assert not block.tag[1:], f"line {block.line}: the block should fail"
    return output


def run_page(con, text):
    """Runs it in the working directory. Returns each wrong output block, with its right text."""
    con.execute("SET TimeZone = 'UTC'")
    wrong, output, is_error = [], None, False
    for block in blocks(text):
        if block.tag[:1] == ["sql"]:
            output, is_error = run_sql(con, block), len(block.tag) > 1
        elif block.tag == ["output"]:
            assert output is not None, f"line {block.line}: no statement comes before it"
            if not block.text.strip() or not matches(block.text, output, is_error):
                wrong.append((block, output))
            output = None
        elif len(block.tag) == 2:
            Path(block.tag[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(block.tag[1]).write_text(block.text)
    return wrong
