select day, symbol, close_price,
    close_price / lag(close_price) over (partition by symbol order by day) - 1 as daily_return,
    avg(close_price) over (partition by symbol order by day range interval 29 days preceding) as average_price
from {{ ref('stg_market') }}
