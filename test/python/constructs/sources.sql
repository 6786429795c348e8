-- incremental
SELECT id, y FROM t JOIN u_in USING (id)
SELECT k FROM keys_of('t')
SELECT id FROM query_table('t')
FROM query('SELECT id FROM t')
