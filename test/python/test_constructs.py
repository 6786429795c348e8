"""Each query in constructs/*.sql equals a recompute after every change, by the stated strategy.

A line is one query. A line `-- strategy` or `-- strategy: reason` holds for the queries below it.
A query marked `/* 2.0 */` is one that DuckDB 1.5 itself refuses.
"""

from pathlib import Path

import duckdb
import pytest
from support import assert_same_rows, call

FILES = sorted((Path(__file__).parent / "constructs").glob("*.sql"))

SETUP = """
CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
CREATE TABLE t_in (id INT, k INT, x INT, d DOUBLE, s TEXT, l INT[], st STRUCT(a INT, b TEXT));
INSERT INTO t_in SELECT i, nullif(i % 4, 3), nullif(i * 7 % 11, 5), i * i / 4, 'n' || i % 3,
    range(i % 3), {a: i % 2, b: 'b' || i} FROM range(12) r(i);
CREATE TABLE u_in (id INT, k INT, y INT);
INSERT INTO u_in VALUES (1, 0, 3), (2, 1, 7), (3, 1, NULL), (4, NULL, 2), (5, 9, 1);
CREATE TABLE odd_in (rowid INT, "Unit Price" INT, "a,b" INT, "x""y" INT, "select" INT,
    "größe" TEXT, "#1" INT);
INSERT INTO odd_in SELECT i, i * 2, i % 2, i % 3, 9 - i, 'ö' || i, i % 2 FROM range(5) r(i);
CREATE TABLE e_in (id INT, name TEXT COLLATE NOCASE, z DOUBLE, span INTERVAL, m mood);
INSERT INTO e_in VALUES (1, 'acme', 0.0, '1 month', 'sad'), (2, 'Bolt', 1, '1 day', 'glad'),
    (3, 'bolt', 'nan', '24 hours', 'ok'), (4, NULL, NULL, NULL, NULL);
"""
LOAD = """
CALL trickle_merge('t', 't_in', pk := 'id');
CALL trickle_merge('u', 'u_in', pk := 'id');
CALL trickle_merge('odd', 'odd_in', pk := 'rowid');
CALL trickle_merge('e', 'e_in', pk := 'id');
"""
DEFINITIONS = """
CREATE VIEW staged (n, g) AS SELECT id, k FROM t WHERE x > 1;
CREATE VIEW stamped AS SELECT id, now() > '2000-01-01' AS late FROM t;
CREATE MACRO twice(x) AS x * 2;
CREATE MACRO plus(x, n := 5) AS x + n;
CREATE MACRO total(x) AS sum(x);
CREATE MACRO scaled(x, n := 5) AS sum(x) * n;
CREATE MACRO most(g) AS (SELECT max(y) FROM u WHERE u.k = g);
CREATE MACRO chance(x) AS x + floor(random())::INT;
CREATE MACRO above(n) AS TABLE SELECT * FROM t WHERE x > n;
CREATE MACRO below(n := 6) AS TABLE SELECT * FROM t WHERE x < n;
CREATE MACRO keys_of(name) AS TABLE SELECT k FROM query_table(name);
"""
CHANGES = [
    """
    INSERT INTO t_in VALUES (20, 9, 30, 0.5, 'new', [4, NULL], NULL),
        (21, 1, 12, 99, NULL, NULL, NULL);
    UPDATE t_in SET k = 2, x = 13, l = [7] WHERE id = 1; DELETE FROM t_in WHERE id IN (0, 6);
    INSERT INTO u_in VALUES (6, 2, 13); UPDATE u_in SET y = 6 WHERE id = 1;
    UPDATE odd_in SET rowid = 7, "x""y" = 1 WHERE rowid = 0;
    UPDATE e_in SET name = 'ACME', z = '-0.0', span = '30 days', m = 'glad' WHERE id = 1;
    """,
    """
    DELETE FROM t_in WHERE k = 2; UPDATE t_in SET x = NULL, st = {a: 5, b: NULL} WHERE id = 20;
    DELETE FROM u_in WHERE y IS NULL OR k IS NULL;
    DELETE FROM odd_in WHERE rowid = 2;
    DELETE FROM e_in WHERE id = 2; INSERT INTO e_in VALUES (5, 'Acme', 0.0, '720 hours', 'ok');
    """,
]


def cases(path):
    for line in filter(None, path.read_text().splitlines()):
        if line.startswith("-- "):
            strategy, _, reason = line[3:].partition(": ")
        elif not (line.startswith("/* 2.0 */") and duckdb.__version__.startswith("1.")):
            yield line, strategy, reason


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_equals_a_recompute(con, path):
    con.execute(SETUP + LOAD + DEFINITIONS)
    failures = {}
    for step, change in enumerate(["", *CHANGES]):
        con.execute(change + LOAD)
        for number, (query, strategy, reason) in enumerate(cases(path)):
            if query in failures:
                continue
            try:
                [run] = call(con, "CALL trickle_view(?, ?, p := 1.0)", [f"v{number}", query])
                assert_same_rows(con, f"FROM v{number}", f"FROM ({query})", 1e-9, 1e-12)
                if step:
                    assert run["strategy"] == strategy, f"{run['strategy']}: {run['reason']}"
                    assert reason in (run["reason"] or ""), run["reason"]
            except (AssertionError, duckdb.Error) as error:
                failures[query] = f"{query}\n    step {step}: {error}".split("\nassert")[0]
    if failures:
        pytest.fail("\n".join(failures.values()), pytrace=False)
