select
    order_id,
    customer_id,
    order_date,
    amount,
    row_number() over by_customer as order_number,
    order_date - lag(order_date) over by_customer as days_since_last,
    sum(amount) over by_customer as spent_so_far
from {{ ref('stg_orders') }}
window by_customer as (partition by customer_id order by ordered_at, order_id)
