{{ config(materialized='ephemeral') }}

select product_id, product, lower(category) as category, price from {{ ref('products') }}
