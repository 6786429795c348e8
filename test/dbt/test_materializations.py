"""Config, hooks, and changes of a model's materialization."""

import pytest
from project import strategies

ITEM = "select id, n from raw"
DOUBLED = "select id, n * 2 as n from {{ ref('item') }}"
LEFTOVERS = """
    SELECT table_name FROM information_schema.tables
    WHERE table_schema = 'main' AND contains(table_name, '__') ORDER BY ALL"""


@pytest.fixture(autouse=True)
def raw(project):
    project.sql("CREATE TABLE raw AS SELECT range AS id, range * 10 AS n FROM range(20)")


def test_config_reaches_the_extension(project):
    view = {"materialized": "trickle"}
    project.model("item", ITEM, materialized="trickle_merge", unique_key=["id"], retain_n=2)
    project.model("strict", "from raw", materialized="trickle_merge", on_schema_change="fail")
    project.model(
        "first_seen", ITEM, materialized="trickle_append", unique_key="id", fail_on_conflict=False
    )
    project.model("by_default", DOUBLED, **view)
    project.model("any_share", DOUBLED, **view, p={"item": 1.0})
    project.model("always_full", DOUBLED, **view, strategy="full", p=1.0)
    project.model("ledger", DOUBLED, **view, mode="append", unique_key="id", fail_on_conflict=False)
    quotes = "select id, 'it''s $$' as \"a b\" from {{ ref('item') }} -- done"
    project.model("quoted", quotes, **view, alias="Odd Name", schema="other")
    project.build()

    project.sql("UPDATE raw SET n = n + 1 WHERE id < 15; ALTER TABLE raw ADD COLUMN extra INT")
    log = project.build(succeeds=False)
    assert "extra" in log["strict"]
    assert "+0 ~0 -0, 15 dropped" in log["first_seen"]
    assert "+0 ~0 -0" in log["ledger"]
    views = ("by_default", "any_share", "always_full")
    assert strategies(log, *views) == ["full", "incremental", "full"]
    for name in views:
        project.assert_same_rows(f"FROM {name}", "SELECT id, n * 2 AS n FROM raw")
    assert project.sql('SELECT DISTINCT "a b" FROM main_other."Odd Name"') == [("it's $$",)]

    project.sql("UPDATE raw SET n = -1 WHERE id = 0")
    project.build("--select", "item")
    assert project.sql("SELECT count(DISTINCT _duckstring_f) FROM item__changelog") == [(2,)]


def test_a_new_model_has_a_history_only_if_it_asks_for_one(project):
    configs = {
        "lean": {},
        "asked": {"changelog": True},
        "bounded": {"retain_n": 3},
        "ledger": {"mode": "append", "unique_key": "id", "fail_on_conflict": False},
    }
    for name, config in configs.items():
        project.model(name, "from raw", materialized="trickle", **config)
    project.model("total", "select sum(n) as n from {{ ref('lean') }}", materialized="trickle")
    project.build()
    project.model("asked", "from raw", materialized="trickle")
    project.sql("UPDATE raw SET n = n + 1 WHERE id = 3")
    assert strategies(project.build(), "lean", "total") == ["incremental"] * 2
    logged = project.sql("SELECT name FROM trickle_tables() WHERE changelog ORDER BY name")
    assert logged == [("asked",), ("bounded",), ("ledger",)]
    project.assert_same_rows("FROM total", "SELECT sum(n) AS n FROM raw")


def test_hooks_run_around_the_call(project):
    project.sql("CREATE TABLE audit (rows BIGINT)")
    project.model(
        "item",
        ITEM,
        materialized="trickle_merge",
        pre_hook="insert into raw select max(id) + 1, 0 from raw",
        post_hook="insert into audit select count(*) from {{ this }}",
    )
    project.build()
    assert "+1 ~0 -0" in project.build()["item"]
    assert project.sql("FROM audit ORDER BY ALL") == [(21,), (22,)]


def test_switching_materialization_keeps_dependants_right(project):
    project.model("doubled", DOUBLED, materialized="trickle")

    def build_as(materialized, *arguments):
        project.model("item", ITEM, materialized=materialized, unique_key="id")
        project.sql("INSERT INTO raw SELECT max(id) + 1, 5 FROM raw")
        log = project.build(*arguments)
        project.assert_same_rows("SELECT id, n FROM item", ITEM)
        project.assert_same_rows("FROM doubled", "SELECT id, n * 2 AS n FROM raw")
        return strategies(log, "doubled")[0]

    build_as("table")
    assert [build_as("trickle_merge"), build_as("trickle_merge")] == ["full", "incremental"]
    assert [build_as("table"), build_as("table")] == ["full", "incremental"]
    assert project.sql("SELECT name FROM trickle_tables()") == [("doubled",)]
    assert project.sql(LEFTOVERS) == [("doubled__changelog",)]
    build_as("trickle")
    build_as("view")
    build_as("trickle_append")
    assert build_as("trickle_append") == "incremental"
    build_as("trickle_merge", "--full-refresh")
    assert project.sql(LEFTOVERS) == [("doubled__changelog",), ("item__changelog",)]


def test_history_is_replaced_only_by_a_full_refresh_that_works(project):
    project.model("item", ITEM, materialized="trickle_append", unique_key="id")
    project.build()
    project.sql("DELETE FROM raw WHERE id >= 5")

    project.model("item", ITEM, materialized="trickle_merge", unique_key="id")
    assert "--full-refresh" in project.build(succeeds=False)["item"]
    project.model("item", f"{ITEM} union all select 1, 1", materialized="trickle", unique_key="id")
    assert "duplicate" in project.build("--full-refresh", succeeds=False)["item"].lower()
    assert project.sql("SELECT name, mode, rows FROM trickle_tables()") == [("item", "append", 20)]

    project.model("item", ITEM, materialized="trickle_merge", unique_key="id")
    assert project.build("--full-refresh")["item"] == "initial +5 ~0 -0"
    project.model("item", "select n from raw", materialized="trickle_merge", unique_key="n")
    project.build("--full-refresh")
    assert project.sql("SELECT pk, rows FROM trickle_tables()") == [(["n"], 5)]
