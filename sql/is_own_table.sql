(SELECT CASE
    WHEN bool_or(contains("default", {tag})) THEN true
    ELSE error('the table of this Trickle was renamed or replaced; after a rename, CALL trickle_refresh()')
END FROM (DESCRIBE FROM {rows}))
