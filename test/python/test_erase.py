"""`trickle_erase` leaves nothing of a key in the database or in what is published."""

import random
from collections import Counter

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

DROPPING = ", mode := 'append', fail_on_conflict := false"
JOINED = "FROM visit JOIN person USING (who)"
# Each may read those before it. Every text of a person starts with that person's key.
VIEWS = {
    "copy": ("SELECT who, note FROM person WHERE city < 3", ""),
    "joined": (f"SELECT n, visit.who, note {JOINED}", ""),
    "keyless": ("SELECT note, city FROM person", ""),
    "padded": ("SELECT n, note FROM visit LEFT JOIN person USING (who)", ""),
    "extremes": ("SELECT city, min(note) AS low, count(*) AS n FROM person GROUP BY city", ""),
    "lists": ("SELECT city, list(note ORDER BY note) AS notes FROM person GROUP BY city", ""),
    "ranks": ("SELECT who, lag(note) OVER (PARTITION BY city ORDER BY who) AS l FROM person", ""),
    "top": ("SELECT note FROM person ORDER BY note LIMIT 3", ""),
    "own": (f"SELECT who, max(note) AS note, count(*) AS n {JOINED} GROUP BY who", ""),
    "second": ("SELECT a.who, a.note, b.n FROM copy a JOIN joined b USING (who)", ""),
    "third": ("SELECT max(low) AS high FROM extremes", ""),
    "first_seen": ("SELECT who, note FROM person", DROPPING),
    "first_note": (f"SELECT n, note {JOINED}", DROPPING),
    "notes_ever": ("SELECT note FROM person", DROPPING),
    "first_low": ("SELECT city, min(note) AS low FROM person GROUP BY city", DROPPING),
    "changes": ("SELECT note, count(*) AS n FROM person__changelog GROUP BY ALL", ""),
    "hidden": ("SELECT note FROM query_table('person')", ""),
    "versions": ("SELECT note, valid_to IS NULL AS is_current FROM trickle_versions('person')", ""),
    "histogram": ("FROM histogram_values(person, note)", ""),
    "veiled": ("SELECT city, max(note) AS note FROM query_table('veil') GROUP BY city", ""),
    "macro": ("SELECT note FROM person__window(NULL, NULL)", ""),
    "staged": ("SELECT upper(note) AS note FROM staging", ""),
}
NEEDS = {"second": ["copy", "joined"], "third": ["extremes"]}


def holders(con, text):
    """The tables of the current database in which any value holds `text`."""
    tables = """SELECT schema_name, table_name FROM duckdb_tables()
        WHERE database_name = current_database()"""
    search = f"WHERE contains(lower(_row::VARCHAR), {literal(text)}) LIMIT 1"
    return [
        name
        for schema, name in con.execute(tables).fetchall()
        if con.execute(f'SELECT 1 FROM "{schema}"."{name}" AS _row {search}').fetchall()
    ]


def files_holding(con, directory, text):
    parts = f"read_parquet('{directory}/*/*.parquet', union_by_name := true, filename := true)"
    sql = f"SELECT DISTINCT filename FROM {parts} AS p WHERE contains(lower(p::VARCHAR), ?)"
    manifests = [file for file in directory.glob("*/*.json") if text in file.read_text()]
    return con.execute(sql, [text]).fetchall() + manifests


def rows(con, sql):
    return Counter(map(repr, con.execute(sql).fetchall()))


def erase(con, key, name="person"):
    reports = call(con, f"CALL trickle_erase('{name}', $$SELECT {literal(key)} AS who$$)")
    return {report["name"]: report for report in reports}


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_left_of_random_keys_under_random_views(seed, soak, tmp_path):
    for turn in range(50 if soak else 1):
        with connect(threads=1) as con:
            erase_at_random(con, random.Random(seed + 4 * turn), seed, tmp_path / str(turn))


