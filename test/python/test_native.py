"""The native SQL functions, against exact arithmetic and sequential folds in Python."""

import math
import random
from fractions import Fraction

import duckdb
import pytest
from support import connect


@pytest.fixture
def con():
    with connect(threads=4) as con:
        yield con


def one(con, expression):
    return con.execute(f"SELECT {expression}").fetchone()[0]


def fingerprint(con, values):
    return one(con, f"_duckstring_fingerprint({values})")


@pytest.mark.parametrize(
    "left, right",
    [
        ("NULL::VARCHAR", "''"),
        ("NULL::INT", "0"),
        ("NULL::INT[]", "[]::INT[]"),
        ("[NULL::INT]", "[]::INT[]"),
        ("NULL::STRUCT(a INT)", "{a: NULL::INT}"),
        ("'acme' COLLATE NOCASE", "'ACME' COLLATE NOCASE"),
        ("'0.0'::DOUBLE", "'-0.0'::DOUBLE"),
        ("['0.0'::FLOAT]", "['-0.0'::FLOAT]"),
        ("INTERVAL 1 MONTH", "INTERVAL 30 DAY"),
        ("'12:00:00+01'::TIMETZ", "'11:00:00+00'::TIMETZ"),
        ("[1, 2], [3]", "[1], [2, 3]"),
        ("[[1, 2], [3]]", "[[1], [2, 3]]"),
        ("'ab', 'c'", "'a', 'bc'"),
        ("1, 2", "2, 1"),
        ("1.0::DECIMAL(9, 1)", "0.10::DECIMAL(9, 2)"),
        ("'a'::ENUM('a', 'b')", "'b'::ENUM('b', 'a')"),
        (
            "union_value(a := NULL)::UNION(a INT, b INT)",
            "union_value(b := NULL)::UNION(a INT, b INT)",
        ),
        ("MAP {1: 2}", "MAP {2: 1}"),
        ("1::VARIANT", "'1'::VARIANT"),
        ("{a: 1, b: [2]}::VARIANT", "{a: 1, b: [3]}::VARIANT"),
        ("{a: 1, b: 2}::VARIANT", "{b: 1, a: 2}::VARIANT"),
    ],
)
def test_fingerprints_tell_apart(con, left, right):
    assert fingerprint(con, left) != fingerprint(con, right)


def test_all_nans_share_a_fingerprint(con):
    nans = "'{0}'::DOUBLE, ['{0}'::FLOAT], '{0}'::DOUBLE::VARIANT"
    assert fingerprint(con, nans.format("nan")) == fingerprint(con, nans.format("-nan"))


def test_fingerprints_never_change(con):
    row = "1, 'a longer string than twelve', 1.5, [{a: DATE '2020-01-01'}, NULL], {k: 2}::VARIANT"
    assert fingerprint(con, row) == 192725677036714688792078283608906418363


def test_a_fingerprint_follows_the_value_and_not_its_vector(con):
    con.execute("CREATE TABLE t AS SELECT row_number() OVER () AS n, * FROM test_all_types()")
    for name, *_ in con.execute("DESCRIBE t").fetchall():
        value = f'_duckstring_fingerprint("{name}")'
        direct = con.execute(f"SELECT n, {value} FROM t ORDER BY n").fetchall()
        joined = f"SELECT DISTINCT n, {value} FROM range(3000) r(i) JOIN t ON n = i % 3 + 1"
        assert sorted(con.execute(joined).fetchall()) == direct, name
        distinct = one(con, f'count(*) FROM (SELECT DISTINCT "{name}"::VARCHAR FROM t)')
        assert len({digest for _, digest in direct}) == distinct, name


@pytest.mark.parametrize("kind", ["VARCHAR[]", "STRUCT(a INT, b VARCHAR[])", "INT[][]"])
def test_fingerprints_of_constant_and_dictionary_vectors(con, kind):
    query = """SELECT v::VARCHAR, _duckstring_fingerprint(v)
        FROM test_vector_types(NULL::{}, all_flat := {}) t(v)"""
    mixed, flat = (set(con.execute(query.format(kind, flat)).fetchall()) for flat in (False, True))
    assert mixed == flat
    assert len(flat) == len(dict(flat))


