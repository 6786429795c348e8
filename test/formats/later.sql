-- A second database, with the kinds of state that format 2 added.
CREATE TABLE reading AS
    SELECT i AS id, i % 7 AS meter, i % 11 AS level, make_date(1900 + 300 * (i % 2), 1, 1) AS due
    FROM range(400) r(i);
COPY (FROM (VALUES (1, '14/03/2026', '1,5'), (2, '01/02/2026', '2,25')) v(id, day, fee))
    TO 'fees_1.csv' (DELIMITER ';');

CALL trickle_view('levels', $$
    SELECT meter, count(DISTINCT level) AS levels, sum(level) AS total FROM reading GROUP BY meter$$,
    cluster_by := 'meter', changelog := false);
CALL trickle_view('pending', 'SELECT meter, count(*) AS n FROM reading WHERE due > now() GROUP BY meter');
CALL trickle_view('newest', $$
    FROM reading QUALIFY row_number() OVER (PARTITION BY meter ORDER BY id DESC) = 1$$, p := 1);
CALL trickle_follow('followed', 'reading', pk := 'id', cursor := 'id');
CALL trickle_follow('fee', 'fees_*.csv', pk := 'id');

CREATE TABLE account AS FROM (VALUES (1, 1, 'ann'), (2, 1, 'bob'), (3, 1, 'cy')) v(id, seq, name);
CALL trickle_upsert('account', 'SELECT 1 AS id, 5 AS seq, NULL::TEXT AS name', pk := 'id',
    sequence_by := 'seq', delete_when := 'name IS NULL', on_existing := 'take_over');
CALL trickle_view('names', 'SELECT id, upper(name) AS name FROM account', p := 1);
CALL trickle_erase('account', 'SELECT 2 AS id');
CALL trickle_publish('account', 'published/account');

-- A change that the mirror has logged, and that only one of its views has read.
UPDATE reading SET level = 20, meter = 1 WHERE id = 399;
CALL trickle_refresh(name := 'levels');
