SELECT arg_max(floor_f, serial) AS floor_f, arg_max(trimmed, serial) AS trimmed
FROM _duckstring.catalog
WHERE id = {id}