def erase_at_random(con, rng, share, directory):
    people, is_append = [f"who{n}x" for n in range(6)], share == 3
    chosen = {*list(VIEWS)[share::4], *rng.sample(list(VIEWS), 1)} - {"changes" * is_append}
    chosen |= {needed for name in chosen for needed in NEEDS.get(name, [])}
    views = {name: view for name, view in VIEWS.items() if name in chosen}

    def write(turn):
        events = ", ".join(
            f"('{who}', '{who} {turn}', {rng.randrange(4)}, {turn}, {turn and rng.random() < 0.2})"
            for who in rng.sample(people, 4 if turn else 6)
        )
        batch = f"$$FROM (VALUES {events}) v(who, note, city, seq, gone)$$, pk := 'who'"
        if is_append:
            con.execute(f"CALL trickle_append('person', {batch}, fail_on_conflict := false)")
        else:
            feed = "sequence_by := 'seq', delete_when := 'gone'"
            con.execute(f"CALL trickle_upsert('person', {batch}, {feed})")
        visits = ", ".join(f"({3 * turn + n}, '{rng.choice(people)}')" for n in range(3))
        con.execute(
            f"CALL trickle_append('visit', $$FROM (VALUES {visits}) v(n, who)$$, pk := 'n')"
        )

    def publish():
        for name in ["person", *list(views)[:3]]:
            con.execute(f"CALL trickle_publish('{name}', '{directory}/{name}')")

    write(0)
    con.execute("CREATE VIEW staging AS SELECT note FROM person")
    con.execute("CREATE VIEW veil AS FROM person")
    con.execute("CALL trickle_follow('twin', 'person', pk := 'who')")
    for name, (query, options) in views.items():
        con.execute(f"CALL trickle_view('{name}', $${query}$${options})")
    for turn in range(1, 4):
        publish()
        write(turn)
        if turn < 3 or rng.random() < 0.5:
            con.execute("CALL trickle_refresh()")

    gone = rng.sample(people, 2)
    others = f"WHERE who NOT IN {tuple(gone)}"
    history = rows(con, f"SELECT COLUMNS(*)::VARCHAR FROM trickle_versions('person') {others}")
    assert all(holders(con, f"{who} ") and files_holding(con, directory, f"{who} ") for who in gone)
    keys = f"$$SELECT unnest({gone}) AS who$$"
    reports = call(con, f"CALL trickle_erase('person', {keys})")
    assert {report["name"] for report in reports} == {"person", "twin", *views}
    publish()
    for who in gone:
        assert not holders(con, f"{who} ") + files_holding(con, directory, f"{who} ")
    assert history == rows(con, "SELECT COLUMNS(*)::VARCHAR FROM trickle_versions('person')")

    # The key itself is in the visits too, until it is erased there.
    con.execute(f"CALL trickle_erase('visit', $$FROM visit WHERE who IN {tuple(gone)}$$)")
    publish()
    for who in gone:
        assert not holders(con, who) + files_holding(con, directory, who)

    for turn in (0, 4):
        if turn:
            write(turn)
            con.execute("CALL trickle_refresh(); CALL trickle_refresh()")
        for name in ["person", "visit", "twin", *views]:
            assert call(con, f"FROM trickle_verify('{name}')")[0]["ok"], name
        for name, (query, options) in views.items():
            if not options:
                assert_same_rows(con, f"FROM {name}", query)


@pytest.fixture
def people(con):
    for day in (1, 2):
        batch = f"SELECT who, who || ' {day}' AS note FROM unnest(['ann', 'bob']) v(who)"
        con.execute(
            f"CALL trickle_merge('person', $${batch}$$, pk := 'who', f := '2026-03-0{day}')"
        )
        if day == 1:
            con.execute("""CALL trickle_append('visit', $$
                FROM (VALUES (1, 'ann'), (2, 'bob')) v(n, who)$$, pk := 'n', f := '2026-03-01')""")
            for name, query, options in [
                ("copy", "FROM person", ""),
                ("total", "SELECT min(note) AS low FROM person", ""),
                ("first_note", f"SELECT n, note {JOINED}", DROPPING),
                ("visits", "SELECT who, n FROM visit", ", mode := 'append'"),
                ("numbers", "SELECT n % 1 AS zero FROM visit", ", mode := 'append'"),
            ]:
                con.execute(f"CALL trickle_view('{name}', $${query}$$, f := '2026-03-01'{options})")
    con.execute("CALL trickle_refresh(f := '2026-03-02')")
    return con


