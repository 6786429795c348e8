name: shop
profile: shop
config-version: 2

models:
  shop:
    staging:
      +materialized: view
    marts:
      +materialized: "{{ env_var('MATERIALIZED') }}"
