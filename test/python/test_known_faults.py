"""Faults that incremental engines are known to show, each with the right rows.

A case gives its tables, a query, and steps: the next state of some tables, then the view's rows.
"""

from collections import Counter
from dataclasses import dataclass, field

import pytest
from support import assert_same_rows, call, literal


@dataclass
class Case:
    tables: dict[str, tuple[str, list[tuple]]]
    query: str
    steps: list[tuple[dict[str, list[tuple]], list[tuple]]]
    keys: dict[str, list[str]] = field(default_factory=dict)


CASES = {
    "both sides of a left join change in one refresh": Case(
        {
            "hive": ("hive_id INT, field TEXT", [(7, "clover")]),
            "harvest": ("hive_id INT, jars INT", [(7, 3), (7, 11)]),
        },
        "SELECT field, count(*), sum(jars) FROM hive LEFT JOIN harvest USING (hive_id) GROUP BY 1",
        [
            (
                {"hive": [(7, "heather"), (8, "lime")], "harvest": [(7, 3)]},
                [("heather", 1, 3), ("lime", 1, None)],
            )
        ],
    ),
    "unmatched rows from the two sides of a full join look alike": Case(
        {"arrival": ("gate INT", []), "departure": ("gate INT", [])},
        "SELECT a.gate, d.gate FROM arrival a FULL JOIN departure d ON a.gate = d.gate",
        [
            ({"arrival": [(None,)], "departure": [(None,)]}, [(None, None)] * 2),
            ({"departure": []}, [(None, None)]),
        ],
    ),
    "a semi join keeps duplicates of its left side and ignores those of its right": Case(
        {"loan": ("title TEXT", [("Emma",)] * 2), "hold": ("title TEXT", [])},
        "SELECT title FROM loan SEMI JOIN hold USING (title)",
        [
            ({"hold": [("Emma",)] * 3}, [("Emma",)] * 2),
            ({"hold": [("Emma",)] * 2}, [("Emma",)] * 2),
        ],
    ),
    "one NULL empties NOT IN until it leaves": Case(
        {"seat": ("number INT", [(14,), (15,)]), "booking": ("number INT", [(15,)])},
        "SELECT number FROM seat WHERE number NOT IN (SELECT number FROM booking)",
        [({"booking": [(15,), (None,)]}, []), ({"booking": [(15,)]}, [(14,)])],
    ),
    "a CTE joined to itself sees a new row on both sides": Case(
        {"player": ("name TEXT, pool INT", [("ada", 3)])},
        "WITH p AS (FROM player) SELECT home.name, away.name FROM p home JOIN p away USING (pool)",
        [
            (
                {"player": [("ada", 3), ("bo", 3)]},
                [("ada", "ada"), ("ada", "bo"), ("bo", "ada"), ("bo", "bo")],
            )
        ],
    ),
    "a source in both branches of UNION ALL counts twice": Case(
        {"leg": ("miles INT", [(40,)])},
        "SELECT miles FROM leg UNION ALL SELECT miles FROM leg",
        [({"leg": [(40,), (55,)]}, [(40,), (55,)] * 2), ({"leg": [(55,)]}, [(55,)] * 2)],
    ),
    "an untouched row leaves when a scalar subquery moves": Case(
        {"jump": ("athlete TEXT, cm INT", [("kim", 190), ("lee", 185)])},
        "SELECT athlete FROM jump WHERE cm = (SELECT max(cm) FROM jump)",
        [({"jump": [("kim", 190), ("lee", 195)]}, [("lee",)])],
    ),
    "an edit to a dimension alone reaches the facts": Case(
        {
            "parcel": ("code INT, depot_id INT", [(501, 2)]),
            "depot": ("depot_id INT, town TEXT", [(2, "Leeds")]),
        },
        "SELECT code, town FROM parcel JOIN depot USING (depot_id)",
        [({"depot": [(2, "York")]}, [(501, "York")])],
        {"parcel": ["code"], "depot": ["depot_id"]},
    ),
    "a group left with only NULLs sums to NULL": Case(
        {"catch": ("pond TEXT, grams INT", [("mill", 800), ("mill", None)])},
        "SELECT pond, sum(grams), bool_or(grams > 500), count(grams) FROM catch GROUP BY pond",
        [({"catch": [("mill", None)]}, [("mill", None, None, 0)])],
    ),
    "a group stays at a sum of zero and goes with its last row": Case(
        {"move": ("lift TEXT, floors INT", [("east", 6)])},
        "SELECT lift, sum(floors) FROM move GROUP BY lift",
        [({"move": [("east", 6), ("east", -6)]}, [("east", 0)]), ({"move": []}, [])],
    ),
    "the spread of equal large values is zero, and of one value NULL": Case(
        {"orbit": ("lap INT, metres DOUBLE", [(1, 2e9 + 0.3), (2, 2e9 + 0.3), (3, 7e12)])},
        "SELECT stddev_samp(metres) FROM orbit",
        [
            ({"orbit": [(1, 2e9 + 0.3), (2, 2e9 + 0.3)]}, [(0.0,)]),
            ({"orbit": [(1, 2e9 + 0.3)]}, [(None,)]),
        ],
    ),
    "an unmatched group keeps its counts when an unused column changes": Case(
        {
            "plot": ("plot_id INT, tenant TEXT", [(5, "ivy")]),
            "crop": ("plot_id INT, kilos INT", []),
        },
        """SELECT plot_id, count(*), count(kilos), sum(coalesce(kilos, 0))
           FROM plot LEFT JOIN crop USING (plot_id) GROUP BY plot_id""",
        [({"plot": [(5, "rowan")]}, [(5, 1, 0, 0)])],
    ),
    "a late row shifts the running values after it": Case(
        {"stage": ("km INT, climb INT", [(5, 20), (25, 70)])},
        "SELECT km, sum(climb) OVER (ORDER BY km) FROM stage",
        [({"stage": [(5, 20), (25, 70), (15, 400)]}, [(5, 20), (15, 420), (25, 490)])],
    ),
    "a NULL in a composite key matches itself": Case(
        {"tariff": ("zone TEXT, band TEXT, pence INT", [("inner", None, 280)])},
        "FROM tariff",
        [
            ({"tariff": [("inner", None, 280)]}, [("inner", None, 280)]),
            ({"tariff": [("inner", None, 295)]}, [("inner", None, 295)]),
        ],
        {"tariff": ["zone", "band"]},
    ),
    "a value goes from NULL and back": Case(
        {"locker": ("number INT, holder TEXT", [(9, None)])},
        "FROM locker",
        [({"locker": [(9, "sam")]}, [(9, "sam")]), ({"locker": [(9, None)]}, [(9, None)])],
        {"locker": ["number"]},
    ),
    "rows that concatenate alike still differ": Case(
        {"plate": ("car INT, area TEXT, serial TEXT", [(3, None, "KL7")])},
        "FROM plate",
        [
            ({"plate": [(3, "", "KL7")]}, [(3, "", "KL7")]),
            ({"plate": [(3, "KL", "7")]}, [(3, "KL", "7")]),
        ],
        {"plate": ["car"]},
    ),
    "a change of case is a change under NOCASE": Case(
        {"ship": ("hull INT, name TEXT COLLATE NOCASE", [(6, "beagle")])},
        "FROM ship",
        [({"ship": [(6, "BEAGLE")]}, [(6, "BEAGLE")])],
        {"ship": ["hull"]},
    ),
}

