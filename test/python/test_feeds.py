"""Any order, batching or repetition of a change feed's events gives the same table."""

import random

import duckdb
import pytest
from support import assert_same_rows, call, connect, literal

FEED = "pk := 'id', sequence_by := 'seq', delete_when := $$op = 'd'$$"


def upsert(con, rows, options=FEED):
    source = literal(f"FROM (VALUES {rows}) AS e(id, v, seq, op)")
    return call(con, f"SELECT strategy FROM trickle_upsert('t', {source}, {options})")[0][
        "strategy"
    ]


def rows(con):
    return con.execute("SELECT id, v FROM t ORDER BY ALL").fetchall()


def test_shuffled_repeated_and_rebatched_feeds(soak):
    for seed in range(300 if soak else 8):
        rng = random.Random(seed)
        with connect(threads=1) as con:
            con.execute("CREATE TABLE e (n INT, id INT, v TEXT, day INT, seq INT, op TEXT)")
            places = [(k, d, s) for k in [None, *range(5)] for d in range(3) for s in range(3)]
            events = [
                (n, key, rng.choice(["a", "A", "", None]), day, seq, rng.choice(["u", "d", None]))
                for n, (key, day, seq) in enumerate(rng.sample(places, 25))
            ]
            con.executemany("INSERT INTO e VALUES (?, ?, ?, ?, ?, ?)", events)
            order = [*range(25), *rng.choices(range(25), k=15)]
            rng.shuffle(order)
            cuts = [0, *sorted(rng.choices(range(40), k=4)), 40]
            for start, end in zip(cuts, cuts[1:], strict=False):
                batch = f"SELECT e.* EXCLUDE n FROM unnest({order[start:end]}::INT[]) u(n) "
                [report] = call(
                    con,
                    f"SELECT strategy FROM trickle_upsert('t', '{batch} JOIN e USING (n)', "
                    "pk := 'id', sequence_by := ['day', 'seq'], delete_when := $$op = 'd'$$)",
                )
                assert report["strategy"] in ("initial", "incremental")
                oracle = f"""
                    SELECT * EXCLUDE n FROM (
                        SELECT DISTINCT ON (id) * FROM e WHERE n IN {[-1, *order[:end]]}
                        ORDER BY day DESC, seq DESC) WHERE op IS DISTINCT FROM 'd'"""
                assert_same_rows(con, "FROM t", oracle)


def test_deletions_follow_wider_types_and_an_export(con, tmp_path):
    upsert(con, "(1, NULL, 5, 'd')")
    upsert(con, "(5000000000, 'big', 5000000000, 'u'), (6000000000, NULL, 6000000000, 'd')")
    con.execute(f"EXPORT DATABASE {literal(tmp_path / 'dump')}")
    with connect() as other:
        other.execute(f"IMPORT DATABASE {literal(tmp_path / 'dump')}")
        late = "(1, 'late', 4, 'u'), (6000000000, 'late', 7, 'u')"
        assert upsert(other, late, "pk := 'id'") == "incremental"
        assert rows(other) == [(5000000000, "big")]
        call(other, "CALL trickle_drop('t')")
        assert not call(other, "FROM duckdb_tables() WHERE table_name LIKE 'deletions%'")


def test_deletions_keep_the_keys_collation_and_outlast_a_rename(con):
    con.execute("CREATE TABLE e (id TEXT COLLATE NOCASE, v TEXT, seq INT, op TEXT)")
    call(con, f"CALL trickle_upsert('u', 'e', {FEED})")
    call(con, "CALL trickle_upsert('u', $$SELECT 'A' id, NULL v, 5 seq, 'd' op$$)")
    con.execute("ALTER TABLE u RENAME TO t")
    upsert(con, "('a', 'late', 4, 'u'), ('b', 'old', 1, 'u'), ('B', 'new', 2, 'u')")
    assert rows(con) == [("B", "new")]


def test_another_sequence_forgets_the_deletions(con):
    upsert(con, "(1, NULL, 5, 'd')")
    upsert(con, "(1, 'a', 1, 'u')", "sequence_by := 'v', on_schema_change := 'replace'")
    assert rows(con) == [(1, "a")]


def test_the_manuals_way_to_forget_deletions_keeps_the_feed_and_the_history(con):
    upsert(con, "(1, NULL, 5, 'd'), (2, 'a', 1, 'u')")
    upsert(con, "(2, 'b', 3, 'u')")
    history = call(con, "FROM t__changelog ORDER BY ALL")
    for options in ["sequence_by := [], on_schema_change := 'replace'", "sequence_by := 'seq'"]:
        call(con, f"CALL trickle_upsert('t', 'FROM t LIMIT 0', {options})")
    assert call(con, "FROM t__changelog ORDER BY ALL") == history
    upsert(con, "(1, 'forgotten', 1, 'u'), (2, 'late', 2, 'u')", "pk := 'id'")
    assert rows(con) == [(1, "forgotten"), (2, "b")]


