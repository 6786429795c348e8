"""trickle_publish and trickle_draw, between two databases."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow.parquet
import pytest
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once


class Link:
    """The Trickle `t`, published to a directory and drawn as `other.t`."""

    def __init__(self, con, directory):
        self.con, self.directory = con, directory

    def write(self, inlet, source, options=""):
        return call(self.con, f"CALL trickle_{inlet}('t', {literal(source)}{options})")[0]

    def publish(self):
        return call(self.con, f"CALL trickle_publish('t', {literal(self.directory)})")[0]

    def draw(self, name="other.t", options=""):
        return call(self.con, f"CALL trickle_draw('{name}', {literal(self.directory)}{options})")[0]

    def check(self, name="other.t"):
        data = "SELECT COLUMNS(lambda c: c != '_duckstring_f') FROM"
        assert_same_rows(self.con, f"{data} {name}", f"{data} t")
        assert call(self.con, f"FROM trickle_verify('{name}')")[0]["ok"]

    def sync(self):
        """Publishes and draws, and returns the two strategies."""
        strategies = self.publish()["strategy"], self.draw()["strategy"]
        self.check()
        return strategies

    def manifest(self):
        return json.loads((self.directory / "manifest.json").read_text())


INCREMENTAL = ("incremental", "incremental")
FULL = ("full", "full")


@pytest.fixture
def link(tmp_path):
    with connect() as con:
        con.execute("ATTACH ':memory:' AS other")
        yield Link(con, tmp_path / "it's [new]" / "id=7" / "t")


def rows(count, value="i"):
    return f"SELECT i AS id, {value} AS v FROM range({count}) r(i)"


def test_changes_travel_and_nothing_else(link):
    link.write("merge", rows(10), ", pk := 'id'")
    assert link.sync() == ("initial", "initial")
    assert link.sync() == ("skipped", "skipped")
    link.write("merge", rows(9, "if(i = 2, -1, i)"))
    assert link.publish()["rows"] == 3
    drawn = link.draw()
    assert (drawn["strategy"], drawn["updated"], drawn["deleted"]) == ("incremental", 1, 1)
    link.check()
    assert [row["pk"] for row in call(link.con, "FROM trickle_tables()")] == [["id"], ["id"]]


def test_a_small_change_reads_few_bytes(link):
    link.write("merge", rows(1_000_000, "hash(i)"), ", pk := 'id'")
    first = link.publish()
    link.draw()
    link.write("upsert", "SELECT id, xor(v, 1) AS v FROM t WHERE id % 1000 = 0")
    second = link.publish()
    (link.directory / first["files"][0]).unlink()
    drawn = link.draw()
    assert (drawn["strategy"], drawn["updated"]) == ("incremental", 1000)
    assert sum(file.stat().st_size for file in link.directory.iterdir()) < first["bytes"] / 100
    assert second["rows"] == 2000
    digest = "SELECT sum(hash(id, v)) AS digest FROM"
    assert_same_rows(link.con, f"{digest} other.t", f"{digest} t")


@pytest.mark.parametrize("inlet", ["merge", "append"])
@pytest.mark.parametrize("key", ["", ", pk := 'id'"])
def test_random_histories_with_replays_and_retention(link, inlet, key):
    rng, day, seen = random.Random(inlet + key), 1, set()
    for step in range(25):
        day += rng.random() < 0.7
        identity = f"i + {100 * day * (inlet == 'append')}" if key else "i % 3"
        source = f"""SELECT {identity} AS id, nullif(hash(i * {step}) % 3, 0) AS v
            FROM range({rng.randrange(8)}) r(i)"""
        link.write(inlet, source, f"{key}, retain_n := 1, f := '2026-01-{day:02}'")
        if rng.random() < 0.7:
            link.publish()
            if rng.random() < 0.7:
                seen.add(link.draw()["strategy"])
                link.check()
    link.publish()
    link.draw("other.late")
    link.check("other.late")
    assert {"incremental", "full"} <= seen


def test_a_draw_can_be_replayed(link):
    for count in (2, 3, 4):
        link.write("append", rows(count))
        link.publish()
        link.draw(options=", f := '2026-01-01'")
        link.check()


@pytest.mark.parametrize("inlet", ["merge", "append"])
def test_schema_changes_arrive(link, inlet):
    link.write(inlet, "SELECT 1 AS id, 1 AS v", ", pk := 'id'")
    link.sync()
    for source, options in [
        ("SELECT 2 AS id, 1 AS v, 'new' AS w", ""),
        ("SELECT 3 AS id, 2.6::DOUBLE AS v, 'new' AS w", ""),
        ("SELECT 'x' AS w, 4 AS id", ", on_schema_change := 'replace'"),
    ]:
        link.write(inlet, source, options)
        assert link.sync() == FULL
    link.write(inlet, "SELECT 'y' AS w, 5 AS id")
    assert link.sync() == INCREMENTAL


def test_every_type_arrives(link):
    link.con.execute("""
        CREATE TABLE source AS SELECT row_number() OVER () AS id, *, '{"a":  1}'::JSON AS j,
            '-0.0'::DOUBLE AS zero, [{"a b": hugeint, i: interval}] AS nested,
            MAP {1: union_value(u := uhugeint)} AS tagged, 'POINT(0.1 1e-300)'::GEOMETRY AS spot
        FROM test_all_types()""")
    link.write("merge", "FROM source WHERE id < 3", ", pk := 'id'")
    link.sync()
    link.write("merge", "FROM source WHERE id > 1")
    assert link.sync() == INCREMENTAL


def test_a_value_that_parquet_would_change_is_refused(link):
    link.write("merge", "SELECT 1 AS id, 'text'::VARIANT AS v")
    link.sync()
    link.write("merge", "SELECT 1 AS id, 1::UTINYINT::VARIANT AS v")
    with pytest.raises(duckdb.Error, match="column v"):
        link.publish()
    assert link.draw()["strategy"] == "skipped"


@pytest.mark.parametrize("fault", ["missing", "cut", "altered"])
def test_a_broken_part_changes_nothing(link, fault):
    link.write("merge", rows(5), ", pk := 'id'")
    link.sync()
    link.write("merge", rows(6))
    part = link.directory / link.publish()["files"][0]
    if fault == "missing":
        part.unlink()
    elif fault == "cut":
        part.write_bytes(part.read_bytes()[:-20])
    else:
        link.con.execute(f"COPY (SELECT 5 id, 6 v, 1 _duckstring_d) TO {literal(part)}")
        manifest = link.manifest()
        manifest["changes"][0]["bytes"] = part.stat().st_size
        (link.directory / "manifest.json").write_text(json.dumps(manifest))
    for name in ("other.t", "other.fresh"):
        with pytest.raises(duckdb.Error, match="damaged" if fault == "altered" else part.name):
            link.draw(name)
    assert_same_rows(link.con, "FROM other.t", rows(5))
    assert len(call(link.con, "FROM trickle_tables()")) == 2
    if fault == "altered":
        (link.directory / "manifest.json").unlink()
    assert link.sync()[1] == "full"


def test_a_long_chain_gains_a_snapshot_and_stays_incremental(link):
    for step in range(5):
        link.write("merge", rows(4000, step), ", pk := 'id'")
        assert link.sync() == (INCREMENTAL if step else ("initial", "initial"))
    manifest = link.manifest()
    assert manifest["snapshot"]["to"] == manifest["changes"][-2]["to"]
    link.draw("other.late")
    link.check("other.late")


def test_local_writes_are_undone_by_the_next_draw(link):
    link.write("merge", rows(5), ", pk := 'id'")
    link.sync()
    for edit in ("CALL trickle_delete('other.t', 'SELECT 1 AS id')", "UPDATE other.t SET v = 9"):
        link.con.execute(edit)
        assert link.sync() == ("skipped", "full")


def test_a_publisher_restored_from_a_copy_starts_again(link, tmp_path):
    def publish(file, *counts):
        with connect(tmp_path / file) as con:
            source = Link(con, link.directory)
            for count in counts:
                source.write("merge", rows(count))
            return source.publish()["strategy"]

    publish("a.db", 1)
    shutil.copy(tmp_path / "a.db", tmp_path / "b.db")
    assert publish("a.db", 2) == "incremental"
    link.draw()
    assert publish("b.db", 5, 6) == "full"
    link.draw()
    assert_same_rows(link.con, "FROM other.t", rows(6))


def test_a_read_only_database_publishes(link, tmp_path):
    with connect(tmp_path / "a.db") as con:
        Link(con, link.directory).write("merge", rows(3))
    with connect(tmp_path / "a.db", access_mode="read_only") as con:
        Link(con, link.directory).publish()
    assert link.draw()["inserted"] == 3


def test_a_reader_never_sees_half_a_publish(link):
    link.write("merge", rows(50, 0), ", pk := 'id'")
    link.publish()

    def keep_publishing():
        for step in range(1, 30):
            link.write("merge", rows(50, step))
            link.publish()

    with connect() as con, ThreadPoolExecutor() as pool:
        publishing, reader = pool.submit(keep_publishing), Link(con, link.directory)
        while not publishing.done():
            reader.draw("t")
            assert con.execute("SELECT count(*), count(DISTINCT v) FROM t").fetchone() == (50, 1)
        publishing.result()
        reader.draw("t")
        assert_same_rows(con, "FROM t", rows(50, 29))


def test_another_engine_can_follow_the_layout(link):
    for count in (3, 5, 4):
        link.write("merge", rows(count, f"i * {count}"))
        link.publish()
    manifest, weights = link.manifest(), {}
    for part in [manifest["snapshot"], *manifest["changes"]]:
        with (link.directory / part["file"]).open("rb") as file:
            for row in pyarrow.parquet.read_table(file).to_pylist():
                values = row["id"], row["v"]
                weights[values] = weights.get(values, 0) + row["_duckstring_d"]
    present = {values: weight for values, weight in weights.items() if weight}
    assert present == dict.fromkeys(link.con.execute("FROM t").fetchall(), 1)


def test_nothing_is_taken_over(link):
    with pytest.raises(duckdb.Error, match="no Trickle"):
        link.publish()
    with pytest.raises(duckdb.Error, match="has no manifest.json"):
        link.draw()
    assert not link.directory.exists()
    link.write("merge", rows(1))
    link.publish()
    link.con.execute("CALL trickle_merge('u', 'SELECT 1 AS id')")
    with pytest.raises(duckdb.Error, match="holds the Trickle main.t"):
        link.con.execute(f"CALL trickle_publish('u', {literal(link.directory)})")
    with pytest.raises(duckdb.Error, match="was not drawn"):
        link.draw("u")
    file = link.directory / "manifest.json"
    before = file.read_text()
    with pytest.raises(duckdb.Error):
        Link(link.con, file).publish()
    assert file.read_text() == before
    for manifest, message in [
        ({**link.manifest(), "format_version": 2}, "version 2.*upgrade"),
        ({"nodes": []}, "not written by trickle_publish"),
    ]:
        file.write_text(json.dumps(manifest))
        for step in (link.publish, link.draw):
            with pytest.raises(duckdb.Error, match=message):
                step()


def test_access_settings_apply(link, tmp_path):
    link.write("merge", rows(1))
    link.publish()
    (tmp_path / "open").mkdir()
    link.con.execute(f"SET allowed_directories = [{literal(tmp_path / 'open')}]")
    link.con.execute("SET enable_external_access = false")
    for step in (link.publish, link.draw):
        with pytest.raises(duckdb.Error, match="Permission"):
            step()
    assert Link(link.con, tmp_path / "open" / "t").sync() == ("initial", "initial")


def test_views_refresh_incrementally_on_both_sides(link):
    query = "SELECT id, v + 1 AS v FROM {} WHERE id % 2 = 0"
    define = "CALL trickle_view('{}', {})".format
    link.con.execute(f"CALL trickle_merge('base', {literal(rows(100))}, pk := 'id')")
    strategies = []
    for step in range(3):
        link.con.execute(f"CALL trickle_upsert('base', 'SELECT 4 AS id, {-step} AS v')")
        link.con.execute(define("t", literal(query.format("base"))))
        if step == 2:
            (link.directory / "manifest.json").unlink()
        drawn = link.sync()[1]
        view = call(link.con, define("other.v", literal(query.format("other.t"))))[0]
        strategies.append((drawn, view["strategy"]))
        assert_same_rows(link.con, "FROM other.v", query.format("t"))
    assert strategies == [("initial", "initial"), INCREMENTAL, ("full", "incremental")]


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_drawn_trickle_compares_text_as_its_publisher_does(link, mode):
    def define(collation):
        query = f'SELECT n, name COLLATE {collation} AS "a, b" FROM names'
        link.con.execute(f"CALL trickle_view('t', '{query}', pk := 'n', mode := '{mode}')")

    def matches():
        query = """SELECT count(*) FROM {} WHERE "a, b" = 'ann'"""
        return [link.con.execute(query.format(name)).fetchone()[0] for name in ("t", "other.t")]

    link.con.execute("CREATE TABLE names AS FROM (VALUES (1, 'Ann'), (2, 'ÄNN')) v(n, name)")
    define("NOCASE")
    link.sync()
    link.con.execute("INSERT INTO names VALUES (3, 'ANN'); CALL trickle_refresh()")
    assert link.sync() == INCREMENTAL and matches() == [2, 2]
    define("NOCASE.NOACCENT")
    assert link.sync() == FULL and matches() == [3, 3]
