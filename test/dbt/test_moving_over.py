"""A project that was written for `table` and `incremental` changes only `materialized`."""

import json
import shutil

import pytest
from project import strategies

pytestmark = pytest.mark.once

OVERRIDE = "{% macro is_incremental() %}{{ return(duckstring.is_incremental()) }}{% endmacro %}"
NEWER = """
    select * from {{ ref('stg_orders') }}
    {% if is_incremental() %} where version > (select max(version) from {{ this }}) {% endif %}"""
MARTS = {
    "on_source": "select id, rank() over (partition by customer order by amount) as place"
    " from {{ source('raw', 'orders') }}",
    "on_view": "select customer, median(amount) as m from {{ ref('stg_orders') }} group by all",
    "on_seed": "select upper(name) as name from {{ ref('names') }}",
    "on_table": "select count(distinct amount) as n from {{ ref('copied') }}",
    "on_snapshot": "select id, amount from {{ ref('history') }} where dbt_valid_to is null",
    "on_mart": "select id from {{ ref('on_snapshot') }} where amount < 90",
}
SNAPSHOT = """
snapshots:
  - name: history
    relation: ref('stg_orders')
    config: {unique_key: id, strategy: check, check_cols: all}"""
UNIT_TESTS = """
unit_tests:
  - name: sums
    model: totals
    given: [{input: "ref('latest')", rows: [{customer: 1, amount: 2}, {customer: 1, amount: 3}]}]
    expect: {rows: [{customer: 1, total: 5}]}
  - name: takes_newer_rows
    model: latest
    overrides: {macros: {is_incremental: true}}
    given:
      - {input: "ref('stg_orders')", rows: [{id: 1, version: 1}, {id: 2, version: 5}]}
      - {input: this, rows: [{id: 1, version: 1}]}
    expect: {rows: [{id: 2}]}
  - name: takes_all_rows_at_first
    model: latest
    given: [{input: "ref('stg_orders')", rows: [{id: 1, version: 1}, {id: 2, version: 5}]}]
    expect: {rows: [{id: 1}, {id: 2}]}"""
TOTALS = "select customer, sum(amount) as total from {{ ref('latest') }} group by all"
CHANGE = """
    INSERT INTO raw.orders SELECT max(id) + 1, 1, 7, max(version) + 1, max(placed) FROM raw.orders;
    UPDATE raw.orders SET amount = amount + 1, version = (SELECT max(version) FROM raw.orders)
    WHERE id = 3"""


def test_table_models_are_taken_over_and_then_incremental(shop):
    names = "name\n" + "".join(f"name {n}\n" for n in range(20))
    shop.write("seeds/names.csv", names)
    shop.write("snapshots/history.yml", SNAPSHOT)
    shop.model("copied", "from {{ ref('stg_orders') }}", materialized="table")
    for name, query in MARTS.items():
        shop.write(f"models/marts/{name}.sql", query)
    marts = "models: {shop: {marts: {+materialized: table}}}"
    shop.write("dbt_project.yml", f"{{name: shop, profile: shop, config-version: 2, {marts}}}")
    shop.build()
    shop.sql("COMMENT ON TABLE on_view IS 'kept'")

    shop.edit("dbt_project.yml", "materialized: table", "materialized: trickle")
    assert set(strategies(shop.build(), *MARTS)) == {"initial"}
    assert shop.sql("SELECT comment FROM duckdb_tables() WHERE table_name = 'on_view'") == [
        ("kept",)
    ]

    shop.sql(CHANGE)
    shop.write("seeds/names.csv", names + "one more\n")
    assert set(strategies(shop.build(), *MARTS)) == {"incremental"}
    for name in MARTS:
        query = shop.directory / f"target/compiled/shop/models/marts/{name}.sql"
        shop.assert_same_rows(f"FROM {name}", query.read_text())


