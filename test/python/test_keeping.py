"""What a view keeps of plain tables and files, and how that is chosen."""

import json
import os
import re

import duckdb
import pytest
from differential.keeping import keeping
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once

ROWS = 400_000
BY_SITE = "SELECT site, count(*) AS n, sum(x) AS total, max(id) AS last FROM {} GROUP BY ALL"


def events(start, stop):
    return f"""SELECT i AS id, (hash(i) % 50)::INT AS site, (i % 1000) / 4 AS x,
               'n' || i % 7 AS note FROM range({start}, {stop}) r(i)"""


@pytest.fixture
def db(tmp_path):
    with connect(tmp_path / "db", threads=2) as con:
        con.execute(f"CREATE TABLE t AS {events(0, ROWS)}; CHECKPOINT")
        yield con


def run(con, query, options="", name="v"):
    report = call(con, f"CALL trickle_view('{name}', {literal(query)}{options})")[0]
    both = f"(FROM {name} EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL FROM {name})"
    assert con.execute(f"SELECT count(*) FROM ({both})").fetchall() == [(0,)]
    return report


def strategy(con, query, options="", name="v"):
    return run(con, query, options, name)["strategy"]


def hidden(con, kind):
    """The number of rows of each hidden table of that kind."""
    names = f"SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '{kind}\\_%' ESCAPE '\\'"
    counts = (f"SELECT count(*) FROM _duckstring.{it}" for (it,) in con.execute(names).fetchall())
    return sorted(con.execute(it).fetchall()[0][0] for it in list(counts))


def explained(con, options=""):
    lines = [row["plan"] for row in call(con, f"FROM trickle_explain('v'{options})")]
    return " ".join(" ".join(lines).replace("│", " ").split())


def teach(con, **account):
    """Stores what runs would have taught the view, so that no test depends on a time."""
    runs = "FROM _duckstring.catalog WHERE run ->> 'name' = 'v'"
    [(costs,)] = con.execute(f"SELECT last(changes -> 'costs' ORDER BY serial) {runs}").fetchall()
    costs = {**json.loads(costs), "account": {"rows": ROWS, **account}}
    con.execute(
        "INSERT INTO _duckstring.catalog SELECT * REPLACE (serial + 1000 AS serial, "
        f"json_object('costs', ?::JSON) AS changes, NULL AS run) {runs} "
        "ORDER BY serial DESC LIMIT 1",
        [json.dumps(costs)],
    )


def append(con, number):
    start = ROWS + 100 * number
    con.execute(f"INSERT INTO t {events(start, start + 100)}")


def heavy(con, query):
    """Defines a view whose rebuild is taken to be slow, and gives it state."""
    run(con, query)
    teach(con, rebuild=1e5)
    append(con, 0)
    run(con, query)


def test_a_table_that_only_grows_is_never_copied(db):
    query = "SELECT t.id, t.x + u.x AS x FROM t JOIN t u ON t.id = u.id + 50 WHERE t.site = 3"
    heavy(db, query)
    for number in range(1, 4):
        append(db, number)
        db.execute("CHECKPOINT" if number == 2 else "SELECT 1")
        assert strategy(db, query) == "incremental"
    assert strategy(db, query) == "skipped"
    assert hidden(db, "mirror") == []
    assert "a digest for each range of rows (64 bytes)" in explained(db)


def test_updates_in_one_place_get_partial_results_and_scattered_ones_a_mirror(db):
    query = BY_SITE.format("t")
    heavy(db, query)
    for where, kept in [
        ("id = 399000", "a partial result for each part"),
        ("id % 9999 = 0", "mirror"),
    ]:
        db.execute(f"UPDATE t SET x = x + 1 WHERE {where}")
        assert strategy(db, query) == "full"
        assert kept in explained(db)
        db.execute(f"DELETE FROM t WHERE {where}")
        assert strategy(db, query) == "incremental"
    assert len(hidden(db, "stage")) == 1


def test_one_update_after_many_appends_is_taken_for_an_exception(db):
    query = "SELECT id, x FROM t WHERE site = 3"
    heavy(db, query)
    teach(db, rebuild=1e5, sources=[{"appends": 20, "was_rewritten": False}])
    for mirrors in (0, 1):
        db.execute("UPDATE t SET x = x + 1 WHERE site = 3 AND id < 999")
        assert (strategy(db, query), len(hidden(db, "mirror"))) == ("full", mirrors)


