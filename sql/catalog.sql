CREATE SCHEMA IF NOT EXISTS {schema};

-- Append-only between compactions. A Trickle's record is its rows' changes, merged in order.
CREATE TABLE {schema}.catalog (
    format INTEGER,
    serial BIGINT,
    id VARCHAR,
    changes VARCHAR,
    floor_f TIMESTAMPTZ,
    trimmed BOOLEAN,
    run VARCHAR
);

-- Compaction moves the catalog's run reports here.
CREATE OR REPLACE TABLE {schema}.runs (serial BIGINT, id VARCHAR, run VARCHAR)