def test_history_is_cleaned_where_it_shows_the_key_and_trimmed_elsewhere(people):
    reports = erase(people, "ann")
    assert [reports[name]["deleted"] for name in ("person", "copy", "first_note")] == [1, 1, 1]
    assert "trimmed" in reports["total"]["reason"] and "trimmed" not in reports["copy"]["reason"]
    assert people.execute("FROM trickle_as_of('copy', '2026-03-01')").fetchall() == [
        ("bob", "bob 1")
    ]
    with pytest.raises(duckdb.Error, match="is not kept"):
        people.execute("FROM trickle_as_of('total', '2026-03-02')")
    assert people.execute("SELECT n, note FROM first_note").fetchall() == [(2, "bob 1")]
    assert {run["strategy"] for run in call(people, "CALL trickle_refresh()")} == {"skipped"}


@pytest.mark.parametrize(
    "by, is_trimmed", [("who, ROLLUP (note)", False), ("CUBE (who, note)", True)]
)
def test_grouping_sets_show_a_key_that_is_in_all_of_them(people, by, is_trimmed):
    query = f"SELECT who, note, count(*) AS n FROM person GROUP BY {by}"
    people.execute(f"CALL trickle_view('levels', '{query}')")
    assert ("trimmed" in erase(people, "ann")["levels"]["reason"]) == is_trimmed
    assert_same_rows(people, "FROM levels", query)


def test_append_views_lose_the_rows_without_a_conflict(people):
    people.execute("CALL trickle_erase('visit', 'SELECT 1 AS n')")
    stamped = "SELECT * REPLACE (day(_duckstring_f) AS _duckstring_f) FROM"
    assert people.execute(f"{stamped} visits").fetchall() == [("bob", 2, 1)]
    assert people.execute(f"{stamped} numbers").fetchall() == [(0, 1)]


def test_whoever_read_before_an_erasure_reads_everything(people):
    erase(people, "ann")
    for name in ("person", "copy"):
        last = f"(SELECT erased_f::VARCHAR FROM trickle_tables() WHERE name = '{name}')"
        [(erased_f,)] = people.execute(f"SELECT {last}").fetchall()
        for window in ("trickle_window('{}', previous_f := '{}')", "{}__window('{}', NULL)"):
            before = people.execute("FROM " + window.format(name, "2026-03-02")).fetchall()
            assert before == [("bob", "bob 2", 1, True)]
            assert not people.execute("FROM " + window.format(name, erased_f)).fetchall()


def test_a_replay_brings_nothing_back_and_an_erasure_takes_nothing_back(people):
    people.execute("CALL trickle_erase('person', $$SELECT 'ann' AS who$$, f := '2026-03-02')")
    assert people.execute("FROM person").fetchall() == [("bob", "bob 2")]
    people.execute("CALL trickle_delete('person', $$SELECT 'cy' AS who$$, f := '2026-03-02')")
    assert people.execute("FROM person").fetchall() == [("bob", "bob 1")]


REFUSED = [
    ("'person', $$SELECT 'ann 1' AS note$$", "lacks the key column who; .* look its keys up"),
    ("'copy', $$SELECT 'ann' AS who$$", "it is a view; erase from the Trickle"),
    ("'bag', 'SELECT 1 AS n'", "no pk to erase by"),
    ("'nobody', 'SELECT 1 AS n'", "no Trickle of that name"),
    ("'person', $$SELECT 'ann' AS who$$, f := '2020-01-01'", "is earlier than the last run"),
    ("'person', $$SELECT 'ann' AS who$$", "fragile: .*no ann"),
]


def test_a_failed_erasure_changes_nothing(people):
    people.execute("CALL trickle_merge('bag', 'SELECT 1 AS n')")
    query = "SELECT if(min(who) = 'ann', 1, error('no ann')) AS x FROM person"
    people.execute(f"CALL trickle_view('fragile', $${query}$$)")
    # The record of a failed run has no changes.
    state = """SELECT changes FROM _duckstring.catalog WHERE changes <> '{}'
        UNION ALL SELECT note FROM person__changelog"""
    before = rows(people, state)
    for arguments, message in REFUSED:
        with pytest.raises(duckdb.Error, match=message):
            people.execute(f"CALL trickle_erase({arguments})")
        assert rows(people, state) == before


def test_no_keys_erase_nothing(people):
    [report] = call(people, "CALL trickle_erase('person', 'FROM person WHERE false')")
    assert report["strategy"] == "skipped"
    assert call(people, "SELECT max(erased_f) AS f FROM trickle_tables()") == [{"f": None}]