def test_a_variant_keeps_its_fingerprint_in_storage(con, tmp_path):
    con.execute(f"""
        ATTACH '{tmp_path}/v.db' AS v (STORAGE_VERSION 'v1.5.0');
        CREATE TABLE v.t AS SELECT x, _duckstring_fingerprint(x) AS before FROM (
            SELECT {{z: i, a: [i::VARCHAR], d: 1.25, e: []::INT[]}}::VARIANT AS x
            FROM range(40000) r(i));
        CHECKPOINT v""")
    kept = "count(DISTINCT before) FROM v.t WHERE before = _duckstring_fingerprint(x)"
    assert one(con, kept) == 40000


def test_checksum_is_the_wrapping_weighted_sum(con):
    rows = "(SELECT _duckstring_fingerprint(i) AS f, i % 7 - 3 AS w FROM range(5000) r(i))"
    expected = sum(f * w for f, w in con.execute(f"FROM {rows}").fetchall()) % 2**128
    assert one(con, f"_duckstring_checksum(f, w) FROM {rows}") == expected
    assert one(con, f"_duckstring_checksum(f, w) FROM {rows} WHERE w > 9") == 0


def block_digests(con, values, rows="range(5000) r(i)"):
    pieces = f"SELECT i // 128 AS block, _duckstring_block_digest(i, {values}) AS piece FROM {rows}"
    sums = f"SELECT block, _duckstring_checksum(piece, 1) FROM ({pieces}) WHERE piece <> 0"
    return dict(con.execute(f"{sums} GROUP BY block").fetchall())


