brokerage:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: brokerage.duckdb
      threads: 1
      config_options:
        allow_unsigned_extensions: true
      extensions: ["{{ env_var('DUCKSTRING_EXTENSION') }}"]
