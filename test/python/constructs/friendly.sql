-- incremental
FROM t
FROM t SELECT id, x WHERE x > 2 ORDER BY x
SELECT * EXCLUDE (l, st) REPLACE (x + 1 AS x) RENAME (s AS label) FROM t
SELECT COLUMNS('^(id|x)$') + 1, COLUMNS(['k']) FROM t
SELECT k, max(COLUMNS(lambda c: c IN ('x', 'd'))) AS "max_\0" FROM t GROUP BY ALL
SELECT COLUMNS('^(i|s)(.)$') AS "\2_\1" FROM t
SELECT id FROM t WHERE COLUMNS('^(k|x)$') > 0
SELECT id, coalesce(*COLUMNS(['k', 'x'])) AS c FROM t
SELECT id, struct_pack(*COLUMNS(['k', 'x'])) AS c FROM t
SELECT count(*) FROM t GROUP BY st.a, k
SELECT * LIKE 's%' FROM t
SELECT t.* NOT ILIKE 'S%' FROM t
SELECT * SIMILAR TO '.' FROM t
SELECT id, st.* FROM t
SELECT id, st.* EXCLUDE (b) FROM t
SELECT id, unnest(st) FROM t
SELECT t FROM t
SELECT k, arg_max(u, id) AS latest FROM u GROUP BY k
SELECT to_json(u) AS j FROM u
SELECT n: x + 1, m: n * 2 FROM a: t WHERE m > 4
SELECT id, list_transform(l, lambda x: x + k), [v * x FOR v IN l IF v > 0], list_reduce(l || [1], lambda a, b: a + b + id), l.list_filter(lambda v, i: i > 1) FROM t
SELECT id, st.a, t.st.b, st['a'], (st).b, l[1], l[-1:], s[1:1], {id: id, n: x}, MAP {id: s}, struct_pack(k, x), struct_insert(st, z := x) FROM t
SELECT id, s.upper().concat('!'), (st.b).length(), list_sum(l), list_aggregate(l, 'max'), nullif(x, 1), if(x > 2, 'a', 'b'), TRY(s::INT), x BETWEEN 1 AND 4, s SIMILAR TO 'n[01]', -x ** 2, 1e3 * x, 1_000 + x FROM t
SELECT id, to_json(st) -> 'a' AS a, to_json(st) ->> '$.b' AS b FROM t
SELECT id, DATE '2020-01-31' + INTERVAL (x) MONTH AS a, extract(year FROM a), a AT TIME ZONE 'Asia/Tokyo' AS b, 'it''s' AS c, E'a\nb' AS e, '\xAA'::BLOB AS f, 1.50 AS g, 'sad'::mood AS j FROM t
SELECT id, (k, x) = (1, 7) AS hit FROM t
SELECT #1, #3 FROM t
SELECT id, unnest(l), unnest([1, 2]), generate_subscripts(l, 1) FROM t
SELECT id, v FROM t, unnest(l) n(v)
SELECT id, v, i FROM t CROSS JOIN unnest(t.l) WITH ORDINALITY n(v, i)
SELECT id, v FROM t LEFT JOIN unnest(t.l) n(v) ON true
SELECT id, i FROM t, range(k) r(i)
SELECT id, i FROM t, range(2) r(i)
SELECT n, key, value FROM (SELECT id AS n, to_json(st) AS j FROM t), json_each(j)
SELECT id, name FROM t JOIN (VALUES (0, 'a'), (1, 'b')) v(k, name) USING (k)
SELECT t.id, u.id FROM t ASOF JOIN u ON t.k = u.k AND t.id >= u.id
SELECT t.x FROM t ASOF JOIN u ON t.x >= u.y
SELECT * FROM t ASOF LEFT JOIN u USING (k, id)
SELECT t.id, u.id FROM t JOIN u ON x BETWEEN y - 1 AND y + 1
SELECT t.id, u.id FROM t FULL JOIN u ON t.k IS NOT DISTINCT FROM u.k AND x > y
SELECT id, x FROM t UNION BY NAME SELECT y, id FROM u
SELECT k FROM t INTERSECT ALL SELECT k FROM u UNION ALL (SELECT x FROM t EXCEPT SELECT y FROM u) ORDER BY 1 LIMIT 4
SELECT id, 'a' AS side FROM t UNION ALL SELECT id, NULL FROM u
SELECT DISTINCT ON (k) k, x FROM t ORDER BY k, id DESC
SELECT id, x FROM t ORDER BY ALL DESC LIMIT 3 OFFSET 1
SELECT id FROM t ORDER BY d DESC FETCH FIRST 2 ROWS ONLY
SELECT id, sum(x) OVER w, lead(x, 1, 0) OVER w, ntile(2) OVER w, avg(d) OVER (ORDER BY id RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW) FROM t WINDOW w AS (PARTITION BY k ORDER BY id)
SELECT id, row_number() OVER (PARTITION BY k ORDER BY id DESC) AS n FROM t QUALIFY n <= 2
SELECT id, x / sum(x) OVER () AS share FROM t
SELECT id, twice(x), plus(x), plus(x, n := 1), x.twice() FROM t
SELECT g, count(*) FROM staged GROUP BY g
SELECT id FROM above(3)
SELECT id FROM below()
SELECT id, concat_ws('-', *COLUMNS(['k', 'x'])) AS c, [*COLUMNS('^(id|k)$')] AS v FROM t
SELECT t.id, u AS matched FROM t LEFT JOIN u USING (k)
SELECT t.id, unnest(st) FROM t SEMI JOIN u USING (k)
SELECT id, now() > '2000-01-01' AS late FROM t
FROM stamped
SELECT id FROM t WHERE current_date > DATE '2000-01-01'
SELECT late, y FROM stamped JOIN u USING (id)
SELECT k, sum(x), now() > '2000-01-01' AS late FROM t GROUP BY k
