select
    id as order_id,
    customer as customer_id,
    product as product_id,
    ordered_at,
    ordered_at::date as order_date,
    (cents / 100)::decimal(9, 2) as amount
from {{ source('raw', 'orders') }}
where status = 'paid'
