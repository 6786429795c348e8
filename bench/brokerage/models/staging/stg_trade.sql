select id as trade_id, placed_at, account_id, symbol, trade_type_id, is_cash, quantity, bid_price,
    price as trade_price, fee, commission, executor
from {{ source('raw', 'trade') }}
