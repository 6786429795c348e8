select placed_at::date as day, symbol, sum(quantity * trade_price) as turnover
from {{ ref('dim_trade') }}
where status = 'completed'
group by placed_at::date, symbol
qualify row_number() over (partition by placed_at::date order by turnover desc, symbol) <= 10
