# Read by DuckDB's extension tooling to find this extension and its tests. Cargo does not use it.
duckdb_extension_load(duckstring SOURCE_DIR ${CMAKE_CURRENT_LIST_DIR} LOAD_TESTS)
