"""`freeze` and `expire` as configs of models."""

from project import strategies

TODAY = "(SELECT v FROM raw.today)"
DAILY = (
    "select placed::date as day, sum(amount)::int as amount from {{ ref('orders') }} group by all"
)


def test_totals_outlive_their_rows_through_every_kind_of_run(project, capfd):
    project.sql("""
        CREATE SCHEMA raw; CREATE TABLE raw.today AS SELECT DATE '2026-01-11' AS v;
        CREATE TABLE raw.inbox AS SELECT i AS id, 10 AS amount, DATE '2026-01-01' + i::INT AS placed
        FROM range(10) r(i)""")
    expire = {"materialized": "trickle_append", "expire": f"placed < {TODAY} - 5"}
    project.model("orders", "from raw.inbox", **expire)
    project.model("daily", DAILY, materialized="trickle", freeze=f"day < {TODAY} - 2")
    counts = "SELECT count(*), (SELECT sum(amount) FROM daily) FROM orders"

    project.model("broken", "from nowhere", materialized="table")
    project.build(succeeds=False)
    assert project.sql(counts) == [(10, 100)]
    (project.directory / "models/broken.sql").unlink()

    project.sql("DELETE FROM raw.inbox")
    project.build("--empty")
    assert project.sql(counts) == [(10, 100)]
    project.build()
    assert project.sql(counts) == [(5, 100)]
    assert "duckstring: orders: 5 rows expired" in capfd.readouterr().out
    assert strategies(project.build("--select", "daily", "--full-refresh"), "daily") == ["full"]
    assert project.sql(counts) == [(5, 100)]

    project.model("daily", DAILY, materialized="trickle")
    assert "a thaw would lose" in project.build(succeeds=False)["daily"]
    project.build("--select", "daily", "--full-refresh")
    assert project.sql(counts) == [(5, 50)]

    project.model("daily", DAILY, materialized="trickle", expire="true")
    assert "cannot have expire" in project.build("--select", "daily", succeeds=False)["daily"]