def test_followers_cursors_reasons_and_leftovers_are_reached(people):
    people.execute("""
        CALL trickle_follow('latest', 'person', pk := 'who', cursor := 'note');
        CALL trickle_follow('notes', 'SELECT note FROM person', pk := 'note');
        CALL trickle_follow('kept', 'SELECT note, who FROM person', pk := 'note', mode := 'append');
        DROP TABLE total;
        UPDATE _duckstring.catalog SET run = json_merge_patch(run, '{"reason": "bad: bob 2"}')
        WHERE run->>'name' = 'copy'""")
    erase(people, "bob")
    assert not holders(people, "bob ")
    assert people.execute("FROM notes").fetchall() == [("ann 2",)]
    people.execute("""CALL trickle_follow('log', 'SELECT note FROM person', pk := 'note',
                                          mode := 'append')""")
    with pytest.raises(duckdb.Error, match=r"log: .* do not show the erased keys"):
        erase(people, "ann")


def test_a_publish_empties_unlisted_parts_and_leaves_other_files(people, tmp_path):
    publish = f"CALL trickle_publish('person', '{tmp_path}/p')"
    people.execute(f"{publish}; CALL trickle_draw('far', '{tmp_path}/p')")
    (tmp_path / "p/manifest.json").unlink()
    people.execute(f"{publish}; COPY (SELECT 'mine' AS x) TO '{tmp_path}/p/snapshot-mine.parquet'")
    erase(people, "ann")
    assert call(people, publish)[0]["reason"] == "rows were erased from it"
    assert not files_holding(people, tmp_path, "ann") and files_holding(people, tmp_path, "mine")
    assert call(people, publish)[0]["strategy"] == "skipped"
    people.execute(f"CALL trickle_draw('far', '{tmp_path}/p')")
    assert people.execute("FROM far").fetchall() == [("bob", "bob 2")]


def test_a_copy_of_the_database_has_no_byte_of_the_key(tmp_path):
    with connect(tmp_path / "old.duckdb", force_compression="uncompressed") as con:
        con.execute("""
            CALL trickle_merge('person', $$SELECT unnest(['zebedee', 'yolanda']) AS who$$,
                               pk := 'who');
            CALL trickle_view('last', 'SELECT max(who) AS who FROM person');
            CHECKPOINT""")
        erase(con, "zebedee")
        con.execute(f"ATTACH '{tmp_path}/new.duckdb'; COPY FROM DATABASE old TO new")
    copy = (tmp_path / "new.duckdb").read_bytes()
    assert b"yolanda" in copy and b"zebedee" not in copy


def test_a_key_of_several_columns_is_matched_as_it_is_stored(con, tmp_path):
    con.execute(f"""
        ATTACH '{tmp_path}/far.duckdb';
        CALL trickle_merge('far.t', $$SELECT "a b" COLLATE NOCASE AS "a b", n, note FROM (VALUES
            ('Ann', NULL, 'secret'), ('Ann', 1, 'open')) v("a b", n, note)$$, pk := ['a b', 'n']);
        CALL trickle_view('far.v', 'SELECT n AS m, "a b" AS who, note FROM far.t');
        CALL trickle_view('near', 'SELECT note FROM far.t', p := 1)""")
    keys = """$$SELECT 'ANN' AS "a b", NULL AS n UNION ALL SELECT 'ann', 1.4$$"""
    reports = call(con, f"CALL trickle_erase('far.t', {keys})")
    assert [(run["name"], run["deleted"]) for run in reports] == [("t", 1), ("v", 1)]
    assert con.execute("SELECT note FROM far.v__changelog").fetchall() == [("open",)]
    [report] = call(con, "CALL trickle_refresh()")
    assert report["reason"].startswith("source t: rows were erased from it; its history was trim")
    assert con.execute("SELECT note FROM near__changelog").fetchall() == [("open",)]


def write(con, turn, name="person", who=("ann", "bob"), inlet="merge"):
    batch = f"SELECT who, who || ' {turn}' AS note FROM unnest({list(who)}) v(who)"
    con.execute(f"CALL trickle_{inlet}('{name}', $${batch}$$, pk := 'who')")


