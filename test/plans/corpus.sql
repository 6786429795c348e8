/* Each heading is a row of docs/sql-coverage.md. */

/* `WHERE`, expressions, `unnest`, `UNION ALL` */
-- filter
SELECT id, qty * 2 AS twice FROM sale WHERE qty > 1;
-- unnest
SELECT shop, unnest(tags) AS tag FROM visit;
-- table_function
SELECT id, n FROM sale, range(qty) AS r(n);
-- union_all
SELECT shop FROM sale UNION ALL SELECT shop FROM visit;
-- friendly
FROM sale SELECT * EXCLUDE (kg), qty + 1 AS more, more * 2 AS most WHERE COLUMNS('id|qty') > 0;

/* Inner, cross and inequality joins */
-- inner_join
SELECT sale.id, region FROM sale JOIN shop ON sale.shop = shop.id;
-- three_way_join
SELECT tick, region, price FROM visit JOIN shop ON visit.shop = shop.id JOIN rate USING (shop);
-- self_join
SELECT a.id, b.id AS other FROM sale a JOIN sale b USING (shop);
-- cross_join
SELECT region, price FROM shop, rate;
-- inequality_join
SELECT id, price FROM sale JOIN rate ON qty > since;

/* Left, right, full and `ASOF` joins */
-- left_join
SELECT sale.id, region FROM sale LEFT JOIN shop ON sale.shop = shop.id;
-- right_join
SELECT tick, region FROM visit RIGHT JOIN shop ON visit.shop = shop.id;
-- full_join
SELECT shop, qty, price FROM sale FULL JOIN rate USING (shop);
-- one_sided_join
SELECT region, price FROM shop LEFT JOIN rate ON price > 100;
-- asof_join
SELECT tick, price FROM visit ASOF JOIN rate ON visit.shop = rate.shop AND tick >= since;

/* Semi and anti joins, `EXISTS`, `IN`, `NOT IN`, `ANY`, `ALL` */
-- semi_join
SELECT region FROM shop SEMI JOIN sale ON sale.shop = shop.id;
-- anti_join_to_key
SELECT sale.id FROM sale ANTI JOIN shop ON sale.shop = shop.id;
-- exists_unequal
SELECT id FROM sale a WHERE EXISTS (FROM sale b WHERE a.shop = b.shop AND a.qty <> b.qty);
-- exists_as_value
SELECT id, EXISTS (FROM visit WHERE visit.shop = shop.id) AS visited FROM shop;
-- in_subquery
SELECT id FROM shop WHERE id IN (SELECT shop FROM visit);
-- not_in
SELECT id FROM shop WHERE id NOT IN (SELECT shop FROM visit);
-- any_subquery
SELECT id FROM sale WHERE qty > ANY (SELECT since FROM rate);
-- all_subquery
SELECT id FROM sale WHERE qty > ALL (SELECT since FROM rate);

/* Scalar and `LATERAL` subqueries */
-- scalar_uncorrelated
SELECT id FROM sale WHERE qty = (SELECT max(qty) FROM sale);
-- scalar_many
SELECT id, (SELECT count(*) FROM sale) AS a, (SELECT count(*) FROM visit) AS b, (SELECT sum(qty) FROM sale) AS c FROM shop;
-- scalar_correlated
SELECT id, (SELECT count(*) FROM visit WHERE visit.shop = shop.id) AS visits FROM shop;
-- lateral_top
SELECT region, qty FROM shop, LATERAL (FROM sale WHERE sale.shop = shop.id ORDER BY qty DESC LIMIT 2);