@pytest.mark.parametrize(
    "form",
    [
        "({} % 100)::TINYINT",
        "{}::INTEGER",
        "{}::DOUBLE",
        "{}::HUGEINT << 70",
        "{}::VARCHAR",
        "'long enough to be on the heap' || {}",
        "[{}]",
    ],
)
def test_a_block_digest_covers_each_of_its_rows_and_no_other(con, form):
    def changed_blocks(value, rows="range(5000) r(i)"):
        after = block_digests(con, f"{form.format(value)}, 7", rows)
        return [block for block in before if before[block] != after[block]]

    before = block_digests(con, f"{form.format('i')}, 7")
    assert len(before) == 40
    for row in [0, 1, 127, 2047, 2048, 4999]:
        assert changed_blocks(f"if(i = {row}, i + 1, i)") == [row // 128]
        assert changed_blocks(f"if(i = {row}, NULL, i)") == [row // 128]
        assert changed_blocks("i", f"range(5000) r(i) WHERE i <> {row}") == [row // 128]
    assert changed_blocks("if(i IN (130, 131), 261 - i, i)") == [1]
    assert changed_blocks("i", "(FROM range(5000) r(i) ORDER BY hash(i))") == []


def test_the_digests_of_columns_blend_to_that_of_all(con):
    a, b, both, swapped = (block_digests(con, it)[3] for it in ["i", "-i", "i, -i", "-i, i"])
    assert one(con, f"_duckstring_blend('{a}'::UHUGEINT, '{b}'::UHUGEINT)") == both != swapped
    assert one(con, f"_duckstring_blend('{a}'::UHUGEINT, NULL)") is None


def nearest(value):
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def test_exact_sums_equal_rational_arithmetic(con):
    rng = random.Random(1)
    spans = [0, 3, 20, 150, 300]
    rows = [
        (
            g,
            *(rng.uniform(-1, 1) * 10.0 ** rng.randint(-span, span) for _ in "xy"),
            rng.randint(1, 9),
        )
        for g, span in enumerate(spans * 10)
        for _ in range(40)
    ]
    con.execute(
        "CREATE TABLE t AS SELECT unnest(?) AS g, unnest(?) AS x, unnest(?) AS y, unnest(?) AS w",
        [list(column) for column in zip(*rows, strict=True)],
    )
    results = con.execute("""
        SELECT g, _duckstring_exact_value(sx), _duckstring_exact_value(sxy),
            _duckstring_exact_comoment(n, sxy, sx, sy)
        FROM (SELECT g, sum(w)::BIGINT AS n, _duckstring_exact_sum(x, w) AS sx,
            _duckstring_exact_sum(y, w) AS sy, _duckstring_exact_dot(x, y, w) AS sxy
            FROM t GROUP BY g)
    """).fetchall()
    assert len(results) == 50
    for group, *actual in results:
        mine = [(Fraction(x), Fraction(y), w) for g, x, y, w in rows if g == group]
        n = sum(w for _, _, w in mine)
        sx, sy = sum(x * w for x, _, w in mine), sum(y * w for _, y, w in mine)
        sxy = sum(x * y * w for x, y, w in mine)
        assert actual == [nearest(sx), nearest(sxy), nearest(sxy - sx * sy / n)]


def total(*values, weight=1):
    texts = ", ".join(f"'{value}'" for value in values)
    return f"(SELECT _duckstring_exact_sum(x::DOUBLE, {weight}) FROM unnest([{texts}]) t(x))"


@pytest.mark.parametrize("outlier", ["1e9", "1e100", "5e-324", "nan", "inf", "-inf"])
def test_a_retracted_value_leaves_no_trace(con, outlier):
    retracted = f"_duckstring_exact_add({total(1, outlier, 2)}, {total(outlier, weight=-1)})"
    assert one(con, retracted) == one(con, total(3))


def test_non_finite_and_missing_values(con):
    for values, expected in [
        ((1, "inf"), "inf"),
        (("-inf", 1), "-inf"),
        (("inf", "-inf"), "nan"),
        ((1, "nan"), "nan"),
        ((1e308, 1e308), "inf"),
        ((1e308, 1e308, -1e308), "1e+308"),
    ]:
        assert one(con, f"_duckstring_exact_value({total(*values)})::VARCHAR") == expected
    assert one(con, "_duckstring_exact_value(NULL)") == 0
    assert one(con, f"_duckstring_exact_add(NULL, {total(3)})") == one(con, total(3))
    assert one(con, "_duckstring_exact_dot(1, NULL, 1)") == b""
    assert one(con, "_duckstring_exact_comoment(0, NULL, NULL, NULL)") is None
    assert math.isnan(one(con, f"_duckstring_exact_comoment(1, NULL, {total('inf')}, NULL)"))


def test_constant_data_has_no_spread(con):
    sums = (
        "_duckstring_exact_dot(x, x, 1), _duckstring_exact_sum(x, 1), _duckstring_exact_sum(x, 1)"
    )
    rows = "(SELECT 0.1::DOUBLE AS x FROM range(99999))"
    assert one(con, f"_duckstring_exact_comoment(count(*), {sums}) FROM {rows}") == 0


@pytest.mark.parametrize("blob", [r"\x01", r"\x00\x00\x02", r"\xFF\x7F\x01", r"\x00\x70\x01"])
def test_a_malformed_sum_is_an_error(con, blob):
    with pytest.raises(duckdb.Error, match="damaged"):
        one(con, f"_duckstring_exact_value('{blob}'::BLOB)")


def test_moving_averages_equal_a_sequential_fold(con):
    rows = con.execute("""
        SELECT g, x, t, _duckstring_ema(x, 0.001) OVER w, _duckstring_tema(x, t, 0.0005) OVER w
        FROM (SELECT i, (i % 21 = 0)::INT + (i % 2100 = 0)::INT AS g,
            CASE WHEN i > 30 AND hash(i) % 9 > 0 THEN (hash(-i) % 1000)::DOUBLE END AS x,
            CASE WHEN i % 101 > 0 THEN (3 * i + hash(i) % 3)::DOUBLE END AS t
            FROM range(140000) r(i))
        WINDOW w AS (PARTITION BY g ORDER BY i ROWS UNBOUNDED PRECEDING) ORDER BY i
    """).fetchall()
    states = {}
    for g, x, t, *actual in rows:
        if x is not None and g in states:
            ema, tema, last = states[g]
            alpha = 1 - math.exp(-0.0005 * (0 if None in (t, last) else t - last))
            states[g] = 0.001 * x + 0.999 * ema, alpha * x + (1 - alpha) * tema, t
        elif x is not None:
            states[g] = x, x, t
        if g in states:
            assert all(map(math.isclose, actual, states[g]))
        else:
            assert actual == [None, None]


AGGREGATES = [
    "_duckstring_checksum(i::UHUGEINT, 1{})",
    "_duckstring_exact_sum(pow(10, i % 200), 1{})",
    "_duckstring_exact_dot(pow(10, i % 200), i, 1{})",
    "_duckstring_ema(i, 0.5{})",
    "_duckstring_tema(i, i, 0.5{})",
]


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_an_aggregate_works_where_rows_share_one_state(con, aggregate):
    con.execute("SET threads = 1; CREATE TABLE t AS FROM range(5000) r(i)")
    expected = one(con, f"{aggregate.format('')} FROM t")
    if isinstance(expected, float):
        expected = pytest.approx(expected)
    assert one(con, f"{aggregate.format('')} OVER () FROM t") == expected
    assert one(con, f"{aggregate.format(' ORDER BY i')} FROM t") == expected