@pytest.mark.parametrize(
    "function, query",
    [
        ("view", "FROM histogram_values(person, note)"),
        ("view", "FROM query_table('veil')"),
        ("view", "SELECT who, note FROM person__window(NULL, NULL)"),
        ("view", "PIVOT person ON note USING count(*)"),
        ("view", "PIVOT veil ON who || ' ' USING max(note)"),
        ("view", "SELECT note, count(*) AS n FROM past GROUP BY note"),
        ("view", "SELECT note FROM trickle_versions('copy')"),
        ("follow", "past"),
    ],
)
def test_an_erasure_reaches_a_reader_however_it_names_the_trickle(con, function, query):
    write(con, 1)
    con.execute(f"""
        CALL trickle_view('copy', 'FROM person');
        CREATE VIEW veil AS FROM person;
        CREATE VIEW past AS SELECT who, note FROM trickle_versions('person');
        CALL trickle_{function}('a', $${query}$$);
        CALL trickle_view('b', 'FROM a')""")
    write(con, 2)
    con.execute("CALL trickle_refresh()")
    assert set(erase(con, "ann")) == {"person", "copy", "a", "b"}
    for _ in range(2):
        assert not holders(con, "ann ")
        assert not con.execute("FROM duckdb_columns() WHERE column_name LIKE '%ann %'").fetchall()
        assert rows(con, "FROM b") == rows(con, "FROM past" if query == "past" else query)
        con.execute("CALL trickle_refresh()")


@pytest.mark.parametrize("how", ["view", "follow", "sql view", "append"])
def test_an_erasure_reaches_what_has_stopped_reading_the_trickle(con, how):
    def define(table):
        if how == "sql view":
            con.execute(f"CREATE OR REPLACE VIEW veil AS FROM {table}")
            table = "veil"
        function, options = "follow" if how == "follow" else "view", DROPPING * (how == "append")
        con.execute(f"CALL trickle_{function}('v', 'FROM {table}', pk := 'who'{options})")

    write(con, 1)
    write(con, 1, "other", ["cy"])
    define("person")
    con.execute("CALL trickle_view('w', 'SELECT note FROM v')")
    define("other")
    con.execute("CALL trickle_view('x', 'SELECT note FROM v')")
    write(con, 2, "other", ["cy", "dan"])
    con.execute("CALL trickle_refresh()")
    reached = set(erase(con, "ann"))
    assert not holders(con, "ann ")
    if how == "append":
        assert con.execute("FROM w ORDER BY 1").fetchall() == [("bob 1",), ("cy 1",), ("dan 2",)]
    else:
        assert reached == {"person", "v", "w"}
        later = "SELECT note FROM trickle_versions('v') ORDER BY 1"
        assert con.execute(later).fetchall() == [("cy 1",), ("cy 2",), ("dan 2",)]
        assert set(erase(con, "bob")) == {"person"}
    erase(con, "bob")
    assert not holders(con, "bob ")


REPLACEMENTS = {
    "taken over": ("CREATE OR REPLACE TABLE {0} AS FROM {0}", ", on_existing := 'take_over'"),
    "dropped": ("DROP TABLE {0}", ""),
    "replaced": ("", ", on_existing := 'replace'"),
    "renamed onto": ("DROP TABLE {0}; ALTER TABLE {0}_next RENAME TO person", ""),
    "was plain": ("", ", on_existing := 'take_over'"),
}


@pytest.mark.parametrize("refreshes", [0, 1])
@pytest.mark.parametrize("database", ["", "far."])
@pytest.mark.parametrize("how", REPLACEMENTS)
def test_an_erasure_reaches_the_readers_of_what_had_the_name_before(con, how, database, refreshes):
    person, (by_hand, options) = f"{database}person", REPLACEMENTS[how]
    batch = "SELECT who, who || ' 1' AS note FROM unnest(['ann', 'bob']) v(who)"
    con.execute("ATTACH ':memory:' AS far")
    if how == "was plain":
        con.execute(f"CREATE TABLE {person} AS {batch}")
    else:
        write(con, 1, person)
    write(con, 1, f"{person}_next")
    con.execute(f"""
        CALL trickle_view('{database}copy', 'FROM {person}');
        CALL trickle_view('low', 'SELECT min(note) AS note FROM {database}copy');
        CALL trickle_view('first_seen', 'FROM {person}', pk := 'who'{DROPPING});
        CALL trickle_follow('follower', '{person}', pk := 'who');
        CALL trickle_view('former', 'FROM {person}{"_next LIMIT 0" * (how == "was plain")}');
        CALL trickle_view('former', $$SELECT 'cy' AS who, 'cy 1' AS note$$);
        {by_hand.format(person)};
        CALL trickle_merge('{person}', $${batch}$$, pk := 'who'{options});
        CALL trickle_drop('{person}_next', if_exists := true)""")
    refresh = f"CALL trickle_refresh(name := '{database}copy'); CALL trickle_refresh()"
    for _ in range(refreshes):
        con.execute(refresh)
    erase(con, "ann", person)
    if database:
        con.execute("CALL trickle_refresh()")
    assert not holders(con, "ann ")
    for name in [f"{database}copy", "low", "first_seen", "follower"]:
        assert con.execute(f"SELECT note FROM {name}").fetchall() == [("bob 1",)]
    floors = "SELECT floor_f::VARCHAR, erased_f::VARCHAR FROM trickle_tables() ORDER BY name"
    before = con.execute(floors).fetchall()
    write(con, 2, person, ["bob"])
    con.execute(refresh)
    assert con.execute(floors).fetchall() == before


