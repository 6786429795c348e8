# The descriptor for DuckDB's community extension repository. A submission adds `repo`
# (github, ref) and `extension.maintainers`, which depend on where the code is hosted.
extension:
  name: duckstring
  description: Keeps tables up to date from the changes to their inputs
  version: 0.2.0
  language: Rust
  build: cargo
  license: MIT
  requires_toolchains: "rust;python3"
  excluded_platforms: "wasm_mvp;wasm_eh;wasm_threads;linux_amd64_musl;windows_amd64;windows_amd64_mingw;windows_arm64"

docs:
  hello_world: |
    CALL trickle_merge('product', $$
        FROM (VALUES (1, 'tea', 4), (2, 'tea', 6)) t(id, category, price) $$, pk := 'id');
    CALL trickle_view('worth', 'SELECT category, sum(price) AS total FROM product GROUP BY ALL');
    CALL trickle_upsert('product', $$ SELECT 2 AS id, 'tea' AS category, 7 AS price $$);
    CALL trickle_refresh();
    FROM worth;
  extended_description: |
    Snapshots and batches become change sets. A view is written once as an ordinary SELECT and
    stored as a real table, and each refresh touches only the rows that the changes affect.
