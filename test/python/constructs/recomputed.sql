-- full: takes its columns from the data
PIVOT t ON id % 2 USING sum(x) GROUP BY k
-- full: sample
SELECT id FROM t USING SAMPLE 100 PERCENT (bernoulli)
SELECT id FROM t TABLESAMPLE 100 ROWS
-- full: random() is not deterministic
SELECT id FROM t WHERE random() < 2
SELECT chance(x) AS x FROM t
-- full: age() is not deterministic
SELECT id FROM t WHERE age(DATE '2000-01-01' + id::INT) > INTERVAL 1 DAY
-- partial: random() is not deterministic
SELECT k, sum(x), random() < 2 AS sure FROM t GROUP BY k
-- full: LIMIT
SELECT id FROM t LIMIT 100
SELECT id FROM t ORDER BY id LIMIT 50%
SELECT id FROM t ORDER BY id LIMIT (SELECT count(*) FROM u)
-- full: POSITIONAL
SELECT count(*) FROM t POSITIONAL JOIN u
-- full: rowid
SELECT id FROM t WHERE rowid >= 0
-- full
SELECT column_name, count FROM (SUMMARIZE t)
-- full: PIVOT
PIVOT t ON k IN (0, 1, 2) USING sum(x) GROUP BY s
FROM (SELECT s, k, x FROM t) PIVOT (sum(x) AS n, count(*) AS c FOR k IN (0 AS zero, 1))
UNPIVOT (SELECT id, k, x FROM t) ON k, x INTO NAME what VALUE amount
-- full: delta rule
SELECT b_i FROM (SELECT COLUMNS('^(i)d$') AS "b_\1" FROM t)
SELECT id, unnest([st, st], recursive := true) FROM t
SELECT k, (SELECT max(y) FROM u) AS top, count(*) FROM t GROUP BY ALL
SELECT "(x + 1)" FROM (SELECT x + 1 FROM t)
SELECT "count_star()", "sum(x)" FROM (SELECT count(*), sum(x) FROM t GROUP BY k)
SELECT * EXCLUDE (t.k) FROM t LEFT JOIN u USING (k)
SELECT id, (SELECT count(*) FROM e b WHERE b.name = a.name) AS n FROM e a
SELECT id FROM t WHERE (k, x) NOT IN (SELECT k, y FROM u)
SELECT id, (k, x) IN (SELECT k, y FROM u) AS hit FROM t
SELECT id, x + 1 AS next, (SELECT count(*) FROM u WHERE y < next) AS n FROM t
-- full
SELECT id, z FROM t, LATERAL (VALUES (x), (k)) v(z)
