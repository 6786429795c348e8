SELECT system.main.arg_max(floor_f, serial) AS floor_f, system.main.arg_max(trimmed, serial) AS trimmed
FROM _duckstring.catalog
WHERE id = {id}
