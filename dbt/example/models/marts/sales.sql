{{ config(unique_key='order_id') }}

select o.order_id, p.product, p.category, o.quantity * p.price as revenue
from {{ ref('stg_order_lines') }} o
join {{ ref('stg_products') }} p using (product_id)
