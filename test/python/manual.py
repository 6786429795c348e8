"""Finds the SQL examples in the README and the manual."""

import re
import textwrap
from typing import NamedTuple

from support import ROOT

README = ROOT / "README.md"
_FENCE = re.compile(r"^ *```(?P<tag>[^\n`]*)\n(?P<body>.*?)^ *``` *$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    line: int
    sql: str
    must_fail: bool


def pages():
    return sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])


def sql_blocks(text):
    blocks = []
    for fence in _FENCE.finditer(text):
        line, tag = text.count("\n", 0, fence.start()) + 1, fence["tag"].lower().split()
        if tag[:1] == ["sql"]:
            assert tag[1:] in ([], ["error"]), f"line {line}: unknown tag {fence['tag']!r}"
            blocks.append(Block(line, textwrap.dedent(fence["body"]), tag[1:] == ["error"]))
    return blocks


def readme_example():
    return sql_blocks(README.read_text())[0].sql
