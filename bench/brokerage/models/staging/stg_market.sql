select day, symbol, close as close_price, high as day_high, low as day_low, volume
from {{ source('raw', 'daily_market') }}
