"""What this build and each released format wrote opens whole and goes on incrementally."""

import tarfile

import pytest
from support import EXTENSION, ROOT, assert_same_rows, call, connect

from scripts.write_format_sample import write_sample

RELEASED = sorted((ROOT / "test/formats").glob("*.tar.xz"))
# These keep each row as first written, so they differ from their query.
LAGGING = {"as_sold", "prices_seen"}
DATA = "SELECT COLUMNS(lambda c: c != '_duckstring_f') FROM"


def assert_verified(con):
    trickles = call(con, "SELECT schema || '.' || name AS name FROM trickle_tables()")
    assert len(trickles) >= 17
    for trickle in trickles:
        [verdict] = call(con, "FROM trickle_verify(?)", [trickle["name"]])
        assert verdict["ok"], (trickle, verdict)


@pytest.mark.parametrize(
    "archive", [None, *RELEASED], ids=lambda path: path.name if path else "new"
)
def test_a_sample_opens_refreshes_and_verifies(archive, tmp_path, monkeypatch):
    if archive is None:
        archive = tmp_path / "new.tar.xz"
        write_sample(EXTENSION, archive)
    monkeypatch.chdir(tmp_path)
    with tarfile.open(archive) as packed:
        packed.extractall(filter="data")

    with connect("sample.duckdb") as con:
        assert_verified(con)
        assert_same_rows(
            con, "FROM trickle_as_of('product', '2100-01-01 00:00:00+00')", "FROM products(1)"
        )
        assert call(con, "FROM first_price__droplog") and call(
            con, "FROM product__window(NULL, NULL)"
        )
        for name, rows in {"product": "products(1)", "line": "orders(1)"}.items():
            call(con, f"CALL trickle_draw('new_{name}', 'published/{name}')")
            assert_same_rows(con, f"{DATA} new_{name}", f"FROM {rows}")

        rebuilt = [run for run in call(con, "CALL trickle_refresh()") if run["strategy"] == "full"]
        assert {run["reason"] for run in rebuilt} <= {"its state had to be built afresh"}
        assert bool(rebuilt) == (archive.name == "1.tar.xz")

        call(con, "CALL trickle_append('shop.line', 'FROM orders(2)')")
        call(con, "CALL trickle_merge('visit', 'FROM visits(3)')")
        runs = call(con, "CALL trickle_refresh()")
        runs += call(con, "CALL trickle_publish('product', 'published/product')")
        runs += call(con, "CALL trickle_draw('drawn', 'published/product')")
        assert [run for run in runs if run["strategy"] != "incremental"] == []

        assert_verified(con)
        assert_same_rows(con, "FROM drawn", "FROM products(2)")
        assert len(call(con, "FROM as_sold")) == len(call(con, "FROM sale"))
        call(con, "SET TimeZone = 'Asia/Tokyo'")
        for view in call(con, "FROM trickle_tables() WHERE definition IS NOT NULL"):
            if view["name"] not in LAGGING:
                stored, query = f"{DATA} {view['name']}", f"{DATA} ({view['definition']})"
                assert_same_rows(con, stored, query, rel_tol=1e-9)
