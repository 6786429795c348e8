"""Holds a DuckDB for the test runner: one JSON request per line in, one JSON reply out."""

import json
import sys
from typing import Any

import duckdb

COUNTING = {"INSERT", "UPDATE", "DELETE", "MERGE_INTO", "COPY", "CREATE"}


class Database:
    def __init__(self, extension: str) -> None:
        self.extension = extension
        self.required: list[str] = []
        self.path, self.read_only = ":memory:", False
        self.connections: dict[int, duckdb.DuckDBPyConnection] = {}
        self.open()

    def open(self) -> None:
        self.root = duckdb.connect(self.path, self.read_only, {"allow_unsigned_extensions": True})
        for name in self.required:
            self.root.load_extension(name)

    def require(self, name: str) -> None:
        self.required.append(self.extension if name == "duckstring" else name)
        self.root.load_extension(self.required[-1])

    def load(self, path: str, read_only: bool) -> None:
        self.path, self.read_only = path, read_only
        self.restart()

    def restart(self) -> None:
        for connection in [*self.connections.values(), self.root]:
            connection.close()
        self.connections.clear()
        self.open()

    def run(self, connection: int, sql: str) -> dict[str, Any]:
        """Returns the last statement's rows, with every value as DuckDB itself prints it."""
        if connection not in self.connections:
            self.connections[connection] = self.root.cursor()
        con = self.connections[connection]
        statements = con.extract_statements(sql)
        for statement in statements[:-1]:
            con.execute(statement).fetchall()
        if statements[-1].type.name in COUNTING:
            rows = con.execute(statements[-1]).fetchall()
            texts = [[None if value is None else str(value) for value in row] for row in rows]
            return {"width": len(con.description), "rows": texts}
        relation = con.sql(statements[-1])
        if relation is None:
            return {"width": 0, "rows": []}
        width = len(relation.columns)
        as_text = ", ".join(f"#{position}::VARCHAR" for position in range(1, width + 1))
        return {"width": width, "rows": relation.project(as_text).fetchall()}


def main() -> None:
    database = Database(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            reply = getattr(database, method)(*arguments) or {}
        except duckdb.Error as error:
            fatal = isinstance(error, duckdb.InternalException | duckdb.FatalException)
            reply = {"error": str(error), "fatal": fatal}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
