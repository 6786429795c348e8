"""No copy, restore, rename or swap is taken for the table that a view last read."""

import shutil

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

pytestmark = pytest.mark.once

INLETS = ["merge", "append"]
TOTAL = "SELECT count(*) AS n, sum(v) AS total FROM {}"


def write(con, inlet, name, ids, value=1, options=""):
    """Adds the rows `ids` to a keyed Trickle."""
    rows = literal(f"SELECT unnest({list(ids)}::INT[]) AS id, {value} AS v")
    function = "upsert" if inlet == "merge" else "append"
    return call(con, f"CALL trickle_{function}('{name}', {rows}, pk := 'id'{options})")[0]


def define(con, name, query):
    return call(con, f"CALL trickle_view('{name}', {literal(query)}, p := 1)")[0]


def refresh(con, name, query, strategy, reason=None):
    run = call(con, f"CALL trickle_refresh(name := '{name}')")[-1]
    assert_same_rows(con, f"FROM {name}", query)
    assert run["strategy"] == strategy, run
    assert reason in run["reason"] if reason else run["reason"] is None, run


def swap(con, one, other):
    con.execute(
        f"ALTER TABLE {one} RENAME TO aside; ALTER TABLE {other} RENAME TO {one}; "
        f"ALTER TABLE aside RENAME TO {other}"
    )


def objects(con):
    return {
        name
        for (name,) in con.execute(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = 'main' "
            "UNION SELECT function_name FROM duckdb_functions() WHERE NOT internal"
        ).fetchall()
    }


class Files:
    """Attaches, copies and restores database files."""

    def __init__(self, con, directory):
        self.con, self.directory = con, directory

    def attach(self, file, name=None, options=""):
        self.con.execute(f"ATTACH {literal(self.directory / file)} AS {name or file} {options}")

    def copy(self, source, target, attached):
        self.con.execute(f"DETACH {attached}")
        shutil.copy(self.directory / source, self.directory / target)
        self.attach(attached)


@pytest.fixture
def files(con, tmp_path):
    files = Files(con, tmp_path)
    files.attach("a")
    return files


@pytest.mark.parametrize("inlet", INLETS)
@pytest.mark.parametrize("home", ["memory", "a"])
def test_copies_side_by_side_are_two_sources(con, files, inlet, home):
    write(con, inlet, "a.sale", range(5))
    files.copy("a", "b", "a")
    files.attach("b")
    query = "SELECT id, x.v AS x, y.v AS y FROM a.sale x FULL JOIN b.sale y USING (id)"
    define(con, f"{home}.pair", query)
    for step, database in enumerate("abbaab"):
        write(con, inlet, f"{database}.sale", [10 + step], step)
        refresh(con, f"{home}.pair", query, "incremental")
    refresh(con, f"{home}.pair", query, "skipped")


def test_copies_have_their_own_health_staleness_and_dependants(con, files):
    write(con, "merge", "a.sale", range(5))
    con.execute("USE a")
    define(con, "total", TOTAL.format("sale"))
    con.execute("USE memory")
    files.copy("a", "b", "a")
    files.attach("b")
    query = "FROM a.total UNION ALL FROM b.total"
    define(con, "pair", query)
    explained = str(call(con, "FROM trickle_explain('pair')"))
    assert explained.count("Stage 1:") == 2
    write(con, "merge", "b.sale", [9])
    stale = con.execute("SELECT database, name FROM trickle_tables() WHERE stale").fetchall()
    assert sorted(stale) == [("b", "total"), ("memory", "pair")]

    query = "FROM a.sale UNION ALL FROM b.sale"
    define(con, "pair", query)
    con.execute("UPDATE b.sale SET v = 7")
    refresh(con, "pair", query, "full", "by hand")

    define(con, "a.of_b", TOTAL.format("b.sale"))
    dropped = call(con, "CALL trickle_drop('a.sale', cascade := true)")
    assert [row["name"] for row in dropped] == ["sale", "total"]