def test_a_mirror_goes_once_its_table_has_grown_large_by_appends(db):
    query = BY_SITE.format("small")
    db.execute("CREATE TABLE small AS FROM t WHERE id < 200000")
    run(db, query)
    assert hidden(db, "mirror") == [200_000]
    teach(db, rebuild=1e5, balance=1e5)
    db.execute("INSERT INTO small FROM t WHERE id BETWEEN 200000 AND 260000")
    assert (strategy(db, query), hidden(db, "mirror")) == ("incremental", [])


def test_a_large_load_into_a_small_table_is_not_copied(db):
    db.execute("CREATE TABLE small AS FROM t LIMIT 10")
    run(db, BY_SITE.format("small"))
    db.execute("INSERT INTO small FROM t")
    run(db, BY_SITE.format("small"))
    assert hidden(db, "mirror") == []


def test_state_that_loses_is_dropped_and_comes_back_once_it_would_pay(db):
    query = BY_SITE.format("t")
    heavy(db, query)
    assert len(hidden(db, "stage")) == 1
    teach(db, rebuild=1, balance=-1000, runs=5)
    append(db, 1)
    report = run(db, query)
    assert (report["strategy"], hidden(db, "stage")) == ("full", [])
    assert re.search(r"keeps no state, as it takes an estimated \d+ ms to", report["reason"])
    assert re.search(r"State: none.* A rebuild: \d+ ms", explained(db))

    teach(db, rebuild=1e5, failures=1, balance=1e6, runs=9)
    for number, expected in [(2, "full"), (3, "incremental")]:
        append(db, number)
        assert strategy(db, query) == expected
    assert re.search(r"Stage 1: 50 rows.* Maintaining the view: \d+ ms", explained(db))


@pytest.mark.parametrize(("having", "expected"), [("", "incremental"), ("HAVING n > 9", "full")])
def test_a_small_gain_is_enough_for_cheap_state_over_trickles(db, having, expected):
    db.execute("CALL trickle_append('e', 'FROM t')")
    db.execute("CALL trickle_merge('s', 'SELECT i::INT AS site FROM range(50) r(i)', pk := 'site')")
    query = f"SELECT site, count(*) AS n FROM e JOIN s USING (site) GROUP BY ALL {having}"
    run(db, query)
    for number in range(2):
        teach(db, rebuild=24, measured_in=0)
        start = ROWS + number
        db.execute(f"CALL trickle_append('e', {literal(events(start, start + 1))})")
        report = run(db, query)
    assert report["strategy"] == expected


@pytest.mark.parametrize(
    ("runs", "rebuild", "builds"), [(1, 1000, True), (9, 1000, False), (9, 1400, True)]
)
def test_a_view_that_has_settled_on_rebuilding_needs_a_wider_margin(db, runs, rebuild, builds):
    db.execute("CALL trickle_append('e', 'FROM t')")
    query = "SELECT site, count(DISTINCT id) AS n FROM e GROUP BY ALL"
    run(db, query)
    maintained = {"ms": 550, "share": 0, "rebuild": rebuild, "run": runs}
    teach(db, rebuild=rebuild, runs=runs, maintained=maintained)
    db.execute(f"CALL trickle_append('e', {literal(events(ROWS, ROWS + 1))})")
    assert strategy(db, query) == "full"
    assert bool(hidden(db, "stage")) == builds


def test_a_first_build_keeps_no_state_that_may_cost_more_than_the_query(db):
    query = "SELECT site, count(DISTINCT id) AS n FROM t GROUP BY ALL"
    run(db, query)
    assert hidden(db, "stage") == hidden(db, "mirror") == []
    run(db, query, ", strategy := 'incremental'")
    assert hidden(db, "mirror") == [ROWS]
    append(db, 0)
    assert strategy(db, query, ", strategy := 'incremental'") == "incremental"


def test_an_append_view_is_not_recomputed_into_a_conflict(db):
    db.execute(f"CALL trickle_append('e', {literal(events(0, ROWS))}, pk := 'id')")
    define = """CALL trickle_accumulate('v', 'e', along := 'id', by := 'site',
                metrics := {smooth: 'ema(x, 0.1)'}, mode := 'append')"""
    db.execute(define)
    for start in range(ROWS, ROWS + 300, 100):
        db.execute(f"CALL trickle_append('e', {literal(events(start, start + 100))})")
        [report] = call(db, define)
        assert (report["strategy"], report["inserted"]) == ("incremental", 100)


