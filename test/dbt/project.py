"""Drives real dbt on a project directory."""

from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.cli.main import dbtRunner
from support import assert_same_rows, connect


class Project:
    def __init__(self, directory):
        self.directory = directory

    def write(self, path, text):
        file = self.directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def edit(self, path, old, new):
        text = (self.directory / path).read_text()
        assert old in text
        self.write(path, text.replace(old, new))

    def model(self, name, query, **config):
        arguments = ", ".join(f"{key}={value!r}" for key, value in config.items())
        self.write(f"models/{name}.sql", f"{{{{ config({arguments}) }}}}\n{query}\n")

    def dbt(self, *arguments, succeeds=True):
        outcome = dbtRunner().invoke([*arguments, "--no-use-colors"])
        # In one process the adapter would keep the file open from one command to the next.
        DuckDBConnectionManager.close_all_connections()
        assert outcome.exception is None
        assert outcome.success == succeeds
        return outcome.result

    def refusal(self, *arguments):
        """The message with which dbt ends before it runs any model."""
        outcome = dbtRunner().invoke([*arguments, "--no-use-colors"])
        DuckDBConnectionManager.close_all_connections()
        return str(outcome.exception)

    def build(self, *arguments, succeeds=True):
        """Returns what dbt's log says of each model."""
        results = self.dbt("build", *arguments, succeeds=succeeds)
        return {r.node.name: r.message for r in results if r.node.resource_type == "model"}

    def connect(self):
        return connect(self.directory / "shop.duckdb")

    def sql(self, query):
        with self.connect() as con:
            return con.execute(query).fetchall()

    def assert_same_rows(self, actual, expected):
        with self.connect() as con:
            assert_same_rows(con, actual, expected)


def strategies(log, *models):
    return [log[model].split()[0] for model in models]
