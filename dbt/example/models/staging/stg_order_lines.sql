{{ config(materialized='view') }}

select order_id, product_id, quantity from {{ ref('order_lines') }} where status = 'paid'