/* `count`, `count_if`, `sum`, `avg`, `weighted_avg`, variance, `stddev`, `covar_*`, `corr`, `regr_*`, `bool_and`, `bool_or`, `bit_xor` */
-- count_and_sum
SELECT shop, count(*) AS n, sum(qty) AS total, avg(qty) AS mean FROM sale GROUP BY ALL;
-- global_float_sum
SELECT sum(kg) AS kg FROM sale;
-- variance
SELECT shop, stddev(kg) AS spread FROM sale GROUP BY shop;
-- correlation
SELECT corr(qty, kg) AS r FROM sale;
-- filter_and_having
SELECT shop, bool_or(kg > 1) FILTER (qty > 1) AS heavy FROM sale GROUP BY shop HAVING count(*) > 1;
-- sum_over_outer_join
SELECT region, sum(qty) AS total FROM shop LEFT JOIN sale ON sale.shop = shop.id GROUP BY region;

/* `min`, `max`, `arg_min`, `arg_max`, `bit_and`, `bit_or`, `product` */
-- extremes
SELECT shop, min(qty) AS least, max(qty) AS most FROM sale GROUP BY shop;
-- extreme_of_append
SELECT shop, max(tick) AS latest FROM visit GROUP BY shop;
-- arg_max
SELECT shop, arg_max(id, qty) AS best FROM sale GROUP BY shop;
-- product
SELECT product(kg) AS kg, bit_or(qty) AS bits FROM sale;

/* `count(DISTINCT …)` and the like */
-- count_distinct
SELECT count(DISTINCT qty) AS sizes FROM sale GROUP BY shop;
-- distinct_beside_sum
SELECT count(DISTINCT qty) AS sizes, sum(qty) AS total FROM sale;

/* Any other aggregate: `median`, quantiles, `list`, `string_agg` */
-- median
SELECT shop, median(qty) AS middle FROM sale GROUP BY shop;
-- ordered_list
SELECT list(id ORDER BY qty, id) AS ids FROM sale;

/* `ROLLUP`, `CUBE`, `GROUPING SETS` */
-- rollup
SELECT shop, grouping(shop) AS level, sum(qty) AS total FROM sale GROUP BY ROLLUP (shop);
-- rollup_of_extremes
SELECT shop, max(qty) AS most FROM sale GROUP BY ROLLUP (shop);
-- grouping_sets
SELECT shop, qty, count(*) AS n FROM sale GROUP BY GROUPING SETS (shop, qty);

/* `DISTINCT`, `UNION`, `INTERSECT`, `EXCEPT` */
-- distinct
SELECT DISTINCT shop FROM sale;
-- union
SELECT shop FROM sale UNION SELECT shop FROM visit;
-- intersect
SELECT shop FROM sale INTERSECT SELECT shop FROM visit;
-- except_all
SELECT shop FROM sale EXCEPT ALL SELECT shop FROM visit;

/* Running windows in ascending order: `row_number`, `rank`, `dense_rank`, `lag`, running `count`, `sum`, `avg`, `min`, `max`, and `ROWS n PRECEDING` frames */
-- row_number
SELECT shop, tick, row_number() OVER (PARTITION BY shop ORDER BY tick) AS nth FROM visit;
-- running_sum
SELECT id, sum(qty) OVER (ORDER BY id) AS so_far FROM sale;
-- lag
SELECT id, lag(qty) OVER (PARTITION BY shop ORDER BY id) AS before FROM sale;
-- moving_sum
SELECT id, sum(qty) OVER (ORDER BY id ROWS 2 PRECEDING) AS recent FROM sale;

/* Windows with bounded `ROWS` or `RANGE` frames, `lag` and `lead`, in either direction */
-- rows_band
SELECT id, shop, lead(qty) OVER (PARTITION BY shop ORDER BY id) AS next FROM sale;
-- range_band
SELECT id, sum(qty) OVER (ORDER BY id RANGE 30 PRECEDING) AS recent FROM sale;

/* The first ranks of each partition: `row_number`, `rank` or `dense_rank` under `=`, `<` or `<=`, and `DISTINCT ON` */
-- qualify
SELECT id FROM sale QUALIFY rank() OVER (PARTITION BY shop ORDER BY qty DESC) = 1;
-- distinct_on
SELECT DISTINCT ON (shop) shop, price FROM rate ORDER BY shop, since DESC;
-- latest
FROM rate QUALIFY row_number() OVER (PARTITION BY shop ORDER BY since DESC) = 1;