def test_incremental_models_keep_their_rows_and_their_condition(shop):
    shop.write("macros/newer.sql", f"{{% macro newer() %}}{NEWER}{{% endmacro %}}")
    keyed = {"unique_key": "id", "on_schema_change": "append_new_columns"}
    moved = {
        "latest": ("trickle_upsert", NEWER, keyed),
        "log": ("trickle_append", "{{ newer() }}", {}),
    }
    for name, (_, query, config) in moved.items():
        for model in (name, f"twin_{name}"):
            shop.model(model, query, materialized="incremental", **config)
    shop.build()

    def assert_like_twins():
        shop.assert_same_rows("FROM latest", "FROM twin_latest")
        shop.assert_same_rows("SELECT * EXCLUDE (_duckstring_f) FROM log", "FROM twin_log")

    # Only the models still have these rows.
    shop.sql(f"DELETE FROM raw.orders WHERE id BETWEEN 10 AND 19; {CHANGE}")
    for name, (materialized, query, config) in moved.items():
        shop.model(name, query, materialized=materialized, **config)
    shop.model("keyless", NEWER.split("{%")[0], materialized="trickle_upsert")
    partial = {"unique_key": "id", "merge_update_columns": ["amount"]}
    shop.model("partial", NEWER.split("{%")[0], materialized="trickle_upsert", **partial)
    shop.model("twin_log", "{{ newer() }}", materialized="trickle")
    log = shop.build("--select", *moved, "keyless", "partial", "twin_log", succeeds=False)
    assert "--full-refresh" in log["twin_log"]
    shop.model("twin_log", "{{ newer() }}", materialized="incremental")
    assert all(OVERRIDE in log[name] for name in moved)
    assert "trickle_append" in log["keyless"] and "merge_update_columns" in log["partial"]

    shop.write("macros/is_incremental.sql", OVERRIDE)
    others = ("--exclude", "keyless", "partial")
    log = shop.build(*others)
    assert log["latest"] == "incremental +1 ~1 -0: it took over a table of 40 rows"
    assert log["log"] == "incremental +2 ~0 -0: it took over a table of 40 rows"
    assert_like_twins()

    shop.sql(CHANGE)
    log = shop.build(*others)
    assert [log["latest"], log["log"]] == ["incremental +1 ~1 -0", "incremental +2 ~0 -0"]
    assert_like_twins()

    assert strategies(shop.build("--full-refresh", *others), *moved) == ["initial", "initial"]
    assert_like_twins()
    shop.assert_same_rows("FROM latest", "FROM raw.orders")


