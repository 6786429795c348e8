CALL trickle_merge('shop', $$SELECT 1 AS id, 'north' AS region$$, pk := 'id');
CALL trickle_merge('sale', $$SELECT 1 AS id, 1 AS shop, 2 AS qty, 0.5::DOUBLE AS kg$$, pk := 'id');
CALL trickle_merge('rate', $$SELECT 1 AS shop, 1 AS since, 9.5::DECIMAL(9, 2) AS price$$);
CALL trickle_append('visit', $$SELECT 1 AS shop, 1 AS tick, ['door'] AS tags$$);
CREATE TABLE target AS SELECT 1 AS shop, 100 AS qty;
CREATE VIEW large_sale AS FROM sale WHERE qty > 10;
CREATE MACRO grams(kg) AS kg * 1000;
CREATE MACRO sales_of(wanted) AS TABLE FROM sale WHERE shop = wanted;
