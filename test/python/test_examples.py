"""The examples give the rows of a recompute, by the strategy that they advertise."""

from decimal import Decimal

import duckdb
import pytest
from support import CLI, EXTENSION, ROOT, assert_same_rows, call, literal, run

from examples.flights import run as flights

DEMO = ROOT / "examples/demo.sql"
SALE = """SELECT order_id, product, quantity * price AS revenue
          FROM order_line JOIN product USING (product_id)"""

# The oracle reads the staged files, so it shares no table with the pipeline.
ARRIVED = """
    WITH arrived AS (FROM raw_flights WHERE month <= {month}),
    detail AS (
        SELECT time_hour, carrier, flight, name AS airline,
               dep_delay, arr_delay, manufacturer, visib
        FROM arrived JOIN raw_airlines USING (carrier)
        LEFT JOIN raw_planes USING (tailnum) LEFT JOIN raw_weather USING (origin, time_hour)),
    daily AS (
        SELECT origin, make_date(year, month, day) AS date, avg(dep_delay) AS delay
        FROM arrived GROUP BY ALL)
"""
RECOMPUTE = {
    "flight_detail": "FROM detail",
    "carrier_delay": """
        SELECT airline, count(*) AS flights, avg(arr_delay) AS mean, stddev(arr_delay) AS spread
        FROM detail GROUP BY ALL""",
    "delay_regression": """
        SELECT manufacturer, count(*) AS flights, regr_slope(arr_delay, dep_delay) AS slope,
               regr_intercept(arr_delay, dep_delay) AS intercept,
               regr_r2(arr_delay, dep_delay) AS r2
        FROM detail GROUP BY ALL""",
    "daily_delay": "FROM daily",
    "airport_trend": """
        SELECT *, CASE WHEN count(*) OVER days = 5 THEN avg(delay) OVER days END AS moving_average
        FROM daily WINDOW days AS (PARTITION BY origin ORDER BY date ROWS 4 PRECEDING)""",
}


def test_demo_moves_only_the_repriced_rows(con):
    runs = []
    for statement in con.extract_statements(DEMO.read_text()):
        rows = call(con, statement)
        if rows and "strategy" in rows[0]:
            runs += [(r["name"], r["strategy"], r["inserted"], r["updated"]) for r in rows]
            if rows[0]["name"] == "sale":
                assert_same_rows(con, "FROM sale", SALE)
    assert [run for run in runs if run[0] == "sale"] == [
        ("sale", "initial", 6, 0),
        ("sale", "incremental", 0, 2),
    ]
    assert [tuple(row.values()) for row in rows] == [
        (101, "tea", Decimal("8.00"), -1),
        (101, "tea", Decimal("8.50"), 1),
        (103, "tea", Decimal("20.00"), -1),
        (103, "tea", Decimal("21.25"), 1),
    ]


def test_demo_runs_in_the_cli():
    load = f"LOAD {literal(EXTENSION)}"
    output = run(CLI, "-unsigned", "-bail", "-csv", "-cmd", load, input=DEMO.read_text())
    assert "sale,incremental,0,2" in output.splitlines()
    assert output.splitlines()[-1] == "103,tea,21.25,1"


def digest(query):
    """Stands for a result that would take too long to compare row by row in Python."""
    return f"SELECT count(*), sum(md5_number_lower(t::VARCHAR)) FROM ({query}) t"


@pytest.mark.once
def test_flights_equal_a_recompute_at_every_step(con):
    def check(month):
        for view, query in RECOMPUTE.items():
            expected = ARRIVED.format(month=month) + query
            if view == "flight_detail":
                assert_same_rows(con, digest(f"FROM {view}"), digest(expected))
            else:
                assert_same_rows(con, f"FROM {view}", expected, rel_tol=1e-9, abs_tol=1e-9)

    flights.start(con)
    check(month=1)
    for step, change in enumerate(flights.changes(con), 2):
        # April is the first month that is under 30% of the flights. Later 'auto' goes by its times.
        refresh = f"CALL trickle_refresh(strategy := '{'auto' if step < 4 else 'incremental'}')"
        strategies = {r["name"]: r["strategy"] for r in call(con, refresh)}
        expected = dict.fromkeys(RECOMPUTE, "full" if step < 4 else "incremental")
        if change.startswith("planes"):
            expected |= {"daily_delay": "skipped", "airport_trend": "skipped"}
        assert strategies == expected, change
        check(month=min(step, 12))

    counts = "SELECT count(*), count(*) FILTER (tailnum IS NULL) FROM flight"
    assert con.sql(counts).fetchall() == [(336_776, 2_512)]
    assert con.sql("FROM flight_detail WHERE manufacturer = 'AIRBUS INDUSTRIE'").fetchall() == []
    local_hour = "['origin', 'year', 'month', 'day', 'hour']"
    with pytest.raises(duckdb.Error, match="(?i)duplicate"):
        con.execute(f"CALL trickle_merge('hourly', 'raw_weather', pk := {local_hour})")
