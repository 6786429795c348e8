"""Views and followers of a real PostgreSQL, and calls beside one that is down."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from support import assert_same_rows, call, literal

TABLES = ["orders", '"Orders"', '"Mixed"', "sales.t", '"Sales".t', '"Sales".u']


@pytest.fixture
def con(connect, server, tmp_path):
    server.start()
    server.execute(
        'DROP SCHEMA IF EXISTS public, sales, "Sales" CASCADE; '
        'CREATE SCHEMA public; CREATE SCHEMA sales; CREATE SCHEMA "Sales"; '
        + "".join(f"CREATE TABLE {name} AS SELECT {n} AS id;" for n, name in enumerate(TABLES))
    )
    with connect("postgres_scanner", tmp_path / "local.duckdb") as con:
        con.execute(f"ATTACH {literal(server.address)} AS pg (TYPE postgres)")
        con.execute(f"ATTACH {literal(server.address)} AS sold (TYPE postgres, SCHEMA 'sales')")
        yield con


def refresh(con, options=""):
    return {row["name"]: row["strategy"] for row in call(con, f"CALL trickle_refresh({options})")}


def insert_everywhere(server):
    server.execute("".join(f"INSERT INTO {t} VALUES ({10 + n});" for n, t in enumerate(TABLES)))


@pytest.mark.parametrize(
    "name",
    [
        "pg.public.orders",
        'pg.public."Orders"',
        "pg.public.ORDERS",
        "pg.orders",
        'PG."Orders"',
        "pg.mixed",
        "pg.sales.t",
        'pg."Sales".t',
        "pg.SALES.t",
        'pg."Sales".u',
        "sold.t",
    ],
)
def test_a_name_means_what_it_does_to_duckdb(con, server, name):
    call(con, f"CALL trickle_view('v', {literal(f'FROM {name}')}, p := 1)")
    call(con, f"CALL trickle_follow('f', {literal(name)}, pk := 'id', cursor := 'id')")
    insert_everywhere(server)
    assert refresh(con) == {"v": "incremental", "f": "incremental"}
    call(con, f"CALL trickle_merge('m', {literal(name)})")
    for local in "vfm":
        assert_same_rows(con, f"FROM {local}", f"FROM {name}")


def test_one_view_reads_names_that_differ_only_in_case(con, server):
    query = " UNION ALL ".join(f"SELECT id, {n} AS n FROM pg.{t}" for n, t in enumerate(TABLES))
    call(con, f"CALL trickle_view('v', {literal(query)}, p := 1)")
    insert_everywhere(server)
    assert refresh(con) == {"v": "incremental"}
    assert_same_rows(con, "FROM v", query)


@pytest.mark.parametrize("path", ["pg", 'pg."Sales"'])
def test_names_on_a_search_path_in_postgres(con, server, path):
    query = 'FROM "Orders"' if path == "pg" else "FROM t UNION ALL FROM pg.u"
    con.execute(f"USE {path}")
    call(con, f"CALL trickle_view('local.main.v', {literal(query)}, p := 1)")
    insert_everywhere(server)
    con.execute("USE local")
    assert refresh(con) == {"v": "incremental"}
    con.execute(f"USE {path}")
    assert_same_rows(con, "FROM local.v", query)


def test_a_cursor_finds_deletions_and_late_rows(con, server):
    server.execute("""CREATE TABLE crm AS SELECT id, md5(id::text) AS v,
        TIMESTAMPTZ '2020-01-01' + id * INTERVAL '1 second' AS seen
        FROM generate_series(1, 60000) id""")
    con.execute("CALL pg_clear_cache()")
    call(con, "CALL trickle_follow('t', 'pg.crm', pk := 'id', cursor := 'seen')")
    server.execute("""DELETE FROM crm WHERE id % 20000 = 1;
        UPDATE crm SET v = 'new', seen = '2021-01-01' WHERE id = 2;
        INSERT INTO crm VALUES (0, 'late', '2019-01-01'), (-1, 'early', '2099-01-01')""")
    assert not call(con, "FROM trickle_verify('t')")[0]["ok"]
    [report] = call(con, "CALL trickle_refresh()")
    did = [report[column] for column in ["strategy", "inserted", "updated", "deleted"]]
    assert did == ["incremental", 2, 1, 3]
    assert_same_rows(con, "FROM t", "FROM pg.crm")


QUERY = "SELECT name, sum(twice(n)) AS total FROM shown JOIN fed USING (id) GROUP BY name"


def define_local(con):
    con.execute("""
        CREATE SCHEMA s; USE s;
        CREATE TABLE plain AS SELECT range AS id, 'a' COLLATE NOCASE AS name FROM range(5000);
        CREATE VIEW shown AS FROM plain;
        CREATE MACRO twice(x) AS 2 * x""")
    call(con, "CALL trickle_merge('fed', 'SELECT id, 1 AS n FROM plain', pk := 'id')")
    call(con, "CALL trickle_follow('copy', 'plain', pk := 'id', cursor := 'id')")
    call(con, f"CALL trickle_view('v', {literal(QUERY)})")
    con.execute("USE local.main")


@pytest.mark.parametrize("is_defined_while_down", [False, True])
def test_local_calls_run_while_postgres_is_down(con, server, is_defined_while_down):
    if is_defined_while_down:
        server.stop()
    define_local(con)
    server.stop()
    con.execute("INSERT INTO s.plain VALUES (5000, 'b'); CHECKPOINT")
    call(con, "CALL trickle_upsert('s.fed', 'SELECT 5000::BIGINT AS id, 2 AS n')")
    assert refresh(con) == {"copy": "incremental", "v": "incremental"}
    call(con, "CALL trickle_upsert('s.fed', 'SELECT 1::BIGINT AS id, 3 AS n, 0 AS extra')")
    refresh(con, "strategy := 'full'")
    call(con, "CALL trickle_erase('s.fed', 'SELECT 2 AS id')")
    assert len(call(con, "FROM trickle_tables()")) == 3
    assert call(con, "FROM trickle_explain('s.v')")
    assert call(con, "FROM trickle_verify('s.v')")[0]["ok"]
    con.execute("USE s")
    assert_same_rows(con, "FROM v", QUERY)
    call(con, "CALL trickle_drop('fed', cascade := true)")
    server.start()
    assert call(con, "FROM duckdb_tables() WHERE database_name = 'pg'")


def test_many_calls_at_once_leave_it_listed(con, server):
    define_local(con)
    server.stop()

    def verify(_):
        with con.cursor() as other:
            return call(other, "FROM trickle_verify('s.v')")[0]["ok"]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(verify, range(8)))
    assert len(call(con, "FROM duckdb_databases() WHERE type = 'postgres'")) == 2


@pytest.mark.parametrize("define", ["view('r', 'FROM pg.orders')", "follow('r', 'pg.orders')"])
def test_only_what_reads_it_fails_while_it_is_down(con, server, define):
    define_local(con)
    call(con, f"CALL trickle_{define}")
    server.stop()
    assert refresh(con, "name := 's.v'") == {"v": "skipped"}
    with pytest.raises(duckdb.Error, match="Unable to connect"):
        refresh(con)
    server.start()
    insert_everywhere(server)
    refresh(con)
    assert_same_rows(con, "FROM r", "FROM pg.orders")
