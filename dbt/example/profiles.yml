shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: shop.duckdb
      threads: 4
      config_options:
        allow_unsigned_extensions: true
      extensions:
        # The name works after `make install`; the path of a built extension works without it.
        - "{{ env_var('DUCKSTRING_EXTENSION', 'duckstring') }}"