def test_a_trickle_is_not_read_whole_for_its_order_where_that_takes_longer_than_the_query(db):
    db.execute(f"CALL trickle_merge('e', {literal(events(0, ROWS))}, pk := 'id')")
    query = "FROM e LIMIT 3"
    with keeping("nothing;none"):
        run(db, query)
        db.execute(
            "CREATE TABLE first AS FROM e LIMIT 1; DELETE FROM e WHERE id IN (SELECT id FROM first)"
        )
        db.execute("INSERT INTO e FROM first")
        assert (run(db, query)["deleted"], strategy(db, query)) == (1, "full")
    with keeping("mirror;0"):
        assert (strategy(db, query), strategy(db, query)) == ("full", "skipped")


def test_a_view_that_keeps_nothing_is_stale_only_if_its_rows_differ(db):
    def state():
        [verdict] = call(db, "FROM trickle_verify('v')")
        assert verdict["ok"]
        return call(db, "FROM trickle_tables()")[0]["stale"], "stale" in verdict["detail"]

    with keeping("nothing;none"):
        run(db, BY_SITE.format("t"))
        db.execute("CHECKPOINT")
        assert state() == (False, False)
        append(db, 0)
        assert state() == (True, True)


def test_a_stage_that_is_always_recomputed_loses_its_table_and_gets_it_back(db):
    db.execute("CALL trickle_merge('site', 'SELECT range::INT AS site FROM range(50)')")
    query = """SELECT site, x, total FROM t JOIN site USING (site)
               JOIN (SELECT site, median(x) AS total FROM t WHERE id < 99 GROUP BY ALL) USING (site)
               WHERE id < 99"""
    heavy(db, query)
    stages = []
    for number in range(8):
        if number < 5:
            db.execute("UPDATE t SET x = x + 1 WHERE id % 50000 = 7")
        else:
            append(db, number)
        # It cannot afford a mirror.
        teach(db, rebuild=1e5, failures=9)
        last = strategy(db, query)
        stages.append(len(hidden(db, "stage")))
    assert (stages, last) == ([1, 1, 1, 0, 0, 0, 1, 1], "incremental")


@pytest.mark.parametrize("keep", ["digests;0", "mirror;0"])
@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE t SET x = x + 1 WHERE id = 5",
        "DELETE FROM t WHERE id = 5",
        # The same place in two blocks.
        "UPDATE t SET site = (SELECT site FROM t u WHERE u.id = 128 - t.id) WHERE id IN (0, 128)",
        "ALTER TABLE t RENAME x TO y; ALTER TABLE t RENAME z TO x",
        "ALTER TABLE t ALTER x TYPE DOUBLE USING x + 1",
        "CREATE OR REPLACE TABLE t AS SELECT * REPLACE (x + (id = 5)::INT AS x) FROM t",
    ],
)
@pytest.mark.parametrize("checkpoints", [False, True])
def test_storage_that_spares_a_scan_hides_no_change(db, keep, edit, checkpoints):
    query = BY_SITE.format("t")
    db.execute("CREATE OR REPLACE TABLE t AS SELECT *, -x AS z FROM t, range(2); CHECKPOINT")
    db.execute("CREATE OR REPLACE TABLE t AS SELECT * EXCLUDE (range) REPLACE (rowid AS id) FROM t")
    with keeping(keep):
        for number in range(2):
            db.execute(f"INSERT INTO t BY NAME {events(900_000 + number, 900_001 + number)}")
            db.execute("CHECKPOINT")
            run(db, query)
        assert '"seal":{' in str(db.execute("FROM _duckstring.catalog").fetchall())
        db.execute(edit + "; CHECKPOINT" * checkpoints)
        assert strategy(db, query) != "skipped"


@pytest.mark.parametrize("name", "abcd")
def test_a_mirror_has_the_filter_of_the_plan_that_the_data_chose(con, monkeypatch, name):
    # The answers about the data then go by the names.
    monkeypatch.setenv("DUCKSTRING_ALL_IS_LARGE", "1")
    rows = "SELECT i AS id, i % 3 AS n, i % 4 AS k, i AS j FROM range(9) r(i)"
    con.execute(f"CREATE TABLE t AS {rows}; CREATE TABLE {name} AS {rows}")
    query = f"""SELECT t.n, avg(r.k) AS m FROM t LEFT JOIN {name} r ON t.k = r.j AND r.j <> 2
                WHERE coalesce(r.n, r.id) NOT IN (0, 2) GROUP BY t.n"""
    run(con, query, ", strategy := 'incremental'")
    assert strategy(con, query, ", strategy := 'incremental'") == "skipped"


