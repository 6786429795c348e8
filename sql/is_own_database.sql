-- A macro looks names up in its caller's database, where a copy of this one has them too.
(SELECT CASE
    WHEN count(*) = 0 THEN true
    ELSE error('a window macro reads the current database; USE the one that holds it, or call trickle_window')
END FROM system.main.duckdb_databases()
WHERE CASE
    WHEN database_name = current_database() OR in_search_path(database_name, {schema}) THEN false
    ELSE database_name = {named} OR regexp_matches(
        replace(current_query(), '"', ''), '(^|\W)' || regexp_escape(database_name) || {call}, 'i')
END)
