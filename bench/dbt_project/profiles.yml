shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: shop.duckdb
      threads: 4
      config_options:
        allow_unsigned_extensions: true
      extensions: ["{{ env_var('DUCKSTRING_EXTENSION') }}"]
