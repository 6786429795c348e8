(SELECT CASE
    WHEN system.main.bool_or(system.main.contains("default", {tag})) THEN true
    ELSE system.main.error('the table of this Trickle was renamed or replaced; after a rename, CALL trickle_refresh()')
END FROM (DESCRIBE FROM {rows}))