def test_an_erasure_reaches_the_readers_of_a_table_that_became_a_view(con):
    write(con, 1)
    con.execute("""
        CREATE TABLE copy AS FROM person;
        CALL trickle_view('a', 'SELECT note FROM copy');
        CALL trickle_view('b', 'FROM a');
        CALL trickle_view('copy', 'FROM person', on_existing := 'take_over')""")
    assert set(erase(con, "ann")) == {"person", "copy", "a", "b"}
    assert not holders(con, "ann ")


def test_a_history_that_showed_the_key_otherwise_is_trimmed(con):
    write(con, 1)
    con.execute("CALL trickle_view('v', 'SELECT upper(who) AS who, note FROM person')")
    con.execute("CALL trickle_view('v', 'SELECT who, note FROM person')")
    write(con, 2)
    con.execute("CALL trickle_refresh()")
    assert "trimmed up to" in erase(con, "ann")["v"]["reason"]
    assert not holders(con, "ann ")
    versions = "SELECT who, note FROM trickle_versions('v') ORDER BY note"
    assert con.execute(versions).fetchall() == [("bob", "bob 1"), ("bob", "bob 2")]


def test_a_broken_view_that_holds_nothing_stops_no_erasure(con):
    write(con, 1)
    con.execute("""
        CREATE TABLE plain AS SELECT 'person' AS x;
        CALL trickle_view('v', $$FROM query_table('plain') WHERE x = 'person'$$);
        DROP TABLE plain""")
    assert set(erase(con, "ann")) == {"person"}


FAR = [
    ("view", "FROM far.person", ""),
    ("view", "SELECT min(note) AS low FROM far.person", ""),
    ("view", "FROM far.copy", ""),
    ("view", "SELECT who, note FROM far.person", ", mode := 'append', fail_on_conflict := false"),
    ("view", "SELECT note FROM trickle_versions('far.person')", ""),
    ("view", "SELECT note FROM far.person__changelog", ""),
    ("follow", "far.person", ", pk := 'who'"),
    ("follow", "far.person", ", pk := 'who', cursor := 'note'"),
    ("follow", "far.person", ", pk := 'who', cursor := 'note', reconcile := false"),
    ("follow", "far.person", ", pk := 'note', mode := 'append'"),
    ("follow", "far.person", ", pk := 'who', sequence_by := 'note'"),
]


@pytest.mark.parametrize("function, query, options", FAR)
def test_another_database_is_clean_after_its_next_refresh(con, function, query, options):
    con.execute("ATTACH ':memory:' AS far")
    write(con, 1, "far.person", ["ann", "bob", "cy"])
    con.execute(f"""
        CALL trickle_view('far.copy', 'FROM far.person');
        CALL trickle_{function}('a', $${query}$${options});
        CALL trickle_view('b', 'FROM a')""")
    write(con, 2, "far.person")
    con.execute("CALL trickle_refresh(name := 'far.copy'); CALL trickle_refresh()")
    assert holders(con, "ann ")
    erase(con, "ann", "far.person")
    con.execute("CALL trickle_refresh()")
    assert not holders(con, "ann ") and holders(con, "bob ")
    if any(word in options for word in ("append", "sequence_by", "reconcile")):
        assert con.execute("SELECT note FROM b WHERE who = 'cy'").fetchall() == [("cy 1",)]
    floors = "SELECT floor_f::VARCHAR, erased_f::VARCHAR FROM trickle_tables() ORDER BY name"
    before = con.execute(floors).fetchall()
    write(con, 3, "far.person", ["bob"])
    con.execute("CALL trickle_refresh()")
    assert con.execute(floors).fetchall() == before


