-- incremental
SELECT x AS k, k AS x FROM t WHERE k > 0
SELECT -x AS x, x + 1 AS y FROM t ORDER BY x, y LIMIT 3
SELECT -id AS id FROM t ORDER BY id + 0 LIMIT 3
SELECT -id AS id FROM t ORDER BY t.id LIMIT 3
SELECT k % 2 AS k, count(*) FROM t GROUP BY k
SELECT k, sum(x) AS x FROM t GROUP BY k HAVING x > 12
SELECT k, sum(x) AS x FROM t GROUP BY k HAVING sum(x) > 12
SELECT k, -sum(d) AS d FROM t GROUP BY k ORDER BY sum(d) LIMIT 2
SELECT id, row_number() OVER (ORDER BY id DESC) AS x FROM t QUALIFY x < 3
SELECT -id AS id, row_number() OVER (ORDER BY id) AS n FROM t
SELECT DISTINCT ON (k) k % 2 AS k, id FROM t ORDER BY id
SELECT id, id, x AS id FROM t
SELECT id_1 FROM (SELECT id, x AS id FROM t)
SELECT a FROM (SELECT st.a FROM t)
SELECT x + 1 FROM t UNION ALL BY NAME SELECT t.x + 1 FROM t
SELECT * FROM t JOIN u USING (k)
SELECT * FROM t FULL JOIN u USING (k, id)
SELECT u.*, t.k FROM t FULL JOIN u USING (k)
SELECT t.* FROM t RIGHT JOIN u USING (k)
SELECT * EXCLUDE (k) FROM t JOIN u USING (k)
SELECT * EXCLUDE (u.id) FROM t LEFT JOIN u USING (k)
SELECT * RENAME (y AS why) FROM t LEFT JOIN u USING (k)
SELECT * REPLACE (k + 1 AS k) FROM t FULL JOIN u USING (k)
SELECT * REPLACE (0 AS y) FROM t JOIN u ON t.id = u.id
SELECT * EXCLUDE (id) FROM t JOIN u ON t.id = u.id
SELECT k, a.id, b.id, c.id FROM t a FULL JOIN u b USING (k) FULL JOIN u c USING (k)
SELECT * FROM u JOIN (t JOIN u v USING (id)) USING (y)
SELECT * FROM t NATURAL LEFT JOIN u
/* 2.0 */ SELECT j.y FROM (t JOIN u USING (id, k)) j
SELECT * FROM t SEMI JOIN u USING (k) ANTI JOIN u v ON v.y = x
SELECT a, b FROM t AS r(a, b)
SELECT u.x FROM t u JOIN u t ON t.k = u.k
SELECT st.id, st.y, t.st.a FROM t JOIN u st USING (k)
SELECT main.t.id, memory.main.t.x, memory.t.k, T.S FROM Memory.Main.T
WITH t AS (SELECT id, x + 1 AS x FROM t) FROM t
WITH u AS (FROM t), t AS (FROM u WHERE x > 2) SELECT t.id, v.y FROM t JOIN main.u v USING (k)
WITH t AS (SELECT 1 AS id, 1 AS k, 5 AS x) FROM staged
WITH c(a) AS (SELECT id, x FROM t) SELECT a, x, (WITH c AS (FROM u) SELECT count(*) FROM c) AS n FROM c
WITH u AS (SELECT 1 AS id, 0 AS k, 1 AS y) SELECT id, most(k) FROM t
SELECT id FROM t WHERE id IN (SELECT id FROM u WHERE k = 1)
SELECT id FROM t WHERE EXISTS (FROM u t WHERE t.k = 1 AND x > t.y)
SELECT id, list_transform(l, lambda id: id + 1), list_transform([st], lambda t: t.a) FROM t
FROM odd
SELECT rowid, "Unit Price" * 2 AS "a""b", "#1" + 1 AS "#2", '"#1"' AS "'" FROM odd WHERE "select" > 5
SELECT "a,b", "#1", sum("x""y") AS rowid, max("größe"), median(rowid) FROM odd GROUP BY ALL
SELECT "#1" AS rowid, median("select") FROM odd GROUP BY ALL
SELECT *, sum(rowid) OVER (PARTITION BY "a,b" ORDER BY rowid) FROM odd
SELECT a.rowid, b."größe" FROM odd a LEFT JOIN odd b USING ("x""y")
SELECT lower(name) AS name, n FROM (SELECT name, count(*) n FROM e GROUP BY name)
SELECT a.name, b.name, a.z, b.span FROM e a JOIN e b USING (name)
SELECT a.id, b.z FROM e a LEFT JOIN e b USING (z)
SELECT a.id, b.span FROM e a FULL JOIN e b USING (span)
SELECT name, z, span FROM e WHERE name = 'acme' AND z = 0 AND span = INTERVAL 30 DAY
SELECT name, count(*) OVER (PARTITION BY name), rank() OVER (ORDER BY name), count(*) OVER (PARTITION BY span), sum(id) OVER (PARTITION BY z ORDER BY id) FROM e
SELECT id, name IN (SELECT upper(name) FROM e WHERE id > 2) AS hit FROM e
SELECT id, (SELECT max(a.z::TEXT || b.id) FROM e b WHERE b.z = a.z) AS n FROM e a
SELECT id, (SELECT a.span::TEXT || count(*) FROM e b WHERE b.span = a.span AND a.id = b.id) AS n FROM e a
SELECT m, min(m), max(id), count(*) FILTER (m > 'sad') FROM e GROUP BY m
SELECT id, m, max(m) OVER (ORDER BY id) FROM e ORDER BY m, id LIMIT 3
SELECT count(*) FROM t GROUP BY upper(s) COLLATE NOCASE
