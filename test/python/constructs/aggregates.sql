-- incremental
SELECT k, count(), count(*) c, count(1), count(NULL), count(x), count(st), countif(x > 2), count_if(x > 3) FROM t GROUP BY k
SELECT k, sum(x), sum(d), fsum(d), kahan_sum(d), sumkahan(x), avg(x), mean(d), favg(d), sum(x > 2), sum(x::DECIMAL(9, 2)), sum(d::FLOAT), avg(x::HUGEINT) FROM t GROUP BY k
SELECT k, variance(d), var_samp(x), var_pop(x), stddev(d), stddev_samp(x), stddev_pop(d) FROM t GROUP BY k
SELECT k, weighted_avg(d, x), wavg(x, d), sum(x * d), geomean(d + 1), geometric_mean(d + 1) FROM t GROUP BY k
SELECT k, covar_pop(d, x), covar_samp(d, x), corr(d, x), regr_avgx(d, x), regr_avgy(d, x), regr_count(d, x), regr_intercept(d, x), regr_r2(d, x), regr_slope(d, x), regr_sxx(d, x), regr_sxy(d, x), regr_syy(d, x) FROM t GROUP BY k
SELECT k, product(x), arg_min(s, id), argmin(x, id), min_by(s, d), arg_max(s, id), argmax(x, d), max_by(id, d), bool_and(x > 1), bool_or(x > 9), bit_and(x), bit_or(x), bit_xor(x) FROM t GROUP BY k
SELECT k, sum(x) FILTER (d > 2), count(*) FILTER (WHERE x > 3), min(s) FILTER (x > 2), arg_max(s, id) FILTER (x < 9), corr(d, x) FILTER (id > 1), product(x) FILTER (x > 0), bool_or(x > 3) FILTER (id > 4) FROM t GROUP BY k
SELECT k, sum(x) FILTER (id IN (SELECT id FROM u)) n FROM t GROUP BY k
SELECT k, median(x), quantile_cont(d, [0.1, 0.9]), quantile_disc(x, 0.5), mad(d), string_agg(s, '|' ORDER BY id DESC), list(DISTINCT x ORDER BY x), count(DISTINCT s), histogram(s), max(x, 2), arg_max(s, id, 2), arg_max_null(x, id), first(x ORDER BY id), any_value(x ORDER BY id), min(l), max(st), entropy(s), skewness(d), sem(d) FROM t GROUP BY k
SELECT k, percentile_cont(0.5) WITHIN GROUP (ORDER BY d), percentile_disc(0.25) WITHIN GROUP (ORDER BY d DESC), mode() WITHIN GROUP (ORDER BY k) FROM t GROUP BY k
SELECT k, avg(INTERVAL (x) DAY), avg(DATE '2020-01-01' + x), bit_or(x::BIT), sum(x::BIGNUM) FROM t GROUP BY k
SELECT k, x.sum(), d.max().round(1), t.x.min() FROM t GROUP BY k
SELECT count(*), sum(x), min(d), median(x) FROM t WHERE id >= 20
SELECT k % 2 AS parity, sum(x) AS n, n * 2 AS m FROM t GROUP BY parity HAVING n > 0
SELECT k + 1, count(*) FROM t GROUP BY t.k + 1
SELECT t.k, sum(x) FROM t GROUP BY k ORDER BY sum(d) DESC LIMIT 2
SELECT sum(x) FROM t GROUP BY k
SELECT 1 AS one FROM t HAVING count(*) > 11
SELECT 'all' AS label, count(*) FROM t GROUP BY 1
SELECT 'all' AS label, count(*) FROM t WHERE id = 21 AND x > 99 GROUP BY ALL
SELECT count(*) FROM t GROUP BY ()
SELECT k, s, count(*) FROM t GROUP BY (k, s)
SELECT st.a, count(*) FROM t GROUP BY st.a
SELECT st.a, count(*) FROM t GROUP BY st
SELECT k, s, grouping(k, s), grouping_id(s), sum(x), median(d) FROM t GROUP BY CUBE (k, s)
SELECT a, b, count(*) FROM (SELECT k AS a, k AS b FROM t) GROUP BY a, ROLLUP (b)
SELECT a, k + 1, count(*) FROM (SELECT k, k + 1 AS a FROM t) GROUP BY CUBE (a, k + 1)
SELECT k, s, sum(k) FROM t GROUP BY k, ROLLUP (s) HAVING grouping(s) = 1 OR sum(x) > 5
SELECT k, sum(x) FROM t GROUP BY GROUPING SETS ((k), (k), ())
SELECT k, sum(sum(x)) OVER (ORDER BY k), rank() OVER (ORDER BY count(*)) FROM t GROUP BY k
SELECT k, unnest(list(x ORDER BY id)) FROM t GROUP BY k
SELECT k, list_transform(list(x ORDER BY id), lambda v: v + k) FROM t GROUP BY k
SELECT max(n), avg(n) FROM (SELECT k, sum(x) n FROM t GROUP BY k) JOIN u USING (k)
SELECT k, (SELECT max(y) FROM u WHERE u.k = t.k) AS top, count(*) FROM t GROUP BY k
SELECT (SELECT max(y) FROM u WHERE u.k = t.k) AS top, count(*) FROM t GROUP BY top
SELECT k FROM t GROUP BY ALL
SELECT k, total(x), twice(sum(x)), scaled(x, n := 2) FROM t GROUP BY ALL
SELECT k, scaled(x) FROM t GROUP BY k
