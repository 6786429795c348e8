(SELECT CASE
    WHEN {until} < bounds.floor_f THEN system.main.error('f is before the floor_f of this Trickle')
    WHEN {until} < {since} THEN system.main.error('previous_f is later than f')
    ELSE coalesce({since} < bounds.floor_f{or_gap}, true)
END FROM {floor} AS bounds)