/* Any other window */
-- partition_total
SELECT id, sum(qty) OVER (PARTITION BY shop) AS total FROM sale;

/* `ORDER BY … LIMIT`, with or without `OFFSET` */
-- top
SELECT id, qty FROM sale ORDER BY qty DESC LIMIT 3;
-- top_with_offset
SELECT id FROM sale ORDER BY qty, id LIMIT 3 OFFSET 2;

/* CTEs, SQL views, macros */
-- cte_used_twice
WITH sold AS (SELECT region, qty FROM sale JOIN shop ON sale.shop = shop.id)
SELECT region FROM sold WHERE qty > 5 UNION ALL SELECT region FROM sold WHERE qty < 2;
-- sql_view
SELECT id FROM large_sale;
-- macros
SELECT grams(kg) AS grams FROM sales_of(1);

/* [Recursive CTEs](#recursion) */
-- recursive_union_all
WITH RECURSIVE chain AS (
    SELECT id, 0 AS depth FROM sale WHERE shop IS NULL
    UNION ALL SELECT sale.id, depth + 1 FROM sale JOIN chain ON sale.shop = chain.id)
FROM chain;
-- recursive_union
WITH RECURSIVE reach(a, b) AS (
    SELECT shop, qty FROM sale UNION SELECT a, qty FROM reach JOIN sale ON b = shop)
SELECT a, count(*) AS n FROM reach GROUP BY a;

/* Plain tables, files and table functions */
-- plain_table
SELECT region, qty FROM shop JOIN target ON target.shop = shop.id;

/* `now()`, `current_date` and their kin in a condition or a branch */
-- rolling_window
SELECT shop, count(*) AS n FROM sale WHERE qty > epoch(now() - INTERVAL 30 DAY) GROUP BY shop;
-- clock_in_some_rows
SELECT sale.id, price FROM sale
LEFT JOIN rate ON rate.shop = sale.shop AND qty < coalesce(since, year(current_date));

/* The clock in every row */
-- clock
SELECT shop, count(*) AS n, now() AS made FROM sale GROUP BY shop;

/* `random()` and the like, also inside a macro or SQL view; samples */
-- sample
SELECT count(*) AS n FROM (FROM sale USING SAMPLE 5);

/* [Other recursive CTEs](#recursion), `PIVOT`, `UNPIVOT`, `POSITIONAL JOIN`, virtual columns */
-- recursive_aggregate
WITH RECURSIVE up(n) AS (SELECT qty FROM sale UNION SELECT max(n) + 1 FROM up WHERE n < 9) FROM up;
-- pivot
PIVOT sale ON qty IN (1, 2) USING count(*) GROUP BY shop;
-- positional_join
SELECT region, price FROM shop POSITIONAL JOIN rate;

/* `LIMIT` in percent, from a subquery, or without `ORDER BY` where there can be several rows */
-- unordered_limit
SELECT region FROM shop JOIN (FROM sale LIMIT 5) some_sales ON some_sales.shop = shop.id;

/* `NOT IN` over several columns; `IN` over several columns other than as a conjunct of `WHERE` */
-- not_in_two_columns
SELECT id FROM sale WHERE (shop, qty) NOT IN (SELECT shop, since FROM rate);

/* [Rare forms of subqueries](#rare-forms) */
-- subquery_in_on
SELECT region, qty FROM shop LEFT JOIN sale ON EXISTS (FROM rate WHERE rate.shop = shop.id AND since = qty);

/* [Rare forms of grouping and unnesting](#rare-forms) */
-- group_by_all_with_subquery
SELECT (SELECT max(id) FROM shop) AS last, count(*) AS n FROM sale GROUP BY ALL;

/* [An order that is taken from a subquery](#rare-forms) */
-- inherited_order
SELECT list(id) AS ids FROM (FROM sale ORDER BY qty, id);

/* [Values that depend on how the query is written](#rare-forms) */
-- alias_function
SELECT alias(qty) AS called FROM sale;