def test_a_mirror_holds_the_rows_that_any_of_its_views_can_use(db):
    queries = {
        name: f"SELECT id, x FROM t WHERE site = {site}" for name, site in [("v", 1), ("w", 2)]
    }
    options = ", strategy := 'incremental'"

    def held(sites):
        return [db.execute(f"SELECT count(*) FROM t WHERE site IN ({sites})").fetchall()[0][0]]

    run(db, queries["v"], options)
    assert hidden(db, "mirror") == held("1")
    db.execute("UPDATE t SET site = 3 - site WHERE id < 999")
    run(db, queries["w"], options, "w")
    assert hidden(db, "mirror") == held("1, 2")
    assert strategy(db, queries["v"], options) == "incremental"

    run(db, "SELECT count(site) AS n FROM t", options, "whole")
    assert hidden(db, "mirror") == [ROWS]
    db.execute("CALL trickle_drop('whole'); UPDATE t SET site = 1 WHERE id < 99")
    for name, query in queries.items():
        assert strategy(db, query, options, name) == "incremental"
    assert hidden(db, "mirror") == held("1, 2")


class Lake:
    """A folder for each of ten days."""

    def __init__(self, con, folder):
        self.con, self.folder, self.writes = con, folder, 0
        self.files = literal(folder / "*" / "*.parquet")
        for day in range(10):
            self.write(day)

    def write(self, day, name="a", is_young=False):
        file = self.folder / f"day=2026-01-{day + 1:02}" / f"{name}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        self.writes += 1
        self.con.execute(f"COPY ({events(100 * self.writes, 100 * self.writes + 90)}) TO '{file}'")
        if not is_young:
            os.utime(file, (self.writes, self.writes))
        return file


@pytest.fixture
def lake(con, tmp_path):
    return Lake(con, tmp_path)


@pytest.mark.parametrize("keep", ["", "digests;0", "partials;0", "digests;none"])
@pytest.mark.parametrize(
    "where",
    [
        "day >= '2026-01-08'",
        "day IN ('2026-01-08', '2026-01-09') AND site < 40",
        "strftime(day, '%d') > '07'",
        "day > current_date - (current_date - DATE '2026-01-07')::INT",
    ],
)
def test_a_folder_that_the_filter_rules_out_is_never_opened(con, lake, keep, where):
    query = BY_SITE.format(f"{lake.files} WHERE {where}")
    options = ", p := 1" * bool(keep)
    with keeping(keep):
        lake.write(3).write_text("not Parquet")
        run(con, query, options)
        lake.write(4, "b").write_text("not Parquet")
        assert strategy(con, query, options) == "skipped"
        lake.write(8, "b")
        assert strategy(con, query, options) == ("full" if "none" in keep else "incremental")
    assert sum(hidden(con, "mirror")) <= 4 * 90


@pytest.mark.parametrize(
    "folders, column, where",
    [
        (["k=1", "k=01", "k=2", "k=NULL"], "k", "k = '1' OR k IS NULL"),
        (["k=a%20b", "k=a b", "k=a+b", "k=é"], "k", "k = 'a b' OR k = 'é'"),
        (["k=2026-01-01 10%3A00%3A00", "k=2026-01-02 10%3A00%3A00"], "k", "day(k::TIMESTAMP) = 1"),
        (["site=1", "site=2"], "site", "site = 2"),
        (["site=1", "other=2"], "site", "site > 2"),
    ],
)
@pytest.mark.parametrize("options", ["", ", hive_partitioning = false"])
def test_folders_are_pruned_only_as_duckdb_reads_them(
    con, tmp_path, folders, column, where, options
):
    def write(number, start):
        (tmp_path / folders[number]).mkdir(exist_ok=True)
        con.execute(
            f"COPY ({events(start, start + 50)}) TO '{tmp_path / folders[number]}/a.parquet'"
        )

    for number in range(len(folders)):
        write(number, 100 * number)
    if options and column == "k":
        column, where = "site", "site = 2"
    files = f"read_parquet('{tmp_path}/*/*.parquet'{options})"
    query = f"SELECT {column}, sum(id) AS total FROM {files} WHERE {where} GROUP BY ALL"
    with keeping("digests;0"):
        for number in range(len(folders)):
            run(con, query)
            write(number, 1000 + 100 * number)
        run(con, query)


