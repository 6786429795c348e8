-- A database with every kind of stored state, and the directories published from it.
SET TimeZone = 'Asia/Tokyo';
CREATE SCHEMA shop;
CREATE TYPE grade AS ENUM ('low', 'high');
CREATE TABLE region AS SELECT range AS store, 'region ' || range % 2 AS region FROM range(3);

CREATE MACRO products(step) AS TABLE
    SELECT i AS sku, 'kind ' || i % 3 AS kind, (1.25 + (i + step) // 6)::DECIMAL(9, 2) AS price,
        ['low', 'high'][1 + i % 2]::grade AS grade, {tags: [i, NULL]} AS notes
    FROM range(6) r(i);
CREATE MACRO orders(step) AS TABLE
    SELECT i AS id, i % 6 AS sku, i % 3 AS store, i / 7 AS weight,
        TIMESTAMPTZ '2026-01-01 00:00:00+00' + to_hours(5 * i) AS placed
    FROM range(30 + 2 * step) r(i);
CREATE MACRO visits(step) AS TABLE SELECT i % 4 AS store FROM range(step, 20 + 2 * step) r(i);

CALL trickle_merge('product', 'FROM products(0)', pk := 'sku');
CALL trickle_append('shop.line', 'FROM orders(0)', pk := 'id');
CALL trickle_merge('visit', 'FROM visits(0)', retain_n := 2);
CALL trickle_append('first_price', 'FROM products(0)', pk := 'sku');

CREATE VIEW staged AS SELECT id, sku, store, weight, placed FROM shop.line;
CALL trickle_join('sale', 'staged', 'product', keys := 'sku', how := 'left', p := 1);
CALL trickle_view('totals', $$
    SELECT kind, count(*) AS n, sum(price) AS total, avg(weight) AS mean, corr(weight, id) AS fit,
        min(price) AS low, arg_max(id, weight) AS heaviest, product(1 + weight) AS growth,
        bit_or(id) AS any_bits, bit_xor(id) AS odd_bits
    FROM sale GROUP BY kind$$, p := 1);
CALL trickle_view('by_weight', 'SELECT floor(weight) AS w, count(*) AS n FROM sale GROUP BY w', p := 1);
CALL trickle_view('by_day', 'SELECT placed::DATE AS day, count(*) AS n FROM staged GROUP BY day');
CALL trickle_view('medians', 'SELECT store, median(price) AS m FROM sale GROUP BY ROLLUP (store)', p := 1);
CALL trickle_view('ranked', $$
    SELECT id, rank() OVER (PARTITION BY store ORDER BY price DESC) AS r FROM sale$$, p := 1);
CALL trickle_view('dearest', 'SELECT id, price FROM sale ORDER BY price DESC, id LIMIT 3', p := 1);
CALL trickle_view('busy', $$
    WITH seen AS (SELECT v.store, id FROM visit v JOIN staged USING (store))
    SELECT DISTINCT store FROM seen a
    WHERE id > (SELECT avg(id) FROM seen b WHERE a.store = b.store)$$, p := 1);
CALL trickle_view('located', 'SELECT id, region FROM staged JOIN region USING (store)');
CALL trickle_accumulate('running', 'shop.line', along := 'id', by := 'store', mode := 'append',
    metrics := {total: 'sum(weight)', smooth: 'ema(weight, 0.5)', fading: 'tema(weight, 0.1)',
                before: 'lag(sku, 2)'});
CALL trickle_view('as_sold', 'SELECT id, price FROM sale', mode := 'append', p := 1,
    fail_on_conflict := false);
CALL trickle_view('prices_seen', 'SELECT price FROM sale', mode := 'append', p := 1,
    fail_on_conflict := false);

CALL trickle_publish('product', 'published/product');
CALL trickle_publish('shop.line', 'published/line');
CALL trickle_draw('drawn', 'published/product');

-- History: three more runs, one of them a replay, and a change that no view has read yet.
CALL trickle_merge('visit', 'FROM visits(1)');
CALL trickle_merge('visit', 'FROM visits(2)');
CALL trickle_merge('product', 'FROM products(3)', f := '2100-01-01 00:00:00+00');
CALL trickle_merge('product', 'FROM products(1)', f := '2100-01-01 00:00:00+00');
CALL trickle_append('shop.line', 'FROM orders(1)');
CALL trickle_append('first_price', 'FROM products(1)', fail_on_conflict := false);
CALL trickle_refresh();
CALL trickle_publish('product', 'published/product');
CALL trickle_publish('shop.line', 'published/line');
CALL trickle_merge('product', 'FROM products(2)');
