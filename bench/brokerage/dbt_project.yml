# A brokerage's warehouse, derived from the TPC-DI specification. Its times are no TPC result.
name: brokerage
profile: brokerage
config-version: 2

models:
  brokerage:
    +materialized: "{{ env_var('MATERIALIZED') }}"
