"""A dbt project whose marts are `table` models on one side and `trickle` models on the other."""

from __future__ import annotations

from collections.abc import Iterator

from .measure import Comparison, Result, Settings, Timing, check, median, timed
from .project import SIDES, Project

SECTION = "dbt"
KEYS = {
    "order_sequence": ["order_id"],
    "customer_value": ["customer_id"],
    "daily_sales": ["order_date", "region"],
    "customer_visits": ["customer_id"],
    "daily_visitors": ["visit_date", "channel"],
}
DAYS = 1000


class Shop(Project):
    def __init__(self, settings: Settings, materialized: str) -> None:
        super().__init__(settings, "dbt_project", "shop", materialized)
        self.rows = settings.rows // 2

    def add(self, verb: str, start: int, stop: int) -> str:
        numbers = f"FROM range({start}, {stop}) r(i)"
        moment = f"TIMESTAMP '2024-01-01' + to_seconds(i * {DAYS * 86400} // {self.rows})"
        return f"""
            {verb.format("raw.orders")} SELECT i AS id,
                (hash(i) % {self.rows // 10})::INT AS customer, {moment} AS ordered_at,
                (hash(i, 1) % 2000)::INT AS product, (100 + hash(i, 2) % 20000)::INT AS cents,
                if(hash(i, 3) % 20 = 0, 'returned', 'paid') AS status {numbers};
            {verb.format("raw.visits")} SELECT i AS id,
                (hash(i, 4) % {self.rows // 10})::INT AS customer, {moment} AS visited_at,
                ['search', 'mail', 'direct', 'social'][1 + (hash(i, 5) % 4)::INT] AS channel,
                (hash(i, 6) % 5000)::INT AS page, (hash(i, 7) % 600)::INT AS seconds {numbers}"""

    def load(self) -> None:
        with self.connect() as con:
            con.execute(f"""
                CREATE SCHEMA raw; {self.add("CREATE TABLE {} AS", 0, self.rows)};
                CREATE TABLE raw.customers AS SELECT i::INT AS id, 'region ' || i % 12 AS region
                FROM range({self.rows // 10}) r(i)""")

    def change(self, number: int) -> None:
        """0.1% of each large table: four fifths are new, and the rest are recent rows updated."""
        new, updated = self.rows // 1250, self.rows // 5000
        start = self.rows + new * number
        recent = (
            f"SELECT {start} - hash(i, {number}) % {self.rows // 50} FROM range({updated}) r(i)"
        )
        with self.connect() as con:
            con.execute(f"""
                {self.add("INSERT INTO {}", start, start + new)};
                UPDATE raw.orders SET cents = cents + 1 WHERE id IN ({recent});
                UPDATE raw.visits SET seconds = seconds + 1 WHERE id IN ({recent})""")

    def reported(self) -> Timing:
        """The time that dbt gives for its last run, and the strategies of the marts."""
        marts = [it for name, it in self.models().items() if name in KEYS]
        return Timing(self.results()["elapsed_time"] * 1000, median(marts).strategy)


def dbt_project(settings: Settings) -> Iterator[Result]:
    projects = {side: Shop(settings, materialized) for side, materialized in SIDES.items()}
    running, whole = {}, {}
    for side, project in projects.items():
        project.load()
        project.run()
        runs, commands = [], []
        for number in range(settings.rounds):
            project.change(number)
            command = timed(project.run)
            runs.append(project.reported())
            commands.append(Timing(command.ms, runs[-1].strategy))
        running[side], whole[side] = median(runs), median(commands)
    with projects["duckstring"].connect() as con:
        con.execute(f"ATTACH '{projects['recompute'].file}' AS twin (READ_ONLY)")
        for mart, key in KEYS.items():
            check(con, f"shop.main.{mart}", f"FROM twin.{mart}", key)
    label = f"{len(KEYS)} marts over two plain tables of {settings.rows // 2:,} rows, 0.1% changed"
    yield Comparison(SECTION, f"{label}: the run's time in dbt's log", running)
    yield Comparison(SECTION, "The whole command, with dbt's start", whole)
