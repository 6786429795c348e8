-- A third database, with the kinds of state that format 3 added.
CREATE TABLE cutoff AS SELECT 6 AS day;

CALL trickle_append('visit', 'SELECT i AS id, i % 10 AS day, i AS seconds FROM range(100) r(i)',
    pk := 'id', expire := 'day < (SELECT day - 2 FROM cutoff)');
CALL trickle_view('daily', 'SELECT day, sum(seconds) AS seconds FROM visit GROUP BY day',
    freeze := 'day < (SELECT day FROM cutoff)');
CALL trickle_view('short', 'SELECT id, day FROM visit WHERE id < 20', pk := 'id',
    freeze := 'day < (SELECT day FROM cutoff)');
CALL trickle_view('seen', 'SELECT day FROM visit WHERE id < 20', mode := 'append');

CREATE TABLE ticket AS SELECT i AS id, i AS day FROM range(10) r(i);
CALL trickle_follow('open_ticket', 'ticket', pk := 'id', expire := 'day < 3');

CALL trickle_upsert('account', $$
    FROM (VALUES (1, 1, 'c', 'old', 'x'), (NULL, 2, 't', NULL, NULL), (2, 3, 'c', 'bob', 'long'),
        (2, 5, 'u', 'rob', '?'), (3, 3, 'c', 'gone', 'y')) v(id, seq, op, name, bio)$$,
    pk := 'id', sequence_by := 'seq', truncate_when := $$op = 't'$$, unchanged := '?',
    expire := $$name = 'gone'$$);

CALL trickle_merge('edge', 'FROM (VALUES (1, 2), (2, 3), (3, 2)) v(a, b)');
CALL trickle_view('reach', $$
    WITH RECURSIVE r(node) AS (SELECT 1 UNION SELECT b FROM edge JOIN r ON a = node) FROM r$$, p := 1);

CREATE TABLE code AS SELECT '1' AS text;
CALL trickle_view('parsed', 'SELECT text::INT AS n FROM code');
INSERT INTO code VALUES ('one');

CALL trickle_refresh(on_error := 'continue');
CALL trickle_sync('daily', './synced/daily', partition_by := 'day');
