INSERT INTO {schema}.runs BY NAME SELECT serial, id, run FROM {schema}.catalog WHERE run IS NOT NULL;

DELETE FROM {schema}.runs WHERE serial IN (
    SELECT serial FROM {schema}.runs
    QUALIFY system.main.row_number() OVER (
        PARTITION BY id, system.main.contains(run, '"strategy":"failed"') ORDER BY serial DESC
    ) > {kept} OR id IN ({forgotten})
);

DELETE FROM {schema}.catalog
