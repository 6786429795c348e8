"""A seeded differential tester: generated views and change histories against a recompute.

`generate` turns a profile and a seed into a `History`, `check` plays it through the extension
and through plain DuckDB, and `shrink` cuts a failing one down to a reproducer.
"""