def test_a_window_macro_never_reads_a_copy_in_its_place(con, files):
    write(con, "merge", "a.sale", [1])
    files.copy("a", "b", "a")
    files.attach("b")
    write(con, "merge", "b.sale", [2])
    con.execute("USE a")
    for name in ("sale", "a.sale", "a.main.sale"):
        assert_same_rows(con, f"SELECT id, v FROM {name}__window(NULL, NULL)", "FROM a.sale")
    for name in ("b.sale", '"B".main.sale'):
        with pytest.raises(duckdb.Error, match="USE the one that holds it"):
            call(con, f"FROM {name}__window(NULL, NULL)")
    assert_same_rows(con, "SELECT id, v FROM b.sale__changelog", "FROM b.sale")
    con.execute("USE b")
    window = "SELECT id, v FROM sale__window((SELECT NULL), (SELECT now()))"
    assert_same_rows(con, window, "FROM b.sale")


@pytest.mark.parametrize("inlet", INLETS)
def test_copies_swapped_under_their_names(con, files, inlet):
    write(con, inlet, "a.sale", range(5), options=", f := '2026-01-01'")
    files.copy("a", "b", "a")
    files.attach("b")
    for value, database in enumerate("ab"):
        write(con, inlet, f"{database}.sale", [9], value, ", f := '2026-01-02'")
    query = "SELECT id, v FROM a.sale EXCEPT ALL SELECT id, v FROM b.sale"
    define(con, "extra", query)
    con.execute("DETACH a; DETACH b")
    files.attach("a", "b")
    files.attach("b", "a")
    refresh(con, "extra", query, "full", "not in its history")
    write(con, inlet, "a.sale", [10])
    refresh(con, "extra", query, "incremental")


def test_two_sources_that_become_one_are_noticed(con, files):
    files.attach("b")
    write(con, "merge", "a.sale", [1])
    write(con, "merge", "b.sale", [2])
    query = "SELECT 0 AS side, id FROM sale UNION ALL SELECT 1, id FROM c.sale"
    con.execute("DETACH b")
    files.attach("b", "c")
    con.execute("USE a")
    define(con, "sides", query)
    con.execute("USE memory; DETACH a; DETACH c")
    files.attach("a", "c")
    con.execute("USE c")
    refresh(con, "sides", query, "full", "another table now")


@pytest.mark.parametrize("inlet", INLETS)
@pytest.mark.parametrize("writes", [0, 1, 2, 150])
def test_a_restored_source_with_equal_times_and_counts(con, files, tmp_path, inlet, writes):
    def load(step, value):
        write(con, inlet, "a.sale", [step], value, f", f := '{2030 + step}-01-01'")

    def ship():
        published = call(con, f"CALL trickle_publish('a.sale', {literal(tmp_path / 'out')})")
        call(con, f"CALL trickle_draw('drawn', {literal(tmp_path / 'out')})")
        assert_same_rows(con, "SELECT id, v FROM drawn", "SELECT id, v FROM a.sale")
        return published[0]["strategy"]

    load(0, 1)
    query = TOTAL.format("a.sale")
    define(con, "early", query)
    define(con, "total", query)
    files.copy("a", "backup", "a")
    load(1, 100)
    refresh(con, "total", query, "incremental")
    ship()
    files.copy("backup", "a", "a")
    for step in range(writes):
        load(1 + step, 5)
    refresh(con, "total", query, "full", "not in its history")
    refresh(con, "early", query, "incremental" if writes else "skipped")
    assert ship() == "full"
    load(200, 1)
    refresh(con, "total", query, "incremental")
    assert ship() == "incremental"


@pytest.mark.parametrize("inlet", INLETS)
def test_a_restored_view_catches_up(con, files, inlet):
    write(con, inlet, "sale", range(5))
    query = TOTAL.format("memory.main.sale")
    define(con, "a.total", query)
    define(con, "above", "FROM a.total")
    files.copy("a", "backup", "a")
    write(con, inlet, "sale", [10])
    refresh(con, "a.total", query, "incremental")
    refresh(con, "above", query, "incremental")
    files.copy("backup", "a", "a")
    write(con, inlet, "sale", [11])
    refresh(con, "a.total", query, "incremental")
    refresh(con, "above", query, "full", "not in its history")


