-- incremental
SELECT id FROM t WHERE EXISTS (FROM u WHERE u.k = t.k) OR x > 9
SELECT id FROM t WHERE NOT EXISTS (FROM u WHERE u.k = t.k AND y > x)
SELECT id, x IN (SELECT y FROM u), x NOT IN (SELECT y FROM u WHERE u.k = t.k) FROM t
SELECT id FROM t WHERE x NOT IN (SELECT y FROM u)
SELECT id, x > ALL (SELECT y FROM u), x <= ANY (SELECT y FROM u), x <> ALL (SELECT y FROM u) FROM t
SELECT id FROM t WHERE (k, x) IN (SELECT k, y FROM u)
SELECT id FROM t WHERE 1 = ANY (l)
SELECT id, x = ANY ([1, 2, 3]) AS hit FROM t
SELECT id FROM t WHERE k IN l
SELECT id, (SELECT count(*) FROM u WHERE u.k = t.k), (SELECT sum(y + x) FROM u WHERE u.k < t.k) FROM t
SELECT id, (SELECT y FROM u WHERE u.k = t.k ORDER BY id DESC LIMIT 1) FROM t
SELECT id, (SELECT y FROM u WHERE u.id = t.id), (SELECT x + 1) FROM t
SELECT id, ARRAY(SELECT y FROM u WHERE u.k = t.k ORDER BY y) AS ys FROM t
SELECT id FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.k = t.k LIMIT 1)
SELECT id FROM t WHERE EXISTS (SELECT k FROM u WHERE u.k = t.k GROUP BY k HAVING count(*) > 1)
SELECT k FROM t GROUP BY k HAVING sum(x) > (SELECT sum(y) FROM u WHERE u.k = t.k)
SELECT k FROM t GROUP BY k HAVING max(x) IN (SELECT y FROM u)
SELECT id FROM t WHERE EXISTS (FROM u WHERE u.k = t.k AND y > (SELECT min(x) FROM t t2 WHERE t2.s = t.s))
SELECT id FROM t WHERE x IN (SELECT y FROM u UNION SELECT k FROM u)
SELECT id FROM t WHERE EXISTS (SELECT y FROM u WHERE u.k = t.k UNION ALL SELECT k FROM u WHERE y = t.x)
SELECT id FROM t WHERE x IN (SELECT y FROM u WHERE u.k = t.k EXCEPT SELECT id FROM u WHERE y > t.x)
SELECT id, (SELECT count(*) FROM (SELECT DISTINCT y FROM u WHERE u.k = t.k)) AS n FROM t
SELECT id, (SELECT sum(y) FROM (SELECT y FROM u WHERE u.id > t.k ORDER BY id LIMIT 2)) AS n FROM t
SELECT id, (SELECT count(*) FROM u JOIN u v ON u.k = v.k AND v.id > t.k) AS n FROM t
SELECT id, (SELECT sum(v) FROM unnest(l) n(v)) AS n FROM t
SELECT id FROM t WHERE EXISTS (FROM unnest(t.l) n(v) WHERE v > 0)
SELECT t.id, y FROM t JOIN u ON t.k = u.k AND y = (SELECT max(y) FROM u v WHERE v.k = t.k)
SELECT t.id, y FROM t LEFT JOIN u ON t.k = u.k AND y > (SELECT min(y) FROM u)
SELECT t.id, y FROM t LEFT JOIN u ON t.k = u.k AND y IN (SELECT x FROM t)
SELECT t.id, y FROM t LEFT JOIN u ON t.k = u.k AND y = (SELECT max(y) FROM u v WHERE v.k = u.k)
SELECT id, CASE WHEN k = 0 THEN (SELECT y FROM u WHERE u.k = t.k AND u.k = 0) END AS y FROM t
SELECT (SELECT count(*) FROM t) AS a, (SELECT max(y) FROM u) AS b
SELECT t.id, v.* FROM t, LATERAL (SELECT y FROM u WHERE u.k = t.k ORDER BY y LIMIT 1) v
SELECT t.id, v.* FROM t LEFT JOIN LATERAL (SELECT y + x AS z FROM u WHERE u.k = t.k) v ON true
SELECT id, z, w FROM t, (SELECT x + 1 AS z), (SELECT z * 2 AS w)
SELECT id, z FROM t, LATERAL (SELECT x AS z UNION ALL SELECT k)
SELECT id, v FROM t, LATERAL (SELECT unnest(l) AS v)
WITH c AS (SELECT k, sum(x) n FROM t GROUP BY k) SELECT a.k, b.k FROM c a JOIN c b ON a.n < b.n
WITH c AS MATERIALIZED (FROM t) SELECT id FROM c WHERE x > (SELECT avg(x) FROM c)
SELECT id, most(k) FROM t
SELECT id FROM t WHERE k IN (VALUES (1), (2))
SELECT id FROM t ORDER BY (SELECT count(*) FROM u WHERE u.k = t.k), id LIMIT 3
SELECT id, (SELECT count(*) FROM (SELECT k FROM u WHERE y < t.x INTERSECT ALL SELECT k FROM u WHERE id > t.k)) AS n FROM t
SELECT id, (SELECT y FROM u WHERE u.k = t.k UNION SELECT x ORDER BY 1 LIMIT 1) AS n FROM t
SELECT id, (SELECT count(*) FROM u WHERE u.k = t.k UNION SELECT count(*) FROM u WHERE u.k = t.k) AS n FROM t
/* 2.0 */ SELECT id, (SELECT count(v.id) + count(*) FROM u LEFT JOIN u v ON u.k = v.k AND v.y > t.x) AS n FROM t
SELECT id, (SELECT max(n) FROM (SELECT count(*) AS n FROM u WHERE u.k = t.k)) AS n FROM t
SELECT id FROM t WHERE EXISTS (FROM u WHERE u.k = t.k AND id IN (SELECT k FROM u v WHERE v.y < t.x UNION ALL SELECT u.y - t.x))
SELECT k, (SELECT count(*) FROM (FROM u WHERE u.k = t.k)) AS n, sum(x) FROM t GROUP BY k
/* 2.0 */ SELECT t.id, u.id FROM t FULL JOIN u ON t.k = u.k AND x > (SELECT avg(x) FROM t)
SELECT id FROM t WHERE NOT EXISTS (FROM u WHERE u.k = t.k ORDER BY id LIMIT 1 OFFSET 1)
