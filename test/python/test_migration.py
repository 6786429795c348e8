"""Format 1 reads as it is, and becomes format 2 in the transaction of its first write."""

import tarfile

import duckdb
import pytest
from support import ROOT, assert_same_rows, call, connect

FORMATS = "SELECT list(DISTINCT format) FROM _duckstring.catalog"


@pytest.fixture
def sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(ROOT / "test/formats/1.tar.xz") as packed:
        packed.extractall(filter="data")
    return "sample.duckdb"


def readings(con):
    """The rows of every Trickle, changelog, droplog, window macro and history."""
    queries = ["SELECT * EXCLUDE (database) FROM trickle_tables()"]
    for trickle in call(con, "FROM trickle_tables()"):
        name = f"{trickle['schema']}.{trickle['name']}"
        log = "changelog" if trickle["mode"] == "merge" else "droplog"
        readers = [name, f"{name}__{log}", f"{name}__window(NULL, NULL)"]
        queries += [f"FROM {reader}" for reader in [*readers, f"trickle_history('{name}')"]]
    return {
        query: sorted(con.execute(f"SELECT r::VARCHAR FROM ({query}) r").fetchall())
        for query in queries
    }


def test_only_a_write_that_commits_migrates(sample):
    with connect(sample, access_mode="read_only") as con:
        before = readings(con)
        published = call(con, "CALL trickle_publish('product', 'published/product')")
        assert published[0]["strategy"] == "incremental"
    with connect(sample) as con:
        con.execute("CREATE INDEX mine ON product (kind)")
        with pytest.raises(duckdb.Error, match="boom"):
            con.execute("CALL trickle_merge('visit', $$SELECT error('boom')::BIGINT AS store$$)")
        assert con.execute(FORMATS).fetchone() == ([1],)
        con.execute("CALL trickle_merge('extra', 'SELECT 1 AS id'); CALL trickle_drop('extra')")
        assert con.execute(FORMATS).fetchone() == ([3],)
        assert readings(con) == before
        con.execute("EXPORT DATABASE 'dump'")
    with connect() as con:
        con.execute("IMPORT DATABASE 'dump'")
        assert_same_rows(con, "FROM trickle_window('product')", "FROM product__window(NULL, NULL)")


def test_tables_renamed_in_format_1_are_known_by_their_rows(sample):
    with duckdb.connect(sample) as con:
        con.execute(
            "ALTER TABLE product RENAME TO aside; ALTER TABLE drawn RENAME TO product; "
            "ALTER TABLE aside RENAME TO drawn; ALTER TABLE first_price RENAME TO list_price; "
            "ALTER TABLE by_day RENAME TO daily"
        )
    with connect(sample, access_mode="read_only") as con:
        for name in ("product", "drawn", "list_price", "daily"):
            assert call(con, "FROM trickle_verify(?)", [name])[0]["ok"]
    with connect(sample) as con:
        [rebuilt] = call(con, "FROM trickle_refresh(name := 'daily')")
        assert rebuilt["reason"] == "it was last run by an earlier release of duckstring"
        con.execute("CALL trickle_append('shop.line', 'FROM orders(2)')")
        for name, strategy in {"daily": "incremental", "sale": "full"}.items():
            assert call(con, "FROM trickle_refresh(name := ?)", [name])[0]["strategy"] == strategy
            assert call(con, "FROM trickle_verify(?)", [name])[0]["detail"].endswith("a recompute")
        assert call(con, "FROM list_price__droplog")