def test_a_table_renamed_into_the_place_of_a_dropped_one(con):
    load = "CALL trickle_merge('{}', 'SELECT range AS id, {} AS v FROM range(80000)', pk := 'id')"
    con.execute(load.format("price", 0))
    query = TOTAL.format("price")
    define(con, "total", query)
    for value in range(1, 6):
        con.execute(load.format("price_new", value))
        con.execute("DROP TABLE price; ALTER TABLE price_new RENAME TO price")
        refresh(con, "total", query, "full", "another table now")
    write(con, "merge", "price", [3], 9)
    refresh(con, "total", query, "incremental")
    assert len(call(con, "FROM trickle_history('price')")) == 2
    assert len(call(con, "FROM duckdb_tables() WHERE table_name LIKE 'log%'")) == 2
    assert not any("new" in name for name in objects(con))


@pytest.mark.parametrize("inlet", INLETS)
def test_two_trickles_swapped_by_renames(con, inlet):
    for value, name in enumerate(["x", "y"]):
        write(con, inlet, name, range(3), value, ", f := '2026-01-01'")
    query = "SELECT id, x.v - y.v AS gap FROM x JOIN y USING (id)"
    define(con, "gap", query)
    define(con, "of_x", TOTAL.format("x"))
    swap(con, "x", "y")
    assert_same_rows(con, "SELECT id, v FROM trickle_window('x')", "SELECT id, v FROM x")
    for reader in ["x__window(NULL, NULL)", "x__changelog"][: 2 if inlet == "merge" else 1]:
        with pytest.raises(duckdb.Error, match="renamed or replaced"):
            call(con, f"FROM {reader}")
    with pytest.raises(duckdb.Error, match="depend on it: gap, of_x;"):
        call(con, "CALL trickle_drop('x')")
    refresh(con, "gap", query, "full", "another table now")
    for name in "xy":
        write(con, inlet, name, [7], ord(name))
        rows = f"SELECT id, v FROM {name}"
        assert_same_rows(con, f"{rows}__window(NULL, NULL)", rows)
    refresh(con, "gap", query, "incremental")


def test_a_renamed_view_goes_on(con):
    write(con, "merge", "sale", range(3))
    query = TOTAL.format("sale")
    first = define(con, "report", query)["f"]
    define(con, "above", "FROM report")
    con.execute("ALTER TABLE report RENAME TO summary")
    write(con, "merge", "sale", [9])
    with pytest.raises(duckdb.Error, match="view above: .*report does not exist"):
        call(con, "CALL trickle_refresh()")
    call(con, "CALL trickle_drop('above')")
    [run] = call(con, "CALL trickle_refresh()")
    assert (run["name"], run["strategy"]) == ("summary", "incremental")
    assert_same_rows(con, "FROM summary", query)
    assert len(call(con, "FROM summary__changelog")) == 3
    assert len(call(con, "FROM summary__window(?, NULL)", [first])) == 2
    assert len(call(con, "FROM trickle_history('summary')")) == 2
    assert not any("report" in name for name in objects(con))
    assert define(con, "report", query)["strategy"] == "initial"


@pytest.mark.parametrize("inlet", INLETS)
def test_a_renamed_inlet_reads_right_before_any_write(con, files, tmp_path, inlet):
    publish = f"CALL trickle_publish('a.{{}}', {literal(tmp_path / 'out')})"
    first = write(con, inlet, "a.old", [1])["f"]
    call(con, publish.format("old"))
    write(con, inlet, "a.old", [2])
    con.execute("ALTER TABLE a.old RENAME TO young; DETACH a")
    files.attach("a", options="(READ_ONLY)")
    assert call(con, "SELECT name, rows FROM trickle_tables()") == [{"name": "young", "rows": 2}]
    assert call(con, "SELECT id FROM trickle_as_of('a.young', ?)", [first]) == [{"id": 1}]
    assert call(con, "SELECT id FROM trickle_window('a.young', previous_f := ?)", [first]) == [
        {"id": 2}
    ]
    assert call(con, "FROM trickle_verify('a.young')")[0]["ok"]
    assert call(con, publish.format("young"))[0]["strategy"] == "incremental"
    define(con, "total", TOTAL.format("a.young"))
    con.execute("DETACH a")
    files.attach("a")
    assert write(con, inlet, "a.young", [3])["strategy"] == "incremental"
    refresh(con, "total", TOTAL.format("a.young"), "incremental")


