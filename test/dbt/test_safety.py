"""Runs and configs that must not cost a model its rows, or give it others."""

import duckdb
import pytest

pytestmark = pytest.mark.once

SUMS = "select customer, sum(amount) as total from {{ ref('%s') }} group by all"
EXPECTED = "SELECT customer, sum(amount) AS total FROM raw.orders GROUP BY 1"
ORDERS = "select * from {{ ref('stg_orders') }}"
SAMPLE = ("--sample", "{start: '2026-01-03', end: '2026-01-09'}")

pytestmark = pytest.mark.parametrize("shop", [4], indirect=True)


def test_a_cut_down_run_leaves_the_marts_inputs_whole(shop):
    shop.model("inlined", ORDERS, materialized="ephemeral")
    shop.model("copied", "from {{ ref('inlined') }}", materialized="table")
    shop.model("grown", ORDERS, materialized="incremental", unique_key="id")
    shop.model("for_sql", ORDERS, materialized="view")
    shop.model("unread", ORDERS, materialized="table")
    marts = {"a": "stg_orders", "b": "copied", "c": "grown"}
    for mart, source in marts.items():
        shop.model(mart, SUMS % source, materialized="trickle", changelog=True)
    shop.model("d", SUMS % "copied", materialized="trickle_merge", unique_key="customer")
    shop.dbt("run")
    shop.sql(f"CALL trickle_view('e', $${EXPECTED.replace('raw.orders', 'for_sql')}$$)")

    for flags, unread in [(SAMPLE, 6), (["--empty", "--full-refresh"], 0)]:
        shop.dbt("run", *flags)
        shop.sql("CALL trickle_refresh()")
        shop.dbt("run", "--select", *"abcd")
        for mart in "abcde":
            shop.assert_same_rows(f"FROM {mart}", EXPECTED)
            assert shop.sql(f"SELECT count(*) FROM trickle_versions('{mart}')") == [(4,)]
        assert shop.sql("SELECT count(*) FROM unread") == [(unread,)]

    shop.dbt("run")
    tables = "SELECT count(*) FROM duckdb_tables() WHERE table_name IN ('copied', 'grown')"
    assert shop.sql(tables) == [(2,)]


def test_an_input_that_no_view_can_stand_in_for_fails_its_readers(shop):
    hook = "delete from {{ this }} where customer = 0"
    shop.model("cleaned", ORDERS, materialized="table", post_hook=hook)
    count = "select count(*) as n from {{ ref('cleaned') }}"
    shop.model("mart", count, materialized="trickle", changelog=True)
    shop.dbt("run")
    shop.dbt("run", "--empty")
    with pytest.raises(duckdb.Error, match="last built under --empty"):
        shop.sql("CALL trickle_refresh()")
    assert shop.sql("FROM mart") == [(30,)]
    shop.dbt("run")
    assert shop.sql("SELECT n FROM trickle_versions('mart')") == [(30,)]


def test_configs_under_meta_and_strategies_that_would_repeat_rows(shop):
    batches = {"event_time": "placed", "begin": "2026-01-01", "batch_size": "day"}
    shop.model(
        "log", ORDERS, materialized="trickle_append", incremental_strategy="microbatch", **batches
    )
    meta = {"retain_n": 2, "owner": "ann"}
    shop.model("state", ORDERS, materialized="trickle_merge", unique_key="id", meta=meta)
    shop.model("sums", SUMS % "state", materialized="trickle", meta={"strategy": "full"})
    feed = {"sequence_by": "version", "delete_when": "id = 1"}
    shop.model("fed", ORDERS, materialized="trickle_upsert", unique_key="id", meta=feed)
    assert "no incremental_strategy 'microbatch'" in shop.build(succeeds=False)["log"]
    for _ in range(3):
        shop.sql("UPDATE raw.orders SET amount = amount + 1, version = version + 1 WHERE id = 0")
        shop.sql("CALL trickle_merge('state', 'raw.orders')")
    assert shop.sql("SELECT count(DISTINCT _duckstring_f) FROM state__changelog") == [(2,)]
    assert shop.sql("SELECT strategy FROM trickle_refresh()") == [("full",)]
    assert shop.sql("SELECT count(*) FROM fed") == [(39,)]


def test_hooks_may_call_the_extension(shop):
    shop.sql("CREATE TABLE audit (note TEXT)")
    shop.write(
        "macros/keep.sql",
        """{% macro keep() %}{% if execute %}
        {% do run_query("call trickle_merge('by_macro', 'audit')") %}{% endif %}{% endmacro %}""",
    )
    note = "insert into audit values ('%s')"
    shop.model(
        "state",
        ORDERS,
        materialized="trickle_merge",
        pre_hook=[note % "before", "call trickle_merge('before', 'audit')", note % "between"],
        post_hook=[
            note % "after",
            "copy audit to 'trickle:copied' (format trickle_merge)",
            note % "last",
            "{{ keep() }}",
        ],
    )
    failing = [note % "undone", "select error('no')"]
    shop.model("failing", "from {{ ref('state') }}", materialized="trickle", post_hook=failing)
    log = shop.build("--no-populate-cache", succeeds=False)
    assert log["state"] == "initial +40 ~0 -0"
    counts = [
        shop.sql(f"SELECT count(*) FROM {name}")[0][0]
        for name in ("before", "copied", "by_macro", "audit")
    ]
    assert counts == [1, 3, 4, 4]


def test_nothing_refreshes_from_what_an_interrupted_run_has_cut_down(shop, monkeypatch):
    shop.model("copied", ORDERS, materialized="table")
    shop.model("mart", SUMS % "copied", materialized="trickle", changelog=True)
    shop.dbt("run")
    with monkeypatch.context() as patch:
        patch.setattr("dbt.task.run.RunTask.after_run", lambda *_: None)
        shop.dbt("run", "--empty")
    assert shop.sql("SELECT count(*) FROM copied") == [(0,)]

    for rebuilt, left in [("stg_orders", "copied, model.shop.stg_orders;"), ("copied", "copied;")]:
        with pytest.raises(duckdb.Error, match=f"may have cut down model.shop.{left}"):
            shop.sql("CALL trickle_refresh()")
        assert "Select those models too" in shop.refusal("run", "--select", "mart")
        shop.dbt("run", "--select", rebuilt)
    shop.sql("CALL trickle_refresh()")
    shop.assert_same_rows("FROM mart", EXPECTED)
    assert shop.sql("SELECT count(*) FROM trickle_versions('mart')") == [(4,)]
