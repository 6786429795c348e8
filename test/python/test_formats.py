"""What this build and each released format wrote opens whole and goes on incrementally."""

import tarfile

import pytest
from support import EXTENSION, ROOT, assert_same_rows, call, connect

from scripts.write_format_sample import write_sample

FORMAT = 3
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


def label(archive):
    return archive.name if archive else "new"


def unpack(archive, tmp_path, monkeypatch):
    if archive is None:
        archive = tmp_path / "new.tar.xz"
        write_sample(EXTENSION, archive)
    monkeypatch.chdir(tmp_path)
    with tarfile.open(archive) as packed:
        packed.extractall(filter="data")


def why_outdated(con):
    """Why each view must be recomputed once, if it must."""
    if call(con, f"FROM _duckstring.catalog WHERE format < {FORMAT}"):
        return "it was last run by an earlier release of duckstring"
    own = """FROM _duckstring.catalog WHERE contains(changes, '"duckdb_version":"' || version())"""
    return None if call(con, own) else "it was last run by another version of DuckDB"


@pytest.mark.parametrize("archive", [None, *RELEASED], ids=label)
def test_a_sample_opens_refreshes_and_verifies(archive, tmp_path, monkeypatch):
    unpack(archive, tmp_path, monkeypatch)
    with connect("sample.duckdb") as con:
        reason = why_outdated(con)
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

        runs = call(con, "CALL trickle_refresh()")
        assert {run["reason"] if run["strategy"] == "full" else None for run in runs} == {reason}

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


@pytest.mark.parametrize("archive", [None, *RELEASED[1:]], ids=label)
def test_what_format_2_added_goes_on(archive, tmp_path, monkeypatch):
    unpack(archive, tmp_path, monkeypatch)
    with connect() as con:
        call(con, "ATTACH 'later.duckdb' AS other (READ_ONLY); USE other")
        stale = call(con, "SELECT name FROM trickle_tables() WHERE stale ORDER BY name")
        is_outdated = why_outdated(con) is not None
        others = ["levels", "names"] if is_outdated else []
        assert [view["name"] for view in stale] == [*others, "newest", "pending"]

    with connect("later.duckdb") as con:
        # Another release or DuckDB recomputes each view once.
        for name in ["levels", "names", "newest", "pending"] * is_outdated:
            call(con, f"CALL trickle_refresh(name := '{name}')")
        assert not call(con, "CALL trickle_refresh(name := 'fee')")[0]["changed"]
        (tmp_path / "fees_2.csv").write_text("id;day;fee\n3;04/05/2026;1,234\n")
        call(con, "INSERT INTO reading VALUES (400, 1, 30, '2200-01-01')")
        # That run has settled what the follower's relative path means.
        monkeypatch.chdir(tmp_path / "published")
        late = "FROM (VALUES (1, 4, 'late'), (3, 2, 'di')) v(id, seq, name)"
        call(con, "CALL trickle_upsert('account', ?)", [late])
        runs = call(con, "CALL trickle_refresh()")
        monkeypatch.chdir(tmp_path)
        runs += call(con, "CALL trickle_publish('account', 'published/account')")
        assert [run["strategy"] for run in runs] == ["incremental"] * 7

        for view in call(con, "FROM trickle_tables() WHERE definition IS NOT NULL"):
            assert_same_rows(con, f"FROM {view['name']}", view["definition"])
        assert_same_rows(con, "FROM followed", "FROM reading")
        assert call(con, "SELECT day::TEXT AS day, fee FROM fee WHERE id = 3") == [
            {"day": "2026-05-04", "fee": 1.234}
        ]
        call(con, "CALL trickle_draw('drawn', 'published/account')")
        assert call(con, "FROM drawn") == [{"id": 3, "seq": 2, "name": "di"}]
        assert not call(con, "FROM trickle_versions('names') WHERE id = 2")


@pytest.mark.parametrize("archive", [None, *RELEASED[2:]], ids=label)
def test_what_format_3_added_goes_on(archive, tmp_path, monkeypatch):
    unpack(archive, tmp_path, monkeypatch)
    totals = "SELECT i % 10 AS day, sum(i) AS seconds FROM range(100) r(i) GROUP BY ALL"
    with connect("bounded.duckdb") as con:
        assert call(con, "SELECT min(day) AS day FROM visit") == [{"day": 4}]
        assert call(con, "SELECT name FROM trickle_tables() WHERE last_error IS NOT NULL") == [
            {"name": "parsed"}
        ]
        call(con, "DELETE FROM code WHERE text = 'one'; CALL trickle_refresh()")

        late = (
            "FROM (VALUES (1, 1, 'c', 'old', 'x'), (2, 4, 'u', 'bo', 'new'), (3, 3, 'c', 'a', 'y'))"
        )
        call(con, "CALL trickle_upsert('account', ?)", [f"{late} v(id, seq, op, name, bio)"])
        call(con, "CALL trickle_append('visit', 'SELECT 100 AS id, 5 AS day, 1 AS seconds')")
        call(con, "CALL trickle_merge('edge', 'FROM (VALUES (2, 3), (3, 2)) v(a, b)')")
        call(con, "UPDATE cutoff SET day = 9; INSERT INTO ticket VALUES (10, 10)")
        assert "full" not in {
            run["strategy"]
            for run in call(con, "CALL trickle_refresh()")
            if run["name"] in ("daily", "reach")
        }
        assert call(con, "SELECT min(day) AS day FROM visit") == [{"day": 7}]
        assert_same_rows(con, "FROM daily", totals)
        assert_same_rows(con, "FROM open_ticket", "FROM ticket WHERE day >= 3")
        assert len(call(con, "FROM short")) == len(call(con, "FROM seen")) == 20
        assert call(con, "FROM reach") == [{"node": 1}]
        assert call(con, "SELECT name, bio FROM account") == [{"name": "rob", "bio": "new"}]
        assert call(con, "CALL trickle_sync('daily', './synced/daily')")[0]["strategy"] == "skipped"
        assert call(con, "FROM trickle_verify_all() WHERE NOT ok") == []
