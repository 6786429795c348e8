-- A macro looks names up in its caller's database, where a copy of this one has them too.
(SELECT CASE
    WHEN system.main.count(*) = 0 THEN true
    ELSE system.main.error('a window macro reads the current database; USE the one that holds it, or call trickle_window')
END FROM system.main.duckdb_databases()
WHERE CASE
    WHEN database_name = system.main.current_database() OR system.main.in_search_path(database_name, {schema}) THEN false
    ELSE database_name = {named} OR system.main.regexp_matches(
        system.main.replace(system.main.current_query(), '"', ''), '(^|\W)' || system.main.regexp_escape(database_name) || {call}, 'i')
END)