def test_feeds_and_cost_options(shop):
    shop.sql("""
        CREATE TABLE raw.events AS
        FROM (VALUES (1, 2, 'new'), (1, 1, 'old'), (2, 1, 'here'), (3, 1, NULL)) e(id, seq, note);
        CREATE TABLE raw.wide AS SELECT range AS id, 0 AS n FROM range(110000)""")
    feed = {"unique_key": "id", "sequence_by": "seq", "delete_when": "note is null"}
    shop.model("fed", "from raw.events", materialized="trickle_upsert", **feed)
    shop.model("filled", "from raw.orders", materialized="trickle_append", on_schema_change="fill")
    shop.model("sorted", "select id from raw.orders", materialized="trickle", cluster_by="id")
    shop.model(
        "by_customer", "from raw.orders", materialized="trickle_merge", cluster_by=["customer"]
    )
    shop.model("unlogged", "from raw.wide", materialized="trickle", changelog=False, p=0.3)
    shop.build()
    assert shop.sql("SELECT customer FROM by_customer") == [(n // 10,) for n in range(40)]

    shop.sql("""
        DELETE FROM raw.events;
        INSERT INTO raw.events VALUES (1, 0, 'late'), (2, 2, NULL), (3, 0, 'late');
        ALTER TABLE raw.orders DROP amount; UPDATE raw.wide SET n = 1""")
    log = shop.build("--exclude", "by_customer")
    assert shop.sql("FROM fed") == [(1, 2, "new")]
    assert shop.sql("SELECT count(*), count(amount) FROM filled") == [(80, 40)]
    assert log["unlogged"].startswith("full: ") and log["sorted"].startswith("skipped")
    shop.assert_same_rows("FROM unlogged", "FROM raw.wide")


def test_empty_and_sample_leave_trickles_and_their_history_alone(shop):
    shop.write("macros/is_incremental.sql", OVERRIDE)
    every = "from {{ ref('stg_orders') }}"
    shop.model("latest", NEWER, materialized="trickle_upsert", unique_key="id")
    shop.model("log", NEWER, materialized="trickle_append")
    shop.model("state", every, materialized="trickle_merge", unique_key="id")
    shop.model("totals", TOTALS, materialized="trickle")
    shop.model("report", "from {{ ref('totals') }}", materialized="table")
    trickles = ("latest", "log", "state", "totals")
    sample = ("--sample", "{start: '2026-01-03', end: '2026-01-09'}")

    assert set(strategies(shop.build(*sample), *trickles)) == {"skipped:"}
    assert shop.sql("SELECT count(*) FROM state") == [(6,)]
    assert set(strategies(shop.build(), *trickles)) == {"initial"}

    listing = "SELECT name, rows, f::TEXT FROM trickle_tables()"
    before = shop.sql(listing)
    assert [rows for _, rows, _ in before] == [40, 40, 40, 4]
    assert shop.build(*sample)["state"] == "skipped: left as it is under --sample"
    shop.model("state", f"{every} where misspelt", materialized="trickle_merge", unique_key="id")
    assert "misspelt" in shop.build("--empty", "--full-refresh", succeeds=False)["state"]
    shop.model("state", every, materialized="trickle_merge", unique_key="id")
    retried = [it.message for it in shop.dbt("retry") if it.node.resource_type == "model"]
    assert retried[0] == "skipped: left as it is under --empty"
    assert shop.sql(listing) == before

    shop.sql(CHANGE)
    log = shop.build()
    assert [log["latest"], log["state"].split(":")[0]] == ["incremental +1 ~1 -0", "full +1 ~1 -0"]
    shop.assert_same_rows(
        "FROM report", "SELECT customer, sum(amount) AS total FROM state GROUP BY 1"
    )


def test_unit_tests_retry_defer_and_docs(shop):
    shop.write("macros/is_incremental.sql", OVERRIDE)
    shop.write("models/unit_tests.yml", UNIT_TESTS)
    shop.model("latest", NEWER, materialized="trickle_upsert", unique_key="id")
    shop.model("totals", TOTALS, materialized="trickle")
    shop.dbt("run")

    shop.sql(f"{CHANGE}; INSERT INTO raw.orders FROM raw.orders WHERE id = 3")
    assert "duplicate key" in shop.build(succeeds=False)["latest"]
    shop.sql("CREATE OR REPLACE TABLE raw.orders AS SELECT DISTINCT * FROM raw.orders")
    retried = {it.node.name: (it.status, it.message) for it in shop.dbt("retry")}
    assert retried["latest"][1] == "incremental +1 ~1 -0" and retried["sums"][0] == "pass"
    expected = "SELECT customer, sum(amount) AS total FROM raw.orders GROUP BY 1"
    shop.assert_same_rows("FROM totals", expected)

    shop.dbt("docs", "generate")
    nodes = json.loads((shop.directory / "target/catalog.json").read_text())["nodes"]
    assert list(nodes["model.shop.totals"]["columns"]) == ["customer", "total"]

    shutil.copytree(shop.directory / "target", shop.directory / "production")
    shop.edit("profiles.yml", "path: shop.duckdb", "path: shop.duckdb\n      schema: mine")
    deferred = ("run", "--select", "totals", "--defer", "--state", "production")
    shop.dbt(*deferred)
    shop.sql(f"{CHANGE}; CALL trickle_upsert('latest', 'raw.orders')")
    messages = {it.node.name: it.message for it in shop.dbt(*deferred)}
    assert messages["totals"].startswith("incremental")
    shop.assert_same_rows("FROM mine.totals", expected)


def test_a_delete_and_insert_model_is_taken_over_and_synced_by_a_post_hook(shop):
    query = """
        select * from {{ source('raw', 'orders') }}
        {% if is_incremental() %} where customer = 1 {% endif %}"""
    config = {"unique_key": "customer", "incremental_strategy": "delete+insert"}
    hook = "call trickle_sync('{{ this }}', './gold/totals', partition_by := 'customer')"
    shop.write("macros/override.sql", OVERRIDE)
    shop.model("twin", query, materialized="incremental", **config)
    shop.model("latest", query, materialized="incremental", **config)
    shop.model("totals", TOTALS, materialized="trickle", post_hook=hook)
    shop.build("--select", "twin", "latest")
    shop.build("--empty", "--select", "totals")
    assert not (shop.directory / "gold").exists()
    shop.build("--select", "totals")
    shop.model("latest", query, materialized="trickle_replace", **config)
    for _ in range(2):
        shop.sql(f"""{CHANGE}; DELETE FROM raw.orders
            WHERE id = (SELECT min(id) FROM raw.orders WHERE customer = 1)""")
        log = shop.build("--select", "twin", "latest+")
        shop.assert_same_rows("FROM latest", "FROM twin")
        gold = f"""SELECT customer::INT AS customer, total::INT AS total
            FROM '{shop.directory}/gold/**/*.parquet'"""
        shop.assert_same_rows(
            gold, "SELECT customer::INT AS customer, total::INT AS total FROM totals"
        )
    assert strategies(log, "latest", "totals") == ["incremental", "incremental"]