@pytest.mark.parametrize("by_hand", [False, True])
def test_droplogs_follow_their_trickles(tmp_path, by_hand):
    with connect(tmp_path / "a.db") as con:
        for value, name in enumerate("xy"):
            write(con, "append", name, [1], 9)
            write(con, "append", name, [1], value, ", fail_on_conflict := false")
        swap(con, "x", "y")
        if by_hand:
            swap(con, "x__droplog", "y__droplog")
        con.execute("PRAGMA disable_checkpoint_on_shutdown; CALL trickle_refresh()")
    with connect(tmp_path / "a.db") as con:
        assert con.execute("SELECT x.v, y.v FROM x__droplog x, y__droplog y").fetchall() == [(1, 0)]


def test_a_companions_new_name_is_not_taken_from_its_owner(con):
    write(con, "merge", "old", [1])
    con.execute("CREATE VIEW young__changelog AS SELECT 'mine'; ALTER TABLE old RENAME TO young")
    with pytest.raises(duckdb.Error, match="young, which was renamed: it needs the name young__"):
        write(con, "merge", "young", [2])
    con.execute("DROP VIEW young__changelog; ALTER VIEW old__changelog RENAME TO young__changelog")
    write(con, "merge", "young", [2])
    assert len(call(con, "FROM young__changelog")) == 2


def test_a_table_made_from_a_trickles_ddl_is_plain(con):
    write(con, "merge", "t", [1])
    [(ddl,)] = con.execute("SELECT sql FROM duckdb_tables() WHERE table_name = 't'").fetchall()
    con.execute(ddl.replace("TABLE t", "TABLE clone"))
    with pytest.raises(duckdb.Error, match="not a Trickle"):
        write(con, "merge", "clone", [2])
    assert write(con, "merge", "t", [2])["strategy"] == "incremental"


def test_a_macro_that_spells_out_its_database_does_not_read_it_from_a_copy(con, files):
    con.execute("CREATE SCHEMA a.a")
    write(con, "merge", "a.a.sale", [1])
    files.copy("a", "b", "a")
    files.attach("b")
    write(con, "merge", "b.a.sale", [3])
    con.execute("USE b.a")
    with pytest.raises(duckdb.Error, match="call trickle_window"):
        call(con, "FROM sale__window(NULL, NULL)")
    assert_same_rows(con, "SELECT id, v FROM sale__changelog", "FROM sale")


@pytest.mark.parametrize(
    "body",
    [
        "FROM sale UNION ALL FROM sale UNION ALL FROM sale UNION ALL FROM sale",
        "WITH w AS MATERIALIZED (FROM sale) FROM w",
        "WITH w AS NOT MATERIALIZED (FROM sale) FROM w UNION FROM w UNION FROM sale",
    ],
)
@pytest.mark.parametrize(
    "kind, name", [("VIEW staged AS", "staged"), ("MACRO staged() AS TABLE", "staged()")]
)
def test_a_definition_that_duckdb_reprints_is_the_same_one(tmp_path, body, kind, name):
    query = TOTAL.format(name)
    with connect(tmp_path / "db") as con:
        write(con, "merge", "sale", range(5))
        con.execute(f"CREATE {kind} {body}")
        define(con, "total", query)
    with connect(tmp_path / "db") as con:
        write(con, "merge", "sale", [9])
        refresh(con, "total", query, "incremental")
        con.execute(f"CREATE OR REPLACE {kind} {body} WHERE id > 1")
        refresh(con, "total", query, "full", "an SQL view or macro")


def test_a_zero_whose_sign_a_checkpoint_changes_is_put_right(tmp_path):
    query = "SELECT v, 0::DOUBLE * v AS zero FROM t"
    with connect(tmp_path / "db.duckdb") as con:
        con.execute("CREATE TABLE t AS SELECT unnest([-1, 1]) AS v")
        call(con, f"CALL trickle_view('zeros', {literal(query)})")
    with connect(tmp_path / "db.duckdb") as con:
        [run] = call(con, "CALL trickle_refresh()")
        assert run["strategy"] == ("full" if duckdb.__version__.startswith("1.5.") else "skipped")
        assert_same_rows(con, "FROM zeros", query)
