"""All 22 TPC-H queries stay incremental, and equal a recompute, as every table changes."""

import pytest
from support import assert_same_rows, call, connect, literal

from bench.tpch_data import KEYS, generate

# Each update moves rows across joins and into or out of the queries' filters, so that every
# result has rows to lose and gain even at a small scale.
UPDATES = {
    "region": "'EUROPE' AS r_name",
    "nation": "(n_regionkey + 1) % 5 AS n_regionkey, 'CANADA' AS n_name",
    "supplier": """[3, 7, 20, 2, 6][1 + s_suppkey % 5] AS s_nationkey, s_acctbal + 1 AS s_acctbal,
        if(s_suppkey % 3 = 0, 'Customer Complaints', s_comment) AS s_comment""",
    "customer": """(c_nationkey + 1) % 25 AS c_nationkey, 'BUILDING' AS c_mktsegment,
        c_acctbal + 1000 AS c_acctbal""",
    "part": """'Brand#23' AS p_brand, 'MED BOX' AS p_container, 'forest green' AS p_name,
        [9, 15][1 + p_partkey % 2] AS p_size,
        ['PROMO BRASS', 'ECONOMY ANODIZED STEEL', p_type][1 + p_partkey % 3] AS p_type""",
    "partsupp": "ps_supplycost * 0.5 AS ps_supplycost, ps_availqty // 100 AS ps_availqty",
    "orders": """o_orderdate - 45 AS o_orderdate, 'F' AS o_orderstatus, o_custkey + 1 AS o_custkey,
        'special requests' AS o_comment""",
    "lineitem": """l_quantity + 40 AS l_quantity, l_shipdate - 30 AS l_shipdate,
        l_extendedprice + 10 AS l_extendedprice, 'AIR' AS l_shipmode, 'R' AS l_returnflag""",
}


class Tables:
    """Rows fall into seven buckets by key. A state leaves one bucket out and updates another."""

    def __init__(self, con, directory):
        self.con = con
        for table in KEYS:
            file = literal(directory / f"{table}.parquet")
            con.execute(f"CREATE TABLE original_{table} AS FROM {file}")

    def write(self, table, absent, updated):
        bucket = f"({' + '.join(KEYS[table])}) % 7"
        rows = f"FROM original_{table} WHERE {bucket} <> {absent}"
        # Inserting into a copy keeps the column types.
        self.con.execute(f"""
            CREATE OR REPLACE TABLE state AS {rows} AND {bucket} <> {updated};
            INSERT INTO state SELECT * REPLACE ({UPDATES[table]}) {rows} AND {bucket} = {updated}
        """)
        (run,) = call(self.con, f"CALL trickle_merge('{table}', 'state', pk := {KEYS[table]})")
        return run


@pytest.mark.once
def test_every_query_is_maintained_through_changes_to_every_table(con, soak, tmp_path):
    queries = generate(0.1 if soak else 0.01, tmp_path)
    assert len(queries) == 22
    tables, moved, none = Tables(con, tmp_path), set(), -1

    def refresh(changed_tables):
        runs = {run["name"]: run for run in call(con, "CALL trickle_refresh()")}
        for query in queries:
            run = runs[query.name]
            assert_same_rows(con, f"FROM {query.name}", query.select, rel_tol=1e-9)
            words = set((query.setup + query.select).replace(",", " ").split())
            assert run["strategy"] == ("incremental" if words & changed_tables else "skipped"), run
            if run["changed"]:
                moved.add(query.name)

    for table in KEYS:
        tables.write(table, absent=0, updated=none)
    for query in queries:
        if query.setup:
            con.execute(query.setup)
        definition = f"'{query.name}', {literal(query.select)}, strategy := 'incremental'"
        call(con, f"CALL trickle_view({definition})")
        assert_same_rows(con, f"FROM {query.name}", query.select, rel_tol=1e-9)

    # One kind of change at a time, to all tables at once.
    for count, absent, updated in (
        ("inserted", none, none),
        ("updated", none, 1),
        ("deleted", 4, 1),
    ):
        for table in KEYS:
            assert tables.write(table, absent, updated)[count] > 0
        refresh(set(KEYS))

    # All kinds of change at once, to one table at a time.
    for table in KEYS:
        run = tables.write(table, absent=0, updated=2)
        assert min(run["inserted"], run["updated"], run["deleted"]) > 0
        refresh({table})

    assert moved == {query.name for query in queries}


def test_plain_tables_in_a_file_through_small_and_large_changes(soak, tmp_path):
    queries = generate(1 if soak else 0.01, tmp_path)
    with connect(tmp_path / "tpch.duckdb", threads=4) as con:
        for table in KEYS:
            con.execute(f"CREATE TABLE {table} AS FROM {literal(tmp_path / f'{table}.parquet')}")
        for query in queries:
            con.execute(query.setup or "SELECT 1")
            call(con, f"CALL trickle_view('{query.name}', {literal(query.select)})")
        for percent in (1, 50, 100):
            con.execute(f"""
                UPDATE orders SET o_orderdate = o_orderdate - 45, o_custkey = o_custkey + 1,
                    o_totalprice = o_totalprice + 1,
                    o_orderstatus = if(o_orderstatus = 'F', 'O', 'F')
                WHERE hash(o_orderkey) % 100 < {percent}""")
            runs = {run["name"]: run["strategy"] for run in call(con, "CALL trickle_refresh()")}
            for query in queries:
                assert_same_rows(con, f"FROM {query.name}", query.select, rel_tol=1e-9)
                reads_orders = "orders" in query.select.replace(",", " ").split()
                assert (runs[query.name] != "skipped") == reads_orders, query.name
            assert ("incremental" if percent == 1 else "full") in runs.values()
