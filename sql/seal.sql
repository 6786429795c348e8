-- An export leaves comments out. The one row of serial 0 shows what else it has lost.
COMMENT ON TABLE {catalog} IS 'The records of duckstring''s Trickles';

CREATE OR REPLACE TABLE {runs} AS
SELECT serial, id, run, CAST(NULL AS BLOB) AS witness FROM {runs} WHERE serial > 0
UNION ALL SELECT 0, 'witness', '', CAST('\x00\xFF' AS BLOB)
