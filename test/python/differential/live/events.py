"""What happens to a database between refreshes, and the SQL that makes its rows."""

from __future__ import annotations

from dataclasses import dataclass

from ..history import Operation, Source

PLAIN, FOLLOWER = "table", "follower"  # Values of `Source.storage`; an inlet's is empty.
SPARE = "e"  # A column that a view reads only by a star.
# These keys hold a text that is found nowhere else, for an erasure to remove.
SECRET_IDS = "2, 11"
NULL_ID = 5

# Name: type, kind. Floats are multiples of a quarter, so their sums are exact in any order.
COLUMNS = {
    "id": ("INT", "int"),
    "n": ("INT", "int"),
    "k": ("INT", "int"),
    "j": ("BIGINT", "int"),
    "s": ("TEXT", "text"),
    "y": ("DOUBLE", "real"),
    "m": ("DECIMAL(9,2)", "decimal"),
    "w": ("DOUBLE", "signed"),
}
VALUES = {
    "k": "0, 1, 1, 2, 2, 3, NULL",
    "s": "'a', 'a', 'A', 'b', '', NULL, 'a text too long to be inlined'",
    "y": "0, 0.5, -1.5, 2, 0.25, NULL",
    "m": "0.10, 19.99, -0.10, 5.00, NULL",
    SPARE: "1, 2, NULL",
}


@dataclass(frozen=True)
class Event(Operation):
    """It stays valid whatever is removed before it. `kind` is a method of `Stage`."""

    number: int = 0
    method: str = ""  # Which of the ways to do it, where the table has several.
    gone: str = "false"  # The rows that go.
    changed: str = "false"  # The rows in which `column` becomes `value`.
    column: str = "k"
    value: str = "k"  # For `create`, the type of a follower's cursor.
    added: str = ""  # A SELECT of new rows, of which those with an id in use are left out.
    stamp: str = "0"  # The cursor of the rows that it writes in a follower's source.
    staged: bool = False  # Whether an inlet gets its rows from a table, and so in parallel.


def secret(source: str) -> str:
    return f"#{source[1:]}#"


def scatter(salt: int, modulus: int) -> str:
    """A number below `modulus` that depends only on the row's id."""
    return f"(hash(coalesce(id, {NULL_ID})::BIGINT * 65536 + {salt}) % {modulus})::INT"


@dataclass(frozen=True)
class Rows:
    """The rows of one family's tables."""

    size: int
    zeros: tuple[str, ...]

    def value(self, column: str, number: int) -> str:
        salt = 16 * number + [*COLUMNS, SPARE].index(column)
        if column == "n":
            return f"(id // 2 - ({scatter(salt, 8)} = 0)::INT * {scatter(salt, 9)})::INT"
        if column == "j":
            return f"nullif({scatter(salt, 4 + self.size // 6)} - 1, 2)::BIGINT"
        values = VALUES.get(column) or ", ".join(f"'{z}'" for z in (*self.zeros, 1, 2.5, -3))
        type_ = COLUMNS[column][0] if column in COLUMNS else "SMALLINT"
        return f"([{values}]::{type_}[])[1 + {scatter(salt, values.count(',') + 1)}]"

    def select(self, source: Source, start: int, count: int, number: int) -> str:
        """In a table with no key, one row in ten comes twice."""
        place = "i" if source.key else "i - (i % 10 = 9)::INT"
        ids = f"SELECT nullif({place}, {NULL_ID})::INT AS id FROM range({start}, {start + count})"
        values = {name: self.value(name, number) for name in [*COLUMNS, SPARE][1:]}
        values["s"] = f"if(id IN ({SECRET_IDS}), '{secret(source.name)}', {values['s']})"
        items = ", ".join(f"{sql} AS {name}" for name, sql in values.items())
        return f"SELECT id, {items} FROM ({ids} r(i))"
