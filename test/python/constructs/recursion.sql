-- incremental
WITH RECURSIVE r(n) AS (SELECT max(k) FROM t UNION ALL SELECT n - 1 FROM r WHERE n > 0) FROM r
WITH RECURSIVE r(n) AS (SELECT count(*) FROM u UNION SELECT n - 1 FROM r WHERE n > 0) SELECT id FROM t JOIN r ON n = x
WITH RECURSIVE r AS (SELECT id, [id] AS path FROM t WHERE k = 1 UNION ALL SELECT t.id, list_append(path, t.id) FROM r, t WHERE t.x = r.id AND NOT list_contains(path, t.id)) FROM r
WITH RECURSIVE r AS (SELECT id, d FROM t UNION SELECT t.id, least(r.d, t.d) FROM r JOIN t ON t.x = r.id) SELECT id, min(d) AS d FROM r GROUP BY id
WITH RECURSIVE r(n, st) AS (SELECT y, {a: 1, b: 'b'} FROM u UNION SELECT x, t.st FROM r JOIN t ON id = n) SELECT n, st.b FROM r
WITH RECURSIVE r(n) AS (SELECT k FROM t UNION ALL SELECT n + 1.6 FROM r WHERE n < 4) SELECT n, n AS again FROM r
WITH RECURSIVE r(n) AS (SELECT id FROM u UNION SELECT unnest(l) FROM r JOIN t ON id = n) FROM r
WITH RECURSIVE edge AS (SELECT id AS a, x AS b FROM t UNION SELECT id, y FROM u), r AS (FROM edge UNION SELECT r.a, edge.b FROM r JOIN edge ON r.b = edge.a) SELECT a, count(*) AS n FROM r GROUP BY a
WITH RECURSIVE a(n) AS (SELECT 1 UNION SELECT x FROM a JOIN t ON id = n), b(n) AS (FROM a UNION SELECT y FROM b JOIN u ON id = n) FROM a JOIN b USING (n)
WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT x FROM r JOIN t ON id = n JOIN (SELECT k FROM u GROUP BY k) USING (k)) SELECT id FROM t WHERE id NOT IN (SELECT coalesce(n, 0) FROM r)
WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE n < (SELECT max(y) FROM u)) FROM r
WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE n < 9) SELECT n, count(id) AS c FROM r LEFT JOIN t ON x = n GROUP BY n
WITH RECURSIVE r(m) AS (SELECT 'sad'::mood UNION SELECT s::mood FROM r, (SELECT if(x > 12, 'ok', 'glad') AS s FROM t)) FROM r
WITH RECURSIVE c AS (SELECT id FROM t UNION ALL SELECT id FROM u) FROM c
-- full: only if it reads itself through filters
WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT x FROM r LEFT JOIN t ON id = n) FROM r
WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT x FROM t WHERE id IN (FROM r)) FROM r
WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT max(x) FROM r JOIN t ON id <= n) FROM r
WITH RECURSIVE r(n) AS (SELECT 1 UNION (SELECT x FROM r JOIN t ON id = n UNION ALL SELECT y FROM u)) FROM r
-- full: reads itself twice
WITH RECURSIVE r AS (SELECT id AS a, x AS b FROM t UNION SELECT p.a, q.b FROM r p JOIN r q ON p.b = q.a) FROM r
-- full: USING KEY
WITH RECURSIVE r(id, n) USING KEY (id) AS (SELECT id, x FROM t UNION ALL SELECT id, n - 1 FROM r WHERE n > 5) FROM r
-- full: collated text
WITH RECURSIVE r(n, name) AS (SELECT id, name FROM e UNION ALL SELECT n + 1, name FROM r WHERE n < 3) FROM r
-- full: POSITIONAL
WITH RECURSIVE r(n) AS (SELECT max(x) FROM t UNION SELECT n - i FROM (FROM r POSITIONAL JOIN range(1, 2) p(i)) WHERE n > 0) FROM r