@pytest.mark.parametrize(
    "query, keep",
    [
        ("SELECT day, count(DISTINCT site) AS n FROM {} GROUP BY ALL", "digests;0"),
        (
            "SELECT day, id, rank() OVER (PARTITION BY day ORDER BY x DESC) AS r FROM {}",
            "digests;0",
        ),
        ("SELECT day, id FROM {} WHERE site < 9", "digests;0"),
        (BY_SITE, "partials;0"),
        ("SELECT stddev(x)::FLOAT AS s, arg_min(note, id) AS first FROM {}", "partials;0"),
    ],
)
def test_a_rewritten_or_removed_file_costs_only_its_part(con, lake, query, keep):
    query = query.format(lake.files)
    with keeping(keep):
        run(con, query)
        for change in [lambda: lake.write(0), lambda: lake.write(5).unlink()]:
            lake.write(7, f"new{lake.writes}")
            change()
            report = run(con, query)
            assert report["strategy"] == "incremental"
            assert "1 rewritten or removed file, and only those parts" in report["reason"]
    assert hidden(con, "mirror") == []
    assert sum(hidden(con, "stage")) < 600


def test_a_young_file_goes_by_its_bytes_until_its_time_can_tell(con, lake):
    query = BY_SITE.format(lake.files)
    with keeping("digests;0"):
        run(con, query)
        file = lake.write(1, "b", is_young=True)
        assert [strategy(con, query) for _ in range(2)] == ["incremental", "skipped"]
        lake.write(1, "b", is_young=True)
        assert strategy(con, query) == "full"
        os.utime(file, (1, 1))
        assert [strategy(con, query) for _ in range(2)] == ["skipped", "skipped"]


@pytest.mark.parametrize("keep", ["digests;0", "digests;none"])
def test_files_that_are_read_in_place_are_checked_as_mirrored_ones_are(con, tmp_path, keep):
    query = f"SELECT sum(id) AS total FROM read_csv('{tmp_path}/*.csv*')"
    for name in ["a.csv", "b.csv", "c.csv.gz"]:
        con.execute(f"COPY ({events(0, 3000)}) TO '{tmp_path / name}'")
    with keeping(keep):
        run(con, query)
        for name, size, message in [("b.csv", 0, "empty now"), ("c.csv.gz", 5000, "cut off|GZIP")]:
            whole = (tmp_path / name).read_bytes()
            (tmp_path / name).write_bytes(whole[:size])
            with pytest.raises(duckdb.Error, match=message):
                run(con, query)
            (tmp_path / name).write_bytes(whole)
        run(con, query)
    con.execute("CALL trickle_drop('v')")
    assert hidden(con, "listing") == []


@pytest.mark.parametrize("keep", ["digests;0", "digests;none"])
def test_a_file_that_keeps_its_time_is_not_read_from_a_cache(con, lake, keep):
    query = f"SELECT max(id) AS last FROM {lake.files}"
    with keeping(keep):
        run(con, query)
        file = lake.folder / "day=2026-01-01" / "a.parquet"
        time = file.stat().st_mtime_ns
        os.utime(lake.write(0), ns=(time, time))
        con.execute("CALL trickle_refresh()")
    assert_same_rows(con, "FROM v", "SELECT 1189::BIGINT AS last")


@pytest.mark.parametrize("copies", [1, 3, 100])
def test_a_recompute_logs_only_what_differs_in_a_bag(db, copies):
    query = f"SELECT id // {copies} AS k FROM t"
    with keeping("nothing;none"):
        run(db, query)
        for share, deleted in [("id % 1000 < 2", 800), ("id % 1000 < 700", 279_200)]:
            db.execute(f"DELETE FROM t WHERE {share}; INSERT INTO t (id) VALUES (-500), (-500)")
            report = run(db, query)
            assert report["deleted"] - report["inserted"] in (deleted - 2, deleted)
    assert call(db, "FROM trickle_verify('v')")[0]["ok"]
    logged = "SELECT k, sum(_duckstring_d)::BIGINT AS n FROM v__changelog GROUP BY k HAVING n <> 0"
    assert_same_rows(db, logged, "SELECT k, count(*) AS n FROM v GROUP BY k")
