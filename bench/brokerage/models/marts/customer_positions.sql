select customer_id, symbol, sum(change) as shares, sum(change * price) as cost, max(held_at) as last_traded_at
from {{ ref('fact_holdings') }}
group by all
having sum(change) <> 0
