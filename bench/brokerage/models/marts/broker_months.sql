select b.broker_id, b.name, b.branch, date_trunc('month', t.placed_at)::date as month,
    count(*) as trades, count(distinct t.customer_id) as customers, sum(t.commission) as commission
from {{ ref('dim_trade') }} t
join {{ ref('dim_broker') }} b using (broker_id)
where t.status = 'completed'
group by all
