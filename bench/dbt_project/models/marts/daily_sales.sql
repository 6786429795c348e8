select
    order_date,
    region,
    sum(amount) as revenue,
    median(amount) as median_order,
    count(distinct customer_id) as buyers
from {{ ref('stg_orders') }}
join {{ ref('stg_customers') }} using (customer_id)
group by all
