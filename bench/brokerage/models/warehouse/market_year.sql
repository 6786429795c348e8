select day, symbol, close_price, day_high, day_low, volume,
    max(day_high) over year as year_high,
    arg_max(day, (day_high, day)) over year as year_high_day,
    min(day_low) over year as year_low,
    arg_min(day, (day_low, day)) over year as year_low_day
from {{ ref('stg_market') }}
window year as (partition by symbol order by day rows 364 preceding)
