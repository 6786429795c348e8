select
    customer_id,
    region,
    count(*) as orders,
    sum(amount) as spent,
    median(amount) as median_order,
    count(distinct product_id) as products,
    max(order_date) as last_order
from {{ ref('stg_orders') }}
join {{ ref('stg_customers') }} using (customer_id)
group by all