def test_a_replay_takes_back_its_own_deletions(con):
    upsert(con, "(1, NULL, 2, 'd')", f"{FEED}, f := '2026-01-01'")
    upsert(con, "(1, NULL, 9, 'd'), (2, NULL, 9, 'd')", "f := '2026-01-02'")
    upsert(con, "(1, 'late', 1, 'u'), (2, 'b', 1, 'u')", "f := '2026-01-02'")
    assert rows(con) == [(2, "b")]


def test_rows_from_before_the_feed_lose_to_any_event(con):
    call(con, "CALL trickle_merge('t', $$SELECT range id, 'old' v FROM range(3)$$, pk := 'id')")
    upsert(con, "(0, 'new', -1, 'u'), (1, NULL, -1, 'd')")
    assert rows(con) == [(0, "new"), (2, "old")]


def test_delete_when_alone_and_through_copy(con):
    upsert(con, "(1, 'a', 1, NULL), (2, 'b', 1, 'd')", "pk := 'id', delete_when := $$op = 'd'$$")
    assert rows(con) == [(1, "a")]
    con.execute(
        "COPY (FROM (VALUES (1, 'a', 2, 'd'), (2, 'c', 2, 'u'), (2, 'b', 1, 'u')) "
        "e(id, v, seq, op)) TO 'trickle:t' (FORMAT trickle_upsert, sequence_by 'seq')"
    )
    assert rows(con) == [(2, "c")]


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        ("(3, 'x', 1, 'u'), (3, 'y', 1, 'u'), (3, 'z', 2, 'u')", FEED, "v = x.* and .*v = y"),
        ("(1, 'b', 1, 'u')", FEED, r"v = b.* and the stored row \(id = 1, v = a"),
        ("(2, 'b', 1, 'u')", FEED, r"the stored deletion \(id = 2, seq = 1\)"),
        ("(1, 'b', NULL, 'u')", FEED, r"NULL sequence \(id = 1, v = b"),
        ("(1, 'b', 2, 'u')", "sequence_by := 'v'", r"differs from the one it has \(seq\)"),
        ("(1, 'b', 2, 'u')", "delete_when := 'gone'", "delete_when must be a condition"),
        ("(1, 'b', 2, 'u')", "delete_when := 'true) OR (true'", "delete_when must be a condition"),
    ],
)
def test_a_bad_feed_writes_nothing(con, events, options, message):
    upsert(con, "(1, 'a', 1, 'u'), (2, NULL, 1, 'd')")
    with pytest.raises(duckdb.Error, match=message):
        upsert(con, f"{events}, (9, 'fine', 1, 'u')", options)
    assert rows(con) == [(1, "a")]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("2026-03-01T10:00:00+02:00", "2026-03-01T09:00:00+00:00"),
        ("2026-03-01T10:00:00Z", "2026-03-01T10:00:00.5Z"),
        ("2026-03-01T10:00:00.1234561Z", "2026-03-01T10:00:00.12345611Z"),
        ("2026-03-01T10:00+01:00", "2026-03-01 09:30:00 UTC"),
        ("2026-03-01", "2026-03-01 00:01"),
        ("2026-03-29 02:30:00", "2026-03-29 03:15:00"),
        ("0/0FFFF", "0/10000"),
    ],
)
def test_the_order_of_text_sequences(con, older, newer):
    con.execute("SET TimeZone = 'Europe/Berlin'")
    upsert(con, f"(1, 'old', '{older}', 'u'), (2, 'new', '{newer}', 'u'), (3, '', '{newer}', 'd')")
    upsert(con, f"(1, 'new', '{newer}', 'u'), (2, 'old', '{older}', 'u'), (3, '', '{older}', 'u')")
    assert rows(con) == [(1, "new"), (2, "new")]


@pytest.mark.parametrize("op", ["u", "d"])
@pytest.mark.parametrize(
    ("short", "long"), [("0/FFFF", "0/10000"), ("9", "10"), ("2026-03-01", "2026-03-01-2")]
)
def test_other_text_sequences_of_two_lengths_are_refused(con, short, long, op):
    first, second = f"(1, 'a', '{short}', '{op}')", f"(1, 'b', '{long}', 'u')"
    message = f"'{short}' and '{long}' for the key .id = 1.*cast"
    with pytest.raises(duckdb.Error, match=message):
        upsert(con, f"{first}, {second}")
    upsert(con, f"{first}, (2, 'b', '{long}', 'u')")
    with pytest.raises(duckdb.Error, match=message):
        upsert(con, second)


def test_a_stored_text_sequence_can_be_cast(con):
    upsert(con, "(1, 'a', '9', 'u'), (2, NULL, '11', 'd')")
    upsert(con, "(1, 'b', 10, 'u'), (2, 'late', 9, 'u')", "on_schema_change := 'replace'")
    assert rows(con) == [(1, "b")]


def test_one_instant_in_two_spellings_is_a_tie(con):
    one, other = "2026-03-01T10:00:00Z", "2026-03-01T11:00:00.0+01"
    upsert(con, f"(1, 'a', '{one}', 'd'), (1, 'a', '{other}', 'd')")
    with pytest.raises(duckdb.Error, match="two different events"):
        upsert(con, f"(2, 'a', '{one}', 'u'), (2, 'b', '{other}', 'u')")