def test_an_erasure_passes_through_databases_in_any_order_of_refreshes(con):
    con.execute("ATTACH ':memory:' AS far; ATTACH ':memory:' AS mid")
    write(con, 1, "far.person")
    con.execute("""
        CALL trickle_view('mid.v', 'FROM far.person');
        CALL trickle_view('both', 'SELECT note FROM mid.v UNION ALL SELECT note FROM far.person');
        CALL trickle_view('once', 'SELECT note FROM far.person');
        CALL trickle_view('once', $$SELECT 'nobody' AS note$$)""")
    erase(con, "ann", "far.person")
    con.execute("""
        CALL trickle_refresh(); CALL trickle_refresh(name := 'mid.v'); CALL trickle_refresh()""")
    assert not holders(con, "ann ")


def test_a_follower_that_cannot_tell_erased_rows_from_lost_ones_asks_for_the_keys(con):
    con.execute("ATTACH ':memory:' AS far")
    write(con, 1, "far.person", ["ann", "bob", "cy"])
    con.execute("CALL trickle_follow('a', 'far.person', pk := 'who', sequence_by := 'note')")
    write(con, 1, "a", ["dan"], "upsert")
    erase(con, "ann", "far.person")
    with pytest.raises(duckdb.Error, match="erased from person.*trickle_erase them from it too"):
        con.execute("CALL trickle_refresh()")
    erase(con, "ann", "a")
    con.execute("CALL trickle_refresh()")
    assert con.execute("SELECT who FROM a ORDER BY 1").fetchall() == [("bob",), ("cy",), ("dan",)]


@pytest.mark.parametrize("function", ["draw", "follow"])
@pytest.mark.parametrize("inlet", ["merge", "append"])
def test_a_drawn_trickle_and_its_views_are_clean_after_their_next_runs(
    con, tmp_path, function, inlet
):
    def ship():
        con.execute(f"CALL trickle_publish('far.person', '{tmp_path}/p')")
        [report] = call(con, f"CALL trickle_{function}('near', '{tmp_path}/p')")
        con.execute("CALL trickle_refresh()")
        return report

    con.execute("ATTACH ':memory:' AS far")
    write(con, 1, "far.person", inlet=inlet)
    ship()
    con.execute("CALL trickle_view('low', 'SELECT min(note) AS low FROM near')")
    con.execute(f"CALL trickle_view('seen', 'SELECT who, note FROM near'{DROPPING})")
    erase(con, "ann", "far.person")
    assert "trimmed" in ship()["reason"]
    assert not holders(con, "ann ")
    assert con.execute("FROM low").fetchall() == [("bob 1",)]
    write(con, 2, "far.person", ["cy"], "upsert" if inlet == "merge" else inlet)
    assert ship()["strategy"] == "incremental"
    assert (
        len(
            con.execute(
                "SELECT DISTINCT valid_from::VARCHAR FROM trickle_versions('near')"
            ).fetchall()
        )
        == 2
    )


def test_records_that_do_not_say_what_they_read_are_asked(con):
    con.execute("ATTACH ':memory:' AS far")
    for name in ("person", "far.person"):
        write(con, 1, name, ["ann", "bob"] if name == "person" else ["cy", "dan"])
    con.execute("""
        CREATE VIEW veil AS FROM person;
        CREATE TABLE plain AS SELECT 1 AS n;
        CALL trickle_view('copy', 'FROM person');
        CALL trickle_view('hidden', $$FROM query_table('veil')$$);
        CALL trickle_follow('last', 'SELECT note FROM hidden');
        CALL trickle_view('near', 'FROM far.person');
        CALL trickle_view('broken', $$FROM query_table('plain')$$);
        DROP TABLE plain""")
    erase(con, "cy", "far.person")
    con.execute("""UPDATE _duckstring.catalog
        SET changes = json_merge_patch(changes, '{"provenance": null}')""")
    with pytest.raises(duckdb.Error, match="depend on it: copy, hidden, last;"):
        con.execute("CALL trickle_drop('person')")
    reports = erase(con, "ann")
    assert set(reports) == {"person", "copy", "hidden", "last"}
    assert "trimmed" not in reports["copy"]["reason"]
    con.execute("CALL trickle_refresh(name := 'near')")
    assert not holders(con, "ann ") + holders(con, "cy ")
