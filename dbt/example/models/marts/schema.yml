version: 2

models:
  - name: sales
    description: One row per paid order line, at today's price.
    columns:
      - name: order_id
        data_tests: [unique]
      - name: revenue
        description: Quantity times price.