VARIANTS = [pytest.param(case, {}, id=name) for name, case in CASES.items()]
VARIANTS += [pytest.param(c, c.keys, id=f"{name}, keyed") for name, c in CASES.items() if c.keys]


@pytest.mark.parametrize(("case", "keys"), VARIANTS)
def test_view_holds_the_right_rows(con, case, keys):
    def merge(table, rows):
        con.execute(f"CREATE OR REPLACE TABLE incoming ({case.tables[table][0]})")
        for row in rows:
            con.execute(f"INSERT INTO incoming VALUES ({', '.join('?' * len(row))})", row)
        pk = f", pk := {keys[table]}" if table in keys else ""
        call(con, f"CALL trickle_merge('{table}', 'incoming'{pk})")

    state = {table: rows for table, (_, rows) in case.tables.items()}
    for table, rows in state.items():
        merge(table, rows)
    call(con, f"CALL trickle_view('result', {literal(case.query)}, strategy := 'incremental')")
    # As a subquery, repeated column names are numbered as they are in a table.
    recompute = f"FROM ({case.query})"
    assert_same_rows(con, "FROM result", recompute)

    for changes, expected in case.steps:
        before = Counter(con.execute("FROM result").fetchall())
        for table, rows in changes.items():
            merge(table, rows)
        (run,) = call(con, "CALL trickle_refresh()")
        assert Counter(con.execute("FROM result").fetchall()) == Counter(expected)
        assert_same_rows(con, "FROM result", recompute)
        assert run["strategy"] == ("skipped" if state | changes == state else "incremental")
        assert run["changed"] == (before != Counter(expected))
        state |= changes
