name: shop
version: 1.0.0
config-version: 2
profile: shop

flags:
  send_anonymous_usage_stats: false

models:
  shop:
    +persist_docs: {relation: true, columns: true}
    marts:
      +materialized: trickle
      +schema: marts
