"""The oracle must see every difference that the extension promises to see."""

import duckdb
import pytest
from support import assert_same_rows


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("'acme' COLLATE NOCASE AS x", "'ACME' COLLATE NOCASE AS x"),
        ("'0.0'::DOUBLE AS x", "'-0.0'::DOUBLE AS x"),
        ("INTERVAL 1 MONTH AS x", "INTERVAL 30 DAY AS x"),
        ("[INTERVAL 1 DAY] AS x", "[INTERVAL 24 HOUR] AS x"),
        ("'NULL' AS x", "NULL::VARCHAR AS x"),
        ("['NULL'] AS x", "[NULL::VARCHAR] AS x"),
        ("['a, b'] AS x", "['a', 'b'] AS x"),
        ("[]::INT[] AS x", "NULL::INT[] AS x"),
        ("1::UNION(a INT, b TEXT) AS x", "'1'::TEXT::UNION(a INT, b TEXT) AS x"),
        ("1::INT AS x", "1::BIGINT AS x"),
        ("1 AS x", "1 AS X"),
        ("unnest([1, 1, 2]) AS x", "unnest([1, 2, 2]) AS x"),
        ("0.3::DOUBLE AS x", "0.1::DOUBLE + 0.2::DOUBLE AS x"),
    ],
)
def test_sees_a_difference(left, right):
    con = duckdb.connect()
    assert_same_rows(con, f"SELECT {left}", f"SELECT {left}")
    with pytest.raises(AssertionError):
        assert_same_rows(con, f"SELECT {left}", f"SELECT {right}")


def test_ignores_row_order_and_the_sign_of_nan():
    assert_same_rows(
        duckdb.connect(),
        "SELECT unnest(['nan', '1'])::DOUBLE AS x",
        "SELECT unnest(['1', '-nan'])::DOUBLE AS x",
    )


def test_tolerance_covers_rounding_of_floats_only():
    def compare(left, right):
        assert_same_rows(duckdb.connect(), f"SELECT {left} x", f"SELECT {right} x", rel_tol=1e-9)

    compare("0.3::DOUBLE", "0.1::DOUBLE + 0.2::DOUBLE")
    compare("[1e100, 2]", "[1.0000000000001e100, 2]")
    for left, right in [("1e0", "1.00001e0"), ("1000000000000.1", "1000000000000.2")]:
        with pytest.raises(AssertionError):
            compare(left, right)
