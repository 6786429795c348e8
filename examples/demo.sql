LOAD duckstring;

-- Load a snapshot of the products and a batch of order lines. Each call returns a report;
-- `CALL trickle_merge(...)` shows all of its columns.
SELECT name, strategy, inserted, updated FROM trickle_merge('product', $$
    FROM (VALUES (1, 'tea', 4.00), (2, 'coffee', 6.50), (3, 'cocoa', 5.00), (4, 'chai', 4.50))
         t(product_id, product, price) $$, pk := 'product_id');

SELECT name, strategy, inserted, updated FROM trickle_append('order_line', $$
    FROM (VALUES (101, 1, 2), (102, 2, 1), (103, 1, 5), (104, 3, 2), (105, 2, 3), (106, 4, 1))
         t(order_id, product_id, quantity) $$, pk := 'order_id');

-- Write the join once, as ordinary SQL. The result is a real table.
SELECT name, strategy, inserted, updated FROM trickle_view('sale', $$
    SELECT order_id, product, quantity * price AS revenue
    FROM order_line JOIN product USING (product_id) $$, pk := 'order_id');

SET VARIABLE last_read = (SELECT f FROM trickle_tables() WHERE name = 'sale');

-- The next snapshot differs in one price: tea goes up.
SELECT name, strategy, inserted, updated FROM trickle_merge('product', $$
    FROM (VALUES (1, 'tea', 4.25), (2, 'coffee', 6.50), (3, 'cocoa', 5.00), (4, 'chai', 4.50))
         t(product_id, product, price) $$);

-- The refresh touches the two sales of tea and nothing else.
SELECT name, strategy, inserted, updated FROM trickle_refresh();

FROM sale ORDER BY order_id;

-- The rows that moved: -1 takes back the old row and +1 adds the new one.
SELECT order_id, product, revenue, _duckstring_d
FROM trickle_window('sale', previous_f := getvariable('last_read'))
ORDER BY order_id, _duckstring_d;
